"""What every source and decorator promises. A test class inherits this and defines two fixtures."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest

import datasource as ds


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for member in value for leaf in leaves(member)]
    return [value]


def frozen(record):
    """A record as something that compares by type, dtype, shape and bytes."""
    return tuple(
        value
        if value is None or type(value) in (str, bytes)
        else (str(value.dtype), value.shape, value.tobytes())
        for value in leaves(record)
    )


def loader(source, batch_size=4, **options):
    return ds.Loader(source, batch_size, collate=lambda batch: list(map(frozen, batch)), **options)


def stream(batches):
    return [record for batch in batches for record in batch]


def rows(batch):
    return [frozen(row) for row in zip(*leaves(batch), strict=True)]


class SourceContract:
    """`make(shuffle=, seed=)` opens the source, and `expected` lists its records in order.

    There must be at least twelve, with NumPy values for numbers.
    """

    same_shapes = True

    @pytest.fixture
    def wanted(self, expected):
        assert len(expected) >= 12
        return [frozen(record) for record in expected]

    def test_size_and_variables(self, make, wanted):
        source = make(shuffle=False, seed=0)
        assert source.size == len(source) == len(wanted)
        assert len(source.variables) == len(wanted[0])
        assert type(source).__name__ in repr(source)

    def test_next_gives_the_records_in_order_and_counts_them(self, make, wanted):
        source = make(shuffle=False, seed=0)
        for _ in range(2):
            for position, record in enumerate(wanted):
                assert source.position == position
                assert frozen(source.next()) == record
            with pytest.raises(IndexError):
                source.next()
            source.reset()

    def test_indexing(self, make, wanted):
        source = make(shuffle=False, seed=0)
        assert [frozen(source[n]) for n in range(len(wanted))] == wanted
        assert [frozen(source._get_data(n)) for n in (5, 2)] == [wanted[5], wanted[2]]
        fetched = source.__getitems__([3, -1, 3])
        assert list(map(frozen, fetched)) == [wanted[3], wanted[-1], wanted[3]]
        with pytest.raises(IndexError):
            source[len(wanted)]

    @pytest.mark.parametrize("batch_size", [1, 5, 10**6])
    def test_loader_gives_the_records(self, make, wanted, batch_size):
        source = make(shuffle=False, seed=0)
        assert stream(loader(source, batch_size)) == wanted
        if self.same_shapes:
            assert stream(map(rows, ds.Loader(source, batch_size))) == wanted

    def test_iterator_runs_across_epochs(self, make, wanted):
        batch_size = 5 if self.same_shapes else 1
        with ds.DataIterator(make(shuffle=False, seed=0), batch_size) as iterator:
            steps = 2 * len(wanted) // batch_size + 1
            found = stream(rows(iterator.next()) for _ in range(steps))
            assert found == (3 * wanted)[: len(found)]
            assert (iterator.epoch, iterator.position) == divmod(len(found), len(wanted))

    def test_shuffled_epochs_are_permutations_set_by_the_seed(self, make, wanted):
        def epochs(seed):
            batches = loader(ds.SlicedDataSource.for_rank(make(shuffle=True, seed=seed), 0, 1))
            return [stream(batches) for _ in range(2)]

        first, second = epochs(1)
        assert Counter(first) == Counter(second) == Counter(wanted)
        assert wanted != first != second
        assert epochs(1) == [first, second]
        assert epochs(2)[0] not in (first, second)

    @pytest.mark.parametrize("shuffle", [False, True])
    def test_ranks_share_each_epoch_exactly(self, make, wanted, shuffle):
        source = make(shuffle=shuffle, seed=0)
        ranks = [list(loader(ds.SlicedDataSource.for_rank(source, n, 5), 2)) for n in range(5)]
        assert len(set(map(len, ranks))) == 1
        assert Counter(stream(map(stream, ranks))) == Counter(wanted)
        assert source.position == 0

    def test_range_slices_partition_it(self, make, wanted):
        source = make(shuffle=True, seed=0)
        head = loader(ds.SlicedDataSource(source, slice_end=5))
        tail = loader(ds.SlicedDataSource(source, slice_start=5))
        members = Counter(stream(head))
        assert members + Counter(stream(tail)) == Counter(wanted)
        assert Counter(stream(head)) == members

    def test_resumes_in_mid_epoch(self, make):
        def opened():
            return loader(ds.SlicedDataSource(make(shuffle=True, seed=3)))

        first, second = opened(), opened()
        batches = iter(first)
        next(batches), next(batches)
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert list(second) == list(batches)

    @pytest.mark.parametrize("format", [".npy", ".h5"])
    def test_a_file_cache_of_it_is_equal(self, make, wanted, format):
        with ds.DataSourceWithFileCache(make(shuffle=False, seed=0), format=format) as cache:
            assert stream(loader(cache)) == wanted

    @pytest.mark.parametrize("max_bytes", [0, 700, "1 GiB"])
    def test_a_memory_cache_of_it_is_equal(self, make, wanted, max_bytes):
        cache = ds.DataSourceWithMemoryCache(make(shuffle=False, seed=0), max_bytes=max_bytes)
        assert [stream(loader(cache)) for _ in range(2)] == [wanted, wanted]

    def test_what_it_hands_out_belongs_to_the_caller(self, make, wanted):
        source = make(shuffle=False, seed=0)
        handed = [source[0], source.next(), *ds.Loader(source, 1)]
        for value in leaves(handed):
            if isinstance(value, np.ndarray) and value.dtype != object:
                value[...] = np.ones((), value.dtype)
        source.reset()
        assert stream(loader(source)) == wanted

    def test_pickles_after_reading(self, make, wanted):
        source = make(shuffle=False, seed=0)
        source.next()
        copy = pickle.loads(pickle.dumps(source))
        assert frozen(copy.next()) == wanted[1]
        assert stream(loader(copy)) == wanted

    def test_use_after_close_is_an_error(self, make):
        with make(shuffle=False, seed=0) as source:
            source.next()
        source.close()
        for use in (source.next, lambda: source[0], lambda: list(ds.Loader(source, 1))):
            with pytest.raises(ds.DataSourceError, match="closed"):
                use()
