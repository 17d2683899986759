"""Shuffled batches of tokens, speech-like frames and short strings, beside other ways to get them.

Hugging Face `datasets` takes part if it is installed.
"""

import importlib.util

import numpy as np
from harness import drain, parser, race, report, table, workspace

import datasource as ds

BATCH = 64
LOOP = "hand-written loop"


def lognormal(count, median, longest):
    lengths = np.random.default_rng(0).lognormal(np.log(median), 0.7, count)
    return lengths.clip(1, longest).astype(np.int64)


def shuffled(count):
    order = np.random.default_rng().permutation(count)
    return (order[start : start + BATCH] for start in range(0, count, BATCH))


def pad(rows):
    lengths = np.array([len(row) for row in rows])
    data = np.zeros((len(rows), lengths.max(), *rows[0].shape[1:]), rows[0].dtype)
    for target, row in zip(data, rows, strict=True):
        target[: len(row)] = row
    return data, lengths


def loop(values, edges):
    for numbers in shuffled(len(edges) - 1):
        starts, ends = edges[numbers], edges[numbers + 1]
        lengths = ends - starts
        data = np.zeros((len(numbers), lengths.max(), *values.shape[1:]), values.dtype)
        for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            data[row, : end - start] = values[start:end]
        yield data, lengths


def sliding(values, edges):
    """`values` must run on for the longest length past its last sequence."""
    windows = np.lib.stride_tricks.sliding_window_view(values, len(values) - edges[-1])
    for numbers in shuffled(len(edges) - 1):
        lengths = edges[numbers + 1] - (starts := edges[numbers])
        data = windows[starts, : lengths.max()]
        data *= np.arange(data.shape[1]) < lengths[:, None]
        yield data, lengths


def hugging_face(folder, column, form):
    """A function that gives one shuffled epoch of a column from files, or None."""
    if not importlib.util.find_spec("datasets"):
        return None
    import datasets
    import pyarrow

    datasets.disable_progress_bars()
    datasets.Dataset(pyarrow.table({"x": column(pyarrow)})).save_to_disk(folder)
    dataset = datasets.load_from_disk(folder).with_format(form)
    return lambda: (dataset[numbers]["x"] for numbers in shuffled(len(dataset)))


def check_padded(name, batches, values, edges):
    """Each sequence begins with its number plus one. Returns the share of padding."""
    seen, cells = [], 0
    for data, lengths in batches:
        cells += data.shape[0] * data.shape[1]
        for row, length in zip(data, lengths, strict=True):
            seen.append(number := int(row.flat[0]) - 1)
            own = values[edges[number] : edges[number + 1]]
            assert np.array_equal(row[:length], own) and not row[length:].any(), name
    assert sorted(seen) == list(range(len(edges) - 1)), name
    return 1 - edges[-1] / cells


def arrays(title, lengths, frame, dtype, folder, rounds):
    edges = np.append(0, lengths.cumsum())
    made = np.random.default_rng(1).integers(1, 30_000, (edges[-1] + lengths.max(), *frame), "i4")
    made[edges[:-1]] = np.arange(1, len(lengths) + 1).reshape(-1, *[1] * len(frame))
    folder.mkdir()
    np.save(folder / "values.npy", made.astype(dtype))
    values = np.asarray(np.load(folder / "values.npy", mmap_mode="r"))
    source = ds.ArrayDataSource({"x": np.split(values[: edges[-1]], edges[1:-1])})
    cache = ds.DataSourceWithFileCache(source, folder / "cache", shuffle=True)

    def ours(size=BATCH, **options):
        loader = ds.Loader(cache, size, pad={"x": 0}, **options)
        return lambda: (x for (x,) in loader)

    def column(arrow):
        items = arrow.array(values[: edges[-1]].ravel())
        items = arrow.FixedSizeListArray.from_arrays(items, *frame) if frame else items
        return arrow.ListArray.from_arrays(edges.astype(np.int32), items)

    budget = BATCH * int(lengths.mean())
    epochs = {
        "datasource": ours(),
        "datasource, bucket_by": ours(bucket_by="x"),
        "datasource, bucket_by and max_frames": ours(4 * BATCH, bucket_by="x", max_frames=budget),
        LOOP: lambda: loop(values, edges),
    }
    if not frame:
        epochs["sliding-window gather"] = lambda: sliding(values, edges)
    if theirs := hugging_face(folder / "arrow", column, "numpy"):
        epochs["Hugging Face datasets"] = lambda: map(pad, theirs())
    shares = [[n, f"{check_padded(n, epoch(), values, edges):.1%}"] for n, epoch in epochs.items()]
    compare(title, len(lengths), epochs, rounds)
    table(f"{title}: padding", ["", "share of the frames"], shares)


def strings(count, folder, rounds):
    texts = [f"{n} " + "é word" * (own // 6) for n, own in enumerate(lognormal(count, 40, 200))]
    encoded = [text.encode() for text in texts]
    blob, edges = b"".join(encoded), np.append(0, np.cumsum(list(map(len, encoded))))
    source = ds.ArrayDataSource({"x": texts})
    loader = ds.Loader(ds.DataSourceWithFileCache(source, folder / "cache", shuffle=True), BATCH)

    def by_hand():
        for numbers in shuffled(count):
            spans = zip(edges[numbers].tolist(), edges[numbers + 1].tolist(), strict=True)
            yield [blob[start:end].decode() for start, end in spans]

    epochs = {"datasource": lambda: (x for (x,) in loader), LOOP: by_hand}
    if theirs := hugging_face(folder / "arrow", lambda arrow: arrow.array(texts), None):
        epochs["Hugging Face datasets"] = theirs
    for name, epoch in epochs.items():
        assert sorted(text for batch in epoch() for text in batch) == sorted(texts), name
    compare("Short strings", count, epochs, rounds)


def compare(title, count, epochs, rounds):
    contenders = {name: lambda epoch=epoch: drain(epoch()) for name, epoch in epochs.items()}
    report(title, count, race(contenders, rounds), LOOP)


def main():
    options = parser(__doc__).parse_args()
    many, few = (max(BATCH, int(count * options.scale)) for count in (300_000, 4_000))
    with workspace(options) as folder:
        tokens, speech = lognormal(many, 150, 1024), lognormal(few, 300, 1600)
        arrays("int32 tokens", tokens, (), np.int32, folder / "tokens", options.rounds)
        arrays("80-dimensional frames", speech, (80,), np.float32, folder / "80", options.rounds)
        strings(many, folder / "strings", options.rounds)


if __name__ == "__main__":
    main()
