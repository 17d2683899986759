import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datasource as ds

from ..helpers import SelfShuffling, arrays, configure, labels, record


def loaders(source, world, batch_size, drop_last=False, **options):
    slices = [ds.SlicedDataSource.for_rank(source, rank, world, **options) for rank in range(world)]
    return [ds.Loader(own, batch_size, drop_last=drop_last) for own in slices]


def saved(reader):
    text = json.dumps(reader.state_dict())
    assert len(text) < 1000
    return json.loads(text)


@settings(max_examples=300)
@given(st.integers(0, 60), st.integers(1, 7), st.integers(1, 9), st.booleans(), st.booleans())
def test_ranks_are_exact_and_in_step(size, world, batch_size, interleave, drop_last):
    ranks = loaders(arrays(size, shuffle=True), world, batch_size, drop_last, interleave=interleave)
    batches = [list(loader) for loader in ranks]
    assert len({*map(len, batches), *map(len, ranks)}) == 1
    found, sizes = (
        labels(b for own in batches for b in own),
        {len(y) for b in batches for _, y in b},
    )
    assert all(x.shape == (len(y), 2, 3) for own in batches for x, y in own)
    if drop_last:
        assert sizes <= {batch_size}
        assert len(set(found)) == len(found) > size - world * batch_size
    else:
        assert sorted(found) == list(range(size))
        assert max(sizes, default=0) <= batch_size
        assert 0 not in sizes or size // world < len(batches[0])


