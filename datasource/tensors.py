"""Handing arrays to PyTorch, which is imported only by programs that use it."""

from __future__ import annotations

import importlib
import operator
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from .columns import TEXT, Column, Ragged, values_of
from .errors import DataSourceError
from .schema import Schema


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise DataSourceError("tensors=True needs PyTorch, which is not installed") from error


def to_tensors(batch: Any) -> Any:
    """The batch with each numeric array as a tensor on the same memory."""
    if isinstance(batch, np.ndarray):
        if batch.dtype.kind not in "biufc":
            return batch
        native = batch.astype(batch.dtype.newbyteorder("="), copy=False)
        forwards = native.copy() if min(native.strides, default=0) < 0 else native
        return _torch().from_numpy(forwards)
    if isinstance(batch, dict):
        return {key: to_tensors(value) for key, value in batch.items()}
    if isinstance(batch, (tuple, list)):
        return getattr(type(batch), "_make", type(batch))(map(to_tensors, batch))
    return batch


class _First:
    """Marks the first record of a fetch, so that torch's `default_collate` comes to us."""

    plain: Any
    schema: Schema
    columns: Sequence[Column]
    rows: list[tuple[Any, ...]]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.plain, (self.plain(self),)


class _FirstTuple(_First, tuple[Any, ...]):
    plain = tuple


class _FirstDict(_First, dict[Any, Any]):
    plain = dict


def _untouched(first: _First, records: Sequence[Any]) -> bool:
    """Whether these are still the fetched records: a `collate_fn` may have edited them."""
    if len(records) != len(first.rows):
        return False
    if first.schema.is_flat:
        return all(map(operator.is_, records[1:], first.rows[1:]))
    try:
        values = chain.from_iterable(map(first.schema.leaves, records))
        return all(map(operator.is_, values, chain.from_iterable(first.rows)))
    except (KeyError, ValueError):
        return False


def _collate(records: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    first = records[0]
    if hasattr(first, "rows") and _untouched(first, records):
        batch = first.schema.builder()(
            [
                [row[place] for row in first.rows] if column.dtype == TEXT else to_tensors(column)
                for place, column in enumerate(first.columns)
            ]
        )
        return list(batch) if isinstance(batch, tuple) else batch  # As default_collate does.
    plain = [first.plain(first), *records[1:]]
    return sys.modules["torch.utils.data"].default_collate(plain)


def fetched_records(schema: Schema, columns: Sequence[Column]) -> list[Any]:
    """A list of records that torch's `default_collate` turns into tensors without stacking."""
    columns = [c.stack() if isinstance(c, Ragged) and c.uniform else c for c in columns]
    rows = list(zip(*map(values_of, columns), strict=True))
    records = list(map(schema.builder(), rows))
    collation = sys.modules.get("torch.utils.data._utils.collate")
    stacked = all(c.dtype == TEXT or not isinstance(c, Ragged) for c in columns)
    if collation and stacked and records and isinstance(records[0], (tuple, dict)):
        kind = _FirstTuple if isinstance(records[0], tuple) else _FirstDict
        collation.default_collate_fn_map[kind] = _collate
        first = records[0] = kind(records[0])
        first.schema, first.columns, first.rows = schema, columns, rows
    return records
