"""Columns: one variable's values for many records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .hashing import checksum, digest
from .memory import (
    Allocate,
    Array,
    Indices,
    as_array,
    as_bytes,
    copy_runs,
    gather,
    offsets,
    spanning,
)

TEXT = np.dtype(object)
"""The dtype of a variable whose values are `str`, `bytes` or `None`."""

_STR, _BYTES, _NONE = range(3)


def encode_text(value: str | bytes | None) -> bytes:
    """A text value's bytes, then one byte that tells its type."""
    if isinstance(value, str):
        return value.encode("utf-8", "surrogatepass") + b"\0"
    return b"\2" if value is None else bytes(value) + b"\1"


def _decode_text(data: Array, edges: Indices) -> list[Any]:
    kinds, blob = data[edges[1:] - 1], data.tobytes()
    if not kinds.any() and len(data) - np.count_nonzero(data) == len(kinds):
        return blob.decode("utf-8", "surrogatepass").split("\0")[:-1]
    values = [blob[start : end - 1] for start, end in pairwise(edges.tolist())]
    return [
        value
        if kind == _BYTES
        else None
        if kind == _NONE
        else value.decode("utf-8", "surrogatepass")
        for value, kind in zip(values, kinds.tolist(), strict=True)
    ]


@dataclass(frozen=True)
class Ragged:
    """Values of any shapes, each at a byte offset in `memory`.

    `memory` may be a cache's own. Every method that yields values copies them.
    A text value has the shape of its encoded bytes.
    """

    memory: Array
    starts: Indices
    shapes: Indices
    dtype: np.dtype[Any]

    @classmethod
    def joined(cls, values: Array, shapes: Indices, dtype: np.dtype[Any]) -> Ragged:
        """Values that lie one after another."""
        sizes = shapes.prod(axis=1) * item_bytes(dtype)
        return cls(as_bytes(values), offsets(sizes)[:-1], shapes, dtype)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> Ragged:
        return Ragged(self.memory, self.starts[rows], self.shapes[rows], self.dtype)

    @property
    def sizes(self) -> Indices:
        """The bytes in each value."""
        counts = self.shapes[:, 0] if self.shapes.shape[1] == 1 else self.shapes.prod(axis=1)
        return counts * item_bytes(self.dtype)

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum())

    @property
    def uniform(self) -> bool:
        """Whether the values would stack into one numeric array."""
        return self.dtype != TEXT and len(self) > 0 and bool((self.shapes == self.shapes[0]).all())

    def pack(self) -> tuple[Array, Indices]:
        """A copy of the values' bytes, one after another, and their edges."""
        sizes = self.sizes
        edges = offsets(sizes)
        data = np.empty(edges[-1], np.uint8)
        copy_runs(data, edges, self.memory, self.starts, sizes)
        return data, edges

    def stack(self, allocate: Allocate = np.empty) -> Array:
        """Text as an array of objects, or equally shaped values as one array."""
        if self.dtype == TEXT:
            return np.fromiter(self.values(), TEXT, len(self))
        shape = self.shapes[0].tolist() if len(self) else [0] * self.shapes.shape[1]
        return gather(self.memory, self.starts, self.dtype, tuple(shape), allocate)

    def values(self) -> list[Any]:
        data, edges = self.pack()
        if self.dtype == TEXT:
            return _decode_text(data, edges)
        starts = edges[:-1].tolist()
        return [
            as_array(data, self.dtype, shape, start)[()]
            for shape, start in zip(self.shapes.tolist(), starts, strict=True)
        ]


Column = Array | Ragged
"""An array has records on axis 0, and belongs to whoever read it."""


def item_bytes(dtype: np.dtype[Any]) -> int:
    return 1 if dtype == TEXT else dtype.itemsize


def as_ragged(column: Column) -> Ragged:
    if isinstance(column, Ragged):
        return column
    shapes = np.tile(np.array(column.shape[1:], np.int64), (len(column), 1))
    return Ragged.joined(column, shapes, column.dtype)


def values_of(column: Column) -> Sequence[Any] | Array:
    """Something that yields each record's value."""
    return column.values() if isinstance(column, Ragged) else column


def lengths_of(column: Column) -> Indices:
    """Each value's length on axis 0: bytes for text, and 1 for a scalar."""
    if not isinstance(column, Ragged):
        return np.full(len(column), math.prod(column.shape[1:2]), np.int64)
    return np.asarray(column.shapes[:, :1].prod(axis=1) - (column.dtype == TEXT))


def column_digest(column: Column) -> str:
    """A digest of the values, the same whether they are ragged or stacked."""
    if isinstance(column, Ragged) and not column.uniform:
        return digest(str(column.dtype), checksum(as_bytes(column.shapes), column.pack()[0]))
    array = column.stack() if isinstance(column, Ragged) else column
    return digest(str(array.dtype), array.shape, checksum(as_bytes(array)))


def _widened(column: Column, dtype: np.dtype[Any]) -> Column:
    if column.dtype == dtype:
        return column
    if isinstance(column, Ragged):
        return Ragged.joined(
            column.pack()[0].view(column.dtype).astype(dtype), column.shapes, dtype
        )
    return column.astype(dtype)


def _as_items(array: Array) -> Array:
    """Each row as one item, which NumPy moves faster."""
    width = array[:1].nbytes
    return as_bytes(array).view(f"V{width}") if array.ndim > 1 and width else array


def merge(
    parts: Sequence[Column], places: Sequence[Array | slice], allocate: Allocate = np.empty
) -> Column:
    """One column with each part's values at its places. Strings take the widest dtype."""
    count = sum(map(len, parts))
    filled = [pair for pair in zip(parts, places, strict=True) if len(pair[0])]
    if len(filled) < 2 and isinstance(places[0], slice):
        return filled[0][0] if filled else parts[0]
    parts, places = zip(*(filled or [(parts[0], places[0])]), strict=True)
    dtype = max((part.dtype for part in parts), key=lambda dtype: dtype.itemsize)
    parts = [_widened(part, dtype) for part in parts]
    arrays = [part for part in parts if not isinstance(part, Ragged)]
    if len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1:
        out = allocate((count, *arrays[0].shape[1:]), dtype)
        for array, place in zip(arrays, places, strict=True):
            _as_items(out)[place] = _as_items(array)
        return out
    pieces = [as_ragged(part) for part in parts]
    memory, bases = spanning([piece.memory for piece in pieces])
    starts = np.empty(count, np.int64)
    shapes = np.empty((count, pieces[0].shapes.shape[1]), np.int64)
    for piece, base, place in zip(pieces, bases, places, strict=True):
        starts[place], shapes[place] = piece.starts + base, piece.shapes
    return Ragged(memory, starts, shapes, dtype)


def concatenate(pieces: Sequence[Sequence[Column]], allocate: Allocate = np.empty) -> list[Column]:
    """Join several reads of the same variables."""
    edges = offsets([len(piece[0]) if piece else 0 for piece in pieces]).tolist()
    places = [slice(start, end) for start, end in pairwise(edges)]
    return [merge(parts, places, allocate) for parts in zip(*pieces, strict=True)]
