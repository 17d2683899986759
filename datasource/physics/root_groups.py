"""What the user asks of a tree's branches, and how branches become arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import ArgumentError, whole_number
from ..memory import Array, Indices, offsets
from ..schema import Variable

LENGTHS = "{}_lengths"
"""The name of the variable that says how many of another's slots are not padding."""

TRUTH = "truth"
_COUNT = np.dtype(np.int32)
_FLOAT = np.dtype(np.float32)


class Values(NamedTuple):
    """Some entries of a branch. `counts` is how many values each has, unless all have one."""

    flat: Array
    counts: Indices | None


Read = Callable[[str], Values]


class Unit(ABC):
    """Variables that are made together from the same branches."""

    branches: tuple[str, ...]

    @property
    def takes_vectors(self) -> bool:
        return False

    @abstractmethod
    def variables(self) -> list[Variable]: ...

    @abstractmethod
    def arrays(self, read: Read, rows: int) -> list[Array]:
        """One array for each variable. Raises ValueError if the values do not fit."""


def _cast(branch: str, values: Array, dtype: np.dtype[Any]) -> Array:
    """NaN becomes 0. Floats may be rounded to narrower ones; nothing else may change."""
    if values.dtype.kind == "f" and (lost := np.isnan(values)).any():
        values = np.where(lost, values.dtype.type(0), values)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype, copy=False)
        if cast is values or values.dtype.kind == dtype.kind == "f":
            return cast
        changed = (cast.astype(values.dtype) != values) | ((cast < 0) != (values < 0))
    if changed.any():
        raise ValueError(
            f"branch {branch!r} holds {values[changed][0]}, which {dtype} cannot; "
            "give its group a wider dtype"
        )
    return cast


class _Slots(NamedTuple):
    """Where a jagged branch's values go."""

    counts: Indices
    lengths: Indices
    sources: Indices | slice
    targets: Indices

    @classmethod
    def of(cls, counts: Indices, cutoff: int) -> _Slots:
        lengths = np.minimum(counts, cutoff)
        edges = offsets(lengths)
        steps = np.arange(edges[-1])
        targets = steps + np.repeat(np.arange(len(counts)) * cutoff - edges[:-1], lengths)
        if (skipped := offsets(counts) - edges)[-1]:
            return cls(counts, lengths, steps + np.repeat(skipped[:-1], lengths), targets)
        return cls(counts, lengths, slice(None), targets)


@dataclass(frozen=True)
class Group(Unit):
    """A `bare` group is one branch, and has no axis for branches."""

    name: str
    branches: tuple[str, ...]
    cutoff: int | None
    dtype: np.dtype[Any]
    bare: bool = False
    missing: float | None = None

    @property
    def takes_vectors(self) -> bool:
        return self.cutoff is not None

    def variables(self) -> list[Variable]:
        width = () if self.bare else (len(self.branches),)
        if self.cutoff is None:
            return [Variable(self.name, self.dtype, width)]
        lengths = Variable(LENGTHS.format(self.name), _COUNT, width)
        return [Variable(self.name, self.dtype, (self.cutoff, *width)), lengths]

    def _scalars(self, branch: str, values: Array) -> Array:
        if self.missing is not None:
            values = np.where(values == self.missing, values.dtype.type(0), values)
        return _cast(branch, values, self.dtype)

    def arrays(self, read: Read, rows: int) -> list[Array]:
        width, cutoff = len(self.branches), self.cutoff or 1
        # Filling one branch's plane at a time, and transposing once, is kind to the CPU's cache.
        planes = np.zeros((width, rows * cutoff), self.dtype)
        lengths = np.ones((width, rows), _COUNT)
        slots = None
        for number, branch in enumerate(self.branches):
            flat, counts = read(branch)
            if counts is None:
                planes[number, ::cutoff] = self._scalars(branch, flat)
                continue
            if slots is None or not np.array_equal(slots.counts, counts):
                slots = _Slots.of(counts, cutoff)
            planes[number][slots.targets] = _cast(branch, flat[slots.sources], self.dtype)
            lengths[number] = slots.lengths
        return [planes.T] if self.cutoff is None else [planes.T, lengths.T]


@dataclass(frozen=True)
class Truth(Unit):
    """Each class is one or more flags."""

    classes: dict[str, tuple[str, ...]]

    @property
    def branches(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(flag for flags in self.classes.values() for flag in flags)

    def variables(self) -> list[Variable]:
        return [Variable(TRUTH, _FLOAT, (len(self.classes),))]

    def arrays(self, read: Read, rows: int) -> list[Array]:
        planes = np.zeros((len(self.classes), rows), _FLOAT)
        for plane, flags in zip(planes, self.classes.values(), strict=True):
            for flag in flags:
                plane += _cast(flag, read(flag).flat, _FLOAT)
            if len(flags) > 1:
                np.minimum(plane, 1, out=plane)
        return [planes.T]


def branch_names(what: str, given: Any) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise ArgumentError(f"{what} must be a branch name or a list of them, not {given!r:.80}")
    return tuple(names)


def _numeric(name: str, given: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(given)
        if dtype.kind in "biuf":
            return dtype
    except TypeError:
        pass
    raise ArgumentError(f"group {name!r} needs a numeric dtype, not {given!r}")


def group_of(name: str, given: Any, stored: Callable[[str], Any], missing: float | None) -> Group:
    """`given` is branches, or (branches, cutoff), or (branches, cutoff, dtype)."""
    has_options = isinstance(given, (tuple, list)) and len(given) in (2, 3)
    if not has_options or isinstance(given[1], str):
        given = [given]
    branches, cutoff, dtype = (*given, None, None)[:3]
    names, bare = branch_names(f"group {name!r}", branches), isinstance(branches, str)
    if cutoff is not None:
        cutoff = whole_number(f"the cutoff of group {name!r}", cutoff, 1)
    if dtype is None:
        dtype = stored(names[0]) if bare else _FLOAT
    return Group(name, names, cutoff, _numeric(name, dtype), bare, missing)


def truth_of(given: Any) -> Truth:
    if not (isinstance(given, Mapping) and given):
        given = {flag: flag for flag in branch_names("truth", given)}
    return Truth({str(name): branch_names(f"class {name!r}", own) for name, own in given.items()})
