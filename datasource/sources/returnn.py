"""RETURNN's HDF files as a source."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..columns import Column, Ragged, concatenate, lengths_of, merge
from ..configuration import config
from ..errors import ArgumentError, DataSourceError
from ..hashing import digest
from ..layout import Bounds, Layout
from ..memory import Array, Indices, as_bytes, offsets
from ..records import FileRecords, Request
from ..schema import Schema, Variable
from ..storage.blocks import LoadedBlocks, distinct
from ..storage.locations import Options
from ..storage.mapping import Region
from ..storage.reading import loaded_budget
from ..storage.tiles import Tiles
from .library import LibrarySource
from .paths import Paths, Stamp, expand_paths, is_remote
from .returnn_files import Contents, Frames, contents_of, map_into, opened
from .view import View


class _Stored(ABC):
    """One variable's sequences, which stay in the files."""

    def __init__(self, files: Sequence[Contents], number: int, blocks: Bounds) -> None:
        self._stamps = [file.stamp for file in files]
        self._frames = [own for file in files if isinstance(own := file.values[number], Frames)]
        self._files, self._blocks = Bounds([file.size for file in files]), blocks
        self.lengths = np.concatenate([np.diff(own.edges) for own in self._frames])

    def _rows_of(self, block: int) -> tuple[int, int, int]:
        """A block's file, and where its frames begin and end there."""
        first, end = self._blocks.edges[block : block + 2].tolist()
        file = self._files.find_one(first)
        edges, before = self._frames[file].edges, self._files.edges.item(file)
        return file, edges.item(first - before), edges.item(end - before)

    @abstractmethod
    def read(self, index: Indices) -> Column: ...

    @abstractmethod
    def read_ahead(self, blocks: Indices) -> None: ...


class _Mapped(_Stored):
    """Uncompressed datasets. The page cache holds them, and we hold nothing."""

    def __init__(
        self, files: Sequence[Contents], number: int, blocks: Bounds, region: Region
    ) -> None:
        super().__init__(files, number, blocks)
        self._region = region
        self._tiles: dict[int, Tiles] = {}

    def _tiles_of(self, file: int) -> Tiles:
        map_into(self._region, file, stamp := self._stamps[file])
        if file not in self._tiles:
            with opened(stamp) as root:
                if file not in self._tiles:  # Another thread may have come first.
                    self._tiles[file] = Tiles(root[self._frames[file].path], stamp.size)
        return self._tiles[file]

    def read(self, index: Indices) -> Column:
        parts, places = [], []
        for file, where, own in self._files.split(index):
            start, edges = self._region.starts.item(file), self._frames[file].edges
            memory, firsts = self._region.memory[start:], edges.take(own)
            parts.append(self._tiles_of(file).read(memory, firsts, edges.take(own + 1) - firsts))
            places.append(where)
        return parts[0] if len(parts) == 1 else merge(parts, places)

    def read_ahead(self, blocks: Indices) -> None:
        for file, first, end in map(self._rows_of, blocks.tolist()):
            for start, size in self._tiles_of(file).extents(first, end):
                self._region.will_need(self._region.starts.item(file) + start, size)


class _Loaded(_Stored):
    """Datasets that only HDF5 can decode. The latest shuffle windows stay in memory."""

    def __init__(self, files: Sequence[Contents], number: int, layout: Layout) -> None:
        super().__init__(files, number, layout.blocks)
        self._variable = files[0].variables[number]
        self._starts = offsets(self.lengths) * _frame_bytes(self._variable)
        budget = loaded_budget(layout, self._starts.item(-1))
        self._loaded = LoadedBlocks(self._load, len(layout.blocks), budget)

    def _load(self, block: int) -> Array:
        file, first, end = self._rows_of(block)
        with opened(self._stamps[file]) as root:
            return as_bytes(
                np.asarray(root[self._frames[file].path][first:end], self._variable.dtype)
            )

    def read(self, index: Indices) -> Column:
        memory, starts = self._loaded.fetch(blocks := self._blocks.find(index))
        starts += self._starts.take(index) - self._starts.take(self._blocks.edges.take(blocks))
        shapes = np.tile(np.array([0, *self._variable.shape[1:]], np.int64), (len(index), 1))
        shapes[:, 0] = self.lengths.take(index)
        return Ragged(memory, starts, shapes, self._variable.dtype)

    def read_ahead(self, blocks: Indices) -> None:
        self._loaded.read_ahead(blocks)


def _frame_bytes(variable: Variable) -> int:
    return variable.dtype.itemsize * math.prod(length or 0 for length in variable.shape[1:])


def _agreeing(files: Sequence[Contents]) -> list[Contents]:
    """The files that have sequences, which must be alike. Empty ones may lack datasets."""
    first, *others = [file for file in files if file.size] or files[:1]
    for file in others:
        names = [[variable.name for variable in own.variables] for own in (file, first)]
        pairs: list[tuple[str, object, object]] = [("the variables", names[0], names[1])]
        both = zip(file.variables, first.variables, strict=False)
        pairs += [(f"the variable {own.name!r} as", own, model) for own, model in both]
        pairs += [("the dims", file.dims, first.dims)]
        shared = sorted(file.labels.keys() & first.labels.keys())
        pairs += [(f"the classes of {n!r} as", file.labels[n], first.labels[n]) for n in shared]
        for what, own, model in pairs:
            if own != model:
                raise DataSourceError(
                    f"{file.stamp.path} has {what} {own!s:.200}, "
                    f"but {first.stamp.path} has {model!s:.200}"
                )
    return [first, *others]


