"""The lengths of all of a source's records."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..columns import TEXT
from ..errors import ArgumentError, RecordError
from ..memory import Indices
from ..records import Records
from ..schema import Schema
from .view import View

_AT_ONCE = 1 << 16


def has_length(schema: Schema, number: int) -> bool:
    variable = schema.variables[number]
    return bool(variable.shape) or variable.dtype == TEXT


def sequence_variable(schema: Schema, name: str | None) -> int:
    """The number of the variable `name`, or by default of the first array with an axis."""
    if name is None:
        arrays = [number for number, variable in enumerate(schema.variables) if variable.shape]
        if not arrays:
            raise ArgumentError(f"none of the variables {schema.names} is an array; pass by=")
        return arrays[0]
    if not has_length(schema, number := schema.number(name)):
        raise ArgumentError(f"variable {name!r} is a single number, so it has no length")
    return number


def stretches(size: int, step: int = _AT_ONCE) -> Iterator[Indices]:
    """All numbers below `size`, `step` at a time."""
    return (np.arange(start, min(size, start + step)) for start in range(0, size, step))


def all_lengths(records: Records, variable: int) -> Indices:
    """Each record's length. User code is called for every record."""
    lengths = np.empty(records.size, np.int64)
    for index in stretches(records.size):
        lengths[index] = records.lengths(variable, index)
    return lengths


def check_lengths(name: str, numbers: Indices, found: Indices, before: Indices) -> None:
    """Make sure that records still have the lengths that a plan was made with."""
    if len(changed := np.flatnonzero(found != before)):
        raise RecordError(
            int(numbers[changed[0]]),
            f"variable {name!r} has the length {found[changed[0]]}, but had {before[changed[0]]} "
            "when first read; cache the source, or crop in a transform instead",
        )


def require_whole(view: View, decorator: str) -> None:
    """Refuse a source whose members depend on the rank or the epoch."""
    if not view.order.stable or view.order.peers.world > 1:
        raise ArgumentError(
            f"{decorator} needs a source with the same records in every epoch and on every rank; "
            "apply for_rank, MixedDataSource and named orders after it"
        )
