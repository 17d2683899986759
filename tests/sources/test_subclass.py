"""Subclasses as they are written for nnabla."""

import os
import threading
import time

import numpy as np
import pytest

import datasource as ds

from ..helpers import SelfShuffling, arrays, epoch, eventually, labels, record


class GlobalGenerator(SelfShuffling):
    def reset(self):
        self.rng = np.random
        super().reset()


class NoInit(SelfShuffling):
    def __init__(self, size, shuffle):
        self._size, self._variables, self._shuffle = size, ["x0", "x1"], shuffle
        self.rng, self.calls, self.resets = np.random.default_rng(0), 0, 0


class OwnNext(SelfShuffling):
    def next(self):
        x, y = super().next()
        return x, y, "an extra field"


class ReadsItsPosition(SelfShuffling):
    def _get_data(self, position):
        return super()._get_data(self.position)


class ReusesItsBuffer(SelfShuffling):
    def _get_data(self, position):
        x, y = super()._get_data(position)
        self.buffer = getattr(self, "buffer", x)
        self.buffer[...] = x
        return [self.buffer, y]


class OfALibrarySource(ds.SimpleDataSource):
    def __init__(self, size, shuffle):
        super().__init__(lambda number: record(number - 100), size, shuffle)

    def _get_data(self, position):
        return record(super()._get_data(position)[1] + 100)


class Wrapper(ds.DataSource):
    def __init__(self, size, shuffle):
        super().__init__(shuffle)
        self.inner, self._size, self._variables = SelfShuffling(size, shuffle), size, ("x", "y")

    def reset(self):
        self.inner.reset()
        super().reset()

    def _get_data(self, position):
        return self.inner._get_data(position)


class InPlace(SelfShuffling):
    def reset(self):
        self._indexes = vars(self).get("_indexes", list(range(self._size)))
        if self._shuffle:
            np.random.default_rng().shuffle(self._indexes)
        self._position = 0


class AlwaysShuffles(SelfShuffling):
    def reset(self):
        self._indexes, self._position = np.random.default_rng().permutation(self._size), 0


class NeverUsesItsPermutation(AlwaysShuffles):
    def _get_data(self, position):
        return record(position)


class OfAConcatenation(ds.ConcatDataSource):
    def __init__(self, size, shuffle):
        super().__init__([arrays(size, shuffle=shuffle)], shuffle=False)

    def _get_data(self, position):
        return super()._get_data(position)


