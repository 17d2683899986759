"""Random permutations that depend on a key alone, and never on NumPy's generators."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..memory import Indices
from .index import Index, Range

_SORTED_UP_TO = 1 << 16


def noise(key: int, count: int) -> NDArray[np.uint64]:
    """The first outputs of the SplitMix64 generator."""
    bits = np.arange(1, count + 1, dtype=np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


class _Feistel:
    """A bijection on a little more than `size` numbers: four rounds with random tables.

    A number is a row and a column of a near-square grid. Each round moves one of
    the two by a random amount that the other selects.
    """

    def __init__(self, size: int, key: int) -> None:
        self.bits = size.bit_length() // 2
        columns = 1 << self.bits
        self.rows = rows = -(-size // columns)
        random = (noise(key, 2 * (columns + rows)) >> np.uint64(1)).view(np.int64)
        self.shifts = (random[: 2 * columns] % rows).reshape(2, columns)
        # Rows grow to three times their range; repeated tables save taking remainders.
        self.flips = np.tile((random[2 * columns :] % columns).reshape(2, rows), 3)
        self.firsts = np.tile(np.arange(rows, dtype=np.int64) << self.bits, 3)

    def forward(self, numbers: Indices) -> Indices:
        row, column = numbers >> self.bits, numbers & ((1 << self.bits) - 1)
        for shift, flip in zip(self.shifts, self.flips, strict=True):
            row += shift.take(column, mode="clip")
            column ^= flip.take(row, mode="clip")
        column |= self.firsts.take(row, mode="clip")
        return column

    def backward(self, numbers: Indices) -> Indices:
        row, column = numbers >> self.bits, numbers & ((1 << self.bits) - 1)
        row += 2 * self.rows
        for shift, flip in zip(self.shifts[::-1], self.flips[::-1], strict=True):
            column ^= flip.take(row, mode="clip")
            row -= shift.take(column, mode="clip")
        column |= self.firsts.take(row, mode="clip")
        return column


class Permutation(Index):
    """A shuffle of all numbers below `size`. Large ones take memory in the square root of it."""

    def __init__(self, size: int, key: int) -> None:
        self.size, self.key = size, key

    def __reduce__(self) -> tuple[Any, ...]:
        return Permutation, (self.size, self.key)

    @cached_property
    def _table(self) -> Indices:
        low = np.uint64(_SORTED_UP_TO - 1)
        keys = noise(self.key, self.size) & ~low | np.arange(self.size, dtype=np.uint64)
        keys.sort()  # All keys differ, so every sorting algorithm agrees.
        return (keys & low).view(np.int64)

    @cached_property
    def _inverse_table(self) -> Indices:
        inverse = np.empty(self.size, np.int64)
        inverse[self._table] = np.arange(self.size)
        return inverse

    @cached_property
    def _feistel(self) -> _Feistel:
        return _Feistel(self.size, self.key)

    def _walk(self, step: Any, numbers: Indices) -> Indices:
        """Apply `step` to each number until it falls below `size` again."""
        result: Indices = step(numbers)
        outside = np.flatnonzero(result >= self.size)
        while len(outside):
            result[outside] = again = step(result[outside])
            outside = outside[again >= self.size]
        return result

    def take(self, positions: Indices) -> Indices:
        if self.size <= _SORTED_UP_TO:
            return self._table.take(positions)
        return self._walk(self._feistel.forward, positions)

    def locate(self, numbers: Indices) -> Indices:
        if self.size <= _SORTED_UP_TO:
            return self._inverse_table.take(numbers)
        return self._walk(self._feistel.backward, numbers)

    def unmixed(self) -> Index:
        return Range(0, self.size)

    def describe(self) -> Any:
        return ["permutation", self.size, self.key]
