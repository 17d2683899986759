"""Values of varying shapes, from storage to batches."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datasource as ds
from datasource.memory import copy_runs, offsets
from datasource.records import Records
from datasource.sources.adapting import view_of
from datasource.storage.blocks import MappedBlocks

from ..contract import frozen, loader, stream
from ..helpers import configure
from ..sequences import flat, ids, listed, random_lengths

STORES = {
    "none": lambda records: records,
    "npy": ds.DataSourceWithFileCache,
    "h5": lambda records: ds.DataSourceWithFileCache(records, format="h5"),
    "memory": ds.DataSourceWithMemoryCache,
    "some memory": lambda records: ds.DataSourceWithMemoryCache(records, max_bytes=400),
}
stores = st.sampled_from(list(STORES.values()))
texts = st.text(max_size=4) | st.binary(max_size=4) | st.none()


@st.composite
def arrays(draw):
    """Arrays that vary on any of their axes, perhaps only after some equal ones."""
    sides = st.sampled_from([st.just(2), st.integers(0, 3)])
    shape = st.tuples(*draw(st.lists(sides, min_size=1, max_size=3)))
    shapes = draw(st.lists(shape, min_size=1, max_size=9))
    dtype = draw(st.sampled_from(["u1", "i4", ">i2", "f8"]))
    shapes = shapes[:1] * draw(st.integers(0, 7)) + shapes
    return [(np.arange(np.prod(s)) + n).reshape(s).astype(dtype) for n, s in enumerate(shapes)]


@given(arrays(), st.data(), stores)
def test_values_and_lengths_come_back_from_any_store(values, data, store):
    configure(data_source_file_cache_size=3)
    records = [(value, data.draw(texts)) for value in values]
    source = store(records)
    for _ in range(2):
        assert stream(loader(source)) == list(map(frozen, records))
    lengths = view_of(source).records.lengths(0, np.arange(len(values))[::-1].copy())
    assert lengths.tolist() == list(map(len, values))[::-1]


@settings(max_examples=100)
@given(arrays(), stores, st.integers(1, 5), st.sampled_from([0, 7]))
def test_padded_batches_equal_a_plain_loop(values, store, size, filler):
    configure(data_source_file_cache_size=3)
    pad = ds.Pad(filler, tuple(range(values[0].ndim)))
    batches = list(ds.Loader(store([{"x": value} for value in values]), size, pad={"x": pad}))
    for start, batch in zip(range(0, len(values), size), batches, strict=True):
        own = values[start : start + size]
        shapes = np.array([value.shape for value in own])
        wanted = np.full((len(own), *shapes.max(axis=0)), filler, values[0].dtype)
        for row, value in zip(wanted, own, strict=True):
            row[tuple(map(slice, value.shape))] = value
        assert frozen([batch["x"].data, batch["x"].lengths]) == frozen([wanted, shapes])


@given(st.lists(st.integers(0, 70) | st.integers(16_380, 16_388) | st.integers(0, 40_000)))
def test_runs_of_any_size_are_copied_and_nothing_else(sizes):
    sizes, chance = np.array(sizes, np.int64), np.random.RandomState(0)
    memory = chance.randint(1, 256, 50_000).astype(np.uint8)
    starts, places = chance.randint(0, 10_000, len(sizes)), offsets(sizes + 3)
    found, wanted = np.zeros((2, places[-1]), np.uint8)
    for start, place, size in zip(starts, places, sizes, strict=False):
        wanted[place : place + size] = memory[start : start + size]
    copy_runs(found, places, memory, starts, sizes)
    assert np.array_equal(found, wanted)


def test_recycled_buffers_hold_nothing_old_and_kept_batches_stay():
    lengths = random_lengths(600, 4000)
    batches = ds.Loader(ds.DataSourceWithFileCache(listed(lengths)), 8, pad={"tokens": -1})
    kept = next(iter(batches))["tokens"].data
    copy = kept.copy()
    for _ in range(3):
        for batch in batches:
            data, own = batch["tokens"]
            assert np.array_equal(data == -1, np.arange(data.shape[1]) >= own[:, None])
    assert np.array_equal(kept, copy)


def test_a_file_cache_knows_lengths_without_touching_values(monkeypatch):
    records = view_of(ds.DataSourceWithFileCache(listed([3, 0, 5]))).records
    for owner, name in ((Records, "read"), (MappedBlocks, "fetch")):
        monkeypatch.setattr(owner, name, None)
    assert records.lengths(0, np.array([2, 1, 0])).tolist() == [5, 0, 3]


@pytest.mark.parametrize("store", STORES.values())
def test_unequal_shapes_without_pad_say_what_to_pass(store):
    with pytest.raises(ds.RecordError, match=r"record 3: .*pad=\{'tokens': 0\} or collate="):
        list(ds.Loader(store(listed([2, 2, 3, 4])), 2))


@pytest.mark.parametrize("pad", [{"id": 0}, {"tokens": 0.5}, {"tokens": 2**40}, {"other": 0}, 0])
def test_padding_that_cannot_work_is_refused(pad):
    with pytest.raises(ds.DataSourceError, match=r"pad|no variable"):
        list(ds.Loader(listed([2, 3]), 2, pad=pad))


@given(st.sets(st.integers(0, 19), max_size=8), st.booleans())
def test_skipping_leaves_out_and_reports_exactly_the_unreadable(bad, in_build):
    configure(data_source_file_cache_size=3)
    records = listed(random_lengths(20))
    source = ds.SimpleDataSource(lambda n: {}[n] if n in bad else records[n], 20, shuffle=True)

    def read(**options):
        if in_build:
            cache = ds.DataSourceWithFileCache(source, **options)
            return flat(ids(cache)), cache.skipped
        batches = ds.Loader(source, 4, pad={"tokens": 0}, **options)
        return flat(ids(batches)), batches.skipped

    seen, skipped = read(on_error="skip", max_errors=len(bad))
    assert (sorted(seen), list(skipped)) == (sorted(set(range(20)) - bad), sorted(bad))
    assert all(f"KeyError: {number}" in problem for number, problem in skipped.items())
    for options in [{}, {"on_error": "skip", "max_errors": len(bad) - 1}] if bad else []:
        with pytest.raises(ds.DataSourceError, match="KeyError"):
            read(**options)