KINDS = [
    Wrapper,
    InPlace,
    AlwaysShuffles,
    OfAConcatenation,
    SelfShuffling,
    GlobalGenerator,
    NoInit,
    OwnNext,
    ReadsItsPosition,
    ReusesItsBuffer,
    OfALibrarySource,
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda source: source,
        ds.SlicedDataSource,
        lambda source: ds.DataSourceWithFileCache(source, shuffle=True),
        lambda source: ds.DataSourceWithMemoryCache(source, True, max_bytes=300),
    ],
)
def test_every_epoch_has_every_record(kind, wrap):
    loader = ds.Loader(wrap(kind(20, True)), 6)
    epochs = [list(loader) for _ in range(2)]
    for batches in epochs:
        assert sorted(labels(batches)) == list(range(20))
        assert all((x[:, 0, 0] == y).all() for x, y in batches)
    assert labels(epochs[0]) != labels(epochs[1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_never_changes_a_slices_members(kind):
    wraps = [lambda source: source, ds.DataSourceWithFileCache, ds.DataSourceWithMemoryCache]
    wraps.append(lambda source: ds.DataSourceWithFileCache(source, shuffle=True, seed=9))
    members = [set(epoch(ds.SlicedDataSource(wrap(kind(30, True)), slice_end=9))) for wrap in wraps]
    assert members == [members[0]] * 4
    assert members[0] != set(range(9))


@pytest.mark.parametrize("kind", [*KINDS, NeverUsesItsPermutation])
def test_ranks_and_splits_are_exact_in_every_epoch(kind):
    ranks = [ds.Loader(ds.SlicedDataSource.for_rank(kind(30, True), n, 2), 4) for n in range(2)]
    head = ds.Loader(ds.SlicedDataSource(kind(30, True), slice_end=9), 4)
    members = set(labels(head))
    for _ in range(3):
        assert sorted(labels(ranks[0]) + labels(ranks[1])) == list(range(30))
        assert set(labels(head)) == members


def test_the_default_memory_cache_passes_through_records_that_change_in_reset():
    class Shards(SelfShuffling):
        def _get_data(self, position):
            return record(100 * self.resets + position)

    iterator = ds.data_iterator(Shards(4), 4)
    assert labels([iterator.next()]) != labels([iterator.next()])


def test_a_loaders_seed_applies():
    orders = [labels(ds.Loader(SelfShuffling(20, True), 5, seed=seed)) for seed in (1, 2)]
    assert orders[0] != orders[1]


def test_read_directly_it_keeps_its_own_order_with_one_reset_an_epoch():
    source, twin = SelfShuffling(9, shuffle=True), SelfShuffling(9, shuffle=True)
    iterator = ds.DataIterator(source, 6, use_thread=False)
    assert (source.calls, source.resets) == (0, 1)
    found, expected = labels(iterator.next() for _ in range(3)), []
    for _ in range(2):
        twin.reset()
        expected += twin._indexes.tolist()
    assert (found, source.calls, source.resets) == (expected, 18, 3)


def test_it_is_read_at_most_one_batch_ahead():
    source = SelfShuffling(100)
    with ds.DataIterator(source, 5) as iterator:
        iterator.next()
        assert eventually(lambda: source.calls >= 10)
        time.sleep(0.05)
    assert source.calls == 10


def test_its_own_reset_cannot_disturb_a_slice():
    source = SelfShuffling(20, shuffle=True)
    head = ds.SlicedDataSource(source, slice_end=5)
    members, orders = set(epoch(head)), []
    for _ in range(2):
        source.reset()
        orders.append([source.next()[1] for _ in range(20)])
        assert set(epoch(head)) == members
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(20))
    assert orders[0] != orders[1]
    assert source.shuffle


def test_uncached_its_reset_runs_once_an_epoch():
    source = SelfShuffling(6)
    loader = ds.Loader(ds.SlicedDataSource(source), 4)
    for _ in range(3):
        list(loader)
    assert source.resets == 1 + 3


def test_an_older_iterator_goes_through_the_pin():
    source = SelfShuffling(20, shuffle=True)
    older = ds.DataIterator(source, 5)
    older.next()
    head = ds.SlicedDataSource(source, slice_end=5)
    members = set(epoch(head))
    with pytest.warns(UserWarning, match="starts again"):
        assert sorted(labels(older.next() for _ in range(4))) == list(range(20))
    assert set(epoch(head)) == members


@pytest.mark.filterwarnings("ignore:.*starts again")
def test_two_readers_of_one_source_miss_nothing():
    source = SelfShuffling(20, shuffle=True)
    readers, seen = [ds.DataIterator(source, 2) for _ in range(2)], [set(), set()]
    while any(reader.epoch == 0 for reader in readers):
        for reader, own in zip(readers, seen, strict=True):
            if reader.epoch == 0:
                own.update(labels([reader.next()]))
    assert seen == [set(range(20))] * 2


def test_it_is_called_from_one_thread_at_a_time():
    class Unsafe(SelfShuffling):
        busy = threading.Lock()

        def _get_data(self, position):
            assert self.busy.acquire(blocking=False)
            time.sleep(0.0002)
            self.busy.release()
            return super()._get_data(position)

    source = Unsafe(200)
    loaders = [ds.Loader(ds.SlicedDataSource.for_rank(source, rank, 2), 5) for rank in range(2)]
    found = labels(batch for step in zip(*loaders, strict=True) for batch in step)
    assert sorted(found) == epoch(ds.DataSourceWithFileCache(source))


class Stream(ds.DataSource):
    def __init__(self):
        super().__init__()
        self._size, self._variables = -1, ("noise", "count")

    def _get_data(self, position):
        return os.urandom(4), position


def test_an_endless_stream_is_read_through_and_cannot_be_cached():
    iterator = ds.data_iterator(Stream(), 3)
    assert labels(iterator.next() for _ in range(3)) == list(range(9))
    assert (iterator.epoch, iterator.size) == (0, -1)
    assert labels([next(iter(ds.Loader(Stream(), 2)))]) == [0, 1]
    with pytest.raises(ds.DataSourceError, match="endless"):
        ds.DataSourceWithFileCache(Stream())


def test_a_bare_array_is_indexed_by_the_variables():
    class Bare(SelfShuffling):
        def _get_data(self, position):
            return np.array([position, -position, 99])

    ((a, b),) = ds.Loader(Bare(3), 3)
    assert (a.tolist(), b.tolist()) == ([0, 1, 2], [0, -1, -2])


def test_a_subclass_can_be_indexed():
    source = SelfShuffling(9, shuffle=True)
    assert [source[4][1], *(y for _, y in source.__getitems__([2, 7]))] == [4, 2, 7]
    source.reset()
    assert source[4][1] == 4


def test_indexing_in_mid_epoch_starts_the_epoch_again():
    source = SelfShuffling(20, shuffle=True)
    source.next()
    with pytest.warns(UserWarning, match="starts again"):
        source[0]
    order = [source.next()[1] for _ in range(20)]
    assert order != sorted(order) == list(range(20))


def test_shuffle_can_be_switched():
    source = arrays(20)
    loader = ds.Loader(source, 20)
    source.shuffle = True
    assert labels(loader) != list(range(20))
    source.shuffle = False
    assert labels(loader) == list(range(20))


def test_rng_is_not_advanced_and_flags_are_ignored():
    rng = np.random.RandomState(5)
    orders = [epoch(arrays(20, shuffle=True, rng=own)) for own in (rng, rng, True, None)]
    assert orders[0] == orders[1] != orders[2] == orders[3]
    assert rng.rand() == np.random.RandomState(5).rand()
