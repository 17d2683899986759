"""nnabla's `_rows`: a CSV file as lists of strings, which subclasses edit in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ..errors import DataSourceError
from ..records import Records, Wrapped
from .csv_parsing.text import Text, written
from .csv_records import CsvFile, CsvRecords
from .scaling import Normalize, normalized

_EDITS = (
    *("__setitem__", "__delitem__", "__iadd__", "__imul__"),
    *("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"),
)


class WatchedList(list[Any]):
    """Calls `on_edit` after each change. Its copies are plain lists."""

    __slots__ = ("on_edit",)

    def __init__(self, items: Iterable[Any], on_edit: Callable[[], None]) -> None:
        super().__init__(items)
        self.on_edit = on_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def watch_members(self) -> None:
        for number, row in enumerate(self):
            if getattr(row, "on_edit", None) != self.on_edit:
                list.__setitem__(self, number, WatchedList(row, self.on_edit))


def _reporting(edit: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: WatchedList, *arguments: Any, **keywords: Any) -> Any:
        result = edit(self, *arguments, **keywords)
        self.on_edit()
        return result

    return method


for _name in _EDITS:
    setattr(WatchedList, _name, _reporting(getattr(list, _name)))


class EditedRecords(Wrapped):
    """Rows that are parsed when first read, so that a run of edits costs one parse."""

    def __init__(self, file: CsvFile, rows: list[Any], normalize: Normalize) -> None:
        self._file, self._rows, self._normalize = file, rows, normalize
        self.size = len(rows)

    def will_read(self, rows: list[Any]) -> bool:
        """Whether an edit of these rows is still in time to be seen."""
        return "inner" not in vars(self) and self._rows is rows and len(rows) == self.size

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._file.header.variables)

    @property
    def layout(self) -> None:
        return None

    @cached_property
    def inner(self) -> Records:  # type: ignore[override]
        file, rows = self._file, self._rows
        if isinstance(rows, WatchedList):
            rows.watch_members()
        headings = [file.header.cells[column] for column in file.header.used]
        text = Text(f"{file.location} as edited in _rows", written([headings, *rows]))
        records = CsvRecords(file.with_text(text))
        if records.size != self.size:
            raise DataSourceError(
                f"{text.name} has {records.size} records instead of {self.size}: "
                "a row is blank, or rows were added or removed after the source was wrapped"
            )
        return normalized(records, self._normalize)

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
