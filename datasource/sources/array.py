"""Columns that are already in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..columns import TEXT, Column, Ragged, column_digest
from ..errors import ArgumentError, RecordError
from ..hashing import digest
from ..memory import Indices, Rows, rows_of, take
from ..records import Records, Request
from ..schema import Schema, Variable
from ..stacking import Stack, first_typed, to_array, variable_for
from .library import LibrarySource
from .view import View


def variable_of(name: str, column: Column) -> Variable:
    if not isinstance(column, Ragged):
        return Variable(name, column.dtype, column.shape[1:])
    lengths = column.shapes.T[:0] if column.dtype == TEXT else column.shapes.T
    shape = (int(own[0]) if len(own) and (own == own[0]).all() else None for own in lengths)
    return Variable(name, column.dtype, tuple(shape))


def read_column(column: Column, index: Indices, request: Request) -> Column:
    return column[index] if isinstance(column, Ragged) else take(column, index, request.allocate)


class ArrayRecords(Records):
    def __init__(self, schema: Schema, columns: Sequence[Column]) -> None:
        self._schema, self._columns = schema, columns
        self._arrays = [column for column in columns if not isinstance(column, Ragged)]
        self.size = len(columns[0])

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> ArrayRecords:
        schema = Schema.flat([variable_of(name, column) for name, column in columns.items()])
        return cls(schema, list(columns.values()))

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def resident(self) -> bool:
        return True

    @cached_property
    def record_bytes(self) -> int:
        return max(1, sum(column.nbytes for column in self._columns) // max(1, self.size))

    def _read(self, index: Indices, request: Request) -> list[Column]:
        return [
            read_column(self._columns[n], index, request) for n in request.numbers(self._schema)
        ]

    def record(self, number: int) -> tuple[Any, ...]:
        if self.closed or len(self._arrays) < len(self._columns):
            return super().record(number)
        return tuple([array[number, ...].copy()[()] for array in self._arrays])

    def locate(self, index: Indices, request: Request) -> list[Rows] | None:
        self.check_open()
        return rows_of([self._columns[n] for n in request.numbers(self._schema)], index)

    def identity(self) -> Any:
        step = self.slab_records  # In pieces, since an array that is not contiguous is copied.
        pieces = (c[n : n + step] for c in self._columns for n in range(0, self.size, step))
        return digest([column_digest(piece) for piece in pieces])


def _stacked(name: str, values: Sequence[Any]) -> Column:
    number = 0
    try:
        stack = Stack(variable_for(name, first_typed(values)))
        for number, value in enumerate(values):  # noqa: B007
            stack.add(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise RecordError(number, f"variable {name!r}: {error}") from error
    return stack.column()


def _column(name: str, values: Any) -> Column:
    if not hasattr(values, "__len__") or isinstance(values, (str, bytes, Mapping)):
        raise ArgumentError(f"variable {name!r} must be an array or a list, not {values!r:.60}")
    if not hasattr(values, "__array__"):
        values = list(values)
        if not all(type(value) in (int, float, bool) for value in values):
            return _stacked(name, values)
    elif (array := np.asarray(values)).dtype.kind in "OT":
        return _stacked(name, array.tolist()) if len(array) else Variable(name, TEXT, ()).empty()
    try:
        return to_array(values)
    except (TypeError, OverflowError) as error:
        raise ArgumentError(f"variable {name!r}: {error}") from error


class ArrayDataSource(LibrarySource):
    """Records from equally long arrays: a dict of them by variable, or a tuple of them.

    Arrays are not copied. Lists are, and may hold strings or arrays of varying shapes.
    """

    def __init__(
        self, arrays: Any, shuffle: bool = False, rng: Any = None, *, seed: int | None = None
    ) -> None:
        if not hasattr(arrays, "keys"):
            several = arrays if isinstance(arrays, (tuple, list)) else [arrays]
            arrays = {f"x{number}": array for number, array in enumerate(several)}
        columns = {str(name): _column(str(name), values) for name, values in arrays.items()}
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) != 1:
            raise ArgumentError(f"expected one or more arrays of the same length, not {lengths}")
        super().__init__(View.natural(ArrayRecords.of(columns)), shuffle, rng, seed)
