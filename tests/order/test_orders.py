import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datasource as ds
from datasource.layout import Bounds, Layout, even_runs
from datasource.order.permutation import Permutation
from datasource.order.windows import block_shuffle

from ..helpers import arrays, configure, epoch, labels

KEYS = st.integers(0, 2**64 - 1)


@given(st.one_of(st.integers(0, 50), st.integers(65_530, 140_000)), KEYS)
def test_a_permutation_is_a_bijection_with_an_inverse(size, key):
    permutation = Permutation(size, key)
    assert (permutation.locate(permutation.span()) == np.arange(size)).all()
    assert (np.sort(permutation.span()) == np.arange(size)).all()


@pytest.mark.parametrize("size", [60_000, 300_001])
def test_a_permutation_mixes_like_a_random_one(size):
    numbers = Permutation(size, 1).span()
    for first, second in [
        (np.arange(size) * 30 // size, numbers * 30 // size),
        (numbers[:-1] * 30 // size, numbers[1:] * 30 // size),
        (numbers[:-1] % 30, numbers[1:] % 30),
        (numbers[:-512] % 30, numbers[512:] % 30),
    ]:
        counts = np.bincount(first * 30 + second, minlength=900)
        assert 650 < ((counts - counts.mean()) ** 2).sum() / counts.mean() < 1050  # 841 ± 5 sigma


def test_orders_never_change():
    """Saved states and validation splits rest on these, in every release and NumPy version."""
    assert epoch(arrays(8, shuffle=True, seed=0)) == [4, 7, 5, 6, 3, 2, 0, 1]
    assert sorted(epoch(ds.SlicedDataSource(arrays(20, shuffle=True), slice_end=4))) == [
        5,
        8,
        9,
        16,
    ]
    assert Permutation(10**9, 1).span(0, 3).tolist() == [377982874, 774746179, 11450707]
    assert block_shuffle(Layout(Bounds([2] * 6), 12, 4), 1, 1).span().tolist() == [
        8,
        0,
        1,
        9,
        10,
        3,
        11,
        2,
        6,
        5,
        7,
        4,
    ]


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=40), st.integers(1, 9), st.integers(1, 5), KEYS
)
def test_a_block_shuffle_is_a_permutation(counts, windows, world, key):
    order = block_shuffle(Layout(Bounds(counts), windows, 1), key, world)
    assert sorted(order.span()) == sorted(order.unmixed().span()) == list(range(sum(counts)))


def test_ranks_read_few_blocks_beyond_their_shares():
    order = block_shuffle(Layout(Bounds([100] * 640), 4, 1), 0, 16).span()
    assert max(len(set(share // 100)) for share in np.split(order, 16)) <= 41


def test_an_order_over_a_billion_records_takes_little_memory():
    layout = Layout(Bounds(even_runs(10**9, 7700)), 136 * 10**9, 2 << 30)
    tracemalloc.start()
    first = block_shuffle(layout, 0, 8).span(0, 256)
    ranked = ds.SlicedDataSource.for_rank(range(10**9), 3, 8, shuffle=True)
    second = next(iter(ds.Loader(ranked, 256)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(first)) == len(set(second)) == 256
    assert peak < 30 << 20


def sorted_cache(first, last):
    numbers = np.arange(first * 256, last * 256)
    return ds.DataSourceWithFileCache(ds.ArrayDataSource([numbers, numbers // 256]), shuffle=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sorted_cache(0, 1000),
        lambda: ds.ConcatDataSource([sorted_cache(0, 300), sorted_cache(300, 1000)]),
        lambda: ds.SlicedDataSource(sorted_cache(0, 1000), slice_start=20_000),
        lambda: ds.SlicedDataSource.for_rank(sorted_cache(0, 1000), 1, 2),
    ],
)
def test_a_sorted_cache_of_eight_windows_mixes_its_classes(make):
    configure(shuffle_window=256_000 * 16 // 8)
    batches = list(ds.Loader(make(), 256, drop_last=True))
    true_shuffle = 1000 * (1 - 0.999**256)
    for stretch in (batches[:10], batches, batches[-10:]):
        assert np.mean([len(set(classes)) for _, classes in stretch]) > 0.9 * true_shuffle
    numbers = np.concatenate([numbers for numbers, _ in batches])
    assert len(np.unique(numbers)) == len(numbers)
    assert len(np.unique(numbers[:20_000] // 15)) < 2600  # A window has 2,134 such blocks.


def test_the_window_never_changes_a_slices_members():
    def members(window):
        configure(shuffle_window=window)
        cache = ds.DataSourceWithFileCache(arrays(100), shuffle=True)
        outer = ds.SlicedDataSource(cache, slice_start=30)
        return sorted(labels(ds.Loader(ds.SlicedDataSource(outer, slice_end=20), 8)))

    assert members(500) == members("2 GiB")
