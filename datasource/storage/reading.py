"""Records from blocks, and blocks from chunk files."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

from ..columns import Column
from ..configuration import config
from ..hashing import checksum, digest
from ..layout import Bounds, Layout
from ..memory import Indices
from ..records import Records, Request
from ..schema import Schema, Variable
from .arrays import BlockArray, Places, RaggedArray, dense_array
from .blocks import Blocks, LoadedBlocks, MappedBlocks, Strip, distinct
from .chunks import Chunk, Span
from .files import ChunkFiles
from .mapping import Region

_WINDOWS_HELD = 2.25  # The one being read, the one being fetched, and the blocks at their edges.


def loaded_budget(layout: Layout, nbytes: int) -> int:
    """How much of an array of `nbytes` to keep in memory, so that no block is loaded twice."""
    ragged_slack = 4 * nbytes // max(1, len(layout.blocks))
    return int(nbytes * _WINDOWS_HELD / layout.windows) + ragged_slack


class BlockRecords(Records):
    """Records whose variables all have the same blocks. Subclasses supply the arrays."""

    def __init__(self, schema: Schema, layout: Layout) -> None:
        self._schema, self._layout = schema, layout
        self.size = layout.blocks.size
        self.arrays: Sequence[BlockArray] = []

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def record_bytes(self) -> int:
        return max(1, self._layout.nbytes // max(1, self.size))

    def _parts(self) -> list[Blocks]:
        return [part for array in self.arrays for part in array.parts]

    @property
    def resident(self) -> bool:
        return all(isinstance(part, MappedBlocks) for part in self._parts())

    @property
    def cold(self) -> bool:
        ready = all(isinstance(part, MappedBlocks) and part.ready for part in self._parts())
        return self._layout.windows > 1 or not ready

    def _places(self, index: Indices) -> Places:
        blocks = self._layout.blocks.find(index)
        return Places(blocks, index - self._layout.blocks.edges.take(blocks, mode="clip"))

    def _open_arrays(self) -> Sequence[BlockArray]:
        arrays = self.arrays  # Another thread may close the records at any time.
        self.check_open()
        return arrays

    def _read(self, index: Indices, request: Request) -> list[Column]:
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
        self.files = files
        chunks = files.chunks
        counts = [
            min(block_records, chunk.count - start)
            for chunk in chunks
            for start in range(0, chunk.count, block_records)
        ]
        nbytes = sum(sum(span.sizes) for chunk in chunks for span in chunk.spans())
        super().__init__(schema, Layout(Bounds(counts), nbytes, config.value("shuffle_window")))
        if self.size:
            self._region = self._reserve()
            self.arrays = [self._array(number) for number in range(len(schema.variables))]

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

    def _blocks(self, strip: Strip) -> Blocks:
        if self._region:
            return MappedBlocks(strip, self._region)
        budget = loaded_budget(self.layout, int(strip.sizes.sum()))
        return LoadedBlocks(strip.load, len(strip.sizes), budget)

    def _array(self, number: int) -> BlockArray:
        chunks = [chunk.variables[number] for chunk in self.files.chunks]
        filled = [stored for stored in chunks if stored.values.sizes]
        strip = Strip(self.files, [stored.values for stored in chunks])
        kinds = {(stored.dtype, stored.shape, stored.extents is None) for stored in filled}
        dtype, shape, dense = kinds.pop()
        if dense and not kinds:
            return dense_array(self._blocks(strip), dtype, tuple(length or 0 for length in shape))
        extents = [stored.extents or _no_extents(stored.values) for stored in chunks]
        return RaggedArray(
            chunks, strip, self._blocks(strip), self._blocks(Strip(self.files, extents))
        )

    def identity(self) -> Any:
        chunks = self.files.chunks
        stamps = [[chunk.name, chunk.size, chunk.mtime] for chunk in chunks if chunk.rest is None]
        sums = [span.checksums for chunk in chunks for span in chunk.spans()]
        shapes = [stored.shape for chunk in chunks for stored in chunk.variables]
        return digest(self.schema.to_json(), stamps, sums, shapes)

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        for number in range(len(self.files.chunks)):
            self.files.check(number)

    def close(self) -> None:
        super().close()
        self._region = None


def _no_extents(values: Span) -> Span:
    """Empty blocks, to stand for the extents of a dense chunk."""
    blocks = len(values.sizes)
    return Span(0, [0] * blocks, values.checksums and f"{checksum():016x}" * blocks)
