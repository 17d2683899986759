import gc
import threading
import weakref
from itertools import islice

import numpy as np
import pytest

import datasource as ds
from datasource.loading import prefetch

from ..helpers import arrays, configure, epoch, eventually, labels, record, records


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("datasource")]


def large(size=3000, **options):
    """Several slabs, so that threads and recycled buffers take part."""
    numbers = np.arange(size)
    return ds.ArrayDataSource([np.repeat(numbers, 1024).reshape(size, -1), numbers], **options)


@pytest.mark.parametrize(
    ("size", "drop_last", "sizes"),
    [(0, False, []), (1, False, [1]), (1, True, []), (9, False, [4, 4, 1]), (9, True, [4, 4])],
)
@pytest.mark.parametrize("wrap", [list, ds.DataSourceWithFileCache, ds.DataSourceWithMemoryCache])
def test_length_and_last_batch(size, drop_last, sizes, wrap):
    loader = ds.Loader(wrap(records(size)), 4, drop_last=drop_last)
    assert [len(y) for _, y in loader] == sizes
    assert len(loader) == len(sizes)


def test_each_loop_is_an_epoch_and_a_peek_uses_none():
    reference = ds.Loader(arrays(40, shuffle=True), 4)
    epochs = [labels(reference) for _ in range(4)]
    loader = ds.Loader(arrays(40, shuffle=True), 4)
    assert labels([next(iter(loader))]) == epochs[0][:4]
    assert labels(loader) == epochs[0]
    assert labels(islice(loader, 2)) == epochs[1][:8]
    assert loader.epoch == 2
    assert labels(loader) == epochs[2]
    loader.set_epoch(1)
    assert [labels(loader), labels(loader)] == epochs[1:3]


def test_epochs_of_neighbouring_seeds_do_not_repeat():
    loaders = [ds.Loader(records(30), 30, shuffle=True, seed=seed) for seed in range(3)]
    assert len({tuple(labels(loader)) for loader in loaders for _ in range(3)}) == 9


@pytest.mark.parametrize("threads", [1, 5])
def test_order_does_not_depend_on_threads_or_batch_size(threads):
    source = large(shuffle=True)
    expected = [source.next()[1] for _ in range(source.size)]
    configure(cache_file_cache_num_of_threads=threads)
    assert epoch(source, 100) == expected


def test_a_view_of_a_batch_outlives_recycling():
    loader = ds.Loader(large(shuffle=True), 200)
    kept = [(x[3:5, 7], y[3:5].copy()) for _ in range(3) for x, y in loader]
    assert all((x == y).all() for x, y in kept)


def test_batches_have_the_structure_of_records():
    dataset = [{"a": (n, [n, n]), "b": {"c": str(n)}} for n in range(3)]
    (batch,) = ds.Loader(dataset, 3)
    assert batch["a"][1].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert batch["b"]["c"].tolist() == ["0", "1", "2"]
    (some,) = ds.Loader(ds.DataSourceWithFileCache(dataset), 3, variables=["b.c"])
    assert list(some) == ["b"]
    assert next(iter(ds.Loader(np.eye(3), 2))).shape == (2, 3)


def test_variables_are_chosen_by_name():
    ((y, x),) = ds.Loader(arrays(3), 3, variables=["x1", "x0"])
    assert (y.shape, x.shape) == ((3,), (3, 2, 3))
    with pytest.raises(ds.DataSourceError, match=r"no variable 'z'.*x0"):
        ds.Loader(arrays(3), 3, variables=["z"])


def test_transform_has_its_own_generator_whatever_the_workers():
    callers = set()

    def transform(batch, rng):
        callers.add(threading.current_thread())
        return rng.random(), batch[1].tolist()

    def run(workers, rank=0):
        source = ds.SlicedDataSource.for_rank(arrays(60, shuffle=True), rank, 2)
        loader = ds.Loader(source, 4, transform=transform, workers=workers)
        return [*loader, *loader]

    assert run(None) == run(3)
    assert len({draw for draw, _ in run(None) + run(2, rank=1)}) == 32
    assert threading.current_thread() not in callers


