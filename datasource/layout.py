"""How records lie in files, as far as an order needs to know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .memory import Indices, offsets

_MOST_PASSES = 4
_FEW = 512


class Bounds:
    """Consecutive runs of records: blocks, chunks, or the sources of a concatenation."""

    def __init__(self, counts: Sequence[int] | Indices) -> None:
        self.counts = np.asarray(counts, np.int64)
        self.edges = offsets(self.counts)
        self.size = int(self.edges[-1])
        first = int(self.counts[0]) if len(self.counts) else 0
        even = first and (self.counts[:-1] == first).all() and self.counts[-1] <= first
        self._step = first if even else 0

    def __len__(self) -> int:
        return len(self.counts)

    def __reduce__(self) -> tuple[Any, ...]:
        starts = np.flatnonzero(np.diff(self.counts, prepend=-1))
        return _repeated, (self.counts[starts].tolist(), np.diff(starts, append=len(self)).tolist())

    def find(self, index: Indices) -> Indices:
        """The run that holds each record."""
        if self._step:
            return index // self._step
        if len(index) < _FEW or self._cells[2] > _MOST_PASSES:
            return np.searchsorted(self.edges[1:], index, "right")
        shift, firsts, passes = self._cells
        runs = firsts.take(index >> shift)
        for _ in range(passes):
            runs += index >= self.edges[1:].take(runs)
        return runs

    @cached_property
    def _cells(self) -> tuple[int, Indices, int]:
        """A table that beats binary search: the run in which each 2**shift records begin.

        Last comes the most runs that begin inside one such cell.
        """
        shift = (self.size // (len(self) + 1) or 1).bit_length() - 1
        starts = np.arange(0, self.size, 1 << shift)
        lasts = np.minimum(starts + (1 << shift), self.size) - 1
        firsts = np.searchsorted(self.edges[1:], starts, "right")
        further = np.searchsorted(self.edges[1:], lasts, "right") - firsts
        return shift, firsts, int(further.max(initial=0))

    def find_one(self, record: int) -> int:
        if self._step:
            return record // self._step
        return int(self.edges.searchsorted(record, "right")) - 1

    def split(self, index: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """For each run that `index` touches: its number, where in `index`, and which of its own."""
        for run, places in groups(self.find(index)):
            yield run, places, index.take(places) - self.edges[run]


def _repeated(counts: list[int], times: list[int]) -> Bounds:
    return Bounds(np.repeat(counts, np.array(times, np.int64)))


def groups(labels: Indices) -> Iterator[tuple[int, Indices]]:
    """Each label that occurs, and where."""
    if not len(labels):
        return
    low, high = int(labels.min()), int(labels.max())
    if high - low < 4:
        for label in range(low, high + 1):
            if len(places := np.flatnonzero(labels == label)):
                yield label, places
        return
    narrow = (labels - low).astype(np.min_scalar_type(high - low))  # These sort by radix.
    order = np.argsort(narrow, kind="stable")
    ordered = narrow.take(order)
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    for start, end in pairwise([0, *starts.tolist(), len(order)]):
        yield low + int(ordered[start]), order[start:end]


def even_runs(size: int, step: int) -> Indices:
    """The lengths of runs of `step` that cover `size`, the last one shorter."""
    return np.diff(np.append(np.arange(0, size, step), size))


@dataclass(frozen=True)
class Layout:
    """Blocks are the records that are read together. `window` is the shuffle window in bytes."""

    blocks: Bounds
    nbytes: int
    window: int

    @property
    def windows(self) -> int:
        return max(1, -(-self.nbytes // self.window))

    def select(self, edges: Indices) -> Layout:
        """The layout of some records in stored order, given how many precede each block's edge."""
        counts = np.diff(edges)
        blocks = Bounds(counts[counts > 0])
        return Layout(blocks, self.nbytes * blocks.size // max(1, self.blocks.size), self.window)
