"""nnabla's `normalize`: 8-bit and 16-bit data as floats from 0 to 1."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..columns import Column, Ragged
from ..errors import ArgumentError
from ..memory import Allocate, Array, Indices
from ..records import Records, Request, Wrapped
from ..schema import Schema

Normalize = bool | str | Sequence[str] | None

_FLOAT = np.dtype(np.float32)


def is_scalable(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "u" and dtype.itemsize <= 2


def scale(values: Array, allocate: Allocate = np.empty) -> Array:
    """uint8 or uint16 values as float32, with the largest possible one as 1."""
    top = np.float32(np.iinfo(values.dtype).max)
    return np.divide(values, top, out=allocate(values.shape, _FLOAT), dtype=_FLOAT)


def _scaled(column: Column, allocate: Allocate) -> Column:
    if isinstance(column, Ragged):
        return Ragged.joined(scale(column.pack()[0].view(column.dtype)), column.shapes, _FLOAT)
    return scale(column, allocate)


class _ScaledRecords(Wrapped):
    def __init__(self, inner: Records, chosen: Sequence[int]) -> None:
        super().__init__(inner)
        self._chosen = chosen

    @cached_property
    def schema(self) -> Schema:
        schema = self.inner.schema
        numbered = enumerate(schema.variables)
        return schema.with_variables(
            [v._replace(dtype=_FLOAT) if n in self._chosen else v for n, v in numbered]
        )

    @cached_property
    def record_bytes(self) -> int:
        return _FLOAT.itemsize * self.inner.record_bytes

    def _read(self, index: Indices, request: Request) -> list[Column]:
        columns = zip(request.numbers(self.schema), super()._read(index, request), strict=True)
        return [_scaled(c, request.allocate) if n in self._chosen else c for n, c in columns]

    def record(self, number: int) -> tuple[Any, ...]:
        values = enumerate(super().record(number))
        return tuple([scale(np.asarray(v))[()] if n in self._chosen else v for n, v in values])

    def identity(self) -> Any:
        return [self.inner.identity(), "normalize", list(self._chosen)]

    def close(self) -> None:
        super().close()
        self.inner.close()


def normalized(records: Records, normalize: Normalize) -> Records:
    """True scales each uint8 or uint16 variable of more than one value; names scale just those."""
    if not normalize:
        return records
    variables = records.schema.variables
    if isinstance(normalize, (int, np.bool_)):
        chosen = [n for n, v in enumerate(variables) if is_scalable(v.dtype) and set(v.shape) - {1}]
    else:
        names = [normalize] if isinstance(normalize, str) else normalize
        chosen = sorted(set(map(records.schema.number, names)))
        for variable in (variables[number] for number in chosen):
            if not is_scalable(variable.dtype):
                raise ArgumentError(
                    f"normalize takes uint8 and uint16, but {variable.name!r} is {variable}"
                )
    return _ScaledRecords(records, chosen) if chosen else records
