"""Sequences that tell which record they are."""

import numpy as np

import datasource as ds


def tokens(number, length):
    return np.arange(length, dtype=np.int32) + 1000 * number + 1


def listed(lengths):
    return [{"tokens": tokens(n, length), "id": np.int64(n)} for n, length in enumerate(lengths)]


def sequences(lengths, **options):
    columns = {
        "tokens": [tokens(n, length) for n, length in enumerate(lengths)],
        "id": np.arange(len(lengths)),
        "tag": [f"seq-{n}" for n in range(len(lengths))],
    }
    return ds.ArrayDataSource(columns, **options)


def random_lengths(count, longest=40, seed=0):
    return np.random.RandomState(seed).randint(0, longest + 1, count).tolist()


def ids(source, **options):
    """One epoch of a source, or the next of a loader, as lists of `id`."""
    loader = source if isinstance(source, ds.Loader) else id_loader(source, **options)
    return [batch_ids(batch) for batch in loader]


def batch_ids(batch):
    return batch["id" if isinstance(batch, dict) else 1].tolist()


def id_loader(source, batch_size=4, **options):
    return ds.Loader(source, batch_size, pad={"tokens": 0}, **options)


def flat(batches):
    return [number for batch in batches for number in batch]
