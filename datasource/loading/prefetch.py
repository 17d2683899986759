"""Running tasks ahead in threads, and handing their results over in order."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import DataSourceError

_Result = TypeVar("_Result")
# Threads are waited for, so that none still touches a file, but they may be stuck in user code.
_BRIEF_JOIN, _LONGEST_JOIN = 0.25, 5.0


class _Raised(NamedTuple):
    error: BaseException


class _Crew:
    """What the threads share. It has no reference to the reader, which can so be collected."""

    def __init__(self, tasks: Iterator[Callable[[], Any]], stop: threading.Event) -> None:
        self.tasks, self.stop = tasks, stop
        self.slots: SimpleQueue[SimpleQueue[Any]] = SimpleQueue()
        self.credits: SimpleQueue[None] = SimpleQueue()
        self.threads: list[threading.Thread] = []
        self._turn = threading.Lock()
        self._ended = False

    def work(self) -> None:
        while self._run_one():
            pass
        self.credits.put(None)  # Wake the next thread, so that it ends too.

    def _run_one(self) -> bool:
        self.credits.get()
        slot: SimpleQueue[Any] = SimpleQueue()
        with self._turn:
            if self._ended or self.stop.is_set():
                return False
            self.slots.put(slot)
            try:
                task = next(self.tasks)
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
        for thread in threads:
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
        self._crew = crew = _Crew(tasks, stop)
        self._pid = os.getpid()
        self.stop = weakref.finalize(self, _dismiss, crew, self._pid)
        for _ in range(depth):
            crew.credits.put(None)
        for _ in range(threads):
            thread = threading.Thread(target=crew.work, name="datasource-prefetch", daemon=True)
            thread.start()
            crew.threads.append(thread)

    @property
    def forked(self) -> bool:
        """Whether the threads were left behind in a parent process."""
        return os.getpid() != self._pid

    def __iter__(self) -> Prefetcher[_Result]:
        return self

    def __next__(self) -> _Result:
        crew = self._crew
        if not crew.threads:
            return next(crew.tasks)()  # type: ignore[no-any-return]
        if self.forked:
            raise DataSourceError("a loop over a Loader cannot go on in a forked process")
        result: _Result | _Raised = crew.slots.get().get()
        if isinstance(result, _Raised):
            self.stop()
            raise result.error
        crew.credits.put(None)
        return result

    def closer(self) -> Callable[[], None]:
        """A function that stops the threads and waits for them, without keeping this alive."""
        stop, threads, pid = self.stop, self._crew.threads, self._pid

        def close() -> None:
            stop()
            _join(threads, pid)

        return close
