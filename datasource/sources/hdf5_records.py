"""Many HDF5 files as one table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..columns import Column, Ragged, item_bytes
from ..configuration import config
from ..errors import DataSourceError
from ..hashing import digest
from ..layout import Bounds, Layout, even_runs
from ..memory import Allocate, Array, Indices, gather
from ..records import Records, Request
from ..storage.arrays import BlockArray, Places, dense_array
from ..storage.blocks import Blocks, FetchedBlocks, LoadedBlocks, MappedBlocks, Strip, distinct
from ..storage.chunks import Chunk, Span
from ..storage.files import ChunkFiles
from ..storage.mapping import Region
from ..storage.reading import loaded_budget
from .decoded import DecodedRecords
from .hdf5_files import Hdf5File
from .paths import is_remote

_EDGE = np.dtype(np.int64)
_DECODED_BLOCK = 8  # Times block_size, since loading a block begins with opening its file.
_UNMIXED_BLOCK = 32  # Within one window the shuffle is a true one, whatever the blocks are.
_FEWEST_BLOCKS_IN_A_WINDOW = 64
_TOLERATED_WASTE = 0.05
_FEW_MAPPINGS = 1024


def _check_alike(first: Hdf5File, file: Hdf5File) -> None:
    ours, theirs = file.schema, first.schema
    if (ours.names, ours.structure) != (theirs.names, theirs.structure):
        raise DataSourceError(
            f"{file.stamp.path} and {first.stamp.path} do not have the same datasets: "
            f"{sorted({*ours.names} ^ {*theirs.names}) or ours.names} differ"
        )
    for own, expected in zip(ours.variables, theirs.variables, strict=True):
        if own != expected:
            raise DataSourceError(
                f"{file.stamp.path}: the rows of dataset {own.name!r} are {own}, "
                f"but {expected} in {first.stamp.path}"
            )


def _sizes(file: Hdf5File) -> list[int]:
    """The bytes in each dataset. Ragged values are never compressed, so the file bounds them."""
    dense = sum(d.rows * d.row_bytes for d in file.datasets if d.offset is not None)
    ragged = file.stamp.size - dense + 2 * _EDGE.itemsize * file.rows
    return [ragged if d.ragged else d.rows * d.row_bytes for d in file.datasets]


def _block_rows(file: Hdf5File, target: int) -> int:
    """Rows of about `target` bytes, or more if chunks would be cut and so decoded twice."""
    row_bytes = max(1, sum(_sizes(file)) // file.rows)
    chunked = [(min(d.chunk_rows, file.rows), d.row_bytes) for d in file.datasets]
    unit = max(chunked, key=math.prod)[0]
    rows = unit * max(1, target // (row_bytes * unit))
    while rows < file.rows:
        waste = sum((chunk - math.gcd(chunk, rows)) * size for chunk, size in chunked)
        if waste <= _TOLERATED_WASTE * rows * row_bytes:
            break
        rows *= 2
    return min(rows, file.rows)


class _PackedArray(BlockArray):
    """Strings or vectors of varying length, in blocks that begin with their values' edges."""

    def __init__(self, blocks: Blocks, dtype: np.dtype[Any]) -> None:
        self.parts, self._dtype = [blocks], dtype

    def read(self, places: Places, allocate: Allocate) -> Column:
        memory, starts = self.parts[0].fetch(places.blocks)
        edges = gather(memory, starts + places.rows * _EDGE.itemsize, _EDGE, (2,))
        lengths = np.diff(edges) // item_bytes(self._dtype)
        return Ragged(memory, starts + edges[:, 0], lengths, self._dtype)


class _MappedFiles(ChunkFiles):
    """The user's files, whose faults must not pass for those of a cache."""

    def damaged(self, number: int, problem: str) -> Any:
        return DataSourceError(f"{self.path(number)}: {problem}; open the source again")


