"""Scaling variables to mean 0 and deviation 1, without counting their padding."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..columns import Column, Ragged
from ..errors import ArgumentError, DataSourceError, RecordError
from ..memory import Array, Indices
from ..records import Records, Request
from ..schema import Schema, Variable
from ..sources.adapting import view_of
from ..sources.view import View
from . import fitting
from .root_groups import LENGTHS

Padding = str | float | None
"""The variable that holds another's lengths, or the value that fills its padded slots."""


def _result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize > 4 else np.float32)


@dataclass(frozen=True)
class _Reading:
    """How a variable is seen as rows of features. Without `features` it has just one."""

    name: str
    padding: Padding
    features: int | None

    @property
    def inputs(self) -> list[str]:
        return [self.name, self.padding] if isinstance(self.padding, str) else [self.name]

    def rows(self, columns: Mapping[str, Column]) -> tuple[Array, Array | None]:
        """The values with one column for each feature, and which of them are not padding."""
        column = columns[self.name]
        if isinstance(column, Ragged):
            values, last = column.pack()[0].view(column.dtype), column.shapes[:, -1:]
            fits = last.size and (last == self.features).all()
        else:
            values, fits = column, column.shape[1:][-1:] == (self.features,)
        if self.features is not None and not fits:
            raise DataSourceError(
                f"variable {self.name!r} does not always have {self.features} features on its "
                "last axis; if that axis is a sequence, list the variable in pooled="
            )
        rows = values.reshape(-1, self.features or 1)
        if self.padding is None:
            return rows, None
        if isinstance(self.padding, str):
            lengths = fitting.stacked(self.padding, columns[self.padding])
            real = self._counted(fitting.stacked(self.name, column), lengths)
        else:
            real = self._filled(fitting.stacked(self.name, column), self.padding)
        return rows, real.reshape(rows.shape)

    def _counted(self, values: Array, lengths: Array) -> Array:
        lengths = lengths.reshape(len(lengths), 1, -1)
        if values.ndim < 2 or lengths.shape[2] not in (1, values[0, :1].size):
            raise DataSourceError(
                f"{self.padding!r} must give {self.name!r} one length, or one for each feature"
            )
        slots = values.reshape(*values.shape[:2], -1)
        return np.broadcast_to(np.arange(slots.shape[1])[:, None] < lengths, slots.shape)

    def _filled(self, values: Array, fill: float) -> Array:
        """Padding is the slots at the end in which every feature has the fill value."""
        slots = values.reshape(*(*values.shape, 1)[:2], -1)
        used: Any = (~np.isnan(slots) if np.isnan(fill) else slots != fill).any(axis=2)
        real = np.logical_or.accumulate(used[:, ::-1], axis=1)[:, ::-1]
        return np.broadcast_to(real[:, :, None], slots.shape)


