"""Threads that load numbered things, each once at a time, the awaited ones first."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from ..errors import ClosedError, DamagedCacheError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Queue:
    """One process's work. A forked child gets none of its parent's."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.urgent: deque[int] = deque()
        self.later: deque[int] = deque()
        self.waiting: dict[int, Future[Any]] = {}
        self.running: dict[int, Future[Any]] = {}
        self.threads = 0

    def take(self) -> int | None:
        """The next number to load. With None, the calling thread is counted out."""
        with self.changed:
            while line := self.urgent or self.later:
                if (number := line.popleft()) in self.waiting:
                    self.running[number] = self.waiting.pop(number)
                    self.changed.notify_all()
                    return number
            self.threads -= 1
            return None

    def fail_waiting(self, error: BaseException) -> None:
        with self.changed:
            while self.waiting:
                self.waiting.popitem()[1].set_exception(error)
            self.changed.notify_all()


def _closed(_: int) -> Any:
    raise ClosedError("the source has been closed")


class Fetchers:
    """Threads exist only while there is work, and never hold up the program's exit."""

    def __init__(self, load: Callable[[int], Any], threads: int) -> None:
        self._load, self._most = load, threads
        self._queues: dict[int, _Queue] = {}

    def _queue(self) -> _Queue:
        return self._queues.get(os.getpid()) or self._queues.setdefault(os.getpid(), _Queue())

    def _submit(self, queue: _Queue, line: deque[int], number: int) -> Future[Any]:
        with queue.changed:
            if number in queue.running:
                return queue.running[number]
            future = queue.waiting.setdefault(number, Future())
            line.append(number)
            if queue.threads < self._most:
                name = "datasource-fetch"
                threading.Thread(target=self._work, args=[queue], name=name, daemon=True).start()
                queue.threads += 1
            return future

    def _work(self, queue: _Queue) -> None:
        while (number := queue.take()) is not None:
            self._run(queue, number)

    def _run(self, queue: _Queue, number: int) -> None:
        try:
            result = self._load(number)
        except BaseException as error:
            with queue.changed:
                queue.running.pop(number).set_exception(error)
                if not isinstance(error, DamagedCacheError):  # Each would wait out its deadline.
                    queue.fail_waiting(error)
        else:
            with queue.changed:
                queue.running.pop(number).set_result(result)

    def now(self, numbers: Iterable[int]) -> list[Any]:
        """Each number's result, or the first error."""
        queue = self._queue()
        futures = [self._submit(queue, queue.urgent, number) for number in numbers]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]

    def ahead(self, numbers: Iterable[int]) -> None:
        """Start on these, blocking only while the line is long. Their errors are dropped."""
        queue = self._queue()
        for number in numbers:
            with queue.changed, suppress(RuntimeError):  # No thread starts once Python is exiting.
                queue.changed.wait_for(lambda: len(queue.waiting) < 2 * self._most)
                self._submit(queue, queue.later, number)

    def close(self) -> None:
        """Start nothing more."""
        self._load = _closed


def in_parallel(
    action: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> list[_Result]:
    """`action` of each item, or the first error."""
    fetchers = Fetchers(lambda number: action(items[number]), threads)
    try:
        return fetchers.now(range(len(items)))
    finally:
        fetchers.close()
