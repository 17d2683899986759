"""Reading one variable from its blocks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..columns import TEXT, Column, Ragged, item_bytes, lengths_of, merge
from ..errors import DataSourceError
from ..layout import groups
from ..memory import Allocate, Array, Indices, Rows, as_array, gather, take
from .blocks import Blocks, FixedBlocks, Strip
from .chunks import EXTENT, Stored


class Places(NamedTuple):
    """Some records, as their blocks and their rows within those."""

    blocks: Indices
    rows: Indices

    def only(self, chosen: Array) -> Places:
        return Places(self.blocks[chosen], self.rows[chosen])


class BlockArray(ABC):
    parts: Sequence[Blocks]

    @abstractmethod
    def read(self, places: Places, allocate: Allocate) -> Column: ...

    def lengths(self, places: Places) -> Indices:
        return lengths_of(self.read(places, np.empty))

    def one(self, block: int, row: int) -> Any:
        """One record's value, or NotImplemented if there is no quicker way than `read`."""
        return NotImplemented


class DenseArray(BlockArray):
    """A variable with one shape and one dtype throughout."""

    def __init__(self, blocks: Blocks, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.parts = [blocks]
        self._blocks, self._dtype, self._shape = blocks, dtype, shape
        self._row_bytes = dtype.itemsize * math.prod(shape)

    def locate(self, places: Places) -> Rows:
        memory, starts = self._blocks.fetch(places.blocks)
        starts += places.rows * self._row_bytes
        return memory, starts

    def read(self, places: Places, allocate: Allocate) -> Array:
        return gather(*self.locate(places), self._dtype, self._shape, allocate)

    def lengths(self, places: Places) -> Indices:
        return np.full(len(places.rows), math.prod(self._shape[:1]), np.int64)


class AlignedArray(DenseArray):
    """The fast path: mapped blocks that all begin on whole rows of one big array."""

    def __init__(self, blocks: FixedBlocks, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        super().__init__(blocks, dtype, shape)
        self._mapped = blocks
        self._first_rows = blocks.addresses // self._row_bytes
        memory = blocks.memory[blocks.addresses[0] % self._row_bytes :]
        self._rows = as_array(memory, dtype, (len(memory) // self._row_bytes, *shape))

    def read(self, places: Places, allocate: Allocate) -> Array:
        self._mapped.prepare(places.blocks)
        rows = self._first_rows.take(places.blocks, mode="clip")
        rows += places.rows
        return take(self._rows, rows, allocate)

    def one(self, block: int, row: int) -> Any:
        if not self._mapped.ready:
            self._mapped.prepare(np.array([block]))
        value = self._rows[self._first_rows.item(block) + row]
        return value.copy() if self._shape or self._dtype.kind == "V" else value


def dense_array(blocks: Blocks, dtype: np.dtype[Any], shape: tuple[int, ...]) -> DenseArray:
    row_bytes = dtype.itemsize * math.prod(shape)
    if not (isinstance(blocks, FixedBlocks) and row_bytes) or np.ptp(blocks.addresses % row_bytes):
        return DenseArray(blocks, dtype, shape)
    return AlignedArray(blocks, dtype, shape)


class RaggedArray(BlockArray):
    """A variable whose shape or string width varies. Some of its chunks may be dense."""

    def __init__(
        self, chunks: Sequence[Stored], strip: Strip, values: Blocks, extents: Blocks
    ) -> None:
        self.parts = [values, extents]
        self._strip, self._values = strip, values
        self._extents = dense_array(extents, EXTENT, (1 + len(chunks[0].shape),))
        self._ragged = np.array([stored.extents is not None for stored in chunks])
        self._all_ragged = bool(self._ragged.all())
        dense = [[stored.row_bytes, *(n or 0 for n in stored.shape)] for stored in chunks]
        self._dense = np.array(dense, np.int64)
        self._dtypes = list(dict.fromkeys(stored.dtype for stored in chunks))
        self._dtype_of = np.array([self._dtypes.index(stored.dtype) for stored in chunks])

    def _extents_of(self, places: Places) -> tuple[Indices, Indices]:
        """Each value's byte offset within its block, and its shape."""
        if self._all_ragged:
            extents = self._extents.read(places, np.empty)
            return extents[:, 0] - self._strip.within.take(places.blocks), extents[:, 1:]
        chunks = self._strip.chunk[places.blocks]
        extents = self._dense[chunks]
        extents[:, 0] *= places.rows
        if (ragged := self._ragged[chunks]).any():
            extents[ragged] = self._extents.read(places.only(ragged), np.empty)
            extents[ragged, 0] -= self._strip.within[places.blocks[ragged]]
        return extents[:, 0], extents[:, 1:]

    def _read_as(self, dtype: np.dtype[Any], places: Places) -> Ragged:
        within, shapes = self._extents_of(places)
        ends = within + shapes.prod(axis=1, dtype=float) * item_bytes(dtype)
        outside = ends > self._strip.sizes.take(places.blocks)
        outside |= (within < 0) | (shapes.min(axis=1, initial=1) < (dtype == TEXT))
        if outside.any():
            raise self._damage(int(places.blocks[outside][0]))
        memory, starts = self._values.fetch(places.blocks)
        return Ragged(memory, starts + within, shapes, dtype)

    def _damage(self, block: int) -> DataSourceError:
        chunk = int(self._strip.chunk[block])
        return self._strip.files.damaged(chunk, "a value's extent lies outside its block")

    def read(self, places: Places, allocate: Allocate) -> Column:
        if len(self._dtypes) == 1:
            return self._read_as(self._dtypes[0], places)
        found = list(groups(self._dtype_of[self._strip.chunk[places.blocks]]))
        parts = [self._read_as(self._dtypes[kind], places.only(where)) for kind, where in found]
        return merge(parts, [where for _, where in found])

    def lengths(self, places: Places) -> Indices:
        starts, shapes = self._extents_of(places)
        return lengths_of(Ragged(np.empty(0, np.uint8), starts, shapes, self._dtypes[0]))
