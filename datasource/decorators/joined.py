"""Several sources' records, numbered one source after another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..columns import Column, merge
from ..errors import ArgumentError, RecordError
from ..layout import Bounds, Layout, even_runs
from ..memory import Indices, Rows, gather, spanning
from ..order.joins import Parts
from ..records import Records, Request
from ..schema import Schema
from ..sources.adapting import view_of

_BLOCKS_IN_MEMORY = 1024
_MOST_SLABS = 8
_WIDE = 256


def _places_of(names: Sequence[str], own: Sequence[str], number: int) -> tuple[int, ...]:
    """Where a source has each variable: by name or, if it shares no name, by position."""
    if sorted(own) == sorted(names):
        return tuple(map(own.index, names))
    if len(own) != len(names) or any(
        n in names and n != m for n, m in zip(own, names, strict=True)
    ):
        raise ArgumentError(f"source {number} has the variables {own}, but the first has {names}")
    return tuple(range(len(names)))


class JoinedRecords(Records):
    """`windows` is how many shuffle windows of the parts are in use at a time."""

    def __init__(self, parts: Sequence[Records], windows: int = 1) -> None:
        self.parts, self._windows = parts, windows
        self.bounds = Bounds([part.size for part in parts])
        self.size = self.bounds.size
        self._schema = next((part for part in parts if part.size), parts[0]).schema
        self.places = [self._join(number) for number in range(len(parts))]

    def _join(self, number: int) -> tuple[int, ...]:
        if not (part := self.parts[number]).size:
            return ()
        places, variables = _places_of(self._schema.names, part.names, number), []
        for variable, place in zip(self._schema.variables, places, strict=True):
            if not variable.matches(own := part.schema.variables[place]):
                raise RecordError(
                    int(self.bounds.edges[number]),
                    f"variable {variable.name!r} is {own} in source {number}, not {variable}",
                )
            variables.append(variable.joined(own))
        self._schema = self._schema.with_variables(variables)
        return places

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def user_code(self) -> bool:
        return any(part.user_code for part in self.parts)

    @property
    def opaque(self) -> bool:
        return any(part.opaque for part in self.parts)

    @property
    def resident(self) -> bool:
        return all(part.resident for part in self.parts)

    @property
    def cold(self) -> bool:
        return any(part.cold for part in self.parts) or bool(
            self.layout and self.layout.windows > 1
        )

    @cached_property
    def record_bytes(self) -> int:
        return max(1, sum(p.record_bytes * p.size for p in self.parts) // max(1, self.size))

    @cached_property
    def layout(self) -> Layout | None:
        if not (layouts := [part.layout for part in self.parts if part.layout]):
            return None
        counts = [
            part.layout.blocks.counts
            if part.layout
            else even_runs(part.size, 1 + part.size // _BLOCKS_IN_MEMORY)
            for part in self.parts
        ]
        window = self._windows * min(layout.window for layout in layouts)
        return Layout(Bounds(np.concatenate(counts)), sum(own.nbytes for own in layouts), window)

    def _asking(self, part: int, request: Request) -> Request:
        places = self.places[part]
        variables = tuple([places[n] for n in request.numbers(self._schema)])
        return Request(variables, request.allocate, request.concurrent, request.stop)

    @cached_property
    def _one_copy(self) -> bool:
        """Whether to gather from all parts at once, rather than from each and then merge."""
        return (
            not self.user_code
            and self.record_bytes >= _WIDE
            and all(
                part.schema.variables[place][1:] == variable[1:]
                for part, places in zip(self.parts, self.places, strict=True)
                for place, variable in zip(places, self._schema.variables, strict=False)
            )
        )

    def _located(
        self, found: Sequence[tuple[int, Indices, Indices]], request: Request
    ) -> list[Rows] | None:
        parts, joined = [], []
        for part, _, own in found:
            if not (rows := self.parts[part].locate(own, self._asking(part, request))):
                return None
            parts.append(rows)
        for pieces in zip(*parts, strict=True):
            memory, bases = spanning([memory for memory, _ in pieces])
            starts = np.empty(sum(len(own) for _, own in pieces), np.int64)
            for (_, places, _), (_, own), base in zip(found, pieces, bases, strict=True):
                starts[places] = own + base
            joined.append((memory, starts))
        return joined

    @property
    def call_cost(self) -> int:
        return min(_MOST_SLABS, 1 + len(self.parts) // 2)

    def _read(self, index: Indices, request: Request) -> list[Column]:
        found = list(self.bounds.split(index))
        if len(found) > 1 and self._one_copy and (rows := self._located(found, request)):
            variables = [self._schema.variables[n] for n in request.numbers(self._schema)]
            return [
                gather(*own, dtype, tuple(length or 0 for length in shape), request.allocate)
                for own, (_, dtype, shape) in zip(rows, variables, strict=True)
            ]
        reads = [self.parts[part].read(own, self._asking(part, request)) for part, _, own in found]
        if len(reads) == 1:
            return reads[0]
        places = [where for _, where, _ in found]
        return [merge(columns, places, request.allocate) for columns in zip(*reads, strict=True)]

    def record(self, number: int) -> tuple[Any, ...]:
        self.check_open()
        part = self.bounds.find_one(number)
        record = self.parts[part].record(number - self.bounds.edges.item(part))
        return tuple([record[place] for place in self.places[part]])

    def identity(self) -> Any:
        return [
            [part.size, part.identity(), own]
            for part, own in zip(self.parts, self.places, strict=True)
        ]

    def lengths(self, variable: int, index: Indices) -> Indices:
        lengths = np.empty(len(index), np.int64)
        for part, places, own in self.bounds.split(index):
            lengths[places] = self.parts[part].lengths(self.places[part][variable], own)
        return lengths

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        for part in self.parts:
            part.begin_epoch(epoch)

    def read_ahead(self, index: Indices, request: Request) -> None:
        for part, _, own in self.bounds.split(index):
            self.parts[part].read_ahead(own, self._asking(part, request))


def join(sources: Sequence[Any], side_by_side: bool = False) -> tuple[JoinedRecords, Parts]:
    """`side_by_side` says that all sources will be read at once, each through its own windows."""
    if not isinstance(sources, (list, tuple)) or not sources:
        raise ArgumentError(f"expected a list of one or more sources, not {sources!r:.80}")
    views = [view_of(source) for source in sources]
    if not all(view.order.even for view in views):
        raise ArgumentError(
            "a source with parts= cannot be joined; join first, then cut into parts"
        )
    records = JoinedRecords([view.records for view in views], len(views) if side_by_side else 1)
    return records, Parts([view.order for view in views], records.bounds)
