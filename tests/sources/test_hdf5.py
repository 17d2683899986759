import json
import os
from collections import Counter

import h5py
import numpy as np
import pytest

import datasource as ds
from datasource.sources import hdf5_files
from datasource.sources.adapting import view_of
from datasource.storage import mapping

from ..contract import SourceContract, frozen, leaves, loader, stream
from ..helpers import SAMPLES, configure, epoch, run_python

LZF = {"compression": "lzf", "chunks": True}


def write(path, datasets, file_options=None, **options):
    with h5py.File(path, "w", **file_options or {}) as root:
        for name, values in datasets.items():
            root.create_dataset(name, data=values, **options if np.size(values) else {})
    return path


def table(first, count, order="<"):
    numbers = np.arange(first, first + count)
    return {
        "x/a_10": (numbers[:, None, None] + np.arange(6).reshape(2, 3)).astype(f"{order}f4"),
        "x/a_2/deep": (numbers % 2).astype(bool),
        "y": numbers.astype(f"{order}i8"),
    }


def several(folder, counts, order="<", **options):
    firsts = np.cumsum([0, *counts])
    return [
        write(folder / f"{n:04}.h5", table(firsts[n], count, order), **options)
        for n, count in enumerate(counts)
    ]


@pytest.fixture
def loads(monkeypatch):
    """Each block that h5py is asked for."""
    calls, load = [], hdf5_files.Hdf5File.load

    def spy(file, *place):
        calls.append((file.stamp.path, *place))
        return load(file, *place)

    monkeypatch.setattr(hdf5_files.Hdf5File, "load", spy)
    return calls


class TestContract(SourceContract):
    @pytest.fixture(params=["plain", "lzf", "big-endian", "mixed", "windowed", "unmapped"])
    def make(self, request, tmp_path, monkeypatch):
        kind = request.param
        configure(block_size=100, shuffle_window=200 if kind == "windowed" else "1 GiB")
        options = LZF if kind in ("lzf", "windowed") else {}
        paths = several(tmp_path, [0, 9, 1, 0, 13], ">" if kind == "big-endian" else "<", **options)
        if kind == "mixed":
            write(paths[1], table(0, 9, ">"), **LZF)
        if kind == "unmapped":
            monkeypatch.setattr(mapping, "_MOST_FILES", 0)
        return lambda **options: ds.Hdf5DataSource(paths, **options)

    @pytest.fixture
    def expected(self):
        return list(zip(*table(0, 23).values(), strict=True))


class TestVaryingLengths(SourceContract):
    same_shapes = False

    @pytest.fixture
    def expected(self):
        return [(b"\xff" * n, "é" * (n % 3), np.arange(n % 5, dtype="f4") + n) for n in range(14)]

    @pytest.fixture
    def make(self, tmp_path, expected):
        configure(block_size=300)
        dtypes = [h5py.string_dtype("ascii"), h5py.string_dtype(), h5py.vlen_dtype("f4")]
        with h5py.File(tmp_path / "a.h5", "w") as root:
            for n, dtype in enumerate(dtypes):
                dataset = root.create_dataset(f"v{n}", (14,), dtype)
                for row, record in enumerate(expected):
                    dataset[row] = record[n]
        return lambda **options: ds.Hdf5DataSource(tmp_path / "a.h5", **options)


def test_batches_keep_the_structure_that_was_asked_for(tmp_path):
    paths = several(tmp_path, [3, 3])
    y, (wide, [deep]) = next(iter(ds.Loader(ds.Hdf5DataSource(paths, ["/y", "x/"]), 4)))
    assert (y.tolist(), wide.shape, deep.dtype) == ([0, 1, 2, 3], (4, 2, 3), bool)
    source = ds.Hdf5DataSource(tmp_path / "*.h5", {"label": "y", "in": {"b": "x/a_2"}})
    assert source[5] == {"label": 5, "in": {"b": [True]}}
    assert source.variables == ("y", "x/a_2/deep")
    assert ds.Hdf5DataSource(paths, "y")[4] == (4,)


