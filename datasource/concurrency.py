"""What threads and processes share."""

from __future__ import annotations

import os
import threading
import weakref


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Mutex:
    """A re-entrant lock that starts out free in a forked child and in a pickled copy."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        pid = os.getpid()
        (self._locks.get(pid) or self._locks.setdefault(pid, threading.RLock())).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()

    def __reduce__(self) -> tuple[type[Mutex], tuple[()]]:
        return Mutex, ()


_mutexes: weakref.WeakValueDictionary[int, Mutex] = weakref.WeakValueDictionary()


def mutex_of(thing: object) -> Mutex:
    """The one lock for `thing`. Whoever keeps the lock must also keep `thing`."""
    return _mutexes.setdefault(id(thing), Mutex())


class StoppedError(Exception):
    """Ends background work whose result nobody wants any more. Callers never see it."""
