import json
import random
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datasource as ds
from datasource.loading.grouping import Buckets
from datasource.order.lengths import budget_sizes, split_up

from ..helpers import SAMPLES, configure
from ..sequences import batch_ids, flat, id_loader, ids, listed, random_lengths, sequences, tokens

LENGTHS = random_lengths(60)


def by_parity(records, count, rng):
    """Batches of uneven sizes, and often too few."""
    positions = sorted(rng.permutation(len(records)), key=lambda n: batch_ids(records[n]) % 2)
    return np.split(positions, np.sort(rng.integers(0, len(records), count - 1)))


GROUPINGS = {
    "none": {},
    "buckets": {"bucket_by": Buckets("tokens", pool=3)},
    "split": {"bucket_by": Buckets(split=by_parity, pool=3)},
    "budget": {"max_frames": 70},
    "both": {"bucket_by": Buckets("tokens", pool=2), "max_frames": 70},
}


def ranks(lengths, world, batch_size, grouping, cached=True, interleave=False, **options):
    source = sequences(lengths) if cached else listed(lengths)
    shares = [
        ds.SlicedDataSource.for_rank(source, rank, world, shuffle=True, interleave=interleave)
        for rank in range(world)
    ]
    return [id_loader(share, batch_size, **GROUPINGS[grouping], **options) for share in shares]


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def taken(loader, steps):
    return [batch_ids(batch) for batch in islice(loader, steps)]


sizes, worlds = st.integers(1, 5), st.integers(1, 4)
some_lengths = st.integers(1, 60).map(lambda size: LENGTHS[:size])
groupings = st.sampled_from(list(GROUPINGS))


@given(some_lengths, worlds, sizes, groupings, st.booleans())
def test_ranks_share_each_record_once_in_equal_steps(lengths, world, size, grouping, drop_last):
    loaders = ranks(lengths, world, size, grouping, drop_last=drop_last)
    steps = set(map(len, loaders))
    found = [ids(loader) for loader in loaders]
    assert len(steps | set(map(len, found))) == 1
    seen = sorted(flat(flat(found)))
    assert seen == (sorted(set(seen)) if drop_last else list(range(len(lengths))))
    assert found == list(
        map(ids, ranks(lengths, world, size, grouping, False, drop_last=drop_last))
    )
    for batches in found:
        assert all(batches) or max(map(len, batches)) <= 1
        assert grouping == "split" or all(len(batch) <= size for batch in batches)
        for batch in batches if "max_frames" in GROUPINGS[grouping] else []:
            assert len(batch) < 2 or len(batch) * max(lengths[n] for n in batch) <= 70


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_a_resumed_stream_equals_the_uninterrupted_one(grouping, cached):
    def opened(rank):
        return ranks(LENGTHS[:37], 2, 3, grouping, cached)[rank]

    first, other = opened(0), opened(1)
    wanted = ids(other) + ids(other)
    for step, _ in enumerate(first, 1):
        (resumed := opened(1)).load_state_dict(saved(first))
        found = ids(resumed)
        assert found + (ids(resumed) if len(found) < len(wanted) - step else []) == wanted[step:]


@settings(max_examples=120)
@given(
    st.lists(st.tuples(worlds, sizes, groupings, st.integers(1, 4)), min_size=2, max_size=4),
    st.booleans(),
)
def test_other_settings_finish_the_epoch_exactly(legs, cached):
    seen, state, split = [], None, False
    for number, (world, size, grouping, steps) in enumerate(legs, 1):
        split |= grouping == "split"  # The function is needed until the epoch ends.
        loaders = ranks(LENGTHS, world, size, "split" if split else grouping, cached)
        for loader in loaders if state else []:
            loader.load_state_dict(state)
        if loaders[0].epoch:
            break
        found = [taken(loader, None if number == len(legs) else steps) for loader in loaders]
        assert len(set(map(len, found))) == 1
        seen += flat(flat(found))
        state = saved(loaders[-1])
    assert sorted(seen) == list(range(60))