@pytest.mark.skipif(not SAMPLES.exists(), reason="no samples")
def test_agrees_with_h5data_and_keeps_the_tail():
    recorded = json.loads((SAMPLES / "h5data" / "expected.json").read_text())["batches"]
    groups = {"features": "training", "labels": "target", "spectators": "spectator"}
    variables = {key: f"{name}_subgroup" for key, name in groups.items()}
    *batches, tail = ds.Loader(ds.Hdf5DataSource(SAMPLES / "h5data" / "*.h5", variables), 4)
    assert [{k: [a.tolist() for a in v] for k, v in b.items()} for b in batches] == recorded
    assert len(tail["labels"][0]) == 2


def test_contiguous_data_is_mapped_even_behind_a_user_block(tmp_path, loads):
    source = ds.Hdf5DataSource(several(tmp_path, [5, 6], file_options={"userblock_size": 512}))
    assert epoch(source) == list(range(11))
    assert view_of(source).records.resident and not loads


@pytest.mark.parametrize("window", ["1 GiB", 40_000])
def test_a_shuffled_epoch_decodes_whole_chunks_once(tmp_path, loads, window):
    configure(shuffle_window=window, block_size=100)
    for n in range(3):
        write(tmp_path / f"{n}.h5", {"y": np.arange(10_000) + n * 10_000}, chunks=(300,))
    source = ds.Hdf5DataSource(tmp_path / "*.h5", shuffle=True)
    assert not loads
    view, found = view_of(source), []
    for index in np.array_split(view.order.epoch(0).span(), 100):
        found += view.records.read(index)[0].tolist()
    assert sorted(found) == list(range(30_000))
    assert {number // 10_000 for number in found[:100]} == {0, 1, 2}
    assert set(Counter(loads).values()) == {1}
    assert all(start % 300 == 0 for _, _, start, _ in loads)


def test_unusual_types_equal_what_h5py_reads(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root["compound"] = np.array([(n, n / 2) for n in range(4)], [("i", "<i2"), ("f", "<f8")])
        root["enum"] = np.array([0, 1, 1, 0], h5py.enum_dtype({"a": 0, "b": 1}, "i1"))
        root["fixed"] = np.array([b"a", b"bcd", b"", b"ef"])
        root["hollow"] = np.empty((4, 0))
        root.create_dataset("subarray", (4,), ("f4", (3,)))[...] = np.arange(12).reshape(4, 3)
        root.create_dataset("unwritten", (4, 2), "f2", fillvalue=7)
        wanted = {name: root[name][...] for name in root}
        root["version"] = 3
    source = ds.Hdf5DataSource(tmp_path / "a.h5")
    assert source.variables == tuple(wanted)
    for reader in source, ds.DataSourceWithFileCache(source):
        for found, values in zip(next(iter(ds.Loader(reader, 4))), wanted.values(), strict=True):
            np.testing.assert_array_equal(found, values, strict=True)


def test_empty_files(tmp_path):
    blank = write(tmp_path / "blank.h5", {})
    assert len(ds.Hdf5DataSource([blank, *several(tmp_path, [2])], ["y"])) == 2
    source = ds.Hdf5DataSource([blank, *several(tmp_path, [0])], shuffle=True)
    assert (len(source), len(source.variables), epoch(source)) == (0, 3, [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.arange(4)}, r"0001.h5: dataset 'y' has 4 rows, but 'x/a_10' has 3"),
        ({"y": np.arange(3.0)}, r"0001.h5: the rows of dataset 'y' are float64.*int64.*0000.h5"),
        ({"y": np.ones((3, 1), int)}, r"0001.h5: the rows of dataset 'y' are .*\(1,\)"),
        ({"x/more": np.arange(3)}, r"0001.h5 and .*0000.h5 .*x/more"),
    ],
)
def test_disagreements_name_file_and_dataset(tmp_path, change, message):
    paths = several(tmp_path, [3, 3])
    write(paths[1], table(3, 3) | change)
    with pytest.raises(ds.DataSourceError, match=message):
        ds.Hdf5DataSource(paths)


