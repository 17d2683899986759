"""Reading one epoch record by record."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

from ..columns import values_of
from ..errors import DataSourceError, OutOfRangeError
from ..order.index import Index
from .view import View

_NUMBERS_AHEAD = 4096
_PIECES_OF_A_SLAB = 16


class Cursor:
    def __init__(self, view: View, epoch: int) -> None:
        self.view, self.epoch = view, epoch
        self._nearby: tuple[int, list[int]] = 0, []

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursor, (self.view, self.epoch)

    @cached_property
    def index(self) -> Index:
        return self.view.order.epoch(self.epoch)

    @cached_property
    def numbers(self) -> list[int]:
        """The whole epoch as a list, which is how nnabla shows an order."""
        return list(self.index.span().tolist())

    def record(self, position: int) -> tuple[Any, ...]:
        first, numbers = self._nearby
        if not first <= position < first + len(numbers):
            if not 0 <= position < (size := self.index.size):
                advice = "; reset() starts the next epoch" if position == size else ""
                raise OutOfRangeError(f"position {position} is outside an epoch of {size}{advice}")
            ahead = _NUMBERS_AHEAD if position == first + len(numbers) else 1
            first, numbers = (
                position,
                self.index.span(position, min(size, position + ahead)).tolist(),
            )
            self._nearby = first, numbers
        return self.view.records.record(numbers[position - first])

    def records_from(self, position: int) -> list[tuple[Any, ...]]:
        """The record at `position` and, if they are cheap, some that follow it. Last first."""
        records = self.view.records
        if not records.user_code and 0 <= position < self.index.size:
            count = max(1, records.slab_records // _PIECES_OF_A_SLAB)
            with suppress(DataSourceError):  # A later record's error must wait for its turn.
                columns = records.read(
                    self.index.span(position, min(self.index.size, position + count))
                )
                return list(zip(*map(values_of, columns), strict=True))[::-1]
        return [self.record(position)]
