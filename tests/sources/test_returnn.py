import json
import multiprocessing
import os
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datasource as ds
from datasource.records import Request
from datasource.sources import returnn
from datasource.sources.adapting import view_of
from datasource.storage import mapping
from datasource.storage.tiles import Tiles, is_mappable

from ..contract import SourceContract, frozen, loader, stream
from ..helpers import SAMPLES, configure, eventually

FORMS = {
    "contiguous": lambda shape: {},
    "tiled": lambda shape: {"chunks": (3, 2)[: len(shape)], "maxshape": (None,) * len(shape)},
    "compressed": lambda shape: {"compression": "gzip", "maxshape": (None, *shape[1:])},
}
needs_samples = pytest.mark.skipif(not (SAMPLES / "returnn").exists(), reason="no samples")


def sequence(number, frames=None):
    frames = number * 5 % 9 if frames is None else frames
    return {
        "data": np.arange(3 * frames, dtype=np.float32).reshape(frames, 3) + 100 * number,
        "classes": np.full(number % 4, number % 5, np.int32),
        "seq_tag": f"säq-{number}",
    }


def write(path, records, form="contiguous", edit=lambda root: None):
    with h5py.File(path, "w") as root:
        for name, key in (("inputs", "data"), ("targets/data/classes", "classes")):
            values = np.concatenate([sequence(0)[key], *(record[key] for record in records)])
            root.create_dataset(name, data=values, **FORMS[form](values.shape))
        lengths = [[len(record["data"]), len(record["classes"])] for record in records]
        root["seqLengths"] = np.array(lengths, np.int32).reshape(-1, 2)
        root["seqTags"] = np.array([record["seq_tag"].encode() for record in records], "S20")
        root.create_group("targets/size").attrs["classes"] = [5, 1]
        root["targets/labels/classes"] = np.array(list("abcde"), "S1")
        edit(root)
    return path


def put(**datasets):
    """An edit that replaces datasets, or deletes those given as None. `__` stands for `/`."""

    def edit(root):
        for name, values in datasets.items():
            root.pop(name := name.replace("__", "/"), None)
            if values is not None:
                root[name] = values

    return edit


RECORDS = [sequence(number) for number in range(23)]
THREE = [sequence(number, frames) for number, frames in ((1, 2), (2, 1), (3, 3))]


class TestContract(SourceContract):
    same_shapes = False

    @pytest.fixture(params=["contiguous", "tiled", "compressed", "unmapped"])
    def make(self, request, tmp_path, monkeypatch):
        form = request.param
        if form == "unmapped":
            monkeypatch.setattr(mapping, "_MOST_FILES", 0)
        if form != "contiguous":
            configure(shuffle_window=500)
        for number, part in enumerate([RECORDS[:9], [], RECORDS[9:]]):
            write(tmp_path / f"{number}.hdf", part, form if form in FORMS else "tiled")
        return lambda **options: ds.ReturnnDataSource(tmp_path / "*.hdf", **options)

    @pytest.fixture
    def expected(self):
        return RECORDS


@needs_samples
@pytest.mark.parametrize("name", ["simple_writer", "sparse_no_targets"])
def test_it_reads_what_returnn_reads(name):
    known = json.loads((SAMPLES / "returnn" / f"{name}.json").read_text())
    source = ds.ReturnnDataSource(SAMPLES / "returnn" / f"{name}.hdf")
    assert source.variables == (*known["keys"], "seq_tag")
    assert source.dims == {key: facts["dim"] for key, facts in known["keys"].items()}
    assert source.labels == {key: names for key, names in known["labels"].items() if names}
    for record, wanted in zip(source, known["seqs"], strict=True):
        assert record["seq_tag"] == wanted["tag"]
        for key, values in wanted["data"].items():
            assert (record[key].tolist(), record[key].dtype) == (
                values,
                known["keys"][key]["dtype"],
            )


