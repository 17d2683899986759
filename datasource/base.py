"""The `DataSource` base class, and the numbered records behind a user's subclass."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from threading import get_ident
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from .columns import Column
from .concurrency import mutex_of
from .errors import DataSourceError, OutOfRangeError
from .memory import Indices
from .records import Records, Request
from .schema import Schema, Structure, Variable
from .seeds import DEFAULT_SEED, checked_seed, is_absent, salt_of
from .tensors import fetched_records
from .user_code import FieldRecords, check_same_size

_Source = TypeVar("_Source", bound="DataSource")


class DataSource(ABC):
    """A dataset with a position, as in nnabla.

    A subclass sets `_size` and `_variables` and defines `_get_data(position)`.
    It may shuffle itself in `reset()` when `_shuffle` is true.
    """

    # Subclasses own every name that nnabla leaves free, and need not call __init__.
    _shuffle = False
    _position = 0
    _size = 0
    _generation = -1
    _closed = False
    _variables: Any = None
    _order: Any = None
    _original_order: Any = None
    _original_source_uri: Any = None
    _datasource_seed = DEFAULT_SEED
    _datasource_salt: int | None = None
    _datasource_lent: tuple[int, int] | None = None
    _datasource_numbered: SourceRecords | None = None

    def __init__(self, shuffle: bool = False, rng: Any = None, *, seed: int | None = None) -> None:
        self._shuffle = shuffle
        self._position = 0
        self._datasource_seed = checked_seed(seed)
        self._datasource_salt = salt_of(rng)
        if not is_absent(rng):
            self._rng = (
                np.random.RandomState(int(rng) % 2**32) if hasattr(rng, "__index__") else rng
            )

    @cached_property
    def _rng(self) -> Any:
        return np.random.RandomState(self._datasource_seed % 2**32)

    @abstractmethod
    def _get_data(self, position: int) -> Any:
        """The record at `position` of this epoch: one field for each variable."""

    def next(self) -> Any:
        """The record at `position`, which then moves on by one."""
        record = self._get_data(self._position)
        self._position += 1
        return record

    def reset(self) -> None:
        """Start the next epoch."""
        self._position = 0

    def apply_order(self) -> None:  # noqa: B027
        """Do nothing: an order takes effect as soon as it is set."""

    def close(self) -> None:
        self._closed = True

    @property
    def position(self) -> int:
        """How many records `next()` has returned in this epoch."""
        lent = self._datasource_lent
        return self._position if lent is None or lent[0] == get_ident() else lent[1]

    @property
    def size(self) -> int:
        """The records in an epoch, or -1 for an endless stream."""
        return self._size

    @property
    def variables(self) -> Any:
        """The names of a record's fields."""
        return self._variables

    @property
    def shuffle(self) -> bool:
        """Whether epochs are shuffled. A change takes effect at the next `reset()`."""
        return self._shuffle

    @shuffle.setter
    def shuffle(self, value: bool) -> None:
        self._shuffle = value

    @property
    def order(self) -> Any:
        return self._order

    @order.setter
    def order(self, value: Any) -> None:
        self._order = value

    def __enter__(self: _Source) -> _Source:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._datasource_details())})"

    def _datasource_details(self) -> list[str]:
        return [f"size={self.size}", f"variables={self.variables}", f"shuffle={self.shuffle}"]

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.size < 0:
            raise TypeError("an endless stream has no length")
        return int(self.size)

    def _datasource_records(self) -> Records:
        """The records as `[i]` numbers them."""
        return SourceRecords.of(self)

    def __getitem__(self, number: int) -> Any:
        """One record, with its structure. Numbers are the same in every epoch."""
        records, number = self._datasource_records(), operator.index(number)
        if not -records.size <= number < records.size:
            raise OutOfRangeError(f"there is no record {number} among {records.size}")
        return records.schema.builder()(records.record(number % records.size))

    def __getitems__(self, numbers: Sequence[int]) -> list[Any]:
        """Many records in one read. PyTorch's `DataLoader` calls this."""
        if type(self).__getitem__ is not DataSource.__getitem__:
            return [self[number] for number in numbers]
        records, index = self._datasource_records(), np.array(numbers, np.int64)
        index[index < 0] += records.size
        return fetched_records(records.schema, records.read(index))


class SubclassRecords(FieldRecords):
    """What a user's subclass of `DataSource` gives, under its `variables`."""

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


class SourceRecords(SubclassRecords):
    """A subclass whose positions are record numbers, since it was reset with `shuffle` off."""

    @classmethod
    def of(cls, source: DataSource) -> SourceRecords:
        with mutex_of(source):
            records = source._datasource_numbered
            if records is None or records.source is not source:  # A shallow copy needs its own.
                records = source._datasource_numbered = cls(source)
        return records

    def __init__(self, source: DataSource) -> None:
        super().__init__(source)
        if self.size < 0:
            raise DataSourceError(
                f"{type(source).__name__} is an endless stream (its size is {self.size}), "
                "so it cannot be cached, sliced or indexed"
            )
        self._own_next = type(source).next is not DataSource.next
        self._concurrent = False
        self._epoch = 0
        self.reset()
        self.size = int(source.size)

    def reset(self) -> None:
        source = self.source
        shuffle, position = source._shuffle, source._position
        source._shuffle = False
        try:
            type(source).reset(source)
        finally:
            source._shuffle, source._position = shuffle, position

    def begin_epoch(self, epoch: int) -> None:
        with self.lock:
            if epoch != self._epoch:
                self.reset()
                self._epoch = epoch
        check_same_size(self.source, self.size, self.source.size)

    def _read(self, index: Indices, request: Request) -> list[Column]:
        self._concurrent = request.concurrent
        return super()._read(index, request)

    def _call(self, number: int) -> Any:
        source = self.source
        if self._concurrent and not self._own_next:
            return source._get_data(number)
        # Some subclasses read `_position` and ignore their argument, so lend it to this thread.
        with self.lock:
            position = source._position
            source._datasource_lent, source._position = (get_ident(), position), number
            try:
                return type(source).next(source) if self._own_next else source._get_data(number)
            finally:
                source._position, source._datasource_lent = position, None
