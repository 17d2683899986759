"""The errors that the library raises."""

from __future__ import annotations

import operator
from typing import Any


class DataSourceError(Exception):
    """The root of all the library's errors."""


class ArgumentError(DataSourceError, ValueError):
    """An argument has a value that cannot work."""


class ConfigError(DataSourceError, ValueError):
    """A setting or an ini file is bad."""


class ClosedError(DataSourceError, ValueError):
    """A source or an iterator was used after `close()`."""


class OutOfRangeError(DataSourceError, IndexError):
    """A record number or a position lies outside the source."""


class StateError(DataSourceError, ValueError):
    """A saved position cannot be resumed exactly."""


class RecordError(DataSourceError):
    """One record could not be read, or does not match the others."""

    def __init__(self, record: int, problem: str) -> None:
        super().__init__(record, problem)
        self.record = record
        self.problem = problem

    def __str__(self) -> str:
        return f"record {self.record}: {self.problem}"


class DataSourceWithFileCacheError(DataSourceError):
    """A file cache could not be built or opened."""


class DamagedCacheError(DataSourceWithFileCacheError):
    """A file is not what was written. `chunk` is its number, if it is a chunk."""

    def __init__(self, path: object, problem: str, chunk: int | None = None) -> None:
        super().__init__(str(path), problem, chunk)
        self.path = str(path)
        self.problem = problem
        self.chunk = chunk

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


def describe(error: BaseException) -> str:
    """Name an exception and its message, for use inside another message."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """Check that the argument `name` is an integer of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ArgumentError(f"{name} must be an integer of at least {least}, not {value!r}")
    return operator.index(value)
