"""The view of anything that is accepted as a source."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base import DataSource
from ..records import Records
from ..schema import Schema
from ..user_code import DatasetRecords
from .array import ArrayRecords, variable_of
from .library import LibrarySource
from .pin import Pin
from .subclass import is_pinned
from .view import View


def _is_subclass(source: Any) -> bool:
    """Whether a source's records come from the user's own `_get_data`, `next` or `reset`."""
    if isinstance(source, LibrarySource):
        return (
            type(source).__getitem__ is DataSource.__getitem__ and not source._datasource_is_plain()
        )
    return isinstance(source, DataSource)


def keeps_own_order(source: Any) -> bool:
    """Whether a source has no record numbers until it is pinned."""
    return _is_subclass(source) and not is_pinned(source)


def view_of(source: Any) -> View:
    """Numbered records and their order. A user's subclass is pinned by this."""
    if _is_subclass(source):
        return Pin.of(source).view()
    if isinstance(source, LibrarySource) and source._datasource_is_plain():
        view = source._datasource_view()
        view.records.check_open()
        return view
    if type(source) in (np.ndarray, np.memmap) and source.ndim and not source.dtype.hasobject:
        array = np.asarray(source)
        return View.natural(ArrayRecords(Schema((variable_of("x0", array),), 0), [array]))
    view = View.natural(DatasetRecords(source))
    if isinstance(source, LibrarySource):  # Its `[i]` has been overridden.
        order = source._datasource_view().order
        return View(view.records, view.order.given(order.shuffle, order.salt, order.seed))
    return view


def _numbered(source: DataSource) -> Records:
    if isinstance(source, LibrarySource) and not _is_subclass(source):
        return source._datasource_view().numbered
    return Pin.of(source).records


DataSource._datasource_numbered = _numbered