class _Moments:
    """Merges each slab's mean and squared deviations into the totals, after Chan et al."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.squares, self.origin = np.zeros((4, width))

    def add(self, rows: Array, real: Array | None) -> None:
        if not len(rows):
            return
        # Measuring from a real value makes a constant feature's deviation exactly 0.
        if (new := self.count == 0).any():
            first = 0 if real is None else real.argmax(axis=0)
            self.origin[new] = np.nan_to_num(rows[first, np.arange(rows.shape[1])][new])
        where = True if real is None else real
        count = np.full(rows.shape[1], len(rows)) if real is None else real.sum(axis=0)
        shifted = np.subtract(rows, self.origin, out=np.zeros(rows.shape), where=where)
        mean = np.einsum("ij->j", shifted) / np.maximum(count, 1)
        np.subtract(shifted, mean, out=shifted, where=where)
        share, step = count / np.maximum(self.count + count, 1), mean - self.mean
        self.squares += np.einsum("ij,ij->j", shifted, shifted) + step**2 * self.count * share
        self.mean += step * share
        self.count += count

    def result(self) -> tuple[Array, Array]:
        deviation = np.sqrt(self.squares / np.maximum(self.count, 1))
        mean = np.where(self.count > 0, self.origin + self.mean, 0)
        return mean, np.where(deviation > 0, deviation, 1)


def _numeric(schema: Schema, name: str) -> Variable:
    variable = schema.variables[schema.number(name)]
    if variable.dtype.kind not in "biuf":
        raise ArgumentError(f"only numbers can be normalised, but {name!r} is {variable}")
    return variable


def _reading(schema: Schema, name: str, padding: Mapping[str, Padding], pooled: bool) -> _Reading:
    shape, counts = _numeric(schema, name).shape, LENGTHS.format(name)
    own = padding.get(name, counts if counts in schema.names else None)
    only_slots = own is not None and len(shape) == 1
    features = None if pooled or only_slots or not shape else shape[-1] or None
    return _Reading(name, own if own is None or isinstance(own, str) else float(own), features)


def _not_finite(reading: _Reading, columns: Mapping[str, Column], index: Indices) -> RecordError:
    """The error for the first record of a slab that cannot be fitted."""
    for row in range(len(index)):
        rows, real = reading.rows({name: own[row : row + 1] for name, own in columns.items()})
        if not (np.abs(rows if real is None else rows[real], dtype=float) < 1e150).all():
            break
    problem = f"variable {reading.name!r} holds NaN or infinity, so it has no mean and deviation"
    return RecordError(int(index[row]), problem)


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


class Normaliser:
    """The `mean` and `deviation` of some variables: one for each feature on the last axis."""

    def __init__(
        self, mean: Mapping[str, Any], deviation: Mapping[str, Any], padding: Mapping[str, Any]
    ) -> None:
        self.mean = {name: np.array(own, float) for name, own in mean.items()}
        self.deviation = {name: np.array(deviation[name], float) for name in mean}
        self.padding: dict[str, Padding] = {name: padding.get(name) for name in mean}
        for name, own in self.mean.items():
            spread = self.deviation[name]
            shaped = own.ndim < 2 and own.shape == spread.shape
            if not (shaped and np.isfinite([own, spread]).all() and (spread > 0).all()):
                raise ArgumentError(f"{name!r} needs finite means and as many positive deviations")

    @classmethod
    def fit(
        cls,
        source: Any,
        variables: str | Sequence[str],
        *,
        padding: Mapping[str, Padding] | None = None,
        pooled: str | Sequence[str] = (),
    ) -> Normaliser:
        """Measure variables in one pass, in constant memory. A deviation of 0 becomes 1.

        `padding` gives a variable's lengths (by default `NAME_lengths`, if there is one), or the
        value that pads it. A `pooled` variable gets a single mean and deviation.
        """
        records, names, padding = fitting.records_of(source), _names(variables), padding or {}
        if strays := {*padding, *_names(pooled)} - {*names}:
            raise ArgumentError(f"{sorted(strays)} are not among the variables {names}")
        if not (records.size and names):
            raise ArgumentError("a normaliser needs at least one record and one variable")
        readings = [_reading(records.schema, n, padding, n in _names(pooled)) for n in names]
        moments = [_Moments(reading.features or 1) for reading in readings]
        for index, columns in fitting.passing(records, [n for r in readings for n in r.inputs]):
            for reading, own in zip(readings, moments, strict=True):
                with np.errstate(invalid="ignore", over="ignore"):
                    own.add(*reading.rows(columns))
                if not np.isfinite(own.squares).all():
                    raise _not_finite(reading, columns, index)
        mean, deviation = {}, {}
        for reading, own in zip(readings, moments, strict=True):
            results = [values if reading.features else values[0] for values in own.result()]
            mean[reading.name], deviation[reading.name] = results
        return cls(mean, deviation, {reading.name: reading.padding for reading in readings})

    def apply(
        self, source: Any, *, padded: Literal["zero", "shifted"] = "zero"
    ) -> fitting.DerivedDataSource:
        """The source with these variables normalised, as float32 unless they are float64.

        Padded slots hold 0 or, `"shifted"` as in DeepJetCore, -mean / deviation.
        """
        if padded not in ("zero", "shifted"):
            raise ArgumentError(f"padded must be 'zero' or 'shifted', not {padded!r}")
        view = view_of(source)
        records = _Normalised(view.records, Normaliser._rebuilt(**self._facts()), padded)
        return fitting.DerivedDataSource(source, View(records, view.order), view.order.shuffle)

    def _facts(self) -> dict[str, Any]:
        return {
            "mean": {name: own.tolist() for name, own in self.mean.items()},
            "deviation": {name: own.tolist() for name, own in self.deviation.items()},
            "lengths": {n: own for n, own in self.padding.items() if isinstance(own, str)},
            # As text, since JSON has no NaN.
            "fill": {
                n: str(own) for n, own in self.padding.items() if isinstance(own, int | float)
            },
        }

    @classmethod
    def _rebuilt(cls, mean: Any, deviation: Any, lengths: Any, fill: Any) -> Normaliser:
        return cls(mean, deviation, lengths | {name: float(own) for name, own in fill.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, from which `load` gives exactly the same results."""
        fitting.save(path, "Normaliser", self._facts())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Normaliser:
        return fitting.load(path, "Normaliser", cls._rebuilt)


class _Normalised(fitting.Derived):
    def __init__(self, inner: Records, fitted: Normaliser, padded: str) -> None:
        self._fitted, self._padded = fitted, padded
        self._readings = {
            name: _Reading(name, fitted.padding[name], len(mean) if mean.ndim else None)
            for name, mean in fitted.mean.items()
        }
        for name, reading in self._readings.items():
            variable, *_ = [_numeric(inner.schema, own) for own in reading.inputs]
            if reading.features and variable.shape[-1:] != (reading.features,):
                raise ArgumentError(
                    f"{name!r} is {variable}, but was fitted with {reading.features} features"
                )
        variables = [
            v._replace(dtype=_result_dtype(v.dtype)) if v.name in self._readings else v
            for v in inner.schema.variables
        ]
        super().__init__(inner, inner.schema.with_variables(variables), [fitted._facts(), padded])

    def _inputs(self, name: str) -> Sequence[str]:
        return self._readings[name].inputs if name in self._readings else [name]

    def _made(
        self, name: str, inputs: dict[str, Column], index: Indices, request: Request
    ) -> Column:
        column = inputs[name]
        if name not in self._readings:
            return column
        rows, real = self._readings[name].rows(inputs)
        mean, deviation = self._fitted.mean[name], self._fitted.deviation[name]
        out = request.allocate(rows.shape, dtype := _result_dtype(column.dtype))
        np.subtract(rows, mean, out=out, dtype=np.float64, casting="same_kind")
        out /= deviation.astype(dtype)
        if real is not None:
            np.copyto(out, 0 if self._padded == "zero" else -mean / deviation, where=~real)
        if isinstance(column, Ragged):
            return Ragged.joined(out, column.shapes, dtype)
        return out.reshape(column.shape)
