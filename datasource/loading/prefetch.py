"""Running tasks ahead in threads, and handing their results over in order."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import DataSourceError

_Result = TypeVar("_Result")
# Threads are waited for, so that none still touches a file, but they may be stuck in user code.
_BRIEF_JOIN, _LONGEST_JOIN = 0.25, 5.0
_LONGEST_IDLE = 1.0


class _Raised(NamedTuple):
    error: BaseException


class _Crew:
    """What the threads share. Only a running thread refers to the tasks.

    Those may lead back to the reader, as when a source's owner holds the iterator.
    So an idle thread ends, and the reader can then be collected.
    """

    def __init__(self, size: int, stop: threading.Event) -> None:
        self.size, self.stop = size, stop
        self.slots: SimpleQueue[SimpleQueue[Any]] = SimpleQueue()
        self.credits: SimpleQueue[None] = SimpleQueue()
        self.threads: list[threading.Thread] = []
        self._turn = threading.Lock()
        self._ended = False

    def muster(self, tasks: Iterator[Callable[[], Any]]) -> None:
        """Start whichever threads are lacking."""
        self.threads[:] = filter(threading.Thread.is_alive, self.threads)
        while len(self.threads) < self.size and not (self._ended or self.stop.is_set()):
            name = "datasource-prefetch"
            thread = threading.Thread(target=self._work, args=[tasks], name=name, daemon=True)
            thread.start()
            self.threads.append(thread)

    def _work(self, tasks: Iterator[Callable[[], Any]]) -> None:
        with suppress(Empty):
            while self._run_one(tasks):
                pass
            self.credits.put(None)  # Wake the next thread, so that it ends too.

    def _run_one(self, tasks: Iterator[Callable[[], Any]]) -> bool:
        self.credits.get(timeout=_LONGEST_IDLE)
        slot: SimpleQueue[Any] = SimpleQueue()
        with self._turn:
            if self._ended or self.stop.is_set():
                return False
            self.slots.put(slot)
            try:
                task = next(tasks)
            except BaseException as error:
                self._ended = True
                slot.put(_Raised(error))
                return False
        try:
            slot.put(task())
        except BaseException as error:
            slot.put(_Raised(error))
        return True

    def dismiss(self) -> None:
        self.stop.set()
        self.credits.put(None)
        last: SimpleQueue[Any] = SimpleQueue()  # In case another thread is waiting for a result.
        last.put(_Raised(DataSourceError("the iterator was closed while it was being read")))
        self.slots.put(last)


def _join(threads: list[threading.Thread], pid: int, seconds: float = _LONGEST_JOIN) -> None:
    deadline = time.monotonic() + seconds
    if os.getpid() == pid and threading.current_thread() not in threads:
        for thread in list(threads):
            thread.join(max(0, deadline - time.monotonic()))


def _dismiss(crew: _Crew, pid: int) -> None:
    if os.getpid() == pid:
        crew.dismiss()
        exiting = not threading.main_thread().is_alive()
        _join(crew.threads, pid, _LONGEST_JOIN if exiting else _BRIEF_JOIN)


class Prefetcher(Generic[_Result]):
    """At most `depth` tasks are started ahead. With no threads, each runs when it is asked for.

    `tasks` is advanced by one thread at a time, so work that must be serial goes there.
    The threads end when the tasks do, on `stop` or when this object is collected.
    """

    def __init__(
        self,
        tasks: Iterator[Callable[[], _Result]],
        stop: threading.Event,
        threads: int,
        depth: int,
    ) -> None:
        self._tasks = tasks
        self._crew = crew = _Crew(threads, stop)
        self._pid = os.getpid()
        self.stop = weakref.finalize(self, _dismiss, crew, self._pid)
        for _ in range(depth):
            crew.credits.put(None)
        crew.muster(tasks)

    @property
    def forked(self) -> bool:
        """Whether the threads were left behind in a parent process."""
        return os.getpid() != self._pid

    def __iter__(self) -> Prefetcher[_Result]:
        return self

    def __next__(self) -> _Result:
        crew = self._crew
        if not crew.size:
            return next(self._tasks)()
        if self.forked:
            raise DataSourceError("a loop over a Loader cannot go on in a forked process")
        result: _Result | _Raised = self._next_slot().get()
        if isinstance(result, _Raised):
            self.stop()
            raise result.error
        crew.credits.put(None)
        crew.muster(self._tasks)
        return result

    def _next_slot(self) -> SimpleQueue[Any]:
        while True:
            try:
                return self._crew.slots.get(timeout=_BRIEF_JOIN)
            except Empty:  # The last thread may have ended just as it was given work.
                self._crew.muster(self._tasks)

    def closer(self) -> Callable[[], None]:
        """A function that stops the threads and waits for them, without keeping this alive."""
        stop, threads, pid = self.stop, self._crew.threads, self._pid

        def close() -> None:
            stop()
            _join(threads, pid)

        return close
