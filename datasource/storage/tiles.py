"""Runs of rows from an uncompressed HDF5 dataset in a mapped file, without calling HDF5."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..columns import Ragged
from ..memory import Array, Indices, as_bytes, copy_runs, offsets
from .h5 import plain_header


def _grid(shape: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-length // side) for length, side in zip(shape, tile, strict=True))


def is_mappable(dataset: Any) -> bool:
    """Whether all of a dataset's values lie in its file as NumPy would hold them."""
    import h5py

    if not dataset.dtype.isnative or dataset.file.userblock_size:
        return False
    if not dataset.chunks or not dataset.size:
        return plain_header(dataset) is not None
    return bool(
        hasattr(dataset.id, "chunk_iter")
        and not dataset.id.get_create_plist().get_nfilters()
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        and dataset.id.get_num_chunks() == math.prod(_grid(dataset.shape, dataset.chunks))
    )


class Tiles:
    """Where a mappable dataset's tiles (HDF5's chunks) are. A contiguous one is a single tile."""

    def __init__(self, dataset: Any, file_size: int) -> None:
        self._dtype, self._shape = np.dtype(dataset.dtype.str), dataset.shape
        self._tile = tuple(max(1, side) for side in dataset.chunks or dataset.shape)
        self._row_bytes = self._dtype.itemsize * math.prod(self._tile[1:])
        self._addresses = np.full(_grid(self._shape, self._tile), -1, np.int64)
        if dataset.size and dataset.chunks:
            dataset.id.chunk_iter(self._note)
        elif dataset.size:
            self._addresses[...] = dataset.id.get_offset()
        last = file_size - self._tile[0] * self._row_bytes
        if ((self._addresses < 0) | (self._addresses > last)).any():
            raise ValueError(f"part of {dataset.name} lies outside the file")

    def _note(self, chunk: Any) -> None:
        self._addresses[tuple(map(int.__floordiv__, chunk.chunk_offset, self._tile))] = (
            chunk.byte_offset
        )

    def read(self, memory: Array, firsts: Indices, counts: Indices) -> Ragged:
        """`counts[i]` rows from row `firsts[i]` on, given the file's bytes."""
        shapes = np.tile(np.array(self._shape, np.int64), (len(counts), 1))
        shapes[:, 0] = counts
        if self._addresses.size == 1 and self._tile[1:] == self._shape[1:]:
            starts = firsts * self._row_bytes + self._addresses.item(0)
            return Ragged(memory, starts, shapes, self._dtype)
        rows = np.empty((int(counts.sum()), *self._shape[1:]), self._dtype)
        if rows.size:
            self._copy(rows, memory, *self._pieces(firsts, counts))
        return Ragged.joined(rows, shapes, self._dtype)

    def _pieces(self, firsts: Indices, counts: Indices) -> tuple[Indices, Indices, Indices]:
        """The runs cut at the tiles' edges: each piece's band of tiles, first row in it, rows."""
        height, ends = self._tile[0], firsts + counts
        each = ((ends - 1) // height - firsts // height + 1) * (counts > 0)
        before = offsets(each)
        bands = np.repeat(firsts // height - before[:-1], each) + np.arange(before[-1])
        low = np.maximum(np.repeat(firsts, each) - bands * height, 0)
        return bands, low, np.minimum(np.repeat(ends, each) - bands * height, height) - low

    def _copy(self, rows: Array, memory: Array, bands: Indices, low: Indices, n: Indices) -> None:
        sizes, within, sides = n * self._row_bytes, low * self._row_bytes, self._tile[1:]
        places = offsets(sizes)
        strip = rows if sides == self._shape[1:] else np.empty((len(rows), *sides), self._dtype)
        for column in np.ndindex(self._addresses.shape[1:]):
            starts = self._addresses[(bands, *column)] + within
            copy_runs(as_bytes(strip), places, memory, starts, sizes)
            if strip is not rows:
                box = [
                    slice(i * side, (i + 1) * side) for i, side in zip(column, sides, strict=True)
                ]
                target = rows[(slice(None), *box)]
                target[...] = strip[tuple(map(slice, target.shape))]

    def extents(self, first: int, end: int) -> list[tuple[int, int]]:
        """The address and size of each stretch of the file that holds some of these rows."""
        if first >= end or not self._addresses.size:
            return []
        if self._addresses.size == 1:
            start = self._addresses.item(0) + first * self._row_bytes
            return [(start, (end - first) * self._row_bytes)]
        height = self._tile[0]
        starts = np.sort(self._addresses[first // height : -(-end // height)], axis=None)
        ends = starts + height * self._row_bytes
        gaps = np.flatnonzero(starts[1:] - ends[:-1] > 1 << 16)
        starts, ends = starts[np.append(0, gaps + 1)], ends[np.append(gaps, -1)]
        return list(zip(starts.tolist(), (ends - starts).tolist(), strict=True))
