"""Records from blocks, and blocks from chunk files."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ..columns import Column, merge
from ..concurrency import cores
from ..configuration import config
from ..hashing import checksum, digest
from ..layout import Bounds, Layout, groups
from ..memory import Indices, Rows
from ..records import FileRecords, Request
from ..schema import Schema, Variable
from .arrays import BlockArray, DenseArray, Places, RaggedArray, dense_array
from .blocks import Blocks, FetchedBlocks, FixedBlocks, LoadedBlocks, MappedBlocks, Strip, distinct
from .chunks import Chunk, Frames, Span, Stored
from .codecs import require
from .files import ChunkFiles
from .mapping import Region

_WINDOWS_HELD = 2.25  # The one being read, the one being fetched, and the blocks at their edges.


def loaded_budget(layout: Layout, nbytes: int) -> int:
    """How much of an array of `nbytes` to keep in memory, so that no block is loaded twice."""
    ragged_slack = 4 * nbytes // max(1, len(layout.blocks))
    return int(nbytes * _WINDOWS_HELD / layout.windows) + ragged_slack


class BlockRecords(FileRecords):
    """Records whose variables all have the same blocks. Subclasses supply the arrays."""

    def __init__(self, schema: Schema, layout: Layout) -> None:
        super().__init__(schema, layout)
        self.arrays: Sequence[BlockArray] = []

    def _parts(self) -> list[Blocks]:
        return [part for array in self.arrays for part in array.parts]

    @property
    def resident(self) -> bool:
        return all(isinstance(part, FixedBlocks) for part in self._parts())

    @property
    def cold(self) -> bool:
        ready = all(isinstance(part, FixedBlocks) and part.ready for part in self._parts())
        return self._layout.windows > 1 or not ready

    def _places(self, index: Indices) -> Places:
        blocks = self._layout.blocks.find(index)
        return Places(blocks, index - self._layout.blocks.edges.take(blocks, mode="clip"))

    def _open_arrays(self) -> Sequence[BlockArray]:
        arrays = self.arrays  # Another thread may close the records at any time.
        self.check_open()
        return arrays

    def _read(self, index: Indices, request: Request) -> list[Column]:
        """However scattered a read is, it holds no more than about two windows of blocks."""
        layout, windows = self._layout, self.layout.windows
        if windows <= 2 or self.resident:
            return self._read_together(index, request)
        blocks = layout.blocks.find(index)
        needed, most = distinct(blocks), 2 * len(layout.blocks) // windows + 2
        if len(needed) <= most:
            return self._read_together(index, request)
        places = [where for _, where in groups(needed.searchsorted(blocks) // most)]
        pieces = [self._read_together(index[where], request) for where in places]
        return [merge(parts, places, request.allocate) for parts in zip(*pieces, strict=True)]

    def _read_together(self, index: Indices, request: Request) -> list[Column]:
        arrays, places = self._open_arrays(), self._places(index)
        return [arrays[n].read(places, request.allocate) for n in request.numbers(self._schema)]

    def record(self, number: int) -> tuple[Any, ...]:
        block = self._layout.blocks.find_one(number)
        row = number - self._layout.blocks.edges.item(block)
        values = []
        for array in self._open_arrays():
            if (value := array.one(block, row)) is NotImplemented:
                return super().record(number)
            values.append(value)
        return tuple(values)

    def lengths(self, variable: int, index: Indices) -> Indices:
        return self._open_arrays()[variable].lengths(self._places(index)) if len(index) else index

    def read_ahead(self, index: Indices, request: Request) -> None:
        arrays, blocks = self._open_arrays(), distinct(self._layout.blocks.find(index))
        for number in request.numbers(self._schema):
            for part in arrays[number].parts:
                part.read_ahead(blocks)

    def close(self) -> None:
        super().close()
        self.arrays = []


def stored_variables(names: Sequence[str], chunks: Sequence[Chunk]) -> list[Variable]:
    """The variables that cover all the chunks that have records."""
    chunks = [chunk for chunk in chunks if chunk.count] or chunks[:1]
    return [
        reduce(
            Variable.joined, dict.fromkeys(chunk.variables[n].variable(name) for chunk in chunks)
        )
        for n, name in enumerate(names)
    ]


class ChunkRecords(BlockRecords):
    """Chunk files as one table. Opening reads nothing; a file is mapped when first needed."""

    def __init__(self, schema: Schema, files: ChunkFiles, block_records: int) -> None:
        self.files, self._mapped = files, False
        chunks = files.chunks
        counts = [
            min(block_records, chunk.count - start)
            for chunk in chunks
            for start in range(0, chunk.count, block_records)
        ]
        nbytes = sum(sum(span.sizes) for chunk in chunks for span in chunk.spans())
        super().__init__(schema, Layout(Bounds(counts), nbytes, config.value("shuffle_window")))
        if self.size:
            self.arrays = self._arrays()

    def _arrays(self) -> list[BlockArray]:
        variables = list(zip(*(chunk.variables for chunk in self.files.chunks), strict=True))
        strips = [[Strip(self.files, spans) for spans in _spans(own)] for own in variables]
        codecs = {frames.codec for frames in _compressed(self.files.chunks) if frames.codec}
        for codec in codecs:
            require(codec)
        blocks = iter(self._blocks([strip for own in strips for strip in own], bool(codecs)))
        return [
            _array(stored, own[0], [next(blocks) for _ in own])
            for stored, own in zip(variables, strips, strict=True)
        ]

    def _reserve(self) -> Region | None:
        """Addresses for all files, placed to suit the widest variable."""
        chunks = self.files.chunks
        model = next(chunk for chunk in chunks if chunk.count).variables
        widest = max(range(len(model)), key=lambda number: model[number].row_bytes)
        spans = [
            chunk.variables[widest].extents or chunk.variables[widest].values for chunk in chunks
        ]
        sizes = [chunk.size for chunk in chunks]
        return Region.reserve(sizes, [span.offset for span in spans], model[widest].row_bytes)

    def _blocks(self, strips: Sequence[Strip], compressed: bool) -> list[Blocks]:
        """Each strip's blocks."""
        if not compressed and (region := self._reserve()):
            self._mapped = True
            return [MappedBlocks(strip, region) for strip in strips]
        loads = [
            (strip.load, len(strip.sizes), loaded_budget(self.layout, int(strip.sizes.sum())))
            for strip in strips
        ]
        return [FetchedBlocks(*own, cores()) if compressed else LoadedBlocks(*own) for own in loads]

    def identity(self) -> Any:
        chunks = self.files.chunks
        stamps = [[chunk.name, chunk.size, chunk.mtime] for chunk in chunks if chunk.rest is None]
        sums = [span.checksums for chunk in chunks for span in chunk.spans()]
        shapes = [stored.shape for chunk in chunks for stored in chunk.variables]
        return digest(self.schema.to_json(), stamps, sums, shapes)

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        self.files.check_all()

    def locate(self, index: Indices, request: Request) -> list[Rows] | None:
        arrays, wanted = self._open_arrays(), request.numbers(self.schema)
        dense = [array for n in wanted if isinstance(array := arrays[n], DenseArray)]
        if not self._mapped or len(dense) < len(wanted):
            return None
        places = self._places(index)
        return [array.locate(places) for array in dense]

    def _open_arrays(self) -> Sequence[BlockArray]:
        arrays = super()._open_arrays()
        if self._mapped:
            self.files.check_now_and_then()
        return arrays


def _compressed(chunks: Sequence[Chunk]) -> list[Frames]:
    return [span.compressed for chunk in chunks for span in chunk.spans() if span.compressed]


def _spans(chunks: Sequence[Stored]) -> list[list[Span]]:
    """A variable's values in each chunk and, unless it is dense throughout, its extents."""
    values = [stored.values for stored in chunks]
    kinds = {(s.dtype, s.shape, s.extents is None) for s in chunks if s.values.sizes}
    if len(kinds) == 1 and kinds.pop()[2]:
        return [values]
    return [values, [stored.extents or _no_extents(stored.values) for stored in chunks]]


def _array(chunks: Sequence[Stored], values: Strip, parts: Sequence[Blocks]) -> BlockArray:
    if len(parts) > 1:
        return RaggedArray(chunks, values, *parts)
    model = next(stored for stored in chunks if stored.values.sizes)
    return dense_array(parts[0], model.dtype, tuple(length or 0 for length in model.shape))


def _no_extents(values: Span) -> Span:
    """Empty blocks, to stand for the extents of a dense chunk."""
    blocks = len(values.sizes)
    return Span(0, [0] * blocks, values.checksums and f"{checksum():016x}" * blocks)