def test_workers_run_in_parallel():
    together = threading.Barrier(3, timeout=20)
    loader = ds.Loader(arrays(9), 1, transform=lambda *_: together.wait(), workers=3)
    assert sorted(loader) == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("failure", [KeyError("lost"), StopIteration()])
@pytest.mark.parametrize("reader", [ds.Loader, ds.DataIterator])
def test_an_exception_arrives_with_its_record_and_cause(failure, reader):
    def load(number):
        if number == 9:
            raise failure
        return record(number)

    received = []
    with pytest.raises(ds.RecordError, match="record 9") as caught:
        received.extend(reader(ds.SimpleDataSource(load, 20), 4))
    assert caught.value.__cause__ is failure
    assert labels(received) == list(range(8))


def test_a_failing_transform_names_its_step():
    with pytest.raises(ds.DataSourceError, match="step 0 of epoch 0: StopIteration"):
        list(ds.Loader(arrays(4), 2, transform=lambda *_: next(iter([]))))


def test_none_is_retried_and_then_an_error():
    misses = iter([None, None])
    assert epoch(ds.SimpleDataSource(lambda n: next(misses, (n,)) if n else (0,), 3)) == [0, 1, 2]
    with pytest.raises(ds.RecordError, match="record 1: the source returned None"):
        epoch(ds.SimpleDataSource(lambda n: None if n else (0,), 3))


def test_unequal_shapes_name_record_and_variable():
    with pytest.raises(ds.RecordError, match=r"record 2: variable 'a' has the shape \(3,\).*pad="):
        list(ds.Loader([{"a": [1]}, {"a": [2]}, {"a": [1, 2, 3]}], 3))


@pytest.mark.parametrize("reader", [ds.Loader, ds.DataIterator])
@pytest.mark.parametrize(
    "make", [large, lambda: records(50), lambda: ds.DataSourceWithFileCache(large())]
)
def test_an_abandoned_reader_leaks_no_thread(reader, make):
    gc.collect()
    batches = iter(reader(make(), 2))
    next(batches)
    del batches
    assert eventually(lambda: not our_threads())


def test_a_dataset_may_grow_between_epochs():
    dataset = records(3)
    loader, sliced = ds.Loader(dataset, 2), ds.SlicedDataSource(dataset)
    list(loader)
    dataset.append(record(3))
    assert labels(loader) == [0, 1, 2, 3]
    with pytest.raises(ds.DataSourceError, match="had 3 records"):
        epoch(sliced)


@pytest.mark.parametrize("source", [iter([1]), "path/to/data", {"x": [1]}, None])
def test_what_is_no_source_is_refused(source):
    with pytest.raises(ds.DataSourceError, match=type(source).__name__):
        ds.Loader(source, 1)


@pytest.mark.parametrize("batch_size", [0, -1, 2.0, True, None])
def test_bad_batch_sizes_are_refused(batch_size):
    with pytest.raises(ValueError, match="batch_size"):
        ds.Loader(records(3), batch_size)


def test_a_reader_that_its_source_refers_to_is_collected():
    class Owner:
        def __init__(self):
            self.iterator = ds.data_iterator_simple(lambda number: (id(self), number), 50, 2)
            self.iterator.next()

    owner = weakref.ref(Owner())
    assert eventually(lambda: not our_threads())
    gc.collect()
    assert owner() is None


def test_threads_that_ended_while_idle_come_back(monkeypatch):
    monkeypatch.setattr(prefetch, "_LONGEST_IDLE", 0.001)
    batches = ds.Loader(records(12), 2)
    assert labels(own for own in batches if eventually(lambda: not our_threads())) == [*range(12)]


def test_without_workers_the_source_is_read_in_the_calling_thread():
    source = ds.SimpleDataSource(lambda _: (threading.get_ident(),), 4)
    assert set(labels(ds.Loader(source, 2, workers=0))) == {threading.get_ident()}
