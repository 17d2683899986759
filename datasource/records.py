"""Numbered records, read many at once. They know nothing of order or position."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .columns import Column, concatenate, lengths_of, values_of
from .errors import ClosedError, OutOfRangeError
from .layout import Layout
from .memory import Allocate, Indices, Rows
from .schema import Schema

SLAB_BYTES = 4 << 20
"""How much to read at once: calls then cost little, and the result stays in the CPU's cache."""

_SLAB_RECORDS = 1 << 15

Attachment = Callable[[Path, Indices], None]
"""Writes a file to lie beside a cache, given its path and the records that the cache holds."""


@dataclass(frozen=True)
class Request:
    """How to read. `concurrent` lets several threads into user code; `stop` ends a long read."""

    variables: tuple[int, ...] | None = None
    allocate: Allocate = np.empty
    concurrent: bool = False
    stop: threading.Event = field(default_factory=threading.Event)

    def numbers(self, schema: Schema) -> Sequence[int]:
        return range(len(schema.variables)) if self.variables is None else self.variables


EVERYTHING = Request()


class Records(ABC):
    """`size` records that any thread may read."""

    size: int
    closed = False

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def _read(self, index: Indices, request: Request) -> list[Column]:
        """Read one or more records, whose numbers are in range."""

    @abstractmethod
    def identity(self) -> Any:
        """A JSON value that changes when the data does, unless the records are `opaque`."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def user_code(self) -> bool:
        """Whether reading calls the user's code: one thread at a time, and little ahead."""
        return False

    @property
    def opaque(self) -> bool:
        """Whether the data can change without `identity` changing."""
        return self.user_code

    @property
    def resident(self) -> bool:
        """Whether reading is a plain copy from memory or mapped files."""
        return False

    @property
    def layout(self) -> Layout | None:
        """How the records lie in files, if reading them together matters."""
        return None

    @property
    def cold(self) -> bool:
        """Whether `read_ahead` has anything to do."""
        return False

    @cached_property
    def record_bytes(self) -> int:
        """A record's typical size."""
        sample = spread(self.size, 8)
        return max(1, sum(column.nbytes for column in self.read(sample)) // max(1, len(sample)))

    @property
    def slab_records(self) -> int:
        return max(1, min(_SLAB_RECORDS, SLAB_BYTES // self.record_bytes)) * self.call_cost

    @property
    def call_cost(self) -> int:
        """What a read costs apart from its bytes, relative to one from a single source."""
        return 1

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("the source has been closed")

    def read(self, index: Indices, request: Request = EVERYTHING) -> list[Column]:
        """One column for each variable asked for."""
        self.check_open()
        if not len(index):
            return [self.schema.variables[n].empty() for n in request.numbers(self.schema)]
        if index.view(np.uint64).max() >= self.size:
            wrong = index[(index < 0) | (index >= self.size)][0]
            raise OutOfRangeError(f"there is no record {wrong} among {self.size}")
        return self._read(index, request)

    def record(self, number: int) -> tuple[Any, ...]:
        """One record's value for each variable. `number` must be in range."""
        return tuple(values_of(column)[0] for column in self.read(np.array([number])))

    def locate(self, index: Indices, request: Request) -> list[Rows] | None:
        """Where each variable's values lie, for a caller that copies them itself.

        None unless they lie in memory exactly as `read` would give them, all in one shape.
        """
        return None

    def scan(self, request: Request = EVERYTHING) -> Iterator[list[Column]]:
        """All records in turn, a slab at a time."""
        step = self.slab_records
        for start in range(0, self.size, step):
            yield self.read(np.arange(start, min(start + step, self.size)), request)

    def lengths(self, variable: int, index: Indices) -> Indices:
        """These records' lengths on axis 0. Caches know them without reading the values."""
        step, request = self.slab_records, Request((variable,))
        pieces = [index[start : start + step] for start in range(0, max(1, len(index)), step)]
        return np.asarray(concatenate([[lengths_of(self.read(p, request)[0])] for p in pieces])[0])

    def begin_epoch(self, epoch: int) -> None:
        """Called by each reader before its first read of an epoch."""
        self.check_open()

    def read_ahead(self, index: Indices, request: Request) -> None:  # noqa: B027
        """Make the blocks that hold these records quick to read. It may block."""

    def attachments(self) -> Mapping[str, Attachment]:
        return {}

    def close(self) -> None:
        """Let go of what these records hold, but not of other records that they wrap."""
        self.closed = True


class FileRecords(Records):
    """Records in files, whose schema and layout are known once those are open."""

    def __init__(self, schema: Schema, layout: Layout) -> None:
        self._schema, self._layout = schema, layout
        self.size = layout.blocks.size

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def record_bytes(self) -> int:
        return max(1, self._layout.nbytes // max(1, self.size))


class Wrapped(Records):
    """The same records as `inner`. Subclasses override what they change."""

    def __init__(self, inner: Records) -> None:
        self.inner = inner
        self.size = inner.size

    @property
    def schema(self) -> Schema:
        return self.inner.schema

    @property
    def names(self) -> tuple[str, ...]:
        return self.inner.names

    @property
    def user_code(self) -> bool:
        return self.inner.user_code

    @property
    def opaque(self) -> bool:
        return self.inner.opaque

    @property
    def resident(self) -> bool:
        return self.inner.resident

    @property
    def layout(self) -> Layout | None:
        return self.inner.layout

    @property
    def cold(self) -> bool:
        return self.inner.cold

    @property
    def call_cost(self) -> int:
        return self.inner.call_cost

    @cached_property
    def record_bytes(self) -> int:
        return self.inner.record_bytes

    def _read(self, index: Indices, request: Request) -> list[Column]:
        self.inner.check_open()
        return self.inner._read(index, request)

    def record(self, number: int) -> tuple[Any, ...]:
        self.check_open()
        return self.inner.record(number)

    def locate(self, index: Indices, request: Request) -> list[Rows] | None:
        self.check_open()
        return self.inner.locate(index, request) if type(self)._read is Wrapped._read else None

    def identity(self) -> Any:
        return self.inner.identity()

    def lengths(self, variable: int, index: Indices) -> Indices:
        return self.inner.lengths(variable, index)

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        self.inner.begin_epoch(epoch)

    def read_ahead(self, index: Indices, request: Request) -> None:
        self.inner.read_ahead(index, request)

    def attachments(self) -> Mapping[str, Attachment]:
        return self.inner.attachments()


def spread(size: int, count: int) -> Indices:
    """Up to `count` record numbers, evenly spaced from the first to the last."""
    count = min(size, count)
    return np.array([i * (size - 1) // max(1, count - 1) for i in range(count)], np.int64)
