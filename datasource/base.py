"""The `DataSource` base class."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from threading import get_ident
from types import TracebackType
from typing import Any, ClassVar, TypeVar

import numpy as np

from .errors import OutOfRangeError
from .records import Records
from .seeds import DEFAULT_SEED, checked_seed, is_absent, salt_of
from .tensors import fetched_records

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
    _datasource_numbered: ClassVar[Callable[[Any], Records]]
    """The records as `[i]` numbers them. The sources layer fills this in, since it takes a pin."""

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

    def __getitem__(self, number: int) -> Any:
        """One record, with its structure. Numbers are the same in every epoch."""
        records, number = self._datasource_numbered(), operator.index(number)
        if not -records.size <= number < records.size:
            raise OutOfRangeError(f"there is no record {number} among {records.size}")
        return records.schema.builder()(records.record(number % records.size))

    def __getitems__(self, numbers: Sequence[int]) -> list[Any]:
        """Many records in one read. PyTorch's `DataLoader` calls this."""
        if type(self).__getitem__ is not DataSource.__getitem__:
            return [self[number] for number in numbers]
        records, index = self._datasource_numbered(), np.array(numbers, np.int64)
        index[index < 0] += records.size
        return fetched_records(records.schema, records.read(index))
