"""Records kept in RAM, within a budget that counts every byte of the bookkeeping too."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ..columns import Column, Ragged, as_ragged
from ..memory import Array, Indices, copy_runs, offsets, take
from ..records import Request


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return 1 << 34
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Table(ABC):
    """A slot for each of `capacity` consecutive records, from `anchor` on, wrapping round.

    A held record never changes, so any thread may `get` while one thread may `put`.
    """

    def __init__(self, size: int, capacity: int, anchor: int) -> None:
        self._size, self._anchor = size, anchor if capacity < size else 0
        self._held = np.zeros(capacity, bool)
        self.count = 0

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def _get(self, slots: Indices, variable: int, request: Request) -> Column: ...

    @abstractmethod
    def _put(self, slots: Indices, columns: Sequence[Column]) -> int:
        """Store as many of the first records as there is room for, and say how many."""

    def _slots(self, index: Indices) -> Indices:
        return (index - self._anchor) % self._size if self._anchor else index

    def holds(self, index: Indices) -> Array:
        slots = self._slots(index)
        if not len(self._held):
            return np.zeros(len(index), bool)
        return np.asarray(self._held.take(slots, mode="clip") & (slots < len(self._held)))

    def held(self) -> Indices:
        return (np.flatnonzero(self._held) + self._anchor) % self._size

    def get(self, index: Indices, variables: Sequence[int], request: Request) -> list[Column]:
        slots = self._slots(index)
        return [self._get(slots, variable, request) for variable in variables]

    def put(self, index: Indices, columns: Sequence[Column]) -> None:
        slots = self._slots(index)
        new = (slots < len(self._held)) & ~self.holds(index)
        ordered = np.sort(slots)
        if not new.all() or (ordered[1:] == ordered[:-1]).any():
            rows = np.flatnonzero(new)[np.unique(slots[new], return_index=True)[1]]
            slots, columns = slots[rows], [column[rows] for column in columns]
        if len(slots):
            stored = self._put(slots, columns)
            self._held[slots[:stored]] = True
            self.count += stored


class DenseTable(Table):
    """One array for each variable, shaped like the first columns that were read."""

    def __init__(self, size: int, budget: int, anchor: int, model: Sequence[Array]) -> None:
        self._record_bytes = sum(column[:1].nbytes for column in model)
        capacity = min(size, min(budget, _physical_memory()) // (self._record_bytes + 1))
        super().__init__(size, capacity, anchor)
        self.arrays = [np.empty((capacity, *column.shape[1:]), column.dtype) for column in model]

    @property
    def nbytes(self) -> int:
        return self.count * self._record_bytes + self._held.nbytes

    def suits(self, columns: Sequence[Column]) -> bool:
        return all(
            not isinstance(new, Ragged) and (new.dtype, new.shape[1:]) == (old.dtype, old.shape[1:])
            for new, old in zip(columns, self.arrays, strict=True)
        )

    def _get(self, slots: Indices, variable: int, request: Request) -> Column:
        return take(self.arrays[variable], slots, request.allocate)

    def _put(self, slots: Indices, columns: Sequence[Column]) -> int:
        for array, column in zip(self.arrays, columns, strict=True):
            array[slots] = column
        return len(slots)


class PackedTable(Table):
    """Values of any shapes in one arena, which fills in the order in which they are read."""

    def __init__(self, size: int, budget: int, anchor: int, model: Sequence[Column]) -> None:
        budget = min(budget, _physical_memory())
        pieces = [as_ragged(column) for column in model]
        overhead = 1 + sum(8 * (1 + piece.shapes.shape[1]) for piece in pieces)
        typical = sum(piece.nbytes for piece in pieces) // len(pieces[0])
        capacity = (
            size if 4 * size * overhead <= budget else min(size, budget // (overhead + typical))
        )
        super().__init__(size, capacity, anchor)
        self._overhead, self._used = capacity * overhead, 0
        self._arena = np.empty(budget - self._overhead, np.uint8)  # Untouched pages cost nothing.
        self._dtypes = [piece.dtype for piece in pieces]
        self._extents = [np.zeros((capacity, 1 + p.shapes.shape[1]), np.int64) for p in pieces]

    @property
    def nbytes(self) -> int:
        return self._used + self._overhead

    def _get(self, slots: Indices, variable: int, request: Request) -> Column:
        extents = self._extents[variable].take(slots, axis=0)
        return Ragged(self._arena, extents[:, 0], extents[:, 1:], self._dtypes[variable])

    def _put(self, slots: Indices, columns: Sequence[Column]) -> int:
        if [column.dtype for column in columns] != self._dtypes:  # Strings of another width.
            return 0
        pieces = [as_ragged(column) for column in columns]
        needed = np.cumsum(np.sum([piece.sizes for piece in pieces], axis=0))
        count = int(needed.searchsorted(len(self._arena) - self._used, "right"))
        for extents, piece in zip(self._extents, (piece[:count] for piece in pieces), strict=True):
            edges = offsets(piece.sizes) + self._used
            copy_runs(self._arena, edges, piece.memory, piece.starts, piece.sizes)
            extents[slots[:count]] = np.column_stack([edges[:-1], piece.shapes])
            self._used = int(edges[-1])
        return count
