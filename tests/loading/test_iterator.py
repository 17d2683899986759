import gc
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datasource as ds

from ..helpers import SelfShuffling, arrays, labels, record, records


def take(iterator, steps):
    return labels(iterator.next() for _ in range(steps))


@given(st.integers(1, 12), st.integers(1, 30), st.booleans(), st.booleans())
def test_the_stream_is_the_loaders_epochs_joined(size, batch_size, use_thread, user_code):
    source = ds.SimpleDataSource(record, size, True) if user_code else arrays(size, shuffle=True)
    loader, events = ds.Loader(source, size), []
    iterator = ds.DataIterator(source, batch_size, None, use_thread)
    iterator.register_epoch_end_callback(lambda epoch: events.append(("end", epoch)))
    iterator.register_epoch_begin_callback(lambda epoch: events.append(("begin", epoch)))
    found = []
    for _ in range(4):
        found += take(iterator, 1)
        assert (iterator.epoch, iterator.position) == divmod(len(found), size)
        ticks = [[("end", epoch), ("begin", epoch + 1)] for epoch in range(iterator.epoch)]
        assert events == [event for tick in ticks for event in tick]
    epochs = [label for _ in range(iterator.epoch + 1) for label in labels(loader)]
    assert found == epochs[: len(found)]


@pytest.mark.parametrize("make", [arrays, SelfShuffling])
def test_stop_exhausted_drops_the_tail_until_reset(make):
    iterator = ds.DataIterator(make(11), 4, stop_exhausted=True)
    for epoch in range(2):
        assert labels(iterator) == list(range(8))
        assert (list(iterator), iterator.epoch) == ([], epoch + 1)
        iterator._reset()
    assert list(ds.DataIterator(make(3), 4, stop_exhausted=True)) == []


def test_reset_leaves_no_stale_batch():
    iterator = ds.DataIterator(SelfShuffling(20), 3)
    take(iterator, 2)
    iterator._reset()
    assert (iterator.position, take(iterator, 1)) == (0, [0, 1, 2])


def test_an_empty_source_and_a_closed_iterator_are_errors():
    with pytest.raises(ds.DataSourceError, match="empty"):
        ds.DataIterator([], 2).next()
    with ds.DataIterator(arrays(9), 2) as iterator:
        iterator.next()
    with pytest.raises(ds.DataSourceError, match="closed"):
        iterator.next()


def test_a_batch_that_failed_is_tried_again():
    failures = [OSError("flaky")]

    def load(number):
        if number == 5 and failures:
            raise failures.pop()
        return record(number)

    iterator = ds.data_iterator_simple(load, 8, 2)
    assert take(iterator, 2) == [0, 1, 2, 3]
    with pytest.raises(ds.RecordError):
        iterator.next()
    assert take(iterator, 2) == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("drop_last", "blocks"),
    [(False, [(0, 4), (4, 8), (6, 10)]), (True, [(0, 3), (3, 6), (6, 9)])],
)
def test_slices_are_equal_blocks(drop_last, blocks):
    parent = ds.data_iterator(records(10), 1)
    for position, block in enumerate(blocks):
        sliced = parent.slice(None, 3, position, drop_last=drop_last)
        assert take(sliced, 2 * sliced.size) == 2 * list(range(*block))
    assert (parent.position, take(parent, 1)) == (0, [0])


def test_shuffled_slices_never_overlap_within_a_step():
    parent = ds.DataIterator(SelfShuffling(30, shuffle=True), 4)
    ranks = [parent.slice(np.random.RandomState(rank), 3, rank) for rank in range(3)]
    shares = []
    for _ in range(3):
        steps = [[take(rank, 1) for rank in ranks] for _ in range(3)]
        assert all(len({label for own in step for label in own}) == 12 for step in steps)
        assert {label for step in steps for own in step for label in own} == set(range(30))
        shares.append({label for step in steps for label in step[0]})
    assert shares[0] != shares[1]
    assert [rank.epoch for rank in ranks] == [3, 3, 3]


@pytest.mark.parametrize(
    "arguments", [(), (2,), (2, 2), (0, 0), (2, 0, 1, 3), (None, None, 3, 2), (None, None, 0, 11)]
)
def test_bad_slices_are_refused(arguments):
    with pytest.raises(ValueError, match="slice"):
        ds.DataIterator(arrays(10), 2).slice(None, *arguments)


def test_a_cached_slice_leaves_its_parents_cache_alone(tmp_path):
    parent = ds.data_iterator(arrays(10), 2, with_file_cache=True, cache_dir=tmp_path)
    sliced = parent.slice(None, 2, 1, cache_dir=tmp_path, use_cache=True)
    assert take(sliced, 2) == [5, 6, 7, 8]
    assert ds.CacheDataSource(tmp_path).size == 10


def test_the_default_memory_cache_reads_once_but_never_freezes_augmentation():
    source = SelfShuffling(100, shuffle=True)
    iterator = ds.data_iterator(source, 10)
    first = take(iterator, 10)
    calls = source.calls
    assert first != take(iterator, 10)
    assert source.calls == calls

    noisy = ds.data_iterator(ds.SimpleDataSource(lambda n: (os.urandom(8), n), 50, True), 50)
    (noise, order), (more_noise, next_order) = noisy.next(), noisy.next()
    assert not set(noise) & set(more_noise)
    assert order.tolist() != next_order.tolist()


def test_the_default_memory_cache_never_freezes_a_deal():
    iterator = ds.data_iterator(ds.SlicedDataSource.for_rank(SelfShuffling(40, True), 0, 2), 20)
    assert set(take(iterator, 1)) != set(take(iterator, 1))


def test_closing_removes_the_helpers_caches_and_spares_the_source(isolated):
    source = arrays(5)
    with ds.data_iterator(source, 2, with_file_cache=True) as iterator:
        assert take(iterator, 1) == [0, 1]
        assert os.listdir(isolated)
    assert not os.listdir(isolated)
    assert take(ds.data_iterator_concat_datasets([source, source], 10), 1) == 2 * list(range(5))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on_from_the_same_place():
    iterator = ds.data_iterator_simple(record, 50, 5)
    take(iterator, 2)
    if not (child := os.fork()):
        try:
            os._exit(0 if take(iterator, 2) == list(range(10, 20)) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert take(iterator, 1) == list(range(10, 15))


def test_a_slice_outlives_its_closed_parent(isolated):
    with ds.data_iterator_simple(record, 10, 5, with_file_cache=True) as parent:
        sliced = parent.slice(None, 2, 1)
    assert take(sliced, 1) == [5, 6, 7, 8, 9]
    del parent, sliced
    gc.collect()
    assert not os.listdir(isolated)
