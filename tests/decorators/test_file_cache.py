import logging
import os
import pickle
import shutil
import stat

import numpy as np
import pytest

import datasource as ds
from datasource.storage.blocks import Strip

from ..helpers import SelfShuffling, arrays, configure, epoch, record, records, run_python


def files(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("cache_*")}


def test_the_files_are_laid_out_as_nnablas(tmp_path):
    configure(data_source_file_cache_size=4)
    ds.DataSourceWithFileCache(arrays(6), tmp_path / "a" / "b", "train").close()
    folder = tmp_path / "a" / "b"
    rows = [line.split(",") for line in (folder / "cache_index.csv").read_text().splitlines()]
    ends = [(name[:6], name[-22:], count) for name, count in rows]
    assert ends == [
        ("train_", "_00000000_00000003.npy", "4"),
        ("train_", "_00000004_00000005.npy", "2"),
    ]
    assert (folder / "cache_info.csv").read_text() == "x0\nx1\n"
    with open(folder / rows[1][0], "rb") as file:
        assert (np.load(file).shape, np.load(file).tolist()) == ((2, 2, 3), [4, 5])


def test_moving_it_or_changing_the_workers_rebuilds_nothing(tmp_path):
    ds.DataSourceWithFileCache(SelfShuffling(500, True), tmp_path / "a", key="v1").close()
    before, source = files(tmp_path / "a"), SelfShuffling(500, True)
    shutil.move(tmp_path / "a", tmp_path / "b")
    cache = ds.DataSourceWithFileCache(
        source, tmp_path / "b", shuffle=True, key="v1", num_of_threads=3
    )
    assert sorted(epoch(cache)) == list(range(500))
    assert files(tmp_path / "b") == before
    assert source.calls < 10


def edited():
    x, y = next(iter(ds.Loader(arrays(50), 50)))
    x[13, 0, 0] = -1
    return ds.ArrayDataSource([x, y])


@pytest.mark.parametrize(
    ("before", "after", "key", "reason"),
    [
        (records(50), records(50), "v2", "key changed"),
        (records(50), records(51), "v1", "size changed"),
        (records(50), records(50), None, "without key="),
        (records(50), records(51)[1:], "v1", "other values"),
        (records(50), [(x, y, y) for x, y in records(50)], "v1", "variables changed"),
        (arrays(50), edited(), "v1", "data or order changed"),
        (arrays(50, shuffle=True), arrays(50, shuffle=True, seed=1), "v1", "data or order changed"),
        (SelfShuffling(50), SelfShuffling(50, True), "v1", "data or order changed"),
    ],
)
def test_a_change_rebuilds_and_logs_why(tmp_path, caplog, before, after, key, reason):
    ds.DataSourceWithFileCache(before, tmp_path, key="v1").close()
    old = files(tmp_path)
    with caplog.at_level(logging.INFO, "datasource"):
        cache = ds.DataSourceWithFileCache(after, tmp_path, key=key)
    assert reason in caplog.text
    assert epoch(cache) == epoch(ds.DataSourceWithMemoryCache(after))
    assert old.keys() & files(tmp_path).keys() == {"cache_index.csv", "cache_info.csv"}


def test_library_sources_need_no_key(tmp_path):
    def opened(start):
        both = ds.ConcatDataSource([arrays(20), arrays(20, first=20)], shuffle=False)
        sliced = ds.SlicedDataSource(both, slice_start=start, slice_end=start + 30)
        return epoch(ds.DataSourceWithFileCache(sliced, tmp_path)), files(tmp_path)

    assert opened(0) == opened(0)
    assert opened(1)[0] == list(range(1, 31))


def test_a_random_variable_neither_forces_a_rebuild_nor_hides_a_change(tmp_path):
    def opened(shift):
        source = ds.SimpleDataSource(lambda n: (os.urandom(8), n + shift), 20)
        return epoch(ds.DataSourceWithFileCache(source, tmp_path, key=1)), files(tmp_path)

    assert opened(0) == opened(0)
    assert opened(5)[0][0] == 5