def test_what_cannot_be_read_is_refused(tmp_path):
    (other,) = several(tmp_path, [3])
    with h5py.File(path := tmp_path / "a.h5", "w") as root:
        root["linked"] = h5py.ExternalLink(other, "y")
        layout = h5py.VirtualLayout((3,), int)
        layout[:] = h5py.VirtualSource(other, "y", (3,))
        root.create_virtual_dataset("virtual", layout)
        root["loop/again"] = root.create_group("loop")
        root.create_dataset("references", (3,), h5py.ref_dtype)
        root["single"] = 1
    messages = {"linked": "other files", "virtual": "other files", "loop": "contains itself"}
    messages |= {"references": "holds references", "single": "no rows", "lost": "no dataset"}
    for name, message in messages.items():
        with pytest.raises(ds.DataSourceError, match=rf"a\.h5.*{message}"):
            ds.Hdf5DataSource(path, name)
    os.truncate(other, 1000)
    with pytest.raises(ds.DataSourceError, match=r"0000\.h5: it cannot be read as HDF5"):
        ds.Hdf5DataSource(other)


def test_a_damaged_chunk_is_named(tmp_path):
    path = write(tmp_path / "a.h5", {"y": np.arange(500)}, compression="gzip")
    with h5py.File(path) as root:
        offset = root["y"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 20)
        file.write(bytes(50))
    with pytest.raises(ds.DataSourceError, match="rows 0 to 500 of dataset 'y' are damaged"):
        epoch(ds.Hdf5DataSource(path))


@pytest.mark.parametrize("options", [{}, LZF])
@pytest.mark.parametrize("rows", [0, 5000])
def test_a_changed_file_is_never_served(tmp_path, options, rows):
    (path,) = several(tmp_path, [5000], **options)
    os.utime(path, (1, 1))
    warm, cold = ds.Hdf5DataSource(path), ds.Hdf5DataSource(path)
    ds.DataSourceWithFileCache(warm, tmp_path / "cache").close()
    write(path, table(7, rows), **options)
    uses = [lambda: epoch(warm), lambda: cold[4999]]
    for use in uses + ([] if options else [lambda: warm[4999], lambda: warm.__getitems__([4999])]):
        with pytest.raises(ds.DataSourceError, match=r"0000\.h5: it has changed"):
            use()
    cache = ds.DataSourceWithFileCache(ds.Hdf5DataSource(path), tmp_path / "cache")
    assert epoch(cache, 1000) == list(range(7, 7 + rows))


def test_a_change_during_a_read_is_noticed(tmp_path):
    (path,) = several(tmp_path, [5])
    records = view_of(ds.Hdf5DataSource(path, "y")).records
    read = records.arrays[0].read
    records.arrays[0].read = lambda *args: (read(*args), os.utime(path, (1, 1)))[0]
    with pytest.raises(ds.DataSourceError, match="has changed"):
        records.read(np.arange(5))


def test_a_cache_of_a_shuffled_source_larger_than_the_window(tmp_path):
    configure(shuffle_window=300)
    source = ds.Hdf5DataSource(several(tmp_path, [10] * 9, **LZF), shuffle=True)
    found = stream(loader(ds.DataSourceWithFileCache(source)))
    assert Counter(found) == Counter(map(frozen, zip(*leaves(table(0, 90)), strict=True)))


@pytest.mark.parametrize("options", [{}, {"chunks": True}])
def test_thousands_of_files_with_few_descriptors(tmp_path, options):
    for n in range(2000):
        write(tmp_path / f"{n}.h5", {"y": [n]}, **options)
    code = """
        import resource, sys, datasource as ds
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        source = ds.Hdf5DataSource(sys.argv[1], shuffle=True)
        print(sorted(n for (y,) in ds.Loader(source, 64) for n in y.tolist()))
    """
    assert json.loads(run_python(code, tmp_path / "*.h5")) == list(range(2000))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_started_while_a_thread_reads(tmp_path, method):
    several(tmp_path, [40] * 5, **LZF)
    code = """
        import multiprocessing, operator, sys, threading, h5py, datasource as ds
        def busy():
            while not done.is_set():
                ds.Hdf5DataSource(sys.argv[1])[0]
        def check(number):
            assert not h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
            return source[number][-1]
        source, done = ds.Hdf5DataSource(sys.argv[1]), threading.Event()
        (thread := threading.Thread(target=busy)).start()
        try:
            with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
                rows = pool.starmap(operator.getitem, [(source, 50), (source, 199)])
                found = [row[-1] for row in rows]
                print(*(pool.map(check, [50, 199]) if sys.argv[2] == "fork" else found))
        finally:
            done.set()
            thread.join()
    """
    assert run_python(code, tmp_path / "*.h5", method).split() == ["50", "199"]
