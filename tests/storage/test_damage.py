"""Damage is an error that names the file or, with the source at hand, is repaired."""

import json
import os
import random
import shutil
import time
from contextlib import suppress

import numpy as np
import pytest

import datasource as ds
from datasource.hashing import checksum

from ..helpers import configure, epoch, record, records
from .builder import SIZE, build


def flip(path, position, bit=0):
    data = bytearray(path.read_bytes())
    data[position % len(data)] ^= 1 << bit
    path.write_bytes(data)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped early": lambda path: flip(path, 30),
    "flipped late": lambda path: flip(path, -2),
    "missing": lambda path: path.unlink(),
}
FILES = {"chunk": "*_00000020_*", "index": "cache_index.csv", "manifest": "*.json"}


@pytest.mark.parametrize("format", ["npy", "h5"])
@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_then_repaired(tmp_path, format, file, damage):
    build(tmp_path, 0, format=format).close()
    (path,) = tmp_path.glob(FILES[file])
    DAMAGE[damage](path)
    with pytest.raises(ds.DamagedCacheError, match=path.name):
        epoch(ds.CacheDataSource(tmp_path))
    seen = []
    assert epoch(build(tmp_path, 0, before_call=seen.append, format=format)) == list(range(SIZE))
    unsampled = {1, 21, 41}.intersection(seen)
    assert unsampled == {"chunk": {21}, "index": set(), "manifest": {1, 21, 41}}[file]
    assert epoch(ds.CacheDataSource(tmp_path)) == list(range(SIZE))


@pytest.mark.parametrize("format", ["npy", "h5"])
def test_no_flipped_bit_goes_unnoticed(tmp_path, format):
    configure(data_source_file_cache_size=4, block_size=64)
    dataset = [(np.arange(n % 3), "ab"[: n % 3], n) for n in range(9)]
    ds.DataSourceWithFileCache(dataset, tmp_path, format=format).close()
    paths, rng = sorted(set(tmp_path.glob("*_*")) - {tmp_path / "cache_info.csv"}), random.Random(0)
    for _ in range(300):
        path, place = rng.choice(paths), (rng.randrange(10**6), rng.randrange(8))
        flip(path, *place)
        try:
            found = [n for n, *_ in ds.Loader(ds.CacheDataSource(tmp_path), 1, collate=list)]
        except ds.DataSourceWithFileCacheError as error:
            assert path.name in str(error)
        else:  # A line's end in the index may turn into a space, and the like.
            assert path.name == "cache_index.csv"
            assert [own[2] for own in found] == list(range(9))
        flip(path, *place)


def test_truncation_under_a_reader_is_an_error_and_no_bus_error(tmp_path):
    configure(data_source_file_cache_size=50, block_size=8192)
    ds.DataSourceWithFileCache(np.ones((100, 1024)), tmp_path).close()
    fresh, used = ds.CacheDataSource(tmp_path), ds.CacheDataSource(tmp_path)
    fresh[0], list(ds.Loader(used, 10))
    os.truncate(path := min(tmp_path.glob("*.npy")), 10_000)
    for read in (lambda: fresh[40], lambda: list(ds.Loader(used, 10))):
        with pytest.raises(ds.DamagedCacheError, match=path.name):
            read()


def test_a_random_source_is_repaired_with_new_values(tmp_path):
    def opened():
        source = ds.SimpleDataSource(lambda n: (np.random.default_rng().random(4), n), 100)
        return ds.DataSourceWithFileCache(source, tmp_path, key=1)

    opened().close()
    flip(min(tmp_path.glob("*.npy")), -1)
    assert epoch(opened()) == epoch(ds.CacheDataSource(tmp_path)) == list(range(100))


def test_a_changed_source_is_never_mixed_into_its_cache(tmp_path):
    configure(data_source_file_cache_size=20)
    dataset = records(SIZE)
    ds.DataSourceWithFileCache(dataset, tmp_path, key=1).close()
    dataset[1] = dataset[21] = record(-1)  # No sample sees these.
    flip(min(tmp_path.glob("*.npy")), -1)
    with pytest.raises(ds.DamagedCacheError, match="no longer gives the same records"):
        epoch(ds.DataSourceWithFileCache(dataset, tmp_path, key=1))
    assert epoch(ds.DataSourceWithFileCache(dataset, tmp_path, key=1)).count(-1) == 2


