"""Finding each record's class and bin, and the weights that make the classes' histograms alike."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..columns import Column
from ..errors import ArgumentError, RecordError
from ..memory import Array, Indices
from ..schema import Schema
from .fitting import stacked

_FEW_EDGES = 64  # Comparing with each of these is quicker than a binary search.


@dataclass(frozen=True)
class Field:
    """A variable, or the part of it at an index."""

    name: str
    index: tuple[int, ...]

    @classmethod
    def of(cls, given: Any) -> Field:
        try:
            parts: Any = [given] if isinstance(given, str) else given
            name, *index = parts
            return cls(str(name), tuple(map(operator.index, index)))
        except (TypeError, ValueError):
            raise ArgumentError(
                f"a column is a variable's name or (name, index, ...), not {given!r:.80}"
            ) from None

    def to_json(self) -> list[Any]:
        return [self.name, *self.index]

    def width(self, schema: Schema) -> int:
        """How many numbers each record has here."""
        variable = schema.variables[schema.number(self.name)]
        shape = [length or 0 for length in variable.shape]
        inside = all(-length <= i < length for i, length in zip(self.index, shape, strict=False))
        if variable.dtype.kind not in "biuf" or len(self.index) > len(shape) or not inside:
            raise ArgumentError(f"there is no column {self.to_json()}: {self.name!r} is {variable}")
        return int(np.prod(shape[len(self.index) :]))

    def check_single(self, schema: Schema) -> None:
        if (width := self.width(schema)) != 1:
            raise ArgumentError(
                f"{self.to_json()} has {width} numbers in a record; choose one, as (name, index)"
            )

    def values(self, columns: Mapping[str, Column]) -> Array:
        """One row of numbers for each record."""
        array = stacked(self.name, columns[self.name])
        place: Any = (slice(None), *self.index)
        return np.reshape(array[place], (len(array), -1))


def _refuse(wrong: Array, index: Indices, problem: str) -> None:
    if wrong.any():
        raise RecordError(int(index[wrong.argmax()]), problem)


class Axis:
    """A bin holds its lower edge, and the last one also its upper edge."""

    def __init__(self, column: Any, edges: Any) -> None:
        self.field = Field.of(column)
        try:
            self.edges = np.array(edges, float)
        except (TypeError, ValueError):
            self.edges = np.empty(0)
        rising = self.edges.ndim == 1 and len(self.edges) > 1 and (np.diff(self.edges) > 0).all()
        if not (rising and np.isfinite(self.edges).all()):
            raise ArgumentError(f"bin edges are two or more rising numbers, not {edges!r:.80}")
        self.bins = len(self.edges) - 1

    def locate(self, columns: Mapping[str, Column], index: Indices) -> tuple[Array, Array]:
        """Each record's nearest bin, and whether it is in range."""
        values = self.field.values(columns)[:, 0].astype(float)
        _refuse(np.isnan(values), index, f"column {self.field.to_json()} is NaN, so it has no bin")
        inside = (values >= self.edges[0]) & (values <= self.edges[-1])
        if self.bins > _FEW_EDGES:
            return self.edges[1:-1].searchsorted(values, "right"), inside
        bins = np.zeros(len(values), np.uint8)
        for edge in self.edges[1:-1]:
            bins += (values >= edge).view(np.uint8)
        return bins, inside


class Classes:
    """Columns with a flag for each class or, for several classes, one column of class numbers."""

    def __init__(self, columns: Any, names: Sequence[str]) -> None:
        self.fields, self.names = fields_of(columns), list(map(str, names))
        if not self.names or len(set(self.names)) < len(self.names):
            raise ArgumentError(f"classes need different names, not {self.names}")

    def check(self, schema: Schema) -> None:
        width = sum(field.width(schema) for field in self.fields)
        if width not in (1, len(self.names)):
            raise ArgumentError(f"there are {width} class columns, but the classes {self.names}")

    def number(self, given: str | int) -> int:
        if isinstance(given, str) and given in self.names:
            return self.names.index(given)
        if not isinstance(given, str) and given in range(len(self.names)):
            return int(given)
        raise ArgumentError(f"there is no class {given!r}; the classes are {self.names}")

    def locate(self, columns: Mapping[str, Column], index: Indices) -> Indices:
        """Each record's class, counted from 1, or 0 if it has none."""
        flags = [own for field in self.fields for own in field.values(columns).T]
        if len(flags) < len(self.names):
            labels = flags[0].astype(float)
            known = (labels < len(self.names)) & (labels == np.floor(labels))
            _refuse(~known, index, f"its class number is not one of 0 to {len(self.names) - 1}")
            return np.asarray(np.maximum(labels + 1, 0), np.int64)
        found, count = np.zeros((2, len(index)), np.min_scalar_type(len(flags)))
        for number, flag in enumerate(flags, 1):
            count += (hit := flag > 0)
            found += hit * found.dtype.type(number)
        _refuse(count > 1, index, "it is in several classes, so it has no one weight")
        return np.asarray(found, np.int64)


def fields_of(given: Any) -> list[Field]:
    """One column or several."""
    several = isinstance(given, (list, tuple)) and not any(
        hasattr(member, "__index__") for member in given
    )
    return [Field.of(member) for member in (given if several else [given])]


def _ratio(wanted: Array, found: Array) -> Array:
    return np.divide(wanted, found, out=np.zeros(found.shape), where=found > 0)


def lowest_tables(counts: Array, names: Sequence[str], ignored: Sequence[int]) -> Array:
    """Weights that bring each class down to the rarest one in every bin."""
    counted = np.delete(np.arange(len(counts)), list(ignored))
    if not len(counted) or not (least := counts[counted].min(axis=0)).any():
        totals = dict(zip(names, counts.sum(axis=(1, 2)).tolist(), strict=True))
        raise ArgumentError(
            f"no bin has records of every class that counts, so all weights would be 0; widen the "
            f"bins, or change ignore=. The records in range are {totals}"
        )
    return np.where(counts > 0, _ratio(least, counts), 1)


def shape_tables(counts: Array, names: Sequence[str], wanted: Array) -> Array:
    """Weights of at most 1 that make each class's counts proportional to `wanted`."""
    ratios = _ratio(wanted, counts)
    highest = ratios.max(axis=(1, 2), keepdims=True)
    for name, own, top in zip(names, counts, highest.flat, strict=True):
        if own.any() and not top:
            raise ArgumentError(
                f"class {name!r} shares no bin with the reference, so all its weights would be 0; "
                "widen the bins, or choose another reference"
            )
    return np.where(counts > 0, ratios / np.where(highest > 0, highest, 1), 1)
