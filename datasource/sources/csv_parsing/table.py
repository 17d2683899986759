"""A CSV file's rows as one array of numbers, or one list of file names, for each variable."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from ...memory import Array, Indices
from ...progress import Progress
from . import numbers
from .header import Header, grid_header
from .text import CsvError, Row, Text, trimmed

_BLOCK_CHARACTERS = 1 << 18
_ADVICE = "quote a cell that holds the separator, and remove any title above the header"
_NOT_DATA = (
    "separate cells with commas, semicolons or tabs, "
    "begin a comment column's heading with #, keep the header to one row, "
    "or use register_loader for another kind of file"
)

Dtypes = Mapping[str, np.dtype[Any]]


@dataclass(frozen=True)
class Table:
    """`files` lists a variable's cells row by row. `lines` has each record's line number."""

    lines: Indices
    numbers: dict[str, Array]
    files: dict[str, list[str]]


def _check_shape(text: Text, header: Header, row: Row) -> None:
    cells, width = row.cells, len(header.cells)
    if len(cells) < width:
        problem = f"the row ends after {len(cells)} of {width} cells"
        raise text.error(row.line, len(cells), problem, header.cells[len(cells)])
    if len(cells) > width and (found := len(trimmed(cells))) > width:
        problem = f"the row has {found} cells, but line {header.line or 1} has {width}; {_ADVICE}"
        raise text.error(row.line, width, problem)
    for column in header.unnamed:
        if cells[column]:
            problem = "the column has no name in the header; name it, or head it # to ignore it"
            raise text.error(row.line, column, problem)


def data_rows(text: Text, header: Header) -> list[list[str]]:
    """Every record's cells, without the comments, and with decimal points."""
    rows = []
    with text.lines() as lines:
        for row in text.rows(islice(lines, header.end, None), header.separator, header.end):
            _check_shape(text, header, row)
            rows.append([row.cells[column] for column in header.used])
    if header.decimal != ".":
        rows = [[_pointed(cell, header.decimal) for cell in row] for row in rows]
    return rows


def _pointed(cell: str, decimal: str) -> str:
    plain = numbers.with_point(cell, decimal)
    return plain if numbers.NUMBER.fullmatch(plain) else cell