def test_a_newer_format_says_so_and_is_left_alone(tmp_path):
    build(tmp_path, 0).close()
    (path,) = tmp_path.glob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}, indent=1))
    for attempt in (lambda: ds.CacheDataSource(tmp_path), lambda: build(tmp_path, 1)):
        with pytest.raises(ds.DataSourceWithFileCacheError, match=r"version 99.*upgrade"):
            attempt()


def paths_in(node, path=()):
    yield path
    if isinstance(node, (dict, list)):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from paths_in(node[key], (*path, key))


def read_or_refuse(folder):
    with suppress(ds.DataSourceError), ds.CacheDataSource(folder) as cache:
        return sum(ds.Loader(cache, 4, collate=len))


def test_fuzzed_manifests_with_valid_checksums_raise_only_our_errors(tmp_path):
    dataset = [{"a": np.arange(n % 3), "b": str(n), "c": [n, n]} for n in range(6)]
    ds.DataSourceWithFileCache(dataset, tmp_path).close()
    (path,) = tmp_path.glob("*.json")
    text, outcomes = path.read_text(), set()
    odd = [None, -1, 0, 3, 2**70, 1.5, "", "../x", "'|O'", "'<U0'", [], [None], [2**40], {}]
    rng = random.Random(0)
    for *parents, last in list(paths_in(json.loads(text)["cache"]))[1:]:
        for value in rng.sample(odd, 7):
            node = cache = json.loads(text)["cache"]
            for key in parents:
                node = node[key]
            node[last] = value
            body = json.dumps(cache).encode()
            head = b'{"format": 1, "checksum": "%016x", "cache": ' % checksum(body)
            path.write_bytes(head + body + b"}\n")
            outcomes.add(read_or_refuse(tmp_path))
    assert outcomes == {None, 6}


@pytest.fixture
def foreign(tmp_path):
    """A cache as nnabla lays it out."""
    folder = tmp_path / "cache"
    folder.mkdir()
    with open(folder / "cache_00000000_00000002.npy", "wb") as file:
        np.save(file, np.zeros((3, 2)))
        np.save(file, np.arange(3))
    (folder / "cache_index.csv").write_text("cache_00000000_00000002.npy,3\n")
    (folder / "cache_info.csv").write_text("x\ny\n")
    return folder


@pytest.mark.parametrize(
    "name", ["cache_index.csv", "cache_info.csv", "cache_00000000_00000002.npy"]
)
def test_fuzzed_foreign_files_raise_only_our_errors(foreign, name):
    original, rng, outcomes = (foreign / name).read_bytes(), random.Random(1), set()
    for _ in range(500):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(original))
            data[start : start + rng.randint(0, 2)] = rng.choices(
                b"09-,(' \n\0\xffO/", k=rng.randint(0, 2)
            )
        (foreign / name).write_bytes(data)
        outcomes.add(read_or_refuse(foreign))
    assert outcomes == {None, 3}


def test_a_header_that_claims_too_much_is_refused(foreign):
    with open(foreign / "cache_00000000_00000002.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (3, 10**15)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ds.DamagedCacheError, match=r"00000002\.npy: its headers claim"):
        ds.CacheDataSource(foreign)


def test_index_rows_cannot_lead_outside(foreign):
    outside = shutil.move(foreign / "cache_00000000_00000002.npy", foreign.parent)
    for name in (outside, "../cache_00000000_00000002.npy"):
        (foreign / "cache_index.csv").write_text(f"{name},3\n")
        with pytest.raises(ds.DamagedCacheError, match=r"cache_index\.csv"):
            ds.CacheDataSource(foreign)


def test_a_cache_without_a_key_is_not_mixed_either(tmp_path):
    dataset = records(100)
    cache = ds.DataSourceWithFileCache(dataset, tmp_path)
    dataset.reverse()
    min(tmp_path.glob("*.npy")).unlink()
    with pytest.raises(ds.DamagedCacheError, match="no longer gives the same records"):
        epoch(cache)


def test_truncation_during_a_training_step_is_an_error_too(tmp_path):
    configure(data_source_file_cache_size=500)
    ds.DataSourceWithFileCache(np.ones((2000, 1024)), tmp_path).close()
    loader = ds.Loader(ds.CacheDataSource(tmp_path, shuffle=True), 100, workers=0)
    list(loader)
    with pytest.raises(ds.DamagedCacheError, match="has 0 bytes"):
        for _ in loader:
            os.truncate(min(tmp_path.glob("*.npy")), 0)
            time.sleep(0.2)
