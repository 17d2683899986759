"""What the comparisons with nnabla share."""

import numpy as np

MODULES = ("data_source", "data_source_implements", "data_iterator", "create_cache")


def record(number):
    """All arrays, since nnabla's caches turn scalars into float32."""
    return np.arange(6, dtype=np.float32).reshape(2, 3) + int(number), np.array([number])


def taken(iterator, steps):
    with iterator:
        return [iterator.next() for _ in range(steps)]


def assert_same_batches(ours, theirs, same_dtypes=True):
    assert len(ours) == len(theirs) > 0
    for our_batch, their_batch in zip(ours, theirs, strict=True):
        for our, their in zip(our_batch, map(np.asarray, their_batch), strict=True):
            assert our.shape == their.shape
            if same_dtypes:
                assert our.dtype == their.dtype
            assert np.array_equal(our, their.astype(our.dtype))
