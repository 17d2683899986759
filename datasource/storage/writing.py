"""From columns to a chunk file and its description."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..columns import TEXT, Column, Ragged
from ..hashing import checksum
from ..layout import even_runs
from ..memory import Array, Indices, as_array, as_bytes, offsets
from . import h5, npy
from .chunks import EXTENT, Chunk, Span, Stored

_WRITERS = {".npy": npy.write, ".h5": h5.write}


@dataclass(frozen=True)
class Encoding:
    """How a cache's chunks are written."""

    suffix: str
    block_records: int


def _span(array: Array, edges: Indices) -> Span:
    data = as_bytes(array)
    sums = "".join(f"{checksum(data[start:end]):016x}" for start, end in pairwise(edges.tolist()))
    return Span(0, np.diff(edges).tolist(), sums)


def _arrays(column: Column, blocks: Indices) -> tuple[list[Array], Stored]:
    """The arrays that hold a column. `blocks` are the edges of its blocks, in records."""
    if isinstance(column, Ragged) and column.uniform:
        column = column.stack()
    if not isinstance(column, Ragged):
        span = _span(column, blocks * column[:1].nbytes)
        return [column], Stored(column.dtype, column.shape[1:], span)
    data, edges = column.pack()
    if column.dtype != TEXT:
        data = as_array(data, column.dtype, (len(data) // column.dtype.itemsize,))
    extents = np.column_stack([edges[:-1], column.shapes]).astype(EXTENT)
    shape = tuple(
        int(lengths[0]) if column.dtype != TEXT and (lengths == lengths[0]).all() else None
        for lengths in column.shapes.T
    )
    spans = _span(data, edges[blocks]), _span(extents, blocks * extents[:1].nbytes)
    return [data, extents], Stored(column.dtype, shape, *spans)


def write_chunk(
    path: Path, names: Sequence[str], columns: Sequence[Column], encoding: Encoding, sync: bool
) -> Chunk:
    """With `sync`, the file is on the disk when this returns."""
    count = len(columns[0]) if columns else 0
    blocks = offsets(even_runs(count, encoding.block_records))
    laid_out = [_arrays(column, blocks) for column in columns]
    contents = [(name, arrays) for name, (arrays, _) in zip(names, laid_out, strict=True)]
    starts = iter(_WRITERS[encoding.suffix](path, contents))
    variables = [
        replace(
            stored,
            values=replace(stored.values, offset=next(starts)),
            extents=stored.extents and replace(stored.extents, offset=next(starts)),
        )
        for _, stored in laid_out
    ]
    with path.open("r+b") as file:
        chunk = Chunk(path.name, count, os.fstat(file.fileno()).st_size, variables)
        if sync:
            os.fsync(file.fileno())
        return replace(chunk, rest=chunk.rest_checksum(file))
