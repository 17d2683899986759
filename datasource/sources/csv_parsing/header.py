"""What a CSV file's first lines say: its separator, its decimal mark and its variables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, islice

from .numbers import NUMBER, uses_decimal_comma
from .text import SEPARATORS, CsvError, Row, Text, trimmed

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 16
_HEADING = re.compile(r"(?P<name>(?:(?!__)[^,;\t\r\n\0])+?)(?:__(?P<index>\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class Header:
    """`variables` gives each one's columns in order. The data follows line `end`."""

    line: int
    end: int
    cells: Sequence[str]
    variables: dict[str, list[int]]
    separator: str
    decimal: str

    @cached_property
    def used(self) -> list[int]:
        """The columns that hold data, from left to right."""
        return sorted(column for columns in self.variables.values() for column in columns)

    @cached_property
    def unnamed(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if not cell]


def _heading(cell: str) -> re.Match[str] | None:
    return _HEADING.fullmatch(cell.partition(":")[0].strip())


def _is_data(cell: str) -> bool:
    return bool(cell) and not cell.startswith("#")


def _is_preamble(row: Row) -> bool:
    """A line that cannot be a header: only comments, or Excel's note of the separator."""
    cells = trimmed(row.cells)
    note = len(cells) == 1 and cells[0].lower().rstrip(SEPARATORS) == "sep="
    return note or not any(map(_is_data, cells))


def _is_value(cell: str, extensions: tuple[str, ...]) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", "."))) or cell.lower().endswith(extensions)


def _sample(rows: Iterable[Row]) -> list[Row]:
    sample, room = [], _SAMPLE_CHARACTERS
    for row in islice(rows, _SAMPLE_ROWS):
        sample.append(row)
        if (room := room - sum(map(len, row.cells)) - len(row.cells)) < 0:
            break
    return sample


@dataclass(frozen=True)
class _Reading:
    """The top of a file under one separator."""

    separator: str
    header: Row
    end: int
    sample: list[Row]

    @property
    def merit(self) -> tuple[bool, int]:
        # Labels may hold separators, as in `y:label;cat;dog`, so the rows have to agree.
        cells = trimmed(self.header.cells)
        fits = any(len(trimmed(row.cells)) <= len(cells) <= len(row.cells) for row in self.sample)
        return all(map(_heading, filter(_is_data, cells))), len(cells) if fits else 0


def _has_value(line: str, extensions: tuple[str, ...]) -> bool:
    cells = re.split(f"[{SEPARATORS}]", line)
    return any(_is_value(cell.strip(' "\r\n'), extensions) for cell in cells)


def _comment_lines(text: Text, extensions: tuple[str, ...]) -> int:
    """How many lines of `# prose, perhaps with separators` stand above the header.

    Unless names and then values follow, the last is a header that begins with a comment column.
    """
    last = 0
    with text.lines() as lines:
        filled = ((number, line) for number, line in enumerate(lines) if line.strip())
        for number, line in filled:
            if not line.startswith("# "):
                below = next(filled, (0, ""))[1]
                headed = _has_value(below, extensions) and not _has_value(line, extensions)
                return number if headed else last
            last = number
    return 0


def _best_reading(text: Text, skipped: int) -> _Reading:
    readings, errors = [], []
    for separator in SEPARATORS:
        try:
            with text.lines() as lines:
                rows = text.rows(islice(lines, skipped, None), separator, skipped)
                rest = dropwhile(_is_preamble, rows)
                if header := next(rest, None):
                    readings.append(_Reading(separator, header, rows.line, _sample(rest)))
        except CsvError as error:
            errors.append(error)
    best = max(readings, key=lambda reading: reading.merit, default=None)
    if errors and (best is None or best.merit < (True, 2)):
        raise errors[0]
    if best is None:
        raise text.error(1, None, "there is no header that names a variable, such as x,y")
    return best


def _variables(text: Text, header: Row) -> dict[str, list[int]]:
    found: dict[str, dict[int, int]] = {}
    for column, cell in enumerate(header.cells):
        if not _is_data(cell):
            continue
        if "\0" in cell:
            raise text.error(header.line, column, "the encoding is not UTF-8; save it as UTF-8")
        if not (match := _heading(cell)):
            problem = f"expected name, name__0 or name:label, found {cell!r:.80}"
            raise text.error(header.line, column, f"{problem}; the header must be the first row")
        name, index = match["name"].strip(), int(match["index"] or -1)
        columns = found.setdefault(name, {})
        if index in columns or -1 in columns or (columns and index == -1):
            problem = f"{name!r} is named twice; number a vector's columns {name}__0, {name}__1"
            raise text.error(header.line, column, problem, cell)
        columns[index] = column
    return {name: [own[index] for index in sorted(own)] for name, own in found.items()}


def _decimal(sample: Sequence[Row], columns: Sequence[int]) -> str:
    cells = (row.cells[n] for row in sample for n in columns if n < len(row.cells))
    return "," if uses_decimal_comma(cells) else "."


def read_header(text: Text, extensions: tuple[str, ...], decimal: str | None) -> Header:
    """`extensions` are those of the files that cells may name."""
    reading = _best_reading(text, _comment_lines(text, extensions))
    line, cells = reading.header.line, trimmed(reading.header.cells)
    named = [n for n, cell in enumerate(cells) if _is_data(cell)]
    if all(_is_value(cells[n], extensions) for n in named):
        problem = f"expected a header such as x,y, but {cells[named[0]]!r:.80} is data"
        raise text.error(line, named[0], problem)
    if not decimal:  # Under a lone heading, `1,2` may as well be two cells.
        decimal = _decimal(reading.sample, named) if len(cells) > 1 else "."
    variables = _variables(text, reading.header)
    return Header(line, reading.end, cells, variables, reading.separator, decimal)


def grid_header(text: Text) -> Header:
    """The header that a file of bare numbers would have, with all columns as one variable."""
    separator = next((own for own in ";,\t" if own.encode() in text.data), ",")
    with text.lines() as lines:
        sample = _sample(text.rows(lines, separator))
    if not sample:
        raise text.error(1, None, "there are no numbers")
    columns = list(range(len(trimmed(sample[0].cells))))
    cells = [f"x__{column}" for column in columns]
    return Header(0, 0, cells, {"x": columns}, separator, _decimal(sample, columns))
