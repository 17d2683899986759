"""What `Loader` and `DataIterator` share: a view of the source, buffers and threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from ..base import DataSource
from ..concurrency import cores
from ..configuration import config
from ..memory import BufferPool
from ..records import SLAB_BYTES, Request
from ..seeds import salt_of
from ..sources.adapting import keeps_own_order, view_of
from ..sources.pin import warn_of_restart
from ..sources.subclass import SequentialRecords, sequential_view
from ..sources.view import View
from .prefetch import Prefetcher

_Result = TypeVar("_Result")
_MOST_THREADS = 4


class Pace(NamedTuple):
    """How far ahead to work. A slab is one batch if `slab_records` is 0."""

    threads: int
    depth: int
    slab_records: int

    @classmethod
    def of(cls, view: View, workers: int | None = None) -> Pace:
        """`workers` is given if each batch goes through the user's code."""
        records = view.records
        if is_sequential(view):
            return cls(workers or 1, workers or 1, 0)
        if records.user_code or workers:
            return cls(workers or 1, (workers or 1) + 1, 0)
        if records.resident and view.order.size * records.record_bytes <= SLAB_BYTES:
            return cls(0, 0, records.slab_records)  # Starting a thread would take longer.
        threads = config.value("cache_file_cache_num_of_threads") or min(cores(), _MOST_THREADS)
        return cls(threads, threads + 2, records.slab_records)


class Reader:
    """`numbered` pins a source that would otherwise keep its own order."""

    def __init__(
        self,
        source: Any,
        *,
        shuffle: bool | None = None,
        rng: Any = None,
        seed: int | None = None,
        numbered: bool = False,
    ) -> None:
        self.source = source
        self._overrides = shuffle, salt_of(rng), seed
        self._numbered = numbered or shuffle is not None or seed is not None
        self._pool = BufferPool()
        self._close: Callable[[], None] | None = None
        self._found: View | None = None
        self._view = self.view()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_close": None}

    def _find(self) -> View:
        source, found = self.source, self._found
        if keeps_own_order(source) and not self._numbered:
            return found if found and is_sequential(found) else sequential_view(source)
        if found and not isinstance(source, DataSource) and len(source) == found.records.size:
            return found
        return view_of(source)

    def view(self) -> View:
        """The source as it is now. It is the same object for as long as nothing has changed."""
        if (found := self._find()) is not self._found:
            order, (shuffle, salt, seed) = found.order, self._overrides
            if self._overrides != (None, None, None):
                order = order.given(order.shuffle if shuffle is None else shuffle, None, seed)
                order = order if salt is None else replace(order, salt=salt)
            self._found, self._view = found, View(found.records, order)
        return self._view

    def request(self, variables: tuple[int, ...] | None = None) -> Request:
        return Request(variables, self._pool.allocate)

    def start(
        self, tasks: Iterator[Callable[[], _Result]], request: Request, pace: Pace
    ) -> Prefetcher[_Result]:
        prefetcher = Prefetcher(tasks, request.stop, pace.threads, pace.depth)
        self._close = prefetcher.closer()
        return prefetcher

    def stop(self) -> None:
        """End the latest prefetcher's threads, and wait for them."""
        if self._close:
            self._close()
        self._close = None

    def pin(self, reason: object, position: int) -> None:
        """Go on through numbered records, since the source's own order has been disturbed."""
        self.stop()
        self._numbered = True
        if position:
            warn_of_restart(reason)


def is_sequential(view: View) -> bool:
    return isinstance(view.records, SequentialRecords)
