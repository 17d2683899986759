"""From columns to a chunk file and its description."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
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
from .framing import Framed

_WRITERS = {".npy": npy.write, ".h5": h5.write}
_FRAME_WRITERS = {".npy": npy.write_compressed, ".h5": h5.write_compressed}
_Contents = Sequence[tuple[str, tuple[list[Array], Stored]]]


@dataclass(frozen=True)
class Encoding:
    """How a cache's chunks are written."""

    suffix: str
    block_records: int
    compression: str | None = None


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


def _write_plain(path: Path, suffix: str, contents: _Contents) -> Iterator[Span]:
    starts = _WRITERS[suffix](path, [(name, arrays) for name, (arrays, _) in contents])
    spans = [span for _, (_, stored) in contents for span in stored.spans()]
    return (replace(span, offset=start) for span, start in zip(spans, starts, strict=True))


def _write_compressed(path: Path, suffix: str, codec: str, contents: _Contents) -> Iterator[Span]:
    variables = []
    for name, (arrays, stored) in contents:
        pad = suffix == ".h5" and not stored.extents  # HDF5 wants its last chunk as long as any.
        pairs = zip(arrays, stored.spans(), strict=True)
        variables.append((name, [Framed.of(array, span, codec, pad) for array, span in pairs]))
    starts = _FRAME_WRITERS[suffix](path, variables)
    return map(Framed.placed, [array for _, own in variables for array in own], starts)


def write_chunk(
    path: Path, names: Sequence[str], columns: Sequence[Column], encoding: Encoding, sync: bool
) -> Chunk:
    """With `sync`, the file is on the disk when this returns."""
    count = len(columns[0]) if columns else 0
    blocks = offsets(even_runs(count, encoding.block_records))
    laid_out = [_arrays(column, blocks) for column in columns]
    contents = list(zip(names, laid_out, strict=True))
    if encoding.compression:
        spans = _write_compressed(path, encoding.suffix, encoding.compression, contents)
    else:
        spans = _write_plain(path, encoding.suffix, contents)
    variables = [
        replace(stored, values=next(spans), extents=stored.extents and next(spans))
        for _, stored in laid_out
    ]
    with path.open("r+b") as file:
        chunk = Chunk(path.name, count, os.fstat(file.fileno()).st_size, variables)
        if sync:
            os.fsync(file.fileno())
        return replace(chunk, rest=chunk.rest_checksum(file))