class _Parser:
    """Takes a block of lines at a time, so that few cells are ever Python strings at once."""

    def __init__(
        self, text: Text, header: Header, dtypes: Dtypes, extensions: tuple[str, ...]
    ) -> None:
        self._text, self._header = text, header
        self._dtypes, self._extensions = dtypes, extensions
        self._lines: list[Indices] = []
        self._parts: dict[str, list[Array]] = {}
        self._files: dict[str, list[str]] = {}
        self._places = {
            name: np.searchsorted(header.used, columns)
            for name, columns in header.variables.items()
        }

    def read(self) -> Table:
        text, line = self._text, self._header.end
        with text.lines() as lines, Progress("Reading", len(text.data), "B") as progress:
            list(islice(lines, line))
            while block := lines.readlines(_BLOCK_CHARACTERS):
                if self._add_plain(block, line):
                    line += len(block)
                else:  # A quoted cell may run on past the block.
                    rows = text.rows(chain(block, lines), self._header.separator, line, len(block))
                    self._add_rows(list(rows))
                    line = rows.line
                progress.advance(sum(map(len, block)))
        found = {n: self._joined(n) for n in self._header.variables if n not in self._files}
        return Table(np.concatenate([np.empty(0, np.int64), *self._lines]), found, self._files)

    def _add_plain(self, block: list[str], before: int) -> bool:
        """Take a block in one call, if it has only unquoted numbers in full rows."""
        header = self._header
        if self._files or header.unnamed:
            return False
        dialect = header.separator, header.decimal, len(header.cells), header.used
        counted = np.arange(before + 1, before + 1 + len(block))
        parsed = numbers.parse_lines(block, *dialect) if len(header.cells) > 1 else None
        if not parsed:  # Try again without blank rows and trailing separators.
            block = [line.rstrip(" \r\n" + header.separator) for line in block]
            if not len(counted := counted[list(map(bool, block))]):
                return True
            if not (parsed := numbers.parse_lines([f"{own}\n" for own in block if own], *dialect)):
                return False
        values, integers = parsed
        self._lines.append(counted)
        for name, places in self._places.items():
            own = values.take(places, axis=1)
            self._add_numbers(name, own.astype(np.int64) if integers[places].all() else own)
        return True

    def _add_rows(self, rows: Sequence[Row]) -> None:
        if not rows:
            return
        for row in rows:
            _check_shape(self._text, self._header, row)
        self._lines.append(np.array([row.line for row in rows], np.int64))
        for name, columns in self._header.variables.items():
            cells = [row.cells[column] for row in rows for column in columns]
            with self._locating(name, self._lines[-1]):
                self._add_cells(name, cells)

    def _add_cells(self, name: str, cells: list[str]) -> None:
        if not all(cells):
            raise numbers.BadValueError(cells.index(""), "the cell is empty")
        decimal = self._header.decimal
        if name in self._files or (name not in self._parts and self._names_file(cells[0])):
            for position, cell in enumerate(cells):
                if not self._names_file(cell):
                    raise numbers.BadValueError(position, f"{cell!r:.80} is not {self._a_file}")
            self._files.setdefault(name, []).extend(cells)
            return
        try:
            values = numbers.parse_cells(cells, decimal, self._dtypes.get(name))
        except numbers.BadValueError as error:
            first = not error.position and name not in self._parts
            if first and self._extensions and str(error).endswith("is not a number"):
                raise numbers.BadValueError(0, f"{error} or {self._a_file}; {_NOT_DATA}") from None
            raise
        self._add_numbers(name, values.reshape(-1, len(self._places[name])))

    def _names_file(self, cell: str) -> bool:
        return cell.lower().endswith(self._extensions)

    @property
    def _a_file(self) -> str:
        return f"the name of a file that ends in {' '.join(sorted(self._extensions))}"

    def _add_numbers(self, name: str, values: Array) -> None:
        if name in self._dtypes:
            with self._locating(name, self._lines[-1]):
                values = numbers.cast(values, self._dtypes[name])
        self._parts.setdefault(name, []).append(values)

    @contextmanager
    def _locating(self, name: str, lines: Indices) -> Iterator[None]:
        try:
            yield
        except numbers.BadValueError as error:
            columns = self._header.variables[name]
            row, column = error.position // len(columns), columns[error.position % len(columns)]
            heading = self._header.cells[column] if self._header.line else ""
            raise self._text.error(int(lines[row]), column, str(error), heading) from None

    def _dtype(self, name: str, parts: Sequence[Array]) -> np.dtype[Any]:
        if name in self._dtypes:
            return self._dtypes[name]
        if parts and all(part.dtype.kind == "i" for part in parts):
            return np.dtype(np.int64)
        for part, lines in zip(parts, self._lines, strict=True):
            with self._locating(name, lines):
                numbers.check_exact_as_floats(part)
        return np.dtype(np.float32 if all(map(numbers.fits_float32, parts)) else np.float64)

    def _joined(self, name: str) -> Array:
        parts = self._parts.pop(name, [])
        dtype = self._dtype(name, parts)
        if not parts:
            return np.empty((0, len(self._places[name])), dtype)
        return np.concatenate(parts, dtype=dtype, casting="unsafe")


def read_table(text: Text, header: Header, dtypes: Dtypes, extensions: tuple[str, ...]) -> Table:
    """Cells are numbers, or the names of files with one of `extensions`."""
    return _Parser(text, header, dtypes, extensions).read()


def read_grid(data: bytes) -> Array:
    """A file of numbers without a header, as float64 of shape (rows, columns)."""
    text = Text("", data)
    try:
        return read_table(text, grid_header(text), {"x": np.dtype(np.float64)}, ()).numbers["x"]
    except CsvError as error:
        raise ValueError(f"in its {str(error).removeprefix(', ')}") from None
