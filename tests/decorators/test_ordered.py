import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datasource as ds

from ..contract import SourceContract
from ..helpers import SAMPLES, configure
from ..sequences import batch_ids, flat, id_loader, ids, listed, random_lengths, sequences

LENGTHS = random_lengths(50)
ORDERS = ["default", "reverse", "random", "sorted", "sorted_reverse"]
ORDERS += ["laplace:3", "laplace:.4", "sort_bin_shuffle:3", "sort_bin_shuffle:.4"]


class TestContract(SourceContract):
    same_shapes = False

    @pytest.fixture(params=["laplace:3", "sort_bin_shuffle:.2", "random"])
    def make(self, request):
        def make(shuffle, seed):
            order = request.param if shuffle else "sorted"
            return ds.OrderedDataSource(listed(LENGTHS), order, max_length=20, seed=seed)

        return make

    @pytest.fixture
    def expected(self):
        short = [record for record in listed(LENGTHS) if len(record["tokens"]) <= 20]
        return sorted(short, key=lambda record: len(record["tokens"]))


@pytest.mark.skipif(not (SAMPLES / "returnn").exists(), reason="no samples")
def test_orders_without_chance_equal_returnns():
    known = json.loads((SAMPLES / "returnn" / "orders_and_batches.json").read_text())
    source = ds.ReturnnDataSource(SAMPLES / "returnn" / "simple_writer.hdf")
    tags = [record["seq_tag"] for record in source]

    def read(ordered, epoch=0):
        (loader := ds.Loader(ordered, 3, variables=["seq_tag"])).set_epoch(epoch)
        return flat(batch["seq_tag"] for batch in loader)

    fixed = ("default", "reverse", "sorted", "sorted_reverse")
    cases = [case for case in known["orders"] if case["seq_ordering"] in fixed]
    assert len(cases) == 32
    for case in cases:
        ordered = ds.OrderedDataSource(source, case["seq_ordering"], parts=case["partition_epoch"])
        assert read(ordered, case["epoch"] - 1) == [tags[n] for n in case["order"]]
    listed = known["seq_list"]
    assert read(ds.OrderedDataSource(source, tags=listed["given"])) == listed["tags_read"]


