"""A source made of a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import ArgumentError, whole_number
from ..schema import Structure
from ..user_code import FieldRecords
from .library import LibrarySource
from .view import View


class _FunctionRecords(FieldRecords):
    def __init__(self, function: Callable[[int], Any], size: int) -> None:
        super().__init__(function, size)
        self._function = function

    def _call(self, number: int) -> Any:
        return self._function(number)

    def _structure(self, record: Any) -> tuple[Structure, Sequence[str]]:
        if isinstance(record, Mapping):
            return super()._structure(record)
        if isinstance(record, (str, bytes)) or not hasattr(record, "__len__"):
            raise TypeError(f"load_func must return a tuple or a dict, not {type(record).__name__}")
        return tuple(range(len(record))), [f"x{number}" for number in range(len(record))]


class SimpleDataSource(LibrarySource):
    """`load_func(i)` gives record `i`: a tuple, whose variables are x0, x1 and so on, or a dict."""

    def __init__(
        self,
        load_func: Callable[[int], Any],
        num_examples: int,
        shuffle: bool = False,
        rng: Any = None,
        *,
        seed: int | None = None,
    ) -> None:
        if not callable(load_func):
            raise ArgumentError(f"load_func must be a function, not {load_func!r:.60}")
        records = _FunctionRecords(load_func, whole_number("num_examples", num_examples))
        super().__init__(View.natural(records), shuffle, rng, seed)
