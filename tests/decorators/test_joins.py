from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datasource as ds

from ..helpers import SelfShuffling, arrays, epoch, labels


def test_unshuffled_each_source_keeps_its_own_order():
    joined = ds.ConcatDataSource([SelfShuffling(10, True), arrays(5, first=10)], shuffle=False)
    found = epoch(joined)
    assert found[:10] != sorted(found[:10]) == list(range(10))
    assert found[10:] == list(range(10, 15))


def test_variables_are_matched_by_name():
    joined = ds.ConcatDataSource([[{"a": 1, "b": 2}], [{"b": 4, "a": 3}]], shuffle=False)
    assert next(iter(ds.Loader(joined, 2)))["a"].tolist() == [1, 3]
    assert joined[1] == {"a": 3, "b": 4}


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([{"a": 1}], "source 1 has the variables"),
        ([{"b": 1, "c": 2}], "source 1 has the variables"),
        ([{"a": 1, "b": 2.0}], "record 1: variable 'b' is float64"),
    ],
)
def test_sources_that_disagree_are_refused(second, message):
    with pytest.raises(ds.DataSourceError, match=message):
        ds.ConcatDataSource([[{"a": 1, "b": 2}], second])


def test_closing_a_decorator_leaves_its_source_open():
    source = arrays(4)
    wraps = [ds.SlicedDataSource, ds.SlicedDataSource.for_rank, ds.DataSourceWithFileCache]
    for wrap in [*wraps, ds.DataSourceWithMemoryCache, lambda own: ds.ConcatDataSource([own])]:
        wrap(source).close()
    assert epoch(source) == [0, 1, 2, 3]


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 5)), min_size=1, max_size=4),
    st.booleans(),
)
def test_a_mix_keeps_its_proportions_and_uses_each_source_up(parts, shuffle):
    sizes, weights = zip(*parts, strict=True)
    sources = [arrays(size, first=100 * number) for number, size in enumerate(sizes)]
    loader = ds.Loader(
        ds.MixedDataSource(sources, weights, size=3 * sum(weights), shuffle=shuffle), 4
    )
    epochs = np.array([labels(loader) for _ in range(12)])
    for number, (size, weight) in enumerate(parts):
        own = epochs // 100 == number
        assert (own.sum(axis=1) == 3 * weight).all()
        passes = np.split(epochs[own], range(size, own.sum(), size))
        assert all(len(set(drawn)) == len(drawn) for drawn in passes)


def mix():
    return ds.MixedDataSource([arrays(30), SelfShuffling(7, True)], [2, 1], size=45, seed=1)


def test_a_mix_is_shared_by_ranks_and_resumes():
    whole = ds.Loader(mix(), 5)
    ranks = [ds.Loader(ds.SlicedDataSource.for_rank(mix(), rank, 2), 5) for rank in range(2)]
    assert labels(ranks[0]) + labels(ranks[1]) == labels(whole)
    seen = [label for rank in ranks for label in labels(islice(rank, 2))]
    alone = ds.Loader(mix(), 3)
    alone.load_state_dict(ranks[0].state_dict())
    assert sorted(seen + labels(alone)) == sorted(labels(whole))


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, -1], [1, float("nan")], [1, 1e-9]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        ds.MixedDataSource([arrays(3), arrays(3)], weights)


@pytest.mark.parametrize("wrap", [ds.DataSourceWithMemoryCache, ds.SlicedDataSource])
def test_a_wrapped_mix_goes_on_drawing(wrap):
    loader = ds.Loader(wrap(ds.MixedDataSource([arrays(50), arrays(1)], [10, 1], size=11)), 4)
    assert len({label for _ in range(5) for label in labels(loader)}) == 50


def test_wide_records_are_gathered_from_all_parts_at_once(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (60, 500), np.uint8)
    parts = [ds.ArrayDataSource([x[n : n + 10], np.arange(n, n + 10)]) for n in range(0, 60, 10)]
    parts[0] = ds.SlicedDataSource(ds.DataSourceWithFileCache(parts[0], tmp_path, shuffle=True))
    parts[1] = ds.DataSourceWithMemoryCache(parts[1])
    parts[2] = ds.ArrayDataSource({"x1": np.arange(20, 30), "x0": x[20:30]})
    for extra in ([], [ds.ArrayDataSource([np.asfortranarray(x), np.arange(60)])]):
        loader = ds.Loader(ds.ConcatDataSource(parts + extra), 16)
        assert all((own == x[y]).all() for _ in range(2) for own, y in loader)
    scaled = ds.ConcatDataSource([ds.CacheDataSource(tmp_path, normalize=True)] * 2)
    assert all((own == x[y] / np.float32(255)).all() for own, y in ds.Loader(scaled, 16))
