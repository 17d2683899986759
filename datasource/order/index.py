"""Lists of record numbers that are computed on demand, so that their length costs nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..hashing import checksum
from ..layout import Bounds
from ..memory import Indices, as_bytes


class Index(ABC):
    """An immutable map from positions, 0 to `size`, to record numbers."""

    size: int

    @abstractmethod
    def take(self, positions: Indices) -> Indices:
        """The numbers at these positions, which must be in range."""

    @abstractmethod
    def describe(self) -> Any:
        """A small JSON value. Indexes with equal descriptions are equal."""

    def span(self, start: int = 0, stop: int | None = None) -> Indices:
        """The numbers at consecutive positions."""
        return self.take(np.arange(start, self.size if stop is None else stop, dtype=np.int64))

    def at(self, position: int) -> int:
        return int(self.span(position, position + 1)[0])

    def through(self, inner: Index) -> Index:
        """The numbers at the positions that `inner` lists."""
        return self if inner.counts_to(self.size) else Composed(self, inner)

    def cut(self, start: int, stop: int, step: int = 1) -> Index:
        return self.through(Range(start, stop, step))

    def counts_to(self, size: int) -> bool:
        """Whether this is known to be 0, 1, ... up to `size`."""
        return False

    def locate(self, numbers: Indices) -> Indices:
        """The positions of numbers that occur once each."""
        ordered, positions = self._sorted
        return positions.take(ordered.searchsorted(numbers))

    @cached_property
    def _sorted(self) -> tuple[Indices, Indices]:
        numbers = self.span()
        positions = np.argsort(numbers)
        return numbers.take(positions), positions

    def unmixed(self) -> Index:
        """A guide for reading ahead: this index without its shuffles within windows."""
        return self


class Range(Index):
    def __init__(self, start: int, stop: int, step: int = 1) -> None:
        self.start, self.step = start, step
        self.size = len(range(start, stop, step))

    def take(self, positions: Indices) -> Indices:
        scaled = positions if self.step == 1 else positions * self.step
        return scaled + self.start if self.start else scaled

    def at(self, position: int) -> int:
        return self.start + position * self.step

    def through(self, inner: Index) -> Index:
        if isinstance(inner, Range):
            start, step = self.at(inner.start), self.step * inner.step
            return Range(start, start + inner.size * step, step)
        return inner if self.counts_to(self.size) else Composed(self, inner)

    def counts_to(self, size: int) -> bool:
        return (self.start, self.step, self.size) == (0, 1, size)

    def locate(self, numbers: Indices) -> Indices:
        return (numbers - self.start) // self.step

    def describe(self) -> Any:
        return ["range", self.start, self.size, self.step]


class Explicit(Index):
    def __init__(self, numbers: Sequence[int] | Indices) -> None:
        self.numbers = np.asarray(numbers, np.int64)
        self.size = len(self.numbers)

    def take(self, positions: Indices) -> Indices:
        return self.numbers.take(positions)

    def describe(self) -> Any:
        return ["list", checksum(as_bytes(self.numbers))]


class Sorted(Explicit):
    """Distinct numbers in rising order."""

    def locate(self, numbers: Indices) -> Indices:
        return self.numbers.searchsorted(numbers)


class Cycled(Index):
    """An index that starts over, for as long as it takes to reach `size`."""

    def __init__(self, inner: Index, size: int) -> None:
        self.inner, self.size = inner, size

    def take(self, positions: Indices) -> Indices:
        return self.inner.take(positions % self.inner.size)

    def unmixed(self) -> Index:
        return Cycled(self.inner.unmixed(), self.size)

    def describe(self) -> Any:
        return ["cycled", self.inner.describe(), self.size]


class Composed(Index):
    def __init__(self, outer: Index, inner: Index) -> None:
        self.outer, self.inner, self.size = outer, inner, inner.size

    def take(self, positions: Indices) -> Indices:
        return self.outer.take(self.inner.take(positions))

    def locate(self, numbers: Indices) -> Indices:
        return self.inner.locate(self.outer.locate(numbers))

    def unmixed(self) -> Index:
        return self.outer.unmixed().through(self.inner.unmixed())

    def describe(self) -> Any:
        return ["composed", self.outer.describe(), self.inner.describe()]


class Located(Index):
    """Where in `whole` each of `numbers` stands."""

    def __init__(self, whole: Index, numbers: Index) -> None:
        self.whole, self.numbers, self.size = whole, numbers, numbers.size

    def take(self, positions: Indices) -> Indices:
        return self.whole.locate(self.numbers.take(positions))

    def locate(self, numbers: Indices) -> Indices:
        return self.numbers.locate(self.whole.take(numbers))

    def describe(self) -> Any:
        return ["located", self.whole.describe(), self.numbers.describe()]


def take_by_part(bounds: Bounds, part: Callable[[int], Index], positions: Indices) -> Indices:
    """Look positions up in consecutive indexes, whose sizes `bounds` gives."""
    numbers = np.empty(len(positions), np.int64)
    for which, places, own in bounds.split(positions):
        numbers[places] = part(which).take(own)
    return numbers


class Chain(Index):
    """Indexes one after another."""

    def __init__(self, parts: Sequence[Index]) -> None:
        self.parts = parts
        self._bounds = Bounds([part.size for part in parts])
        self.size = self._bounds.size

    def take(self, positions: Indices) -> Indices:
        return take_by_part(self._bounds, self.parts.__getitem__, positions)

    def unmixed(self) -> Index:
        return Chain([part.unmixed() for part in self.parts])

    def describe(self) -> Any:
        return ["chain", [part.describe() for part in self.parts]]


def chain(parts: Sequence[Index]) -> Index:
    """Indexes one after another, as a single range if they make one."""
    parts = [part for part in parts if part.size]
    if len(parts) < 2:
        return parts[0] if parts else Range(0, 0)
    start = stop = parts[0].start if isinstance(parts[0], Range) else 0
    for part in parts:
        if not isinstance(part, Range) or (part.start, part.step) != (stop, 1):
            return Chain(parts)
        stop += part.size
    return Range(start, stop)


def shifted(index: Index, first: int, count: int) -> Index:
    """An index over `count` records, once these are numbered from `first`."""
    return Range(first, first + count).through(index)
