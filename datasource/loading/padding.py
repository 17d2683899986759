"""Batches of values whose shapes differ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..columns import TEXT, Column, Ragged, as_ragged
from ..errors import ArgumentError
from ..memory import Allocate, Array, as_bytes, copy_runs, offsets
from ..schema import Variable


class Padded(NamedTuple):
    """A batch padded to its largest value on every axis, and each value's own length."""

    data: Any
    lengths: Any


@dataclass(frozen=True)
class Pad:
    """What to pad with. `lengths` are along `axis`; a tuple of axes gives a column for each."""

    value: Any = 0
    axis: int | tuple[int, ...] = 0

    def check(self, variable: Variable) -> None:
        axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        rank = len(variable.shape)
        if variable.dtype == TEXT or not all(-rank <= axis < rank for axis in axes):
            raise ArgumentError(
                f"cannot pad {variable.name!r} on axis {self.axis}: it is {variable}"
            )
        try:
            with np.errstate(all="ignore"):
                filler = np.array(self.value).astype(variable.dtype)
            fits = not filler.ndim and (variable.dtype.kind in "fc" or filler.item() == self.value)
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise ArgumentError(
                f"cannot pad {variable.name!r} with {self.value!r}: it is {variable}"
            )


def _pad_rows(column: Ragged, cuts: Sequence[int], value: Any, allocate: Allocate) -> list[Array]:
    """The fast path, for values that differ on axis 0 only: all batches in one buffer."""
    counts, inner = np.diff(cuts), tuple(column.shapes[0, 1:].tolist())
    longest = np.maximum.reduceat(np.append(column.shapes[:, 0], 0), cuts[:-1]) * (counts > 0)
    widths = longest * math.prod(inner)
    edges, rows = offsets(counts * widths).tolist(), offsets(np.repeat(widths, counts))
    buffer = allocate((edges[-1],), column.dtype)
    filler, target = as_bytes(np.full(1, value, column.dtype)), as_bytes(buffer)
    if len(set(filler.tolist())) == 1:  # As for 0 and -1. Bytes are filled fastest.
        target.fill(filler[0])
    else:
        buffer.fill(value)
    rows *= column.dtype.itemsize
    copy_runs(target, rows, column.memory, column.starts, column.sizes)
    shapes = zip(counts.tolist(), longest.tolist(), strict=True)
    return [
        buffer[start:end].reshape(*shape, *inner)
        for (start, end), shape in zip(pairwise(edges), shapes, strict=True)
    ]


def _pad_boxes(column: Ragged, value: Any) -> Array:
    data = np.full((len(column), *column.shapes.max(axis=0, initial=0)), value, column.dtype)
    for row, own in zip(data, column.values(), strict=True):
        row[tuple(map(slice, own.shape))] = own
    return data


def padded(column: Column, cuts: Sequence[int], pad: Pad, allocate: Allocate) -> list[Padded]:
    """A batch for each stretch between two cuts."""
    ragged = as_ragged(column)
    if not isinstance(column, Ragged):
        batches = [column[start:end] for start, end in pairwise(cuts)]
    elif len(column) and (column.shapes[:, 1:] == column.shapes[0, 1:]).all():
        batches = _pad_rows(column, cuts, pad.value, allocate)
    else:
        batches = [_pad_boxes(column[start:end], pad.value) for start, end in pairwise(cuts)]
    lengths = ragged.shapes.take(pad.axis, axis=1)
    return list(map(Padded, batches, [lengths[start:end] for start, end in pairwise(cuts)]))