@given(st.integers(0, 100))
def test_interleaved_global_batches_are_the_same_for_any_world(size):
    def global_batches(world):
        ranks = loaders(arrays(size, shuffle=True), world, 12 // world, interleave=True)
        return [sorted(labels(step)) for step in zip(*ranks, strict=True)]

    assert all(global_batches(world) == global_batches(1) for world in (2, 3, 4, 6, 12))


def test_shares_are_blocks_of_the_shared_order_whatever_the_rng():
    source = arrays(20, shuffle=True)
    whole = ds.Loader(source, 5)
    plain = loaders(source, 2, 5)
    salted = [ds.Loader(ds.SlicedDataSource.for_rank(source, n, 2, rng=n), 5) for n in range(2)]
    for _ in range(2):
        shares, mixed = list(map(labels, plain)), list(map(labels, salted))
        assert shares[0] + shares[1] == labels(whole)
        assert shares != mixed
        assert list(map(sorted, shares)) == list(map(sorted, mixed))


@pytest.mark.parametrize(
    "wrap",
    [
        ds.DataSourceWithMemoryCache,
        ds.DataSourceWithFileCache,
        ds.SlicedDataSource,
        lambda own: ds.ConcatDataSource([own, own]),
        lambda own: ds.MixedDataSource([own, own], [1, 2]),
    ],
)
def test_steps_stay_equal_behind_other_decorators(wrap):
    slices = [ds.SlicedDataSource.for_rank(arrays(9, shuffle=True), rank, 2) for rank in range(2)]
    assert len({len(list(ds.Loader(wrap(own), 4))) for own in slices}) == 1


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ((), (0, 1)),
        (("RANK", "WORLD_SIZE"), (2, 3)),
        (("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), (2, 3)),
        (("PMI_RANK", "PMI_SIZE"), (2, 3)),
        (("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), (2, 3)),
        (("SLURM_PROCID", "SLURM_NTASKS"), (0, 1)),
    ],
)
def test_the_rank_comes_from_the_launcher(monkeypatch, names, expected):
    for name, value in zip(names, "23", strict=False):
        monkeypatch.setenv(name, value)
    own = ds.SlicedDataSource.for_rank(arrays(6))
    assert (own.rank, own.world_size) == expected


def test_a_loader_resumes_at_every_step():
    def opened():
        source = ds.SlicedDataSource.for_rank(SelfShuffling(21, shuffle=True), 1, 2)
        return ds.Loader(source, 3, transform=lambda batch, rng: (batch[1].tolist(), rng.random()))

    loader, stream, states = opened(), [], []
    for _ in range(3):
        for batch in loader:
            stream.append(batch)
            states.append((len(stream), saved(loader)))
        states.append((len(stream), saved(loader)))
    for done, state in states:
        resumed = opened()
        resumed.load_state_dict(state)
        assert [batch for _ in range(resumed.epoch, 3) for batch in resumed] == stream[done:]


@pytest.mark.parametrize("steps", [2, 4])
def test_set_epoch_keeps_a_loaded_place(steps):
    first, second = (ds.Loader(arrays(16, shuffle=True), 4) for _ in range(2))
    batches = iter(first)
    list(islice(batches, steps))
    second.load_state_dict(saved(first))
    second.set_epoch(0)
    assert labels(second) == labels(batches)
    assert labels(second) == labels(first)


def test_resuming_replays_no_reads():
    source = SelfShuffling(1000, shuffle=True)
    first, second = (ds.Loader(ds.SlicedDataSource(source), 10) for _ in range(2))
    list(islice(first, 99))
    state, source.calls = saved(first), 0
    second.load_state_dict(state)
    assert len(labels(second)) == 10
    assert source.calls < 40


LEGS = st.tuples(st.integers(1, 4), st.integers(1, 5), st.booleans(), st.integers(0, 4))


@settings(max_examples=200)
@given(st.integers(1, 60), st.lists(LEGS, min_size=1, max_size=3), LEGS, st.booleans())
def test_rank_zeros_state_resumes_on_any_world(size, stopped, last, windows):
    configure(shuffle_window=200 if windows else "2 GiB")
    source = ds.DataSourceWithFileCache(arrays(size), shuffle=True)
    state, seen = None, []
    for world, batch_size, interleave, steps in [*stopped, (*last[:3], None)]:
        ranks = loaders(source, world, batch_size, interleave=interleave)
        for loader in ranks if state else []:
            loader.load_state_dict(state)
        if ranks[0].epoch:
            break
        batches = [list(islice(loader, steps)) for loader in ranks]
        assert len(set(map(len, batches))) == 1
        seen += labels(batch for own in batches for batch in own)
        state = saved(ranks[0])
    assert sorted(seen) == list(range(size))


@pytest.mark.parametrize("world", [1, 3])
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_iterator_resumes_at_every_step(world, shuffle):
    def opened():
        return ds.DataIterator(arrays(20, shuffle=shuffle), 3).slice(None, world, world - 1)

    iterator, stream, states = opened(), [], []
    for _ in range(16):
        states.append(saved(iterator))
        stream.append((labels([iterator.next()]), iterator.epoch, iterator.position))
    for done, state in enumerate(states):
        resumed = opened()
        resumed.load_state_dict(state)
        rest = [(labels([resumed.next()]), resumed.epoch, resumed.position) for _ in stream[done:]]
        assert rest == stream[done:]


def test_an_iterator_resumes_on_another_world():
    def ranks(world, batch_size):
        parent = ds.DataIterator(arrays(48, shuffle=True), batch_size)
        return [parent.slice(None, world, rank) for rank in range(world)]

    before, after = ranks(2, 4), ranks(3, 2)
    seen = labels(rank.next() for rank in before for _ in range(3))
    for rank in after:
        rank.load_state_dict(saved(before[0]))
        while rank.epoch == 0:
            seen += labels([rank.next()])
    assert sorted(seen) == list(range(48))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: arrays(20, shuffle=True, seed=2), "seed 1, but here it is 2"),
        (lambda: arrays(21, shuffle=True, seed=1), "size 20, but here it is 21"),
        (lambda: arrays(20, seed=1), "shuffle True, but here it is False"),
        (lambda: arrays(20, first=1, shuffle=True, seed=1), r"data '\w+', but here it is '\w+'"),
        (lambda: arrays(20, shuffle=True, seed=1, rng=5), "rng None"),
    ],
)
def test_state_from_elsewhere_is_refused(other, message):
    state = saved(ds.Loader(arrays(20, shuffle=True, seed=1), 4))
    with pytest.raises(ds.StateError, match=message):
        ds.Loader(other(), 4).load_state_dict(state)


def test_state_from_other_user_code_is_refused():
    state = saved(ds.Loader(ds.SimpleDataSource(record, 20), 4))
    with pytest.raises(ds.StateError, match="sample of records"):
        ds.Loader(ds.SimpleDataSource(lambda n: record(n + 1), 20), 4).load_state_dict(state)


def test_what_cannot_be_resumed_exactly_is_refused():
    with pytest.raises(ds.StateError, match="SlicedDataSource"):
        ds.Loader(SelfShuffling(9, shuffle=True), 3).state_dict()
    with pytest.raises(ds.StateError, match="not a state"):
        ds.Loader(arrays(9), 3).load_state_dict({"epoch": 1})
    first = loaders(arrays(20, shuffle=True), 2, 2, rng=np.random.RandomState(0))[0]
    list(islice(first, 2))
    with pytest.raises(ds.StateError, match="rng="):
        loaders(arrays(20, shuffle=True), 3, 2, rng=0)[0].load_state_dict(saved(first))
