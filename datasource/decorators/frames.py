"""Sequences as frames: context windows, chunks, and single frames as records."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..columns import Column, Ragged, as_ragged, lengths_of, merge
from ..errors import ArgumentError, RecordError, whole_number
from ..layout import Bounds, Layout, groups
from ..memory import Allocate, Array, Indices, gather
from ..order.lengths import ramps
from ..records import Records, Request, Wrapped, spread
from ..schema import Schema, Variable
from ..sources.adapting import view_of
from ..sources.library import LibrarySource
from ..sources.measuring import all_lengths, check_lengths, require_whole, sequence_variable
from ..sources.view import Selected, View

_MOST_BYTES = 64 << 20


def _array_variable(schema: Schema, name: str | None) -> int:
    if not schema.variables[number := sequence_variable(schema, name)].shape:
        raise ArgumentError(f"variable {name!r} is text, which has no frames")
    return number


def _widened(shape: tuple[Any, ...], width: int) -> tuple[Any, ...]:
    """The shape of `width` frames side by side."""
    first = shape[0] if shape else 1
    return (None if first is None else first * width, *shape[1:])


@dataclass(frozen=True)
class _Sequences:
    """Some records' values of one variable, to be seen through a window if `width` is set."""

    name: str
    numbers: Indices
    values: Ragged
    width: int | None = None

    @property
    def lengths(self) -> Indices:
        return self.values.shapes[:, 0]

    def require(self, right: Array, problem: str) -> None:
        if not right.all():
            row = int(right.argmin())
            shape = tuple(self.values.shapes[row].tolist())
            raise RecordError(
                int(self.numbers[row]), f"variable {self.name!r} has the shape {shape}, {problem}"
            )

    def _frame_shape(self) -> tuple[int, ...]:
        shapes = self.values.shapes[:, 1:]
        filled = self.lengths > 0  # An empty list tells nothing about its frames.
        shape = tuple(shapes[filled.argmax()].tolist())
        self.require((shapes == shape).all(axis=1) | ~filled, f"but other frames have {shape}")
        return shape

    def frames(self, rows: Indices, times: Indices, allocate: Allocate) -> Array:
        """Frame `times[i]` of the value in `rows[i]`."""
        values, shape = self.values, self._frame_shape()
        size, starts = values.dtype.itemsize * math.prod(shape), values.starts.take(rows)
        if self.width is None:
            return gather(values.memory, starts + times * size, values.dtype, shape, allocate)
        wanted = times[:, None] + (np.arange(self.width) - self.width // 2)
        inside = wanted.clip(0, self.lengths.take(rows)[:, None] - 1)
        starts = (starts[:, None] + inside * size).ravel()
        frames = gather(values.memory, starts, values.dtype, shape, allocate)
        frames[np.flatnonzero(wanted != inside)] = np.zeros((), values.dtype)
        return frames.reshape(len(rows), *_widened(shape, self.width))

    def spans(self, rows: Indices, firsts: Indices, counts: Indices, allocate: Allocate) -> Ragged:
        """`counts[i]` frames from frame `firsts[i]` on. Without a window, nothing is copied."""
        if self.width is None:
            values = self.values[rows]
            sizes = values.shapes[:, 1:].prod(axis=1) * values.dtype.itemsize
            shapes = np.column_stack([counts, values.shapes[:, 1:]])
            return replace(values, starts=values.starts + firsts * sizes, shapes=shapes)
        times = np.repeat(firsts, counts) + ramps(counts)
        frames = self.frames(np.repeat(rows, counts), times, allocate)
        shapes = np.tile(np.array(frames.shape, np.int64), (len(rows), 1))
        shapes[:, 0] = counts
        return Ragged.joined(frames, shapes, frames.dtype)

    def whole(self, rows: Indices, allocate: Allocate) -> Ragged:
        return self.spans(rows, np.zeros_like(rows), self.lengths.take(rows), allocate)


class _WindowRecords(Wrapped):
    def __init__(self, inner: Records, variable: int, width: int) -> None:
        super().__init__(inner)
        self.variable, self.width = variable, width

    @cached_property
    def schema(self) -> Schema:
        variables = list(self.inner.schema.variables)
        own = variables[self.variable]
        shape = (own.shape[0], *_widened(own.shape[1:], self.width))
        variables[self.variable] = own._replace(shape=shape)
        return self.inner.schema.with_variables(variables)

    @cached_property
    def record_bytes(self) -> int:
        return self.inner.record_bytes * self.width

    def _read(self, index: Indices, request: Request) -> list[Column]:
        columns, name = super()._read(index, request), self.names[self.variable]
        for place, number in enumerate(request.numbers(self.schema)):
            if number == self.variable:
                sequences = _Sequences(name, index, as_ragged(columns[place]), self.width)
                columns[place] = sequences.whole(np.arange(len(index)), request.allocate)
        return columns

    def record(self, number: int) -> tuple[Any, ...]:
        return Records.record(self, number)

    def identity(self) -> Any:
        return [self.inner.identity(), "window", self.variable, self.width]


def _read_unwindowed(
    records: Records, index: Indices, request: Request
) -> tuple[list[Column], dict[int, int]]:
    """Columns, and the windows still to be applied: one frame's is cheaper than a sequence's."""
    widths: dict[int, int] = {}
    while True:
        records.check_open()
        if type(records) is Selected:
            index = records.index.take(index)
        elif type(records) is _WindowRecords and records.variable not in widths:
            widths[records.variable] = records.width
        else:
            return records.read(index, request), widths
        records = records.inner


class _PieceRecords(Wrapped):
    """Pieces of sequences, numbered one sequence after another."""

    def __init__(self, view: View, by: str | None, repeat: Sequence[str]) -> None:
        super().__init__(inner := view.numbered)
        if isinstance(repeat, str):
            raise ArgumentError(f"repeat must be a list of names, not {repeat!r}")
        self._main = _array_variable(inner.schema, by)
        whole = set(map(inner.schema.number, repeat)) - {self._main}
        self._cut = [n for n, v in enumerate(inner.schema.variables) if v.shape and n not in whole]
        self._lengths = all_lengths(inner, self._main)
        self._pieces = Bounds(self._counts(self._lengths))
        self.size = self._pieces.size

    @abstractmethod
    def _counts(self, lengths: Indices) -> Indices:
        """How many pieces sequences of these lengths have."""

    @abstractmethod
    def _piece_of(self, variable: Variable) -> Variable: ...

    @abstractmethod
    def _take(
        self, sequences: _Sequences, rows: Indices, pieces: Indices, allocate: Allocate
    ) -> Column:
        """Piece `pieces[i]` of the value in `rows[i]`."""

    @cached_property
    def schema(self) -> Schema:
        variables = enumerate(self.inner.schema.variables)
        own = [
            self._piece_of(variable) if n in self._cut else variable for n, variable in variables
        ]
        return self.inner.schema.with_variables(own)

    @cached_property
    def layout(self) -> Layout | None:
        if not (layout := self.inner.layout):
            return None
        counts = np.diff(self._pieces.edges.take(layout.blocks.edges))
        return replace(layout, blocks=Bounds(counts[counts > 0]))

    @cached_property
    def record_bytes(self) -> int:
        sample = spread(self.size, 8)
        return max(1, sum(column.nbytes for column in self.read(sample)) // max(1, len(sample)))

    def _read(self, index: Indices, request: Request) -> list[Column]:
        owners = self._pieces.find(index)
        pieces = index - self._pieces.edges.take(owners)
        numbers, rows = np.unique(owners, return_inverse=True)
        # Some sources copy every sequence that they are asked for, so memory needs a bound.
        step = len(numbers) if self.user_code else 1 + _MOST_BYTES // self.inner.record_bytes
        if len(numbers) <= step:
            return self._read_some(numbers, rows, pieces, request)
        reads, places = [], []
        for group, where in groups(rows // step):
            some = numbers[group * step : (group + 1) * step]
            columns = self._read_some(some, rows[where] % step, pieces[where], request)
            reads.append([_compact(column) for column in columns])
            places.append(where)
        return [merge(parts, places, request.allocate) for parts in zip(*reads, strict=True)]

    def _read_some(
        self, numbers: Indices, rows: Indices, pieces: Indices, request: Request
    ) -> list[Column]:
        columns, widths = _read_unwindowed(self.inner, numbers, request)
        for place, number in enumerate(request.numbers(self.schema)):
            column, name = columns[place], self.names[number]
            if number == self._main:
                check_lengths(name, numbers, lengths_of(column), self._lengths.take(numbers))
            if number not in self._cut and number not in widths:
                columns[place] = column[rows]
                continue
            sequences = _Sequences(name, numbers, as_ragged(column), widths.get(number))
            if number in self._cut:
                columns[place] = self._take(sequences, rows, pieces, request.allocate)
            else:
                columns[place] = sequences.whole(rows, request.allocate)
        return columns

    def _aligned(self, sequences: _Sequences, shortest: int) -> Array:
        """Which values are as long as the main variable's. The others go with every piece."""
        lengths = sequences.lengths
        aligned = lengths == self._lengths.take(sequences.numbers)
        sequences.require(
            aligned | ((shortest <= lengths) & (lengths <= 1)),
            f"so it is not as long as {self.names[self._main]!r}; "
            f"pass repeat=[{sequences.name!r}] to keep it whole",
        )
        return np.asarray(aligned)

    def record(self, number: int) -> tuple[Any, ...]:
        return Records.record(self, number)

    def lengths(self, variable: int, index: Indices) -> Indices:
        return Records.lengths(self, variable, index)

    def identity(self) -> Any:
        return [self.inner.identity(), self._main, self._cut]

    def read_ahead(self, index: Indices, request: Request) -> None:
        self.inner.read_ahead(self._pieces.find(index), request)

    def attachments(self) -> dict[str, Any]:
        return {}


def _compact(column: Column) -> Column:
    """A column that does not keep whole sequences alive."""
    if isinstance(column, Ragged):
        return Ragged.joined(column.pack()[0], column.shapes, column.dtype)
    return column


@dataclass(frozen=True)
class _Chunking:
    size: int
    step: int
    shortest: int


class _ChunkRecords(_PieceRecords):
    def __init__(
        self, view: View, by: str | None, repeat: Sequence[str], chunking: _Chunking
    ) -> None:
        self._chunking = chunking
        super().__init__(view, by, repeat)

    def _counts(self, lengths: Indices) -> Indices:
        return np.maximum(1, (lengths - self._chunking.shortest) // self._chunking.step + 1)

    def _piece_of(self, variable: Variable) -> Variable:
        return variable._replace(shape=(None, *variable.shape[1:]))

    def _take(
        self, sequences: _Sequences, rows: Indices, pieces: Indices, allocate: Allocate
    ) -> Column:
        firsts = pieces * self._chunking.step * self._aligned(sequences, 0).take(rows)
        counts = np.minimum(sequences.lengths.take(rows) - firsts, self._chunking.size)
        return sequences.spans(rows, firsts, counts, allocate)

    def lengths(self, variable: int, index: Indices) -> Indices:
        if variable != self._main:
            return super().lengths(variable, index)
        owners = self._pieces.find(index)
        firsts = (index - self._pieces.edges.take(owners)) * self._chunking.step
        return np.minimum(self._lengths.take(owners) - firsts, self._chunking.size)

    def identity(self) -> Any:
        return [*super().identity(), "chunks", vars(self._chunking)]


class _FrameRecords(_PieceRecords):
    def _counts(self, lengths: Indices) -> Indices:
        return lengths

    def _piece_of(self, variable: Variable) -> Variable:
        return variable._replace(shape=variable.shape[1:])

    def _take(
        self, sequences: _Sequences, rows: Indices, pieces: Indices, allocate: Allocate
    ) -> Column:
        return sequences.frames(rows, pieces * self._aligned(sequences, 1).take(rows), allocate)

    def identity(self) -> Any:
        return [*super().identity(), "frames"]


class WindowedDataSource(LibrarySource):
    """Each frame of `variable` with its neighbours, `width` in all: (T, D) becomes (T, width x D).

    Zeros stand for frames beyond the ends. Records and their order are the source's.
    """

    def __init__(self, source: Any, width: int, *, variable: str | None = None) -> None:
        if not (width := whole_number("width", width, 1)) % 2:
            raise ArgumentError(f"width must be odd, so that a frame is in the middle, not {width}")
        view = view_of(source)
        number = _array_variable(view.records.schema, variable)
        self._data_source = source
        windowed = View(_WindowRecords(view.records, number, width), view.order)
        super().__init__(windowed, view.order.shuffle, None, None)


def _in_pieces(view: View, records: Records, shuffle: bool | None) -> tuple[View, bool]:
    order = replace(View.natural(records).order, **view.order.seeds)
    return View(records, order), view.order.shuffles if shuffle is None else shuffle


class ChunkedDataSource(LibrarySource):
    """Chunks of up to `size` frames, one every `step` frames, as records.

    After a sequence's first chunk, those of under `min_length` frames are left out. Arrays
    as long as `by` are cut alike. Numbers, text, arrays of length 0 or 1 and the variables in
    `repeat` go whole with each chunk. It shuffles if the source does, unless `shuffle` is given.
    """

    def __init__(
        self,
        source: Any,
        size: int,
        step: int | None = None,
        *,
        min_length: int = 1,
        by: str | None = None,
        repeat: Sequence[str] = (),
        shuffle: bool | None = None,
        seed: int | None = None,
    ) -> None:
        shortest = whole_number("min_length", min_length, 1)
        size = whole_number("size", size, shortest)
        step = size if step is None else whole_number("step", step, 1)
        require_whole(view := view_of(source), "ChunkedDataSource")
        records = _ChunkRecords(view, by, repeat, _Chunking(size, step, shortest))
        self._data_source = source
        super().__init__(*_in_pieces(view, records, shuffle), None, seed)


class FrameDataSource(LibrarySource):
    """Every frame of every sequence as a record, for frame-wise models.

    Arrays as long as `by` give the same frame, and those of length 1 their only one. Numbers,
    text and the variables in `repeat` go whole with each frame. It shuffles if the source does,
    unless `shuffle` is given.
    """

    def __init__(
        self,
        source: Any,
        *,
        by: str | None = None,
        repeat: Sequence[str] = (),
        shuffle: bool | None = None,
        seed: int | None = None,
    ) -> None:
        require_whole(view := view_of(source), "FrameDataSource")
        self._data_source = source
        super().__init__(*_in_pieces(view, _FrameRecords(view, by, repeat), shuffle), None, seed)
