"""Each library reads the other's caches, and both read the same CSV datasets."""

import wave

import numpy as np
import pytest
from PIL import Image

import datasource as ds
from datasource.cli import main

from ..csv_files import image_csv, picture, save_picture, write
from ..helpers import run_python
from .reference import assert_same_batches, record, taken

SIZE = 23


def build(library, folder, format, load=record):
    library.config.set("DATA_ITERATOR", "cache_file_format", format)
    library.config.set("DATA_ITERATOR", "data_source_file_cache_size", "10")
    folder.mkdir()
    library.DataSourceWithFileCache(library.SimpleDataSource(load, SIZE), str(folder)).close()
    return str(folder)


def read(library, folder, size=SIZE, **options):
    return taken(library.data_iterator_cache(str(folder), size, **options), 2)


EXPECTED = [tuple(map(np.stack, zip(*map(record, range(SIZE)), strict=True)))] * 2


@pytest.mark.parametrize("format", [".npy", ".h5"])
@pytest.mark.parametrize("indexed", [True, False])
def test_we_read_nnablas_caches(nn, tmp_path, format, indexed):
    folder = build(nn, tmp_path / "cache", format)
    if not indexed:
        (tmp_path / "cache/cache_index.csv").unlink()
    assert_same_batches(read(ds, folder), EXPECTED)
    assert sorted(read(ds, folder, shuffle=True)[0][1]) == list(range(SIZE))


@pytest.mark.parametrize(("format", "indexed"), [(".npy", True), (".h5", True), (".h5", False)])
def test_nnabla_reads_our_caches(nn, tmp_path, format, indexed):
    folder = build(ds, tmp_path / "cache", format)
    if not indexed:
        (tmp_path / "cache/cache_index.csv").unlink()
    assert_same_batches(EXPECTED, read(nn, folder))
    assert sorted(read(nn, folder, shuffle=True)[0][1]) == list(range(SIZE))


@pytest.mark.parametrize("format", [".npy", ".h5"])
def test_nnabla_cannot_misread_records_of_many_shapes(nn, tmp_path, format):
    # In a process of its own, since nnabla's threads retry a chunk for ever, with long naps.
    code = """
        import os, sys, time
        import nnabla.utils.data_source_implements as nn

        def end(outcome):
            print(outcome, flush=True)
            os._exit(0)

        nn.sleep = lambda seconds: time.sleep(seconds) if seconds < 0.5 else end("refused")
        try:
            nn.CacheDataSource(sys.argv[1]).next()
        except Exception:
            end("refused")
        end("accepted")
    """
    fixed = build(ds, tmp_path / "fixed", format)
    varying = build(ds, tmp_path / "varying", format, lambda n: (np.arange(n), n))
    assert "accepted" in run_python(code, fixed)
    assert "accepted" not in run_python(code, varying)


def test_chunks_that_need_pickle_are_refused(nn, tmp_path):
    folder = build(nn, tmp_path / "cache", ".npy", lambda n: (np.array([{}]),))
    with pytest.raises(ds.DataSourceError, match="pickle"):
        ds.CacheDataSource(folder)


@pytest.mark.parametrize("normalize", [False, True])
def test_batches_of_a_csv_dataset(nn, tmp_path, normalize):
    path = str(image_csv(tmp_path))
    ours, theirs = (
        taken(lib.data_iterator_csv_dataset(path, 4, normalize=normalize), 8) for lib in (ds, nn)
    )
    assert_same_batches(ours, theirs, same_dtypes=False)


@pytest.mark.parametrize("shuffle", [False, True])
def test_converted_csv_datasets_in_both_directions(nn, tmp_path, shuffle):
    path = image_csv(tmp_path)
    for name, writer in {"ours": ds, "theirs": nn}.items():
        (folder := tmp_path / name).mkdir()
        writer.CreateCache(str(path), shuffle=shuffle).create(str(folder), normalize=False)
        ours, theirs = (read(lib, folder, 14, normalize=False) for lib in (ds, nn))
        assert_same_batches(ours, theirs)
        assert (folder / "original.csv").read_bytes() == path.read_bytes()
        order = np.loadtxt(folder / "order.csv", delimiter=",")
        assert order.tolist() == [[n, label] for n, label in enumerate(ours[0][1].ravel())]


def test_convert_replaces_nnablas_cache_by_one_that_it_reads(nn, tmp_path):
    folder = build(nn, tmp_path / "cache", ".npy")
    assert main(["convert", "-F", "--format", "h5", folder, folder]) == 0
    assert not list(tmp_path.glob("cache/*.npy"))
    assert_same_batches(EXPECTED, read(nn, folder))


def test_rows_and_a_fixed_order(nn, tmp_path):
    def observed(library):
        source = library.CsvDataSource(str(path))
        source._rows[2][1] = "40"
        source._order = [2, 0, 1]
        return source._rows, source.variables, [source._get_data(n)[1][0] for n in range(3)]

    path = image_csv(tmp_path, 3)
    assert observed(ds) == observed(nn)


def test_each_kind_of_cell(nn, tmp_path):
    names = [f"{n}.{kind}" for n in (1, 3) for kind in ("png", "jpg", "bmp", "tif")]
    for name in [*names, "2.png", "4.png", "3.gif"]:
        save_picture(tmp_path / name, picture(0, int(name[0])))
    for mode in "1P":
        Image.open(tmp_path / "3.png").convert(mode).save(tmp_path / f"mode {mode}.png")
    np.save(tmp_path / "a.npy", picture(0))
    write(tmp_path, "1,2.5\n3,4\n", "grid.csv")
    write(tmp_path, "1\n2\n", "column.csv")
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(picture(0).tobytes())
    names = [path.name for path in tmp_path.iterdir()]
    header = ",".join(f"v{n}" for n in range(len(names)))
    path = str(write(tmp_path, f"{header}\n{','.join(names)}\n"))
    assert_same_batches([ds.CsvDataSource(path).next()], [nn.CsvDataSource(path).next()])


@pytest.mark.parametrize("shape", [None, (1, 4, 6), (1, 9, 9), (1, 2, 2)])
def test_load_image(nn, tmp_path, shape):
    path = str(save_picture(tmp_path / "a.png", picture(0, 1)))
    assert_same_batches([[ds.load_image(path, shape)]], [[nn.load_image(path, shape)]])
