"""From a slab's columns to its batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from ..columns import TEXT, Column, Ragged, values_of
from ..errors import ArgumentError, RecordError
from ..memory import Allocate, Array, Indices
from ..schema import Schema
from .padding import Pad, padded
from .slabs import Slab


def _stacked(name: str, column: Ragged, numbers: Indices, allocate: Allocate) -> Array:
    if len(column) and not column.uniform:
        odd = int(np.flatnonzero((column.shapes != column.shapes[0]).any(axis=1))[0])
        shapes = [tuple(column.shapes[row].tolist()) for row in (odd, 0)]
        raise RecordError(
            int(numbers[odd]),
            f"variable {name!r} has the shape {shapes[0]}, but {shapes[1]} in record "
            f"{numbers[0]} of the same batch; pass pad={{{name!r}: 0}} or collate= to Loader",
        )
    return column.stack(allocate)


def split(name: str, column: Column, slab: Slab, allocate: Allocate) -> list[Array]:
    """One variable's array for each batch of a slab."""
    if isinstance(column, Ragged) and column.dtype != TEXT and not column.uniform:
        return [
            _stacked(name, column[a:b], slab.numbers[a:b], allocate) for a, b in pairwise(slab.cuts)
        ]
    array = column.stack(allocate) if isinstance(column, Ragged) else column
    return [array[start:end] for start, end in pairwise(slab.cuts)]


@dataclass(frozen=True)
class Collation:
    """Which variables make up a batch, and how."""

    variables: Sequence[str] | None = None
    pad: Mapping[str, Any] = field(default_factory=dict)
    collate: Callable[[list[Any]], Any] | None = None

    def __post_init__(self) -> None:
        if self.variables is not None and (isinstance(self.variables, str) or not self.variables):
            raise ArgumentError(f"variables must be a list of names, not {self.variables!r}")
        if not isinstance(self.pad, Mapping):
            raise ArgumentError(f"pad must be a dict such as {{'tokens': 0}}, not {self.pad!r}")
        if self.pad and self.collate:
            raise ArgumentError("collate= makes the whole batch, so it cannot go with pad=")

    def numbers(self, names: Sequence[str]) -> tuple[int, ...] | None:
        """The variables to read."""
        chosen = names if self.variables is None else self.variables
        for name, known in [*((n, names) for n in chosen), *((n, chosen) for n in self.pad)]:
            if name not in known:
                raise ArgumentError(
                    f"there is no variable {name!r}; the variables are {tuple(known)}"
                )
        return None if self.variables is None else tuple(map(names.index, self.variables))

    def batches(
        self, schema: Schema, columns: Sequence[Column], slab: Slab, allocate: Allocate
    ) -> list[Any]:
        """`schema` has only the variables that were read."""
        if self.collate:
            records = list(map(schema.builder(), zip(*map(values_of, columns), strict=True)))
            return [self.collate(records[start:end]) for start, end in pairwise(slab.cuts)]
        parts: list[Sequence[Any]] = []
        for variable, column in zip(schema.variables, columns, strict=True):
            if variable.name in self.pad:
                pad = self.pad[variable.name]
                (pad := pad if isinstance(pad, Pad) else Pad(pad)).check(variable)
                parts.append(padded(column, slab.cuts, pad, allocate))
            else:
                parts.append(split(variable.name, column, slab, allocate))
        batches = zip(*parts, strict=True)
        return list(batches if schema.is_flat else map(schema.builder(), batches))