def _layout(files: Sequence[Contents], block_size: int, window: int) -> Layout:
    """Blocks of whole sequences from one file, of about `block_size` bytes each."""
    counts, nbytes = [], 0
    for file in files:
        before = np.arange(file.size + 1)  # Even an empty sequence costs something.
        for variable, own in zip(file.variables, file.values, strict=True):
            if isinstance(own, Frames):
                before = before + own.edges * _frame_bytes(variable)
        counts.append(np.unique(before[:-1] // block_size, return_counts=True)[1])
        nbytes += before.item(-1)
    return Layout(Bounds(np.concatenate(counts)), nbytes, window)


class ReturnnRecords(FileRecords):
    """No file stays open. A pickled copy reads the files' lengths and tags again."""

    def __init__(
        self, stamps: Sequence[Stamp], names: Sequence[str] | None, block_size: int, window: int
    ) -> None:
        self._arguments = stamps, names, block_size, window
        files = _agreeing([contents_of(stamp, names) for stamp in stamps])
        variables = files[0].variables
        if not variables:
            raise DataSourceError(f"{files[0].stamp.path} has no inputs, targets or tags")
        schema = Schema(tuple(variables), {v.name: n for n, v in enumerate(variables)})
        super().__init__(schema, _layout(files, max(1, min(block_size, window // 2048)), window))
        self.dims = files[0].dims
        self.labels = {name: own for file in files for name, own in file.labels.items()}
        sizes = [file.stamp.size for file in files]
        region = None if is_remote(stamps) else Region.reserve(sizes, [0] * len(files), 1)
        self._values = [self._values_of(files, n, region) for n in range(len(variables))]
        self._resident = not any(isinstance(own, _Loaded) for own in self._values)
        self._unread = np.ones(len(self._layout.blocks), bool)

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        return ReturnnRecords, self._arguments

    def _values_of(
        self, files: Sequence[Contents], number: int, region: Region | None
    ) -> _Stored | Column:
        values = [file.values[number] for file in files]
        if small := [[own] for own in values if isinstance(own, Ragged)]:
            return concatenate(small)[0]
        if region and all(isinstance(own, Frames) and own.mappable for own in values):
            return _Mapped(files, number, self._layout.blocks, region)
        return _Loaded(files, number, self._layout)

    def _open_values(self) -> list[_Stored | Column]:
        values = self._values  # Another thread may close the records at any time.
        self.check_open()
        return values

    @property
    def resident(self) -> bool:
        return self._resident

    @property
    def cold(self) -> bool:
        return self._layout.windows > 1 or bool(self._unread.any())

    def _read(self, index: Indices, request: Request) -> list[Column]:
        wanted = map(self._open_values().__getitem__, request.numbers(self._schema))
        return [own.read(index) if isinstance(own, _Stored) else own[index] for own in wanted]

    def lengths(self, variable: int, index: Indices) -> Indices:
        own = self._open_values()[variable]
        return own.lengths.take(index) if isinstance(own, _Stored) else lengths_of(own[index])

    def read_ahead(self, index: Indices, request: Request) -> None:
        values, blocks = self._open_values(), distinct(self._layout.blocks.find(index))
        for number in request.numbers(self._schema):
            if isinstance(own := values[number], _Stored):
                own.read_ahead(blocks)
        self._unread[blocks] = False

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        for stamp in self._arguments[0]:
            stamp.check()

    def identity(self) -> Any:
        return digest(self._arguments[0], self._schema.to_json())

    def close(self) -> None:
        super().close()
        self._values = []


class ReturnnDataSource(LibrarySource):
    """The sequences in RETURNN HDF files: a path, a glob, a text file of paths, or a list.

    A record is a dict: `data`, each target by its name, and `seq_tag`. `variables` chooses
    some of those. Opening reads lengths, tags and class names, but no frames.
    """

    def __init__(
        self,
        paths: Paths,
        variables: Sequence[str] | None = None,
        *,
        shuffle: bool = False,
        rng: Any = None,
        seed: int | None = None,
        storage_options: Options | None = None,
    ) -> None:
        if variables is not None and (isinstance(variables, str) or not variables):
            raise ArgumentError(f"variables must be a list of names, not {variables!r}")
        stamps = [Stamp.of(path) for path in expand_paths(paths, storage_options)]
        sizes = config.value("block_size"), config.value("shuffle_window")
        records = ReturnnRecords(stamps, None if variables is None else list(variables), *sizes)
        self.dims: dict[str, int] = records.dims
        """Each variable's width or, if it holds class numbers, its number of classes."""
        self.labels: dict[str, list[str]] = records.labels
        """The class names of the variables that have them."""
        super().__init__(View.natural(records), shuffle, rng, seed)