class Hdf5Records(DecodedRecords):
    """A variable is mapped if it is plain in every file, and otherwise decoded by blocks."""

    def __init__(self, files: Sequence[Hdf5File], layout: Layout | None = None) -> None:
        self._given = files
        self._files = filled = [file for file in files if file.rows]
        model = next((file for file in (*filled, *files) if file.datasets), None)
        if model is None:
            raise DataSourceError(f"{files[0].stamp.path} has no datasets")
        for file in filled[1:]:
            _check_alike(model, file)
        self._remote = is_remote(file.stamp for file in filled)
        self._plain = [
            not self._remote and all(file.datasets[number].offset is not None for file in filled)
            for number in range(len(model.datasets))
        ]
        self._nbytes = [sum(sizes) for sizes in zip(*map(_sizes, filled), strict=True)]
        stamps = [stamp for file in files for stamp in file.stamps]
        super().__init__(model.schema, layout or self._plan(), stamps)
        self._rows = Bounds([file.rows for file in filled])
        if self.size:
            self.arrays = [self._array(number) for number in range(len(model.datasets))]
        self._mapped = any(isinstance(array.parts[0], MappedBlocks) for array in self.arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._given, self.layout), {"closed": self.closed}

    def _plan(self) -> Layout:
        target, window = config.value("block_size"), config.value("shuffle_window")
        if not all(self._plain):
            target *= _DECODED_BLOCK if sum(self._nbytes) > window else _UNMIXED_BLOCK
        target = min(target, window // _FEWEST_BLOCKS_IN_A_WINDOW)
        counts = [even_runs(file.rows, _block_rows(file, target)) for file in self._files]
        return Layout(Bounds(np.concatenate(counts) if counts else []), sum(self._nbytes), window)

    def _array(self, number: int) -> BlockArray:
        dataset = self._files[0].datasets[number]
        blocks = (self._plain[number] and self._map(number)) or self._loaded(number)
        _, dtype, shape = dataset.variable
        if dataset.ragged:
            return _PackedArray(blocks, dtype)
        return dense_array(blocks, dtype, tuple(length or 0 for length in shape))

    def _loaded(self, number: int) -> Blocks:
        load = partial(_load, self._files, self._rows, self.layout.blocks, number)
        count, budget = len(self.layout.blocks), self._budget(number)
        if self._remote:
            return FetchedBlocks(load, count, budget, config.value("remote_requests"))
        return LoadedBlocks(load, count, budget)

    def _budget(self, number: int) -> int:
        # Blocks can be whole files of any size, and a large one may lie at each edge of a window.
        largest = int(self.layout.blocks.counts.max()) * self._nbytes[number] // self.size
        return loaded_budget(self.layout, self._nbytes[number]) + 2 * largest

    def _reserve(self, number: int) -> Region | None:
        """Addresses for all files, at which this variable's rows form one array if they can."""
        return Region.reserve(
            [file.stamp.size for file in self._files],
            [file.datasets[number].offset or 0 for file in self._files],
            self._files[0].datasets[number].row_bytes,
        )

    @cached_property
    def _shared_region(self) -> Region | None:
        plain = [number for number, is_plain in enumerate(self._plain) if is_plain]
        return self._reserve(max(plain, key=self._nbytes.__getitem__))

    @cached_property
    def _chunk_files(self) -> ChunkFiles:
        stamped = [(file.rows, *file.stamp) for file in self._files]
        chunks = [Chunk(path, rows, size, (), mtime=mtime) for rows, path, size, mtime in stamped]
        return _MappedFiles(Path(), chunks)

    def _map(self, number: int) -> MappedBlocks | None:
        few = len(self._files) * sum(self._plain) <= _FEW_MAPPINGS
        if not (region := self._reserve(number) if few else self._shared_region):
            return None
        blocks = self.layout.blocks
        counts = np.split(blocks.counts, blocks.edges.searchsorted(self._rows.edges[1:-1]))
        datasets = [file.datasets[number] for file in self._files]
        spans = [
            Span(dataset.offset or 0, (own * dataset.row_bytes).tolist())
            for dataset, own in zip(datasets, counts, strict=True)
        ]
        return MappedBlocks(Strip(self._chunk_files, spans), region)

    def _check(self, files: Sequence[int]) -> None:
        for number in files:
            self._files[number].stamp.check()

    def _read_together(self, index: Indices, request: Request) -> list[Column]:
        if not self._mapped:
            return super()._read_together(index, request)
        # A mapping shows whatever is written to the file, and kills the process if it is cut short.
        touched = distinct(self._rows.find(index)).tolist()
        self._check(touched)
        columns = super()._read_together(index, request)
        self._check(touched)
        return columns

    def record(self, number: int) -> tuple[Any, ...]:
        if not self.resident:
            return Records.record(self, number)
        touched = [self._rows.find_one(number)]
        self._check(touched)
        values = super().record(number)
        self._check(touched)
        return values

    def identity(self) -> Any:
        return digest(self.schema.to_json(), self.stamps)

    def close(self) -> None:
        super().close()
        vars(self).pop("_shared_region", None)


def _load(
    files: Sequence[Hdf5File], rows: Bounds, blocks: Bounds, number: int, block: int
) -> Array:
    first = int(blocks.edges[block])
    file = rows.find_one(first)
    start = first - int(rows.edges[file])
    return files[file].load(number, start, start + int(blocks.counts[block]))
