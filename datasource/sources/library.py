"""The base of the library's own sources: nnabla's interface over a view."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from ..base import DataSource
from ..errors import ArgumentError
from ..order.index import Explicit
from ..records import Records
from .cursor import Cursor
from .view import Selected, View

_interface = operator.attrgetter("_get_data", "next", "reset", "size", "variables", "__getitem__")


class LibrarySource(DataSource):
    """Private names here are mangled, since users' subclasses own the plain ones."""

    def __init__(self, view: View, shuffle: bool, rng: Any, seed: int | None) -> None:
        order = view.order.given(shuffle, rng, seed)
        super().__init__(shuffle, rng, seed=order.seed)
        self._datasource_salt = order.salt
        self.__given = self.__view = View(view.records, order)
        self.__fixed_order: list[int] = []
        self.__cursor: Cursor
        self._size = order.size
        self.__start(0)

    def _datasource_view(self) -> View:
        """The records, and their order under the current `shuffle`."""
        view, shuffle = self.__view, bool(self._shuffle) and not self.__fixed_order
        if view.order.shuffle != shuffle:
            self.__view = View(view.records, replace(view.order, shuffle=shuffle))
        return self.__view

    def _datasource_is_plain(self) -> bool:
        """Whether the view tells the whole story: no subclass or assignment has changed it."""
        view = self.__view
        return (
            _interface(type(self)) == _interface(LibrarySource)
            and "_get_data" not in vars(self)
            and self._size == view.order.size
            and (self._variables is None or tuple(self._variables) == view.records.names)
        )

    def _datasource_stand_still(self) -> None:
        """Have `_get_data` follow the same order in every epoch, for a pinned subclass."""
        view = self.__view
        unshuffled = View(view.records, replace(view.order, shuffle=False))
        self.__cursor = Cursor(View.natural(unshuffled.numbered), self.__cursor.epoch)

    def _datasource_replace(self, records: Records) -> None:
        """Go on with other records. An assigned `_order` or `_size` stays if their number does."""
        old, fixed, size = self.__given, self.__fixed_order, self._size
        self.__given = View(records, replace(View.natural(records).order, **old.order.seeds))
        if records.size == old.records.size:
            self._order, self._size = fixed, size
        else:
            self._order = None

    def __start(self, epoch: int) -> None:
        self.__cursor = Cursor(self._datasource_view(), epoch)
        self.__ahead: list[tuple[Any, ...]] = []
        self.__expected = -1

    def _get_data(self, position: int) -> Any:
        return self.__cursor.record(position)

    def next(self) -> Any:
        position = self._position
        if position != self.__expected or not self.__ahead:
            if type(self)._get_data is not LibrarySource._get_data or "_get_data" in vars(self):
                return super().next()
            self.__ahead = self.__cursor.records_from(position)
        self._position = self.__expected = position + 1
        return self.__ahead.pop()

    def reset(self) -> None:
        super().reset()
        self.__start(self.__cursor.epoch + 1)
        self.__view.records.begin_epoch(self.__cursor.epoch)

    def close(self) -> None:
        """Let go of this source's memory and files. Sources that it wraps stay open."""
        super().close()
        self.__ahead = []
        self.__given.records.close()

    @property
    def variables(self) -> Any:
        return self.__view.records.names if self._variables is None else self._variables

    @property
    def _order(self) -> Any:
        """This epoch's record numbers. Assigning a list fixes them for every epoch."""
        return self.__fixed_order or self.__cursor.numbers

    @_order.setter
    def _order(self, numbers: Any) -> None:
        view = self.__given
        index = np.array([] if numbers is None else numbers)
        if len(index):
            if index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= view.records.size:
                raise ArgumentError(f"an order lists record numbers below {view.records.size}")
            chosen = View.natural(Selected(view.records, Explicit(index)))
            view = View(chosen.records, replace(chosen.order, **view.order.seeds))
        self.__view, self._size, self.__fixed_order = view, view.order.size, index.tolist()
        self.__start(self.__cursor.epoch)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_LibrarySource__ahead": []}

    def _datasource_details(self) -> list[str]:
        return ["closed"] if self._closed else super()._datasource_details()
