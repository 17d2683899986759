"""What the normaliser and the weighter share: a pass over a source, and a JSON file."""

from __future__ import annotations

import json
import math
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..columns import Column, Ragged
from ..errors import ArgumentError, DataSourceError, describe
from ..hashing import digest
from ..memory import Array, Indices
from ..order.epochs import RankOrder
from ..progress import Progress
from ..records import SLAB_BYTES, Records, Request, Wrapped
from ..schema import Schema
from ..sources.adapting import view_of
from ..sources.library import LibrarySource
from ..sources.view import View

_Fitted = TypeVar("_Fitted")
_VERSION = 1
_MOST_ROWS = 1 << 16


def epoch_of(view: View) -> Records:
    """One epoch's records, in stored order where the view allows it."""
    return view.records if view.order.stable else view.numbered


def records_of(source: Any) -> Records:
    """What to fit on: the records of all ranks, so that each gets the same result."""
    view = view_of(source)
    while isinstance(view.order, RankOrder):
        view = View(view.records, view.order.shared)
    if view.order.peers.world > 1:
        raise ArgumentError(
            "this source holds one rank's records, so each rank would fit other numbers; "
            "fit on the source inside for_rank"
        )
    return epoch_of(view)


def passing(records: Records, names: Sequence[str]) -> Iterator[tuple[Indices, dict[str, Column]]]:
    """Every record once, a slab at a time. Only the named variables are read."""
    names = list(dict.fromkeys(names))
    request = Request(tuple(map(records.schema.number, names)))
    variables = [records.schema.variables[number] for number in request.numbers(records.schema)]
    if records.user_code or any(None in variable.shape for variable in variables):
        step = records.slab_records
    else:
        row_bytes = sum(v.dtype.itemsize * math.prod(n or 1 for n in v.shape) for v in variables)
        step = max(1, min(_MOST_ROWS, SLAB_BYTES // max(1, row_bytes)))
    with Progress("Reading", records.size, " records") as progress:
        for start in range(0, records.size, step):
            index = np.arange(start, min(start + step, records.size))
            yield index, dict(zip(names, records.read(index, request), strict=True))
            progress.advance(len(index))


def stacked(name: str, column: Column) -> Array:
    """A column of numbers that has one shape throughout."""
    if column.dtype.kind not in "biuf" or (isinstance(column, Ragged) and not column.uniform):
        raise DataSourceError(f"variable {name!r} must hold numbers, in one shape throughout")
    return column.stack() if isinstance(column, Ragged) else column


class Derived(Wrapped, ABC):
    """Records in which some variables are computed from the inner ones."""

    def __init__(self, inner: Records, schema: Schema, description: Any) -> None:
        super().__init__(inner)
        self._schema, self._description = schema, description

    @abstractmethod
    def _inputs(self, name: str) -> Sequence[str]:
        """The inner variables that one of ours is made from."""

    @abstractmethod
    def _made(
        self, name: str, inputs: dict[str, Column], index: Indices, request: Request
    ) -> Column:
        """One of our columns. `inputs` must not be changed."""

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def names(self) -> tuple[str, ...]:
        return self._schema.names

    def _needs(self, request: Request) -> tuple[list[str], Request]:
        wanted = [self.names[number] for number in request.numbers(self._schema)]
        names = list(dict.fromkeys(own for name in wanted for own in self._inputs(name)))
        return names, replace(request, variables=tuple(map(self.inner.schema.number, names)))

    def _read(self, index: Indices, request: Request) -> list[Column]:
        names, inner = self._needs(request)
        inputs = dict(zip(names, super()._read(index, inner), strict=True))
        numbers = request.numbers(self._schema)
        return [self._made(self.names[number], inputs, index, request) for number in numbers]

    def record(self, number: int) -> tuple[Any, ...]:
        return Records.record(self, number)

    def lengths(self, variable: int, index: Indices) -> Indices:
        if variable < len(self.inner.names):
            return super().lengths(variable, index)
        return Records.lengths(self, variable, index)

    def read_ahead(self, index: Indices, request: Request) -> None:
        super().read_ahead(index, self._needs(request)[1])

    def identity(self) -> Any:
        return [self.inner.identity(), digest(self._description)]


class DerivedDataSource(LibrarySource):
    """A source that a `Normaliser` or a `Weighter` has made from another."""

    def __init__(self, source: Any, view: View, shuffle: bool) -> None:
        self._data_source = source
        super().__init__(view, shuffle, None, None)


def save(path: str | os.PathLike[str], kind: str, facts: dict[str, Any]) -> None:
    """Write a whole file or none, even if several ranks write it at once."""
    text = json.dumps({"kind": kind, "version": _VERSION, **facts}, indent=1, allow_nan=False)
    draft = Path(f"{os.fspath(path)}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(text + "\n", "utf-8")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise DataSourceError(f"{os.fspath(path)}: {error.strerror}") from error


def load(path: str | os.PathLike[str], kind: str, build: Callable[..., _Fitted]) -> _Fitted:
    try:
        facts = json.loads(Path(path).read_bytes())
        if (found := (facts.pop("kind"), facts.pop("version"))) != (kind, _VERSION):
            raise ValueError(f"it is a {found[0]} of version {found[1]}")
        return build(**facts)
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"{os.fspath(path)} cannot be read as a {kind}: {describe(error)}"
        raise DataSourceError(problem) from error
