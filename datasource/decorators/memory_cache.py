"""Any source behind a cache in RAM."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..columns import Column, Ragged, merge
from ..concurrency import Mutex
from ..configuration import config
from ..memory import Indices, Rows, rows_of
from ..records import EVERYTHING, Records, Request, Wrapped
from ..sources.adapting import view_of
from ..sources.library import LibrarySource
from ..sources.view import View
from .memory_table import DenseTable, PackedTable, Table


class _MemoryRecords(Wrapped):
    """Keeps records as they are first read, for as long as there is room."""

    def __init__(self, inner: Records, budget: int) -> None:
        super().__init__(inner)
        self._budget = budget
        self._lock = Mutex()
        self.table: Table | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        return _MemoryRecords, (self.inner, self._budget)

    @property
    def resident(self) -> bool:
        table = self.table
        return table is not None and table.count == self.size

    @property
    def user_code(self) -> bool:
        return self.inner.user_code and not self.resident

    @property
    def cold(self) -> bool:
        return self.inner.cold and not self.resident

    @cached_property
    def record_bytes(self) -> int:
        table = self.table
        return table.nbytes // table.count if table and table.count else self.inner.record_bytes

    def _read(self, index: Indices, request: Request) -> list[Column]:
        table, wanted = self.table, request.numbers(self.schema)
        if table and (table.count == self.size or (held := table.holds(index)).all()):
            return table.get(index, wanted, request)
        missing = index[~held] if table else index
        fresh = self.inner.read(missing, replace(request, variables=None))
        self._keep(missing, fresh)
        if not table or len(missing) == len(index):
            return [fresh[number] for number in wanted]
        places = np.flatnonzero(held), np.flatnonzero(~held)
        kept = zip(table.get(index[held], wanted, request), wanted, strict=True)
        return [merge([column, fresh[number]], places, request.allocate) for column, number in kept]

    def record(self, number: int) -> tuple[Any, ...]:
        table = self.table
        if isinstance(table, DenseTable) and table.count == self.size:
            return tuple([array[number, ...].copy()[()] for array in table.arrays])
        return Records.record(self, number)

    def locate(self, index: Indices, request: Request) -> list[Rows] | None:
        table = self.table
        if not (isinstance(table, DenseTable) and table.count == self.size):
            return None
        return rows_of([table.arrays[n] for n in request.numbers(self.schema)], index)

    def _keep(self, index: Indices, columns: list[Column]) -> None:
        with self._lock:
            self.check_open()
            old, shape = self.table, (self.size, self._budget, int(index.min()))
            arrays = [column for column in columns if not isinstance(column, Ragged)]
            if old is None and len(arrays) == len(columns):
                self.table = DenseTable(*shape, arrays)
            elif old is None or (isinstance(old, DenseTable) and not old.suits(columns)):
                self.table = self._moved(old, PackedTable(*shape, columns))
            if self.table:
                self.table.put(index, columns)

    def _moved(self, old: Table | None, new: Table) -> Table:
        """Copy what `old` holds, if both fit the budget meanwhile. Else it is read again."""
        if old and 2 * old.nbytes + new.nbytes <= self._budget:
            for part in np.array_split(old.held(), 1 + old.nbytes // (1 << 20)):
                new.put(part, old.get(part, EVERYTHING.numbers(self.schema), EVERYTHING))
        return new

    def lengths(self, variable: int, index: Indices) -> Indices:
        if self.inner.user_code:
            return Records.lengths(self, variable, index)
        return self.inner.lengths(variable, index)

    def begin_epoch(self, epoch: int) -> None:
        # A reset could change the user's records, and then results would depend on the budget.
        self.check_open()
        if not self.inner.user_code and not self.resident:
            self.inner.begin_epoch(epoch)

    def read_ahead(self, index: Indices, request: Request) -> None:
        table = self.table
        if len(missing := index[~table.holds(index)] if table else index):
            self.inner.read_ahead(missing, replace(request, variables=None))

    def close(self) -> None:
        with self._lock:
            super().close()
            self.table = None


class DataSourceWithMemoryCache(LibrarySource):
    """Keeps up to `max_bytes` of a source's records in RAM, and reads the rest through."""

    def __init__(
        self,
        data_source: Any,
        shuffle: bool = False,
        rng: Any = None,
        *,
        seed: int | None = None,
        max_bytes: int | str | None = None,
    ) -> None:
        view = view_of(data_source).settled()
        budget = config.value("data_source_buffer_max_size", max_bytes)
        self.__records = _MemoryRecords(view.records, budget)
        self._data_source = data_source
        super().__init__(View(self.__records, view.order), shuffle, rng, seed)

    @property
    def nbytes(self) -> int:
        """How much of the budget is in use."""
        table = self.__records.table
        return table.nbytes if table else 0
