"""A CSV file's bytes, as lines and as rows of cells."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ...errors import DataSourceError

SEPARATORS = ",;\t"


class CsvError(DataSourceError, ValueError):
    """A CSV file cannot be read as it is."""


class Row(NamedTuple):
    """`line` is where the row begins, counted from 1."""

    line: int
    cells: list[str]


def place(name: str, line: int, column: int | None = None, heading: str = "") -> str:
    """Where something is, for a message. `column` counts from 0."""
    where = f"{name}, line {line}" + ("" if column is None else f", column {column + 1}")
    return f"{where} ({heading!r})" if heading else where


def trimmed(cells: Sequence[str]) -> Sequence[str]:
    """Without the empty cells that trailing separators leave."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


@dataclass(frozen=True)
class Text:
    """`name` is what messages call the file."""

    name: str
    data: bytes

    def error(self, line: int, column: int | None, problem: str, heading: str = "") -> CsvError:
        return CsvError(f"{place(self.name, line, column, heading)}: {problem}")

    @contextmanager
    def lines(self) -> Iterator[io.TextIOWrapper]:
        try:
            yield io.TextIOWrapper(io.BytesIO(self.data), "utf-8-sig", newline="")
        except UnicodeDecodeError:
            raise self._wrong_encoding() from None

    def _wrong_encoding(self) -> CsvError:
        good = self.data
        try:
            self.data.decode()
        except UnicodeDecodeError as error:  # This time its position counts from the file's start.
            good = self.data[: error.start]
        lines = (good + b"?").splitlines()
        separator = max(SEPARATORS.encode(), key=lines[-1].count)
        problem = "the encoding is not UTF-8; save the file as UTF-8"
        return self.error(len(lines), lines[-1].count(separator), problem)

    def rows(
        self, lines: Iterable[str], separator: str, before: int = 0, most: float = float("inf")
    ) -> Rows:
        return Rows(self, lines, separator, before, most)


class Rows:
    """The rows that are not blank, from those that begin in the first `most` of `lines`.

    `before` lines of the file precede these, and `line` is the last one that has been read.
    """

    def __init__(
        self, text: Text, lines: Iterable[str], separator: str, before: int, most: float
    ) -> None:
        self._text, self._before, self._most = text, before, most
        self._ended = False
        self._reader = csv.reader(self._watched(lines), delimiter=separator, skipinitialspace=True)

    def _watched(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:  # noqa: UP028 (`yield from` would close the file with this generator.)
            yield line
        self._ended = True

    @property
    def line(self) -> int:
        return self._before + self._reader.line_num

    def __iter__(self) -> Iterator[Row]:
        while self._reader.line_num < self._most:
            line = self.line + 1
            try:
                cells = next(self._reader, None)
            except csv.Error as error:
                problem = f"{error}; is a quote left open, or is this not a CSV file in UTF-8?"
                raise self._text.error(line, None, problem) from None
            if cells is None:
                return
            if self._ended:  # The open cell has swallowed all the rows after it.
                raise self._text.error(line, len(cells) - 1, "a quote is never closed")
            if any(cells := list(map(str.strip, cells))):
                yield Row(line, cells)


def written(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode("utf-8", "surrogateescape")
