"""A parsed CSV file as records."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..columns import Column
from ..concurrency import Mutex, StoppedError, mutex_of
from ..errors import ArgumentError, RecordError
from ..hashing import checksum, digest
from ..memory import Indices, take
from ..records import EVERYTHING, Attachment, Records, Request, spread
from ..schema import Schema, Variable
from ..skipping import read_skipping
from ..stacking import Stack, to_array, variable_for
from ..storage.faults import RemoteError
from ..storage.locations import Options
from ..storage.redaction import redacted_url
from . import file_access
from .array import variable_of
from .cell_files import Loaders, explain
from .csv_parsing.header import Header, read_header
from .csv_parsing.numbers import cast
from .csv_parsing.table import Dtypes, read_table
from .csv_parsing.text import CsvError, Text, place

_HELD_BYTES = 16 << 20
_SCHEMA_RECORDS = 128
_FILES_IN_A_TURN = 128
_QUICK_FILE_SECONDS = 200e-6


def _read_text(location: str) -> Text:
    try:
        return Text(location, file_access.read_bytes(location))
    except RemoteError:
        raise
    except OSError as error:
        raise CsvError(f"{location}: {explain(error)}") from error


@dataclass(frozen=True)
class CsvFile:
    """One version of a CSV file, and how to read it. Without `held` its bytes are read again."""

    location: str
    held: Text | None
    checksum: int
    header: Header
    dtypes: Dtypes
    loaders: Loaders
    options: Options | None = field(default=None, repr=False)

    @classmethod
    def open(
        cls, location: str, dtypes: Dtypes, decimal: str | None, options: Options | None = None
    ) -> CsvFile:
        text, loaders = _read_text(location), Loaders.current()
        header = read_header(text, loaders.extensions, decimal)
        if unknown := [name for name in dtypes if name not in header.variables]:
            raise ArgumentError(
                f"dtypes names {unknown[0]!r}, but {location} has {tuple(header.variables)}"
            )
        return cls(location, text, checksum(text.data), header, dtypes, loaders, options)

    def with_text(self, text: Text) -> CsvFile:
        header = read_header(text, self.loaders.extensions, ".")
        return replace(self, held=text, checksum=checksum(text.data), header=header)

    def lightened(self) -> CsvFile:
        """A large file is not kept in memory beside its numbers."""
        large = self.held and self.held.name == self.location and len(self.held.data) > _HELD_BYTES
        return replace(self, held=None) if large else self

    def text(self) -> Text:
        if self.held:
            return self.held
        text = _read_text(self.location)
        if checksum(text.data) != self.checksum:
            raise CsvError(f"{self.location} has changed since it was read; open it again")
        return text


def write_order(path: Path, stored: Indices) -> None:
    with open(path, "w", encoding="ascii", newline="") as file:
        for start in range(0, len(stored), step := 1 << 16):
            rows = stored[start : start + step]
            pairs = np.column_stack([np.arange(start, start + len(rows)), rows])
            file.write("%d,%d\n" * len(rows) % tuple(pairs.ravel().tolist()))


class CsvRecords(Records):
    """Numbers are parsed at once. The files that cells name are loaded whenever they are read."""

    def __init__(self, file: CsvFile) -> None:
        text = file.text()
        self._table = read_table(text, file.header, file.dtypes, file.loaders.extensions)
        self._file, self._name = file.lightened(), text.name
        self._folder = file_access.Folder(file.location, file.options)
        self._far = any(map(self._folder.is_far, self._table.files.values()))
        self._loaders = file.loaders.needed_for(
            [cell for cells in self._table.files.values() for cell in cells]
        )
        self._turn = Mutex()
        self._quick = False
        self.size = len(self._table.lines)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._file.header.variables)

    @cached_property
    def schema(self) -> Schema:
        numbers = self._table.numbers
        return Schema.flat(
            [variable_of(n, numbers[n]) if n in numbers else self._probe(n) for n in self.names]
        )

    def _probe(self, name: str) -> Variable:
        """The first readable record fixes a variable's dtype."""
        failures = []
        for record in range(min(self.size, _SCHEMA_RECORDS)):
            downloaded = self._downloaded(name, [record])
            try:
                with self._exclusion(EVERYTHING):
                    return variable_for(name, self._load(name, record, downloaded))
            except RecordError as error:  # It is reported when somebody asks for that record.
                failures.append(error)
        raise failures[0]

    @property
    def user_code(self) -> bool:
        return bool(self._loaders.own)

    @property
    def resident(self) -> bool:
        return not self._table.files

    @cached_property
    def record_bytes(self) -> int:
        """A broken file among the samples is reported only when somebody asks for it."""
        sample = spread(self.size, 8)
        columns, skipped = read_skipping(self, sample, EVERYTHING, len(sample))
        nbytes = sum(column.nbytes for column in columns)
        return max(1, nbytes // max(1, len(sample) - len(skipped)))

    def _failure(self, name: str, record: int, part: int, error: Exception) -> RecordError:
        header = self._file.header
        columns = header.variables[name]
        line, column = int(self._table.lines[record]), columns[part]
        cell = self._table.files[name][record * len(columns) + part]
        where = place(self._name, line, column, header.cells[column])
        return RecordError(record, f"{where}: {redacted_url(cell)!r}: {explain(error)}")

    def _cells(self, name: str, record: int) -> Sequence[str]:
        width = len(self._file.header.variables[name])
        return self._table.files[name][record * width : (record + 1) * width]

    def _downloaded(self, name: str, records: list[int]) -> Mapping[str, bytes | None]:
        """A server that fails is no fault of a record, which `on_error="skip"` would leave out."""
        if not self._far:
            return {}
        return self._folder.downloaded([cell for n in records for cell in self._cells(name, n)])

    def _load(self, name: str, record: int, downloaded: Mapping[str, bytes | None]) -> Any:
        dtype = self._file.dtypes.get(name)
        values: list[Any] = []
        try:
            for cell in self._cells(name, record):
                value = self._loaders.load(self._folder.referenced(cell), downloaded.get(cell))
                value = value if type(value) is np.ndarray else to_array(value)
                value = value if dtype is None else cast(value, dtype)
                if values and (value.dtype, value.shape) != (values[0].dtype, values[0].shape):
                    found, first = (variable_for(name, own) for own in (value, values[0]))
                    raise ValueError(f"it is {found}, but the vector's first file is {first}")
                values.append(value)
        except Exception as error:
            raise self._failure(name, record, len(values), error) from error
        return values[0] if len(values) == 1 else np.stack(values)

    def _exclusion(self, request: Request) -> Mutex | nullcontext[None]:
        if self.user_code:
            return nullcontext() if request.concurrent else mutex_of(Loaders)
        # Threads that load tiny files spend more on passing the GIL around than they gain.
        return self._turn if self._quick else nullcontext()

    def _read_files(self, variable: Variable, records: list[int], request: Request) -> Column:
        name, stack = variable.name, Stack(variable)
        for start in range(0, len(records), _FILES_IN_A_TURN):
            group = records[start : start + _FILES_IN_A_TURN]
            downloaded = self._downloaded(name, group)
            with self._exclusion(request):
                began = time.perf_counter()
                for record in group:
                    if request.stop.is_set():
                        raise StoppedError
                    value = self._load(name, record, downloaded)
                    try:
                        stack.add(value)
                    except (TypeError, ValueError) as error:
                        raise self._failure(name, record, 0, error) from error
                self._quick = time.perf_counter() - began < _QUICK_FILE_SECONDS * len(group)
        return stack.column()

    def _read(self, index: Indices, request: Request) -> list[Column]:
        numbers = self._table.numbers
        return [
            take(numbers[variable.name], index, request.allocate)
            if variable.name in numbers
            else self._read_files(variable, index.tolist(), request)
            for variable in (self.schema.variables[n] for n in request.numbers(self.schema))
        ]

    def identity(self) -> Any:
        stamps = [
            digest(self._folder.stamps(cells), self._folder.samples(cells))
            for cells in self._table.files.values()
        ]
        dtypes = {name: str(dtype) for name, dtype in self._file.dtypes.items()}
        return ["csv", self._file.checksum, self._file.header.decimal, dtypes, stamps]

    def attachments(self) -> Mapping[str, Attachment]:
        return {"original.csv": self._write_original, "order.csv": write_order}

    def _write_original(self, path: Path, stored: Indices) -> None:
        path.write_bytes(self._file.text().data)
