"""Pinning a user's subclass, which gives its records numbers that hold in every epoch."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from threading import get_ident
from typing import Any

import numpy as np

from ..base import DataSource
from ..columns import Column
from ..concurrency import mutex_of
from ..errors import DataSourceError
from ..memory import Indices
from ..order.epochs import FullOrder
from ..order.index import Range
from ..records import Request
from ..user_code import check_same_size
from .cursor import Cursor
from .library import LibrarySource
from .subclass import SubclassRecords
from .view import View

_MOST_NESTED = 64


def _with_nested(source: DataSource, found: dict[int, DataSource]) -> dict[int, DataSource]:
    """A source, and the sources in its attributes, whose `reset` it may well call."""
    found[id(source)] = source
    for value in list(vars(source).values()):
        for member in value[:_MOST_NESTED] if type(value) in (list, tuple) else [value]:
            if isinstance(member, DataSource) and id(member) not in found:
                _with_nested(member, found)
    return found


def _leftover_shuffles(source: DataSource) -> Iterator[tuple[str, Indices]]:
    """Attributes that still hold a shuffle of all positions, as after `rng.shuffle(self.ids)`."""
    for name, value in list(vars(source).items()):
        if type(value) in (list, np.ndarray) and getattr(value, "ndim", 1) == 1:
            if len(value) != source.size or not isinstance(value[0], (int, np.integer)):
                continue
            with suppress(TypeError, ValueError):
                numbers, natural = np.asarray(value), np.arange(source.size)
                if not np.array_equal(numbers, natural) and (np.sort(numbers) == natural).all():
                    yield name, numbers


class _TrippedError(BaseException):
    pass


class _Tripwire:
    def __getitem__(self, key: object) -> None:
        raise _TrippedError


class PinnedRecords(SubclassRecords):
    """Positions are record numbers, since the source was reset with `shuffle` off."""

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
        self._reset()
        self.size = int(source.size)
        self._undo_shuffle(may_have=bool(source.shuffle))

    def _reset(self) -> None:
        source = self.source
        with ExitStack() as restore:
            restore.callback(setattr, source, "_position", source._position)
            for own in _with_nested(source, {}).values():
                restore.callback(setattr, own, "_shuffle", own._shuffle)
                own._shuffle = False
            type(source).reset(source)
        if isinstance(source, LibrarySource):
            source._datasource_stand_still()

    def _undo_shuffle(self, may_have: bool) -> None:
        """Number the records by an index that stayed shuffled, since ranks may differ in it."""
        self._positions: Indices | None = None
        for name, numbers in _leftover_shuffles(self.source) if may_have and self.size else ():
            kept = vars(self.source)[name]
            vars(self.source)[name] = _Tripwire()
            try:
                with suppress(Exception):
                    self._call(0)
            except _TrippedError:  # Records are looked up through it.
                self._positions = np.argsort(numbers)
                return
            finally:
                vars(self.source)[name] = kept

    def begin_epoch(self, epoch: int) -> None:
        with self.lock:
            if epoch != self._epoch:
                self._reset()
                self._epoch = epoch
                self._undo_shuffle(may_have=self._positions is not None)
        check_same_size(self.source, self.size, self.source.size)

    def _read(self, index: Indices, request: Request) -> list[Column]:
        self._concurrent = request.concurrent
        return super()._read(index, request)

    def _call(self, number: int) -> Any:
        source = self.source
        number = number if self._positions is None else self._positions.item(number)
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


class Pin:
    """Takes over a source's `next` and `reset`, so that nobody reshuffles it under a slice."""

    def __init__(self, source: DataSource) -> None:
        self.records = PinnedRecords(source)
        self._cursor = Cursor(self._view(), 0)
        vars(source).update(_datasource_pin=self, next=self.next, reset=self.reset)
        in_mid_epoch = 0 < source._position < self.records.size
        if in_mid_epoch and source.shuffle and "_datasource_reader" not in vars(source):
            source._position = 0
            warn_of_restart(f"{type(source).__name__} was pinned during an epoch")

    @classmethod
    def of(cls, source: DataSource) -> Pin:
        with mutex_of(source):
            pin: Pin | None = vars(source).get("_datasource_pin")
            return pin if pin and pin.records.source is source else cls(source)

    def _view(self) -> View:
        source, among = self.records.source, None
        with self.records.lock:  # `shuffle` is off for a moment during each reset.
            shuffle = bool(source.shuffle)
            if isinstance(source, LibrarySource):
                own = source._datasource_view().order
                shuffle = shuffle or own.shuffles
                among = own.peers if own.size == self.records.size else None
        seeds: dict[str, Any] = {"seed": source._datasource_seed, "salt": source._datasource_salt}
        natural = Range(0, self.records.size)
        return View(self.records, FullOrder(natural=natural, shuffle=shuffle, among=among, **seeds))

    def view(self) -> View:
        view = self._view()
        return self._cursor.view if view.order.shuffle == self._cursor.view.order.shuffle else view

    def next(self) -> Any:
        with self.records.lock:
            record = self._cursor.record(self.records.source._position)
            self.records.source._position += 1
        return record

    def reset(self) -> None:
        with self.records.lock:
            self._cursor = Cursor(self.view(), self._cursor.epoch + 1)
            self.records.begin_epoch(self._cursor.epoch)
            self.records.source._position = 0


def warn_of_restart(reason: object) -> None:
    warnings.warn(
        f"{reason}, so this epoch starts again and some of its records will repeat; "
        "make slices, caches and other iterators before reading from a source",
        stacklevel=5,
    )
