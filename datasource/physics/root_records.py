"""The entries of many ROOT trees as one table, decoded by blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..columns import Column
from ..configuration import config
from ..errors import DataSourceError
from ..hashing import digest
from ..layout import Bounds, Layout
from ..memory import Allocate, Array, Indices, as_array, gather
from ..records import Records, Request
from ..schema import Schema, Variable
from ..seeds import derive
from ..sources.decoded import DecodedRecords
from ..sources.paths import Stamp
from ..storage.arrays import Places
from ..storage.blocks import LoadedBlocks
from ..storage.reading import loaded_budget
from .root_groups import Unit
from .root_trees import Tree

_TREES_KEPT = 16  # Parsing a tree's metadata can take longer than reading a block.
_BLOCKS_KEPT_IN_A_STREAM = 6
_FEWEST_BLOCKS_IN_A_WINDOW = 64


def _shape(variable: Variable) -> tuple[int, ...]:
    return tuple(length or 0 for length in variable.shape)


def _row_bytes(variables: Sequence[Variable]) -> int:
    return sum(variable.dtype.itemsize * math.prod(_shape(variable)) for variable in variables)


class Block(NamedTuple):
    """Consecutive entries of a file, of which `rows` are kept."""

    stamp: Stamp
    start: int
    stop: int
    rows: int


class Trees:
    """The same tree in any file. The latest few stay parsed."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.of = lru_cache(_TREES_KEPT)(partial(Tree, name=name))

    def __reduce__(self) -> tuple[Any, ...]:
        return Trees, (self.name,)


@dataclass(frozen=True)
class Conversion:
    """How entries become records. Those flagged in an `undefined` branch are dropped."""

    trees: Trees
    units: Sequence[Unit]
    undefined: Sequence[str]

    @property
    def variables(self) -> list[Variable]:
        return [variable for unit in self.units for variable in unit.variables()]

    def _kept(self, tree: Tree, start: int, stop: int) -> Array | None:
        if not self.undefined:
            return None
        flags = [tree.read(name, start, stop).flat for name in self.undefined]
        return np.asarray(np.logical_and.reduce([flag == 0 for flag in flags]))

    def blocks(self, stamp: Stamp, limit: int | None) -> Iterator[Block]:
        """Check a file's branches, and cut it up. Only the `undefined` branches are read."""
        tree = self.trees.of(stamp)
        wanted = [(name, unit.takes_vectors) for unit in self.units for name in unit.branches]
        for name, vectors in wanted + [(name, False) for name in self.undefined]:
            tree.dtype(name, vectors)
        entries = tree.entries if limit is None else min(limit, tree.entries)
        target = min(
            config.value("chunk_size"), config.value("shuffle_window") // _FEWEST_BLOCKS_IN_A_WINDOW
        )
        names = [name for name, _ in wanted]
        for start, stop in pairwise(tree.edges(names, entries, _row_bytes(self.variables), target)):
            kept = self._kept(tree, start, stop)
            yield Block(stamp, start, stop, stop - start if kept is None else int(kept.sum()))

    def load(self, blocks: Sequence[Block], unit: Unit, number: int) -> Array:
        """The bytes of a unit's arrays for one block, one array after another."""
        stamp, start, stop, rows = blocks[number]
        tree = self.trees.of(stamp)
        read = partial(tree.read, start=start, stop=stop, keep=self._kept(tree, start, stop))
        try:
            arrays = unit.arrays(read, rows)
        except ValueError as error:
            raise DataSourceError(f"{stamp.path}, entries {start} to {stop}: {error}") from error
        data, offset = np.empty(sum(array.nbytes for array in arrays), np.uint8), 0
        for array in arrays:
            as_array(data, array.dtype, array.shape, offset)[...] = array
            offset += array.nbytes
        return data


class RootRecords(DecodedRecords):
    """Reads in rising order keep a few blocks in memory, and shuffled ones about two windows."""

    def __init__(
        self, conversion: Conversion, blocks: Sequence[Block], stamps: Sequence[Stamp], window: int
    ) -> None:
        self._conversion, self._blocks = conversion, [block for block in blocks if block.rows]
        variables, bounds = conversion.variables, Bounds([block.rows for block in self._blocks])
        schema = Schema(tuple(variables), {v.name: n for n, v in enumerate(variables)})
        super().__init__(
            schema, Layout(bounds, bounds.size * _row_bytes(variables), window), stamps
        )
        self._streamed, self._shuffled = self._stores(streamed=True), self._stores(streamed=False)
        self._homes = [
            (number, _row_bytes(unit.variables()[:before]))
            for number, unit in enumerate(conversion.units)
            for before in range(len(unit.variables()))
        ]
        """For each variable, its unit, and the bytes in a row of that unit's earlier variables."""

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._conversion, self._blocks, self.stamps, self.layout.window
        return RootRecords, arguments, {"closed": self.closed}

    def _stores(self, streamed: bool) -> list[LoadedBlocks]:
        largest, stores = int(self.layout.blocks.counts.max(initial=0)), []
        for unit in self._conversion.units:
            row_bytes = _row_bytes(unit.variables())
            budget = _BLOCKS_KEPT_IN_A_STREAM * largest * row_bytes
            if not streamed:
                budget += loaded_budget(self.layout, self.size * row_bytes)
            load = partial(self._conversion.load, self._blocks, unit)
            stores.append(LoadedBlocks(load, len(self._blocks), budget))
        return stores

    @property
    def resident(self) -> bool:
        return False

    @property
    def cold(self) -> bool:
        return False  # Reading a window ahead would make a stream hold that window.

    def read_ahead(self, index: Indices, request: Request) -> None:
        self.check_open()

    def _column(
        self, stores: Sequence[LoadedBlocks], number: int, places: Places, allocate: Allocate
    ) -> Column:
        variable, (unit, before) = self.schema.variables[number], self._homes[number]
        memory, starts = stores[unit].fetch(places.blocks)
        starts += before * self.layout.blocks.counts.take(places.blocks)
        starts += _row_bytes([variable]) * places.rows
        return gather(memory, starts, variable.dtype, _shape(variable), allocate)

    def _read_together(self, index: Indices, request: Request) -> list[Column]:
        rising = len(index) > 1 and (index[1:] > index[:-1]).all()
        stores, places = self._streamed if rising else self._shuffled, self._places(index)
        self.check_open()
        numbers = request.numbers(self.schema)
        # Threads that need the same block start on different variables, and so decode in parallel.
        turns = np.roll(numbers, derive(int(index[0])) % max(1, len(numbers))).tolist()
        columns = {n: self._column(stores, n, places, request.allocate) for n in turns}
        return [columns[number] for number in numbers]

    def record(self, number: int) -> tuple[Any, ...]:
        return Records.record(self, number)

    def lengths(self, variable: int, index: Indices) -> Indices:
        return np.full(len(index), math.prod(_shape(self.schema.variables[variable])[:1]), np.int64)

    def identity(self) -> Any:
        conversion = self._conversion
        units = list(map(repr, conversion.units))
        what = conversion.trees.name, units, conversion.undefined, self.size
        return digest(self.schema.to_json(), self.stamps, what)

    def close(self) -> None:
        super().close()
        self._streamed = self._shuffled = []
        self._conversion.trees.of.cache_clear()