@settings(max_examples=40)
@given(st.data(), st.lists(st.integers(1, 6), min_size=1, max_size=3))
def test_tiles_equal_what_hdf5_reads(tmp_path, data, shape):
    values = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    tile = tuple(data.draw(st.integers(1, 7)) for _ in shape)
    runs = data.draw(st.lists(st.tuples(*[st.integers(0, shape[0])] * 2).map(sorted), min_size=1))
    with h5py.File(path := tmp_path / "tiles.h5", "w") as root:
        root.create_dataset("x", data=values, chunks=tile, maxshape=(None,) * len(shape))
    with h5py.File(path) as root:
        assert is_mappable(root["x"])
        tiles = Tiles(root["x"], path.stat().st_size)
    firsts, ends = np.array(runs).T
    memory = np.fromfile(path, np.uint8)
    found = tiles.read(memory, firsts, ends - firsts).values()
    assert frozen(found) == frozen([values[first:end] for first, end in runs])
    advised = np.zeros_like(memory)
    for start, size in tiles.extents(*runs[0]):
        advised[start : start + size] = memory[start : start + size]
    assert frozen(tiles.read(advised, firsts, ends - firsts).values()[0]) == frozen(found[0])


def test_tiles_that_were_never_written_hold_the_fill_value(tmp_path):
    def edit(root):
        del root["inputs"]
        root.create_dataset("inputs", (6, 3), "f4", chunks=(2, 3), fillvalue=7)[:2] = 1

    source = ds.ReturnnDataSource(write(tmp_path / "a.hdf", THREE, edit=edit))
    assert [record["data"].mean() for record in source] == [1, 7, 7]


def test_old_files_have_one_length_for_all_keys_and_only_a_dim(tmp_path):
    def edit(root):
        put(seqLengths=[2, 1, 3], targets__data__classes=np.arange(6), targets__labels=None)(root)
        root["targets/size"].attrs["classes"] = 2
        root["labels"] = [b"no", b"yes"]

    source = ds.ReturnnDataSource(write(tmp_path / "a.hdf", THREE, edit=edit))
    assert [record["classes"].tolist() for record in source] == [[0, 1], [2], [3, 4, 5]]
    assert (source.dims, source.labels) == ({"data": 3, "classes": 2}, {"classes": ["no", "yes"]})


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [([], [[0], [1, 2], [3, 4, 5]]), ([[4, 0, 2]], [[0, 1, 2, 3], [], [4, 5]])],
)
def test_targets_share_a_column_or_have_theirs_by_name(tmp_path, columns, wanted):
    table = np.array([[2, 1, 3], *columns, [1, 2, 3]]).T
    edit = put(seqLengths=table, targets__data__a=np.arange(6))
    source = ds.ReturnnDataSource(write(tmp_path / "a.hdf", THREE, edit=edit))
    assert [record["a"].tolist() for record in source] == wanted
    assert [len(record["classes"]) for record in source] == [1, 2, 3]


@pytest.mark.parametrize("table", [[[1], [2], [3]], [[0, 1], [0, 2], [0, 3]]])
def test_inputs_may_be_absent(tmp_path, table):
    path = write(tmp_path / "a.hdf", THREE, edit=put(inputs=None, seqLengths=table))
    assert ds.ReturnnDataSource(path)[1].keys() == {"classes", "seq_tag"}
    assert ds.ReturnnDataSource(path)[1]["classes"].tolist() == [2, 2]


def test_optional_parts_odd_tags_and_big_endian_values(tmp_path):
    edit = put(
        times=np.arange(6.0),
        ctcIndexTranscription=[[1, -1], [-1, -1], [2, 3]],
        seqTags=np.array([b"a\0junk", b"b", b"c"]),
        inputs=np.arange(18, dtype=">f4").reshape(6, 3),
        targets__labels__classes=[b"dummy-label"],
    )
    source = ds.ReturnnDataSource(write(tmp_path / "a.hdf", THREE, edit=edit))
    assert [record["ctcIndexTranscription"].tolist() for record in source] == [[1], [], [2, 3]]
    assert (source[2]["times"].tolist(), source[0]["seq_tag"]) == ([3, 4, 5], "a")
    assert frozen(source[1]["data"]) == frozen(np.array([[6, 7, 8]], np.float32))
    assert source.labels == {}


