import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datasource as ds

from ..contract import loader, stream
from ..helpers import SelfShuffling, epoch, labels


@given(st.integers(0, 3000), st.integers(1, 9), st.integers(0, 40))
def test_results_never_depend_on_the_budget(budget, batch_size, ragged_from):
    dataset = [(np.full(3 if n < ragged_from else n % 7, n), n) for n in range(30)]
    caches = [ds.DataSourceWithMemoryCache(dataset, True, max_bytes=own) for own in (budget, 0)]
    limited, passing = (loader(cache, batch_size) for cache in caches)
    assert [stream(limited) for _ in range(3)] == [stream(passing) for _ in range(3)]
    assert caches[0].nbytes <= budget


@pytest.mark.parametrize(("budget", "reads"), [("1 MiB", 0), (33 * 60, 40), (0, 100)])
def test_what_fits_is_read_once(budget, reads):
    source = SelfShuffling(100)
    batches = ds.Loader(ds.DataSourceWithMemoryCache(source, True, max_bytes=budget), 8)
    list(batches)
    source.calls = 0
    assert sorted(labels(batches)) == list(range(100))
    assert source.calls == reads


def test_a_late_rank_keeps_its_own_records():
    source = SelfShuffling(100)
    own = ds.SlicedDataSource.for_rank(ds.DataSourceWithMemoryCache(source, max_bytes=1000), 3, 4)
    first, source.calls = epoch(own), 0
    assert (epoch(own), source.calls) == (first, 0)


def test_a_late_change_of_shape_keeps_what_was_held():
    calls = []
    source = ds.SimpleDataSource(lambda n: (calls.append(n), np.zeros(1 + n // 20)), 30)
    cache = ds.DataSourceWithMemoryCache(source)
    stream(loader(cache))
    calls.clear()
    assert (len(stream(loader(cache))), calls) == (30, [])


@pytest.mark.parametrize("value", [lambda n: np.zeros(100), lambda n: "x" * (n % 1500)])
def test_the_budget_is_true(value):
    cache = ds.DataSourceWithMemoryCache(
        ds.SimpleDataSource(lambda n: (value(n),), 5000), max_bytes=10**6
    )
    tracemalloc.start()
    assert sum(len(batch) for (batch,) in ds.Loader(cache, 50)) == 5000
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.95e6 < cache.nbytes <= 1e6
    assert held < 1.05e6
