"""The records that all systems are given, and the check of what they give back."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

DISTINCT = 1021


@dataclass(frozen=True)
class Workload:
    """Record `i` is an array and the label `i`. A shape of None means int32 sequences."""

    title: str
    count: int
    shape: tuple | None
    dtype: str
    batch_size: int

    def scaled(self, scale):
        return replace(self, count=max(self.batch_size, int(self.count * scale)))

    @cached_property
    def pool(self):
        rng = np.random.RandomState(0)
        if self.shape is None:
            lengths = np.clip(rng.lognormal(np.log(150), 0.7, DISTINCT), 1, 1024).astype(int)
            return [rng.randint(1, 50_000, length).astype(self.dtype) for length in lengths]
        return list(rng.randint(0, 256, (DISTINCT, *self.shape), np.uint8).astype(self.dtype))

    def load(self, number):
        return self.pool[number % DISTINCT], number

    @property
    def nbytes(self):
        return int(self.count * (np.mean([value.nbytes for value in self.pool]) + 8))

    def stacked(self):
        """All values, joined if they are sequences, and all labels."""
        values, labels = zip(*map(self.load, range(self.count)), strict=True)
        return (np.stack if self.shape else np.concatenate)(values), np.array(labels)

    def check(self, batches):
        """Check that batches hold the right bytes, and no record twice."""
        seen = set()
        for x, y in batches:
            for value, label in zip(
                np.asarray(x), np.asarray(y).astype(int).ravel().tolist(), strict=True
            ):
                expected = self.load(label)[0]
                assert value.dtype == expected.dtype, (value.dtype, expected.dtype)
                assert np.array_equal(value[: len(expected)], expected), label
                assert not value[len(expected) :].any() and label not in seen, label
                seen.add(label)
        assert seen
        return len(seen)


WORKLOADS = {
    "small": Workload("1M of 32 float32, batch 256", 1_000_000, (32,), "float32", 256),
    "medium": Workload("100k of 3x32x32 uint8, batch 128", 100_000, (3, 32, 32), "uint8", 128),
    "large": Workload("6k of 3x224x224 uint8, batch 256", 6_000, (3, 224, 224), "uint8", 256),
    "variable": Workload("300k int32 sequences, padded, batch 64", 300_000, None, "int32", 64),
}