@pytest.mark.parametrize(("order", "bins"), [("laplace:4", 4), ("laplace:.7", 7)])
def test_laplace_sorts_the_bins_of_a_permutation_up_and_down(order, bins):
    source = sequences(LENGTHS)
    shuffled, found = (id_loader(ds.OrderedDataSource(source, own)) for own in ("random", order))
    for _ in range(2):
        drawn, wanted = flat(ids(shuffled)), []
        for n in range(bins):
            own = drawn[n * 50 // bins : (n + 1) * 50 // bins]
            wanted += sorted(own, key=LENGTHS.__getitem__, reverse=n % 2 == 1)
        assert flat(ids(found)) == wanted


def test_sorted_bins_come_whole_in_a_new_order_each_epoch():
    lengths = np.random.RandomState(0).permutation(48).tolist()
    loader = id_loader(ds.OrderedDataSource(sequences(lengths), "sort_bin_shuffle:8"), 6)
    first, second = ([[lengths[n] for n in batch] for batch in ids(loader)] for _ in range(2))
    assert sorted(first) == sorted(second) == np.arange(48).reshape(8, 6).tolist()
    assert first != second


@given(st.sampled_from(ORDERS), st.integers(4, 30), *[st.integers(1, 4)] * 3, st.booleans())
def test_parts_cover_the_data_once_on_any_ranks(order, size, parts, world, batch, interleave):
    source = ds.OrderedDataSource(sequences(LENGTHS[:size]), order, parts=parts)
    shares = [
        ds.SlicedDataSource.for_rank(source, n, world, interleave=interleave) for n in range(world)
    ]
    loaders = [id_loader(share, batch) for share in shares]
    for _ in range(2):
        seen = []
        for part in range(parts):
            steps = {len(loader) for loader in loaders}
            ranks = [ids(loader) for loader in loaders]
            assert len(steps | set(map(len, ranks))) == 1
            own = flat(flat(ranks))
            assert len(own) == size // parts + (part < size % parts)
            seen += own
        assert sorted(seen) == list(range(size))


@given(st.sampled_from(ORDERS), st.integers(0, 3), *[st.integers(1, 3)] * 3)
def test_it_resumes_on_other_ranks(order, epoch, steps, before, after):
    def loaders(world, batch_size):
        source = ds.OrderedDataSource(sequences(LENGTHS), order, parts=3)
        shares = [ds.SlicedDataSource.for_rank(source, n, world) for n in range(world)]
        for loader in (found := [id_loader(share, batch_size) for share in shares]):
            loader.set_epoch(epoch)
        return found

    seen, old = [], loaders(before, 1)
    for batches in [iter(loader) for loader in old]:
        seen += flat(batch_ids(next(batches)) for _ in range(steps))
    for loader in loaders(after, 3):
        loader.load_state_dict(old[0].state_dict())
        seen += flat(ids(loader))
    assert sorted(seen) == sorted(flat(ids(loaders(1, 5)[0])))


@pytest.mark.parametrize("other", [{"order": "laplace:4"}, {"order": "laplace:3", "parts": 2}])
def test_a_state_from_another_order_is_refused(other):
    state = id_loader(ds.OrderedDataSource(sequences(LENGTHS), "laplace:3")).state_dict()
    with pytest.raises(ds.StateError):
        id_loader(ds.OrderedDataSource(sequences(LENGTHS), **other)).load_state_dict(state)


def test_it_shuffles_if_its_source_does_unless_tags_give_the_order():
    source = sequences(LENGTHS, shuffle=True)
    loader = id_loader(ds.OrderedDataSource(source, min_length=10, max_length=30))
    first, second = flat(ids(loader)), flat(ids(loader))
    assert first != second
    assert sorted(first) == [n for n, length in enumerate(LENGTHS) if 10 <= length <= 30]
    tagged = ds.OrderedDataSource(source, tags=["seq-9", "seq-2", "seq-9"])
    assert ids(tagged) == [[9, 2, 9]]


def test_orders_hold_above_the_shuffle_window():
    configure(shuffle_window=600)
    cache = ds.DataSourceWithFileCache(sequences(LENGTHS, shuffle=True))
    tags = [f"seq-{n}" for n in [*range(40, 10, -1), 20]]
    for order in ORDERS:
        found = flat(ids(ds.OrderedDataSource(cache, order, tags=tags)))
        assert sorted(found) == sorted([*range(11, 41), 20])
    found = flat(ids(ds.OrderedDataSource(cache, "sorted", tags=tags)))
    assert all(LENGTHS[a] <= LENGTHS[b] for a, b in pairwise(found))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "laplace:0"}, "no order 'laplace:0'"),
        ({"order": "sorted", "by": "id"}, "no length"),
        ({"tags": ["seq-1", "nobody"]}, "no record has the tag 'nobody'"),
        ({"tags": "seq-1"}, "a list"),
        ({"parts": 51}, "50 records cannot"),
        ({"min_length": 5, "max_length": 4}, "max_length"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ds.DataSourceError, match=message):
        ds.OrderedDataSource(sequences(LENGTHS), **options)


def test_stacks_that_would_lose_records_are_refused():
    with pytest.raises(ds.DataSourceError, match="for_rank"):
        ds.OrderedDataSource(ds.SlicedDataSource.for_rank(sequences(LENGTHS), 0, 2), "sorted")
    with pytest.raises(ds.DataSourceError, match="several records"):
        ds.OrderedDataSource([("a", 1), ("a", 2)], tags=["a"])
    parted = ds.OrderedDataSource(sequences(LENGTHS), parts=3)
    caches = ds.DataSourceWithFileCache, ds.DataSourceWithMemoryCache
    for wrap in (*caches, ds.SlicedDataSource, lambda own: ds.ConcatDataSource([own, own])):
        with pytest.raises(ds.DataSourceError, match="parts="):
            wrap(parted)


def test_iterators_over_a_shorter_part_stop_together():
    source = ds.OrderedDataSource(sequences([1] * 15), parts=2)
    shares = [ds.SlicedDataSource.for_rank(source, rank, 2) for rank in range(2)]
    iterators = [ds.DataIterator(share, 1, stop_exhausted=True) for share in shares]
    assert [len(list(iterator)) for iterator in iterators] == [4, 4]
    for iterator in iterators:
        iterator._reset()
    assert [len(list(iterator)) for iterator in iterators] == [3, 3]