def test_a_target_of_strings_is_text(tmp_path):
    edit = put(targets__data__orth=["x", "yy", "z"], seqLengths=[[2, 1, 1], [1, 2, 1], [3, 3, 1]])
    source = ds.ReturnnDataSource(write(tmp_path / "a.hdf", THREE, edit=edit), ["orth"])
    assert list(source) == [{"orth": "x"}, {"orth": "yy"}, {"orth": "z"}]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (put(seqLengths=None), "no array seqLengths"),
        (put(seqLengths=[[2, 1], [1, 2], [4, 3]]), "6 frames, but seqLengths sums to 7"),
        (put(seqLengths=[[4, 1], [-1, 2], [3, 3]]), "not a table of lengths"),
        (put(seqLengths=np.ones((3, 4), int)), "4 columns"),
        (put(seqTags=[b"a"]), "1 strings for 3"),
        (put(inputs=h5py.ExternalLink("good.hdf", "inputs")), "another file"),
        (put(inputs=np.zeros((6, 4), "f4")), r"'data' as float32 of shape \(None, 4\)"),
        (put(times=np.arange(6)), "the variables"),
        (put(targets__labels__classes=np.array(list("edcba"), "S1")), "classes of 'classes'"),
        (lambda root: root["targets/size"].attrs.modify("classes", [6, 1]), "the dims"),
    ],
)
def test_bad_files_are_named(tmp_path, edit, message):
    paths = [write(tmp_path / "good.hdf", THREE), write(tmp_path / "bad.hdf", THREE, edit=edit)]
    with pytest.raises(ds.DataSourceError, match=f"bad.hdf.*{message}"):
        ds.ReturnnDataSource(paths)


def test_a_file_that_is_cut_short_or_changes_is_an_error(tmp_path):
    source = ds.ReturnnDataSource(path := write(tmp_path / "a.hdf", RECORDS))
    source[0]
    os.truncate(path, 3000)
    with pytest.raises(ds.DataSourceError, match=r"a\.hdf.*changed"):
        source[20]
    with pytest.raises(ds.DataSourceError, match=r"a\.hdf: it cannot be read"):
        ds.ReturnnDataSource(path)


def read_all(source):
    assert stream(loader(source)) == list(map(frozen, RECORDS))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("method", "form"), [("fork", "compressed"), ("spawn", "tiled")])
def test_children_read_while_the_parent_does(tmp_path, method, form):
    configure(shuffle_window=200)
    source = ds.ReturnnDataSource(write(tmp_path / "a.hdf", RECORDS, form))
    next(running := iter(loader(source, 1)))
    assert len(pickle.dumps(source)) < 2500
    child = multiprocessing.get_context(method).Process(target=read_all, args=[source], daemon=True)
    child.start()
    child.join(60)
    assert (child.exitcode, len(list(running))) == (0, 22)


def test_a_memory_cache_keeps_what_fits_and_the_rest_is_read_ahead(tmp_path, monkeypatch):
    configure(shuffle_window="1 MiB")
    records = [sequence(number, 2000) for number in range(300)]
    tiled = {"chunks": (500, 3), "data": np.concatenate([record["data"] for record in records])}

    def edit(root):
        del root["inputs"]
        root.create_dataset("inputs", **tiled)

    source = ds.ReturnnDataSource(write(tmp_path / "a.hdf", records, edit=edit))
    ahead = []
    monkeypatch.setattr(returnn._Mapped, "read_ahead", lambda _, blocks: ahead.extend(blocks))
    tracemalloc.start()
    try:
        cache = ds.DataSourceWithMemoryCache(source, max_bytes="2 MiB")
        assert len(stream(loader(cache))) == 300
        assert tracemalloc.get_traced_memory()[0] < 3 << 20
    finally:
        tracemalloc.stop()
    assert 1.9 * 2**20 < cache.nbytes <= 2 << 20
    assert stream(loader(cache)) == list(map(frozen, records))
    ahead.clear()
    view_of(cache).records.read_ahead(np.arange(300), Request())
    assert len(set(ahead)) == 300 - cache.nbytes // 24_000
    ahead.clear()
    list(loader(cache))
    assert eventually(lambda: ahead)


def test_a_cache_tells_apart_files_that_differ_only_in_folder_and_values(tmp_path):
    for value, folder in enumerate([tmp_path / "clean", tmp_path / "noisy"]):
        folder.mkdir()
        path = write(folder / "a.hdf", [sequence(1) | {"data": np.full((5, 3), value, "f4")}])
        os.utime(path, (1, 1))  # As archives and container images leave them.
        with ds.DataSourceWithFileCache(ds.ReturnnDataSource(path), tmp_path / "cache") as cache:
            assert (cache[0]["data"] == value).all()
