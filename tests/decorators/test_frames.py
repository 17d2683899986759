import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datasource as ds
from datasource.decorators import frames

from ..contract import SourceContract, frozen, loader, stream
from ..helpers import SAMPLES, configure

LENGTHS = [5, 2, 0, 9, 4, 1, 7, 2, 3, 6, 1, 4, 8]


def utterances(lengths, frame=(2,)):
    def values(number, length):
        return np.arange(length * np.prod(frame, dtype=int), dtype="f4") + 100 * number + 1

    return [
        {
            "x": values(number, length).reshape(length, *frame),
            "y": np.arange(length, dtype=np.int16) + number,
            "speaker": np.array([number]),
            "tag": f"u{number}",
        }
        for number, length in enumerate(lengths)
    ]


def windowed(records, width):
    def window(x):
        x = x[:, None] if x.ndim == 1 else x
        zeros = np.zeros((width // 2, *x.shape[1:]), x.dtype)
        wide = np.concatenate([zeros, x, zeros])
        return np.concatenate([wide[n : n + len(x)] for n in range(width)], axis=1)

    return [record | {"x": window(record["x"])} for record in records]


def chunked(records, size, step, least=1):
    return [
        record | {key: record[key][start : start + size] for key in "xy"}
        for record in records
        for start in range(0, max(1, len(record["x"])), step)
        if not start or len(record["x"]) - start >= least
    ]


def framed(records):
    return [
        record | {"x": x, "y": y, "speaker": record["speaker"][0]}
        for record in records
        for x, y in zip(record["x"], record["y"], strict=True)
    ]


def windows(shuffle, seed):
    source = ds.DataSourceWithMemoryCache(utterances(LENGTHS), shuffle, seed=seed)
    return ds.WindowedDataSource(source, 3)


def frames_of_a_large_cache(**options):
    configure(shuffle_window=300)
    cache = ds.DataSourceWithFileCache(utterances(LENGTHS))
    return ds.FrameDataSource(ds.WindowedDataSource(cache, 5), **options)


STACKS = {
    "windows": (windows, lambda records: windowed(records, 3)),
    "chunks": (
        lambda **options: ds.ChunkedDataSource(utterances(LENGTHS), 4, 2, **options),
        lambda records: chunked(records, 4, 2),
    ),
    "frames": (frames_of_a_large_cache, lambda records: framed(windowed(records, 5))),
}


@pytest.fixture(params=STACKS)
def stack(request):
    return STACKS[request.param]


class TestContract(SourceContract):
    same_shapes = False

    @pytest.fixture
    def make(self, stack):
        return stack[0]

    @pytest.fixture
    def expected(self, stack):
        return stack[1](utterances(LENGTHS))


@given(
    st.lists(st.integers(0, 7), min_size=1, max_size=6),
    st.sampled_from([(), (2,), (2, 3)]),
    st.sampled_from([1, 3, 9]),
    st.tuples(*[st.integers(1, 4)] * 3),
    st.sampled_from([1, 1 << 20]),
)
def test_all_equal_plain_loops(monkeypatch, lengths, frame, width, chunking, most_bytes):
    monkeypatch.setattr(frames, "_MOST_BYTES", most_bytes)
    records, (size, step, least) = utterances(lengths, frame), chunking
    source = ds.ArrayDataSource({key: [own[key] for own in records] for key in records[0]})
    wide = ds.SlicedDataSource(ds.WindowedDataSource(source, width))
    for inner, plain in ((source, records), (wide, windowed(records, width))):
        chunks = ds.ChunkedDataSource(inner, size, step, min_length=min(least, size))
        for found, wanted in (
            (inner, plain),
            (chunks, chunked(plain, size, step, min(least, size))),
            (ds.FrameDataSource(inner), framed(plain)),
        ):
            assert stream(loader(found, 9)) == list(map(frozen, wanted))


@pytest.mark.skipif(not (SAMPLES / "returnn").exists(), reason="no samples")
def test_windows_and_chunks_equal_returnns():
    known = json.loads((SAMPLES / "returnn" / "orders_and_batches.json").read_text())
    source = ds.ReturnnDataSource(SAMPLES / "returnn" / "simple_writer.hdf", ["data"])
    wide = ds.WindowedDataSource(source, 3)
    assert [wide[n]["data"].tolist() for n in range(2)] == known["window3_first_two_seqs"]
    for case, (step, least) in zip(known["batches"][7:10], [(2, 1), (4, 1), (2, 3)], strict=True):
        spans = stream(case["batches_of_seq_start_end"])
        chunks = ds.ChunkedDataSource(source, 4, step, min_length=least)
        assert list(map(frozen, chunks)) == [frozen(source[n]["data"][a:b]) for n, a, b in spans]


@pytest.mark.parametrize(
    "cut", [ds.FrameDataSource, lambda s, **o: ds.ChunkedDataSource(s, 2, **o)]
)
def test_an_array_of_another_length_is_an_error_unless_repeated(cut):
    records = [{"x": np.arange(4), "words": np.arange(n)} for n in (4, 3)]
    with pytest.raises(ds.RecordError, match=r"record 1: .*'words'.*repeat=\['words'\]"):
        list(loader(cut(records)))
    assert cut(records, repeat=["words"])[-1]["words"].tolist() == [0, 1, 2]


def test_lengths_that_change_between_reads_are_an_error():
    lengths = iter(range(3, 99))
    source = ds.FrameDataSource(ds.SimpleDataSource(lambda _: (np.zeros(next(lengths)),), 2))
    with pytest.raises(ds.RecordError, match="when first read"):
        source[0]


def test_a_cache_is_rebuilt_for_other_settings(tmp_path):
    source = ds.ArrayDataSource({"x": np.arange(12).reshape(2, 6)})
    stacks = [ds.WindowedDataSource(source, width) for width in (1, 3)]
    stacks += [ds.ChunkedDataSource(source, size, 3) for size in (3, 4)]
    for own in stacks:
        with ds.DataSourceWithFileCache(own, tmp_path) as cache:
            assert stream(loader(cache)) == stream(loader(own))


def test_pieces_shuffle_if_their_source_does():
    source = ds.ArrayDataSource({"x": np.arange(40).reshape(4, 10)}, shuffle=True)
    ((found,),) = ds.Loader(ds.FrameDataSource(source), 40)
    assert found.tolist() != sorted(found.tolist()) == list(range(40))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda source: ds.WindowedDataSource(source, 4), "odd"),
        (lambda source: ds.WindowedDataSource(source, 3, variable="tag"), "text"),
        (lambda source: ds.ChunkedDataSource(source, 3, 0), "step"),
        (lambda source: ds.FrameDataSource(source, repeat=["z"]), "no variable 'z'"),
        (lambda source: ds.FrameDataSource(ds.SlicedDataSource.for_rank(source, 0, 2)), "for_rank"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ds.DataSourceError, match=message):
        make(utterances(LENGTHS))