@given(some_lengths, st.sampled_from([2, 3, 6]), st.integers(1, 5))
def test_interleaved_global_batches_do_not_depend_on_the_world_size(lengths, world, steps):
    def global_batches(loaders, steps=None):
        found = zip(*[taken(loader, steps) for loader in loaders], strict=True)
        return [sorted(flat(step)) for step in found]

    def opened(world):
        return ranks(lengths, world, 6 // world, "buckets", interleave=True)

    wanted, before, after = global_batches(opened(1)), opened(world), opened(2)
    assert global_batches(opened(world)) == wanted
    steps = min(steps, len(wanted) - 1)
    seen = global_batches(before, steps)
    for loader in after:
        loader.load_state_dict(saved(before[0]))
    assert sorted(flat(seen + global_batches(after))) == list(range(len(lengths)))


@pytest.mark.parametrize("options", [{}, {"max_frames": 12_000}])
@pytest.mark.parametrize("sigma", [0.5, 1.0])
def test_padding_is_under_five_percent(sigma, options):
    lengths = np.random.RandomState(0).lognormal(np.log(150), sigma, 16_384).clip(1, 1024)
    source = ds.ArrayDataSource({"tokens": [np.ones(int(n), np.int8) for n in lengths]})
    loader = id_loader(source, 64, shuffle=True, bucket_by="tokens", **options)
    batches = [batch.data for (batch,) in loader]
    assert sum(data.sum(dtype=int) for data in batches) > 0.95 * sum(data.size for data in batches)
    widths = [data.shape[1] for data in batches]
    assert abs(np.corrcoef(widths, np.arange(len(widths)))[0, 1]) < 0.3


def test_batches_get_new_members_each_epoch_even_if_all_lengths_differ():
    loader = id_loader(sequences(range(500, 900)), 8, shuffle=True, bucket_by="tokens")
    first, second = ({frozenset(batch) for batch in ids(loader)} for _ in range(2))
    assert len(first & second) < 10


def test_an_unshuffled_source_gives_the_same_rising_batches_each_epoch():
    loader = id_loader(sequences([5, 1, 4, 2, 3]), 2, bucket_by="tokens")
    assert ids(loader) == ids(loader) == [[1, 3], [4, 2], [0]]


@pytest.mark.parametrize("grouping", ["buckets", "both"])
def test_a_cache_larger_than_the_window_keeps_records_whole(grouping):
    configure(shuffle_window=1000)
    cache = ds.DataSourceWithFileCache(listed(LENGTHS), shuffle=True)
    seen = []
    for batch in id_loader(cache, **GROUPINGS[grouping]):
        for row, length, number in zip(*batch["tokens"], batch["id"], strict=True):
            assert row[:length].tolist() == tokens(number, LENGTHS[number]).tolist()
            seen.append(number)
    assert sorted(seen) == list(range(60))


@pytest.mark.skipif(not (SAMPLES / "returnn").exists(), reason="no samples")
def test_budgets_give_returnns_batches():
    known = json.loads((SAMPLES / "returnn" / "orders_and_batches.json").read_text())["batches"]
    source = ds.ReturnnDataSource(SAMPLES / "returnn" / "simple_writer.hdf")
    for case in [*known[:5], known[6]]:
        order, options = case["dataset_options"].get("seq_ordering"), case["batch_options"]
        ordered = ds.OrderedDataSource(source, order, max_length=options.get("max_seq_length"))
        limits = {"batch_size": options.get("max_seqs", 99), "max_frames": options["batch_size"]}
        loader = ds.Loader(ordered, pad={"data": 0, "classes": 0}, **limits)
        found = [[int(tag[-1]) for tag in batch["seq_tag"]] for batch in loader]
        assert found == [[n for n, _, _ in own] for own in case["batches_of_seq_start_end"]]


@given(st.lists(st.tuples(*[st.integers(0, 9)] * 2), min_size=1), st.integers(1, 30), sizes)
def test_budget_sizes_equal_a_plain_loop(pairs, budget, most):
    batches = [[]]
    for pair in pairs:
        grown = np.array([*batches[-1], pair])
        if batches[-1] and (len(grown) > most or (grown.max(0) * len(grown) > [budget, 12]).any()):
            batches.append([])
        batches[-1].append(pair)
    found = budget_sizes(list(np.array(pairs).T), [budget, 12], most)
    assert found.tolist() == list(map(len, batches))


def test_the_largest_batches_are_split_first():
    assert split_up(np.array([2, 9, 5]), 6).tolist() == [2, 3, 3, 3, 3, 2]
    assert split_up(np.array([2, 1]), 5).tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("options", [{"bucket_by": "x"}, {"max_frames": 6}])
def test_lengths_are_along_the_axis_that_is_padded(options):
    source = ds.ArrayDataSource({"x": [np.ones((9, n)) for n in (3, 1, 5, 6)]})
    found = [
        x.lengths.tolist() for (x,) in ds.Loader(source, 2, pad={"x": ds.Pad(0, 1)}, **options)
    ]
    assert found == ([[1, 3], [5, 6]] if "bucket_by" in options else [[3, 1], [5], [6]])


class Stream(ds.DataSource):
    _size, _variables = -1, ("tokens", "id")

    def _get_data(self, position):
        return tokens(position, position * 7 % 10), position


def test_an_endless_stream_is_bucketed_in_pools():
    batches = taken(id_loader(Stream(), 5, bucket_by=Buckets("tokens", pool=2)), 4)
    assert batches == [[0, 3, 6, 9, 2], [5, 8, 1, 4, 7], [10, 13, 16, 19, 12], [15, 18, 11, 14, 17]]


def test_uncached_records_are_read_once_and_resuming_reads_only_one_pool_again():
    calls, records = [], listed(random_lengths(400))

    def opened():
        source = ds.SimpleDataSource(lambda n: calls.append(n) or records[n], 400)
        return id_loader(source, 4, bucket_by=Buckets("tokens", pool=5))

    first, second = opened(), opened()
    calls.clear()
    ids(first)
    assert calls == list(range(400))
    taken(first, 98)
    state = saved(first)
    calls.clear()
    second.load_state_dict(state)
    assert len(ids(second)) == 2
    assert len(calls) < 60


@pytest.mark.parametrize("grouping", ["buckets", "split", "both"])
def test_unreadable_records_are_left_out_also_after_resuming(grouping):
    records = listed(LENGTHS)

    def opened(size):
        source = ds.SimpleDataSource(lambda n: records[n] if n % 7 else 1 / 0, 60, shuffle=True)
        return id_loader(source, size, on_error="skip", **GROUPINGS[grouping])

    first, second = opened(3), opened(5)
    seen = taken(first, 4)
    second.load_state_dict(saved(first))
    assert sorted(flat(seen + ids(second))) == [n for n in range(60) if n % 7]
    assert sorted(first.skipped | second.skipped) == list(range(0, 60, 7))


def cropped_at_random():
    chance = random.Random(0)
    return ds.SimpleDataSource(lambda n: {"tokens": tokens(n, chance.randrange(30)), "id": n}, 60)


def test_random_lengths_resume_only_between_pools_and_cannot_be_budgeted():
    loader = id_loader(cropped_at_random(), 5, **GROUPINGS["buckets"])
    batches = iter(loader)
    seen = taken(batches, 3)
    between = saved(loader)
    next(batches)
    within = saved(loader)
    batches.close()
    with pytest.raises(ds.StateError, match="differ from run to run"):
        loader.load_state_dict(within)
    loader.load_state_dict(between)
    assert sorted(flat(seen + ids(loader))) == list(range(60))
    with pytest.raises(ds.RecordError, match="when first read"):
        ids(cropped_at_random(), max_frames=50)


def test_a_state_needs_its_own_split_function_and_a_loader():
    (loader,) = ranks(LENGTHS, 1, 4, "split")
    taken(loader, 2)
    halves = Buckets(split=lambda pool, count, _: np.array_split(range(len(pool)), count), pool=3)
    for other, message in [
        (id_loader(loader.source, bucket_by=halves), "differ"),
        (id_loader(loader.source), "pass the same one"),
        (ds.DataIterator(loader.source, 1), "into a Loader"),
    ]:
        with pytest.raises(ds.StateError, match=message):
            other.load_state_dict(saved(loader))


def test_a_cache_of_each_share_can_be_bucketed_but_not_budgeted():
    shares = [ds.SlicedDataSource.for_rank(listed(LENGTHS[:9]), rank, 2) for rank in range(2)]
    caches = [ds.DataSourceWithMemoryCache(share, shuffle=True) for share in shares]
    found = [ids(cache, batch_size=2, bucket_by="tokens") for cache in caches]
    assert (list(map(len, found)), sorted(flat(flat(found)))) == ([3, 3], list(range(9)))
    with pytest.raises(ds.DataSourceError, match="outermost"):
        id_loader(caches[0], max_frames=50)


@pytest.mark.parametrize(("grouping", "cached"), [("budget", 1), ("split", 1), ("buckets", 0)])
def test_interleaving_is_refused_where_ranks_could_disagree(grouping, cached):
    with pytest.raises(ds.DataSourceError, match="interleave"):
        ranks(LENGTHS, 2, 4, grouping, cached, interleave=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bucket_by": "words"}, "no variable 'words'"),
        ({"bucket_by": "id"}, "no length"),
        ({"bucket_by": len}, "bucket_by must be"),
        ({"max_frames": 0}, "max_frames must be"),
        ({"max_frames": {}}, "needs a variable"),
        ({"max_frames": 9, **GROUPINGS["split"]}, "cannot go with"),
        ({"bucket_by": Buckets(split=lambda *_: [[0, 0]])}, "each position below 60 once"),
        ({"bucket_by": Buckets(split=lambda pool, *_: [pool])}, "each position below 60 once"),
        ({"bucket_by": Buckets(split=lambda *_: [[n] for n in range(60)])}, "60 batches.*15 steps"),
        ({"bucket_by": Buckets(split=lambda *_: 1 / 0)}, "ZeroDivisionError"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ds.DataSourceError, match=message):
        ids(listed(LENGTHS), **options)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_an_empty_source_has_no_batches(grouping):
    assert ids([], **GROUPINGS[grouping]) == []


@pytest.mark.parametrize("grouping", ["buckets", "split", "both"])
@pytest.mark.parametrize("cached", [True, False])
def test_transforms_and_workers_leave_the_batches_as_they_are(grouping, cached):
    options = {"transform": lambda batch, rng: batch, "workers": 3, "variables": ["tokens", "id"]}
    (plain,), (changed,) = (ranks(LENGTHS, 1, 4, grouping, cached, **o) for o in ({}, options))
    assert ids(plain) == ids(changed)


def budgeted_rank(source, rank=0):
    return id_loader(ds.SlicedDataSource.for_rank(source, rank, 2), max_frames=70)


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("cache", [ds.DataSourceWithMemoryCache, ds.DataSourceWithFileCache])
def test_ranks_cannot_budget_random_lengths_that_each_has_cached(cache, joined):
    cached = cache(cropped_at_random())
    assert sorted(flat(ids(id_loader(cached, max_frames=70)))) == list(range(60))
    source = ds.ConcatDataSource([listed(LENGTHS), cached]) if joined else cached
    with pytest.raises(ds.DataSourceError, match="'tokens' at random"):
        budgeted_rank(source)


def test_ranks_budget_random_lengths_from_a_shared_cache_and_random_values_without(tmp_path):
    chance = random.Random(0)
    noisy = ds.SimpleDataSource(
        lambda n: {"tokens": tokens(chance.randrange(99), LENGTHS[n]), "id": n}, 60
    )
    shared = [ds.DataSourceWithFileCache(cropped_at_random(), tmp_path, key=1) for _ in range(2)]
    for sources in shared, [noisy, noisy]:
        first, second = (ids(budgeted_rank(own, rank)) for rank, own in enumerate(sources))
        assert len(first) == len(second)
        assert sorted(flat(first + second)) == list(range(60))
