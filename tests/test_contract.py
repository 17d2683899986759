"""The core's sources and decorators, alone and stacked, against the contract."""

import numpy as np
import pytest

import datasource as ds
from datasource.storage import mapping

from .contract import SourceContract
from .helpers import SelfShuffling, arrays, configure, record, records

SIZE = 23


def finished_cache(path, **options):
    ds.DataSourceWithFileCache(arrays(SIZE), path).close()
    return ds.CacheDataSource(path, **options)


STACKS = {
    "simple": lambda _, **o: ds.SimpleDataSource(record, SIZE, **o),
    "array": lambda _, **o: arrays(SIZE, **o),
    "cache": finished_cache,
    "npy of a list": lambda path, **o: ds.DataSourceWithFileCache(records(SIZE), path, key=1, **o),
    "h5": lambda _, **o: ds.DataSourceWithFileCache(arrays(SIZE), format="h5", **o),
    "memory": lambda _, **o: ds.DataSourceWithMemoryCache(SelfShuffling(SIZE), **o),
    "half in memory": lambda path, **o: ds.DataSourceWithMemoryCache(
        finished_cache(path), max_bytes=400, **o
    ),
    "slice": lambda _, **o: ds.SlicedDataSource(
        arrays(40, first=-4), slice_start=4, slice_end=4 + SIZE, **o
    ),
    "only rank": lambda _, **o: ds.SlicedDataSource.for_rank(SelfShuffling(SIZE), **o),
    "concat": lambda _, **o: ds.ConcatDataSource(
        [records(5), [], ds.DataSourceWithFileCache(arrays(SIZE - 5, first=5))], **o
    ),
}


class TestFixedShapes(SourceContract):
    @pytest.fixture(params=STACKS)
    def make(self, request, tmp_path):
        configure(data_source_file_cache_size=10, block_size=160)
        return lambda **options: STACKS[request.param](tmp_path, **options)

    @pytest.fixture
    def expected(self):
        return records(SIZE)


class TestLargerThanTheWindow(TestFixedShapes):
    @pytest.fixture(params=["cache", "half in memory", "concat"])
    def make(self, request, tmp_path):
        configure(data_source_file_cache_size=10, shuffle_window=200)
        return lambda **options: STACKS[request.param](tmp_path, **options)


def varied(number):
    """Its shapes first differ in the second chunk."""
    grid = np.full((2, 2) if number < 13 else (number % 3, number % 4), number, np.int16)
    return {"grid": grid, "more": (["é\0" * number, b"\0\xff", None][number % 3], np.uint8(number))}


class TestVaryingShapes(SourceContract):
    same_shapes = False

    @pytest.fixture(params=["npy", "h5", "unmapped", "memory"])
    def make(self, request, expected, monkeypatch):
        configure(data_source_file_cache_size=10, block_size=100)
        if request.param == "memory":
            return lambda **options: ds.DataSourceWithMemoryCache(expected, **options)
        if request.param == "unmapped":
            monkeypatch.setattr(mapping, "_MOST_FILES", 0)
            configure(shuffle_window=200)
        format = "h5" if request.param == "h5" else "npy"
        return lambda **options: ds.DataSourceWithFileCache(expected, format=format, **options)

    @pytest.fixture
    def expected(self):
        return [varied(number) for number in range(SIZE)]