def test_a_cache_of_a_rank_slice_holds_epoch_zeros_share_in_its_own_folder(tmp_path):
    slices = [ds.SlicedDataSource.for_rank(arrays(11, shuffle=True), rank, 2) for rank in range(2)]
    caches = [ds.DataSourceWithFileCache(own, tmp_path) for own in slices]
    assert list(map(epoch, caches)) == list(map(epoch, slices))
    assert sorted(os.listdir(tmp_path)) == ["rank_0_of_2", "rank_1_of_2"]


def test_a_shuffling_cache_has_its_sources_epochs():
    source = arrays(70_000, shuffle=True, seed=4)
    assert epoch(ds.DataSourceWithFileCache(source, shuffle=True), 9999) == epoch(source, 9999)


def test_it_opens_from_a_read_only_directory(tmp_path):
    ds.DataSourceWithFileCache(records(9), tmp_path, key=1).close()
    shutil.rmtree(tmp_path / ".datasource")
    code = """
        import sys, datasource as ds
        from tests.helpers import epoch, records
        from tests.storage.builder import on_each_change
        def refuse(path):  # Permission bits would not stop the superuser.
            raise OSError(30, "Read-only file system", path)
        on_each_change(sys.argv[1], refuse)
        reused = ds.DataSourceWithFileCache(records(9), sys.argv[1], key=1)
        print(epoch(reused) == epoch(ds.CacheDataSource(sys.argv[1])) == list(range(9)))
    """
    assert run_python(code, tmp_path) == "True\n"


@pytest.mark.parametrize("format", ["npy", "h5"])
def test_files_follow_the_umask(tmp_path, format):
    umask = os.umask(0o027)
    try:
        ds.DataSourceWithFileCache(records(9), tmp_path, format=format).close()
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o640, 0o750}


def test_it_pickles_as_a_path_that_outlasts_a_rebuild(tmp_path):
    cache = ds.DataSourceWithFileCache(arrays(100_000, shuffle=True), tmp_path, shuffle=True)
    first = cache.next()[1]
    pickled = pickle.dumps(cache)
    ds.DataSourceWithFileCache(arrays(5), tmp_path).close()
    assert len(pickled) < 3000
    assert epoch(pickle.loads(pickled), 50_000)[0] == first


def test_unreadable_records_can_be_left_out(tmp_path):
    source = ds.SimpleDataSource(lambda n: record(n + 0 // (n % 100 != 0)), 250)
    cache = ds.DataSourceWithFileCache(source, tmp_path, key=1, on_error="skip")
    assert list(cache.skipped) == [0, 100, 200]
    assert epoch(cache) == [n for n in range(250) if n % 100]
    with pytest.raises(ds.RecordError, match="record 0"):
        ds.DataSourceWithFileCache(source, tmp_path, key=1)
    with pytest.raises(ds.DataSourceError, match="max_errors=2"):
        ds.DataSourceWithFileCache(source, tmp_path, key=1, on_error="skip", max_errors=2)


@pytest.mark.parametrize(
    "options",
    [
        {"cache_file_name_prefix": "../up"},
        {"key": object()},
        {"format": "csv"},
        {"executor": "cluster"},
        {"num_of_threads": -1},
        {"seed": "x"},
        {"on_error": "ignore"},
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ds.DataSourceWithFileCache(records(3), tmp_path / "cache", **options)
    assert not os.listdir(tmp_path)


def test_a_large_shuffled_compressed_source_is_not_decoded_for_every_chunk(tmp_path, monkeypatch):
    configure(shuffle_window=4000, data_source_file_cache_size=100)
    ds.DataSourceWithFileCache(arrays(1000), tmp_path, compression="gzip").close()
    loads, load = [], Strip.load
    monkeypatch.setattr(Strip, "load", lambda *own: loads.append(own[1]) or load(*own))
    cache = ds.DataSourceWithFileCache(ds.CacheDataSource(tmp_path, True), num_of_threads=1)
    assert len(loads) < 3000  # Each of two variables has 1,000 blocks.
    assert epoch(cache) == epoch(ds.DataSourceWithFileCache(arrays(1000, shuffle=True)))
