"""A user's subclass of `DataSource`, read in its own order."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base import DataSource
from ..columns import Column
from ..concurrency import StoppedError
from ..errors import DataSourceError
from ..memory import Indices
from ..order.epochs import Order
from ..order.index import Index, Range
from ..records import Request
from ..schema import Schema, Structure, Variable
from ..user_code import FieldRecords, UserRecords
from .view import View

ENDLESS = 1 << 62
"""The size that stands for an endless stream's."""


class SubclassRecords(FieldRecords):
    """What a user's subclass gives, under its `variables`."""

    def __init__(self, source: DataSource) -> None:
        super().__init__(source, int(source.size))
        self.source = source

    @property
    def names(self) -> tuple[str, ...]:
        variables = self.source.variables
        if variables is None:
            raise DataSourceError(f"{type(self.source).__name__} must set _variables to its names")
        return (variables,) if isinstance(variables, str) else tuple(map(str, variables))

    def _structure(self, record: Any) -> tuple[Structure, Sequence[str]]:
        return tuple(range(len(self.names))), self.names

    def _empty_schema(self) -> Schema:
        return Schema.flat([Variable(name, np.dtype(float), ()) for name in self.names])


def is_pinned(source: DataSource) -> bool:
    return "_datasource_pin" in vars(source)


class LostPlaceError(DataSourceError):
    """Something else has reset a source in the middle of this reader's epoch."""


class SequentialRecords(SubclassRecords):
    """A subclass's epochs as it orders them. Numbers are positions, and must be read in turn."""

    def __init__(self, source: DataSource) -> None:
        super().__init__(source)
        self._expected, self._asked, self._before = 0, -1, 0
        self._measure()

    def _measure(self) -> None:
        self.size = ENDLESS if self.source.size < 0 else int(self.source.size)

    def _check_unpinned(self) -> None:
        if is_pinned(self.source):
            raise LostPlaceError(f"{type(self.source).__name__} was pinned during an epoch")

    def begin_epoch(self, epoch: int) -> None:
        with self.lock:
            self._check_unpinned()
            vars(self.source)["_datasource_reader"] = id(self)
            self.source.reset()
            self._expected, self._asked = 0, -1
            self._measure()

    def _call(self, number: int) -> Any:
        if number == self._asked:  # The record was None, so step back and ask again.
            self.source._position = self._before
        self._asked, self._before = number, self.source._position
        return self.source.next()

    def _read(self, index: Indices, request: Request) -> list[Column]:
        numbers = index.tolist()
        with self.lock:
            self._check_unpinned()
            if vars(self.source).get("_datasource_reader") != id(self) and self.size != ENDLESS:
                raise LostPlaceError(f"{type(self.source).__name__} has two readers at once")
            if numbers[0] != self._expected and self.size != ENDLESS:
                raise DataSourceError(
                    f"{type(self.source).__name__} keeps its own order, so a batch that failed "
                    "cannot be read again; call _reset() to start a new epoch"
                )
            self._expected, self._asked = -1, -1
            fetch = self._fetch if self._schema else self._first_batch(numbers, request).__getitem__
            columns = self._stack(numbers, fetch, request)
            self._expected = numbers[-1] + 1
        return columns

    def _first_batch(self, numbers: list[int], request: Request) -> dict[int, Any]:
        """No record may be read twice, so the schema comes from copies of the first ones."""
        records = {}
        for number in numbers:
            if request.stop.is_set():
                raise StoppedError
            records[number] = copy.deepcopy(self._fetch(number))
        self._schema = self._schema_from(numbers, records.__getitem__)
        return records


@dataclass(frozen=True, kw_only=True, eq=False)
class _OwnOrder(Order):
    records: UserRecords

    @property
    def size(self) -> int:
        return self.records.size

    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        return Range(0, self.size)


def sequential_view(source: DataSource) -> View:
    records = SequentialRecords(source)
    return View(records, _OwnOrder(records=records, seed=source._datasource_seed))
