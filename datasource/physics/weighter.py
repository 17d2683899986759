"""Making the classes' distributions over two variables alike."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..columns import Column
from ..errors import ArgumentError
from ..memory import Array, Indices
from ..order.index import Explicit, Sorted
from ..order.permutation import Permutation
from ..records import Records, Request
from ..schema import Schema, Structure, Variable
from ..seeds import checked_seed, derive
from ..sources.adapting import view_of
from ..sources.view import View
from . import fitting
from .binning import Axis, Classes, fields_of, lowest_tables, shape_tables

_WEIGHT = np.dtype(np.float32)
_LEVELS = 1 << 36
_MODES = ("flatten", "lowest")


class _Grid:
    """Classes by bins by bins. Class 0 stands for the records that have none."""

    def __init__(self, x: Axis, y: Axis, classes: Classes) -> None:
        self.x, self.y, self.classes = x, y, classes
        self.shape = (1 + len(classes.names), x.bins, y.bins)
        self.inputs = [field.name for field in (x.field, y.field, *classes.fields)]

    def check(self, schema: Schema) -> None:
        self.x.field.check_single(schema)
        self.y.field.check_single(schema)
        self.classes.check(schema)

    def cells(self, columns: Mapping[str, Column], index: Indices, nearest: bool) -> Indices:
        """Each record's place in the flattened grid. Out of range, `nearest` or in class 0."""
        cells, inside = self.classes.locate(columns, index), []
        for axis in self.x, self.y:
            bins, own = axis.locate(columns, index)
            cells *= axis.bins
            cells += bins
            inside.append(own)
        return cells if nearest else np.asarray(cells * (inside[0] & inside[1]))

    def count(self, records: Records) -> Array:
        self.check(records.schema)
        counts = np.zeros(np.prod(self.shape), np.int64)
        for index, columns in fitting.passing(records, self.inputs):
            counts += np.bincount(self.cells(columns, index, nearest=False), minlength=len(counts))
        return counts.reshape(self.shape)[1:]


def _default_names(schema: Schema, classes: Any) -> list[str]:
    fields = fields_of(classes)
    widths = [field.width(schema) for field in fields]
    if widths == [1]:
        raise ArgumentError("a single column of class numbers needs names=, one for each class")
    if len({field.name for field in fields}) == sum(widths):
        return [field.name for field in fields]
    return list(map(str, range(sum(widths))))


class Weighter:
    """`counts` and `tables` hold each class's records and weight in every bin of x and y.

    Make one with `fit` or `load`. It never changes afterwards.
    """

    def __init__(
        self,
        grid: _Grid,
        counts: Any,
        reference: str | int,
        ignore: Sequence[str | int],
        outside: str,
    ) -> None:
        self._grid, self.reference, self.outside = grid, reference, outside
        self.names = grid.classes.names
        self.ignore = [self.names[grid.classes.number(own)] for own in ignore]
        self.counts = np.array(counts, np.int64)
        if self.counts.shape != (len(self.names), *grid.shape[1:]) or (self.counts < 0).any():
            raise ArgumentError("there must be a count for each class and bin")
        _check_options(grid.classes, reference, ignore, outside)
        if not self.counts.any():
            raise ArgumentError("no record has a class and lies within the bin edges")
        self.tables = self._tables()
        self.counts.flags.writeable = self.tables.flags.writeable = False
        self._lookup = np.concatenate([np.zeros_like(self.tables[:1]), self.tables]).ravel()

    def _tables(self) -> Array:
        grid, counts = self._grid, self.counts
        if self.reference == "lowest":
            return lowest_tables(counts, self.names, list(map(self.names.index, self.ignore)))
        # Densities differ from counts by bin areas and class totals, which cancel in the ratios.
        if self.reference == "flatten":
            areas = np.outer(np.diff(grid.x.edges), np.diff(grid.y.edges))
            return shape_tables(counts, self.names, areas)
        return shape_tables(counts, self.names, counts[grid.classes.number(self.reference)])

    @classmethod
    def fit(
        cls,
        source: Any,
        *,
        x: Any,
        x_edges: Any,
        y: Any,
        y_edges: Any,
        classes: Any,
        names: Sequence[str] | None = None,
        reference: str | int = "flatten",
        ignore: str | Sequence[str | int] = (),
        outside: Literal["nearest", "zero"] = "nearest",
    ) -> Weighter:
        """Count a source's records in one pass. A column is a variable, or (variable, index, ...).

        `classes` is a variable with a flag for each class, a list of flag columns, or a column of
        class numbers. `reference` is a class, "flatten", or "lowest" of the classes not in
        `ignore`. Records `outside` the edges take the nearest bin's weight, or 0.
        """
        records = fitting.records_of(source)
        names = _default_names(records.schema, classes) if names is None else names
        grid = _Grid(Axis(x, x_edges), Axis(y, y_edges), Classes(classes, names))
        ignore = [ignore] if isinstance(ignore, str) else ignore
        _check_options(grid.classes, reference, ignore, outside)  # Before a long pass.
        if not isinstance(reference, str):
            reference = grid.classes.number(reference)
        return cls(grid, grid.count(records), reference, ignore, outside)

    def _weights(self, columns: Mapping[str, Column], index: Indices) -> Array:
        return self._lookup.take(self._grid.cells(columns, index, self.outside == "nearest"))

    def weighted(self, source: Any, name: str = "weight") -> fitting.DerivedDataSource:
        """The source with each record's weight as a last, float32 variable."""
        view = view_of(source)
        records = _Weighted(view.records, self, name)
        return fitting.DerivedDataSource(source, View(records, view.order), view.order.shuffle)

    def thinned(self, source: Any, seed: int | None = None) -> fitting.DerivedDataSource:
        """The source with each record kept with its weight as the probability, in one pass.

        The choice depends on `seed`, by default the source's, and is the same behind any cache.
        It takes 8 bytes for each record that is kept.
        """
        view = view_of(source)
        if view.order.peers.world > 1:
            raise ArgumentError("thin a source before for_rank, or ranks would fall out of step")
        if view.order.draws:
            raise ArgumentError("a mix has other records in each epoch; thin its sources instead")
        # A record's draw depends on its place in the pinned order, which caches preserve.
        draws = Permutation(_LEVELS, derive("thin", checked_seed(seed, view.order.seed)))
        records, pinned = fitting.epoch_of(view), view.order.pinned
        self._grid.check(records.schema)
        kept = [np.empty(0, np.int64)]
        for index, columns in fitting.passing(records, self._grid.inputs):
            positions = pinned.locate(index) if view.order.stable else index
            kept.append(positions[draws.take(positions) < _LEVELS * self._weights(columns, index)])
        numbers = pinned.take(np.sort(np.concatenate(kept)))
        members = Sorted(numbers) if pinned.counts_to(view.records.size) else Explicit(numbers)
        return fitting.DerivedDataSource(source, view.narrowed(members), view.order.shuffles)

    def plot(
        self, path: str | os.PathLike[str] | None = None, *, labels: tuple[str, str] | None = None
    ) -> Any:
        """A Matplotlib figure of the fitted distributions before and after, saved at `path`."""
        from .plotting import distributions

        axes = self._grid.x, self._grid.y
        titles = labels or [f"{axis.field.name}{list(axis.field.index) or ''}" for axis in axes]
        edges = [(title, axis.edges) for title, axis in zip(titles, axes, strict=True)]
        return distributions(edges, self.names, self.counts, self.counts * self.tables, path)

    def _facts(self) -> dict[str, Any]:
        x, y, classes = self._grid.x, self._grid.y, self._grid.classes
        return {
            "x": {"column": x.field.to_json(), "edges": x.edges.tolist()},
            "y": {"column": y.field.to_json(), "edges": y.edges.tolist()},
            "classes": {"columns": [own.to_json() for own in classes.fields], "names": self.names},
            "reference": self.reference,
            "ignore": self.ignore,
            "outside": self.outside,
            "counts": self.counts.tolist(),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, from which `load` gives exactly the same weights."""
        fitting.save(path, "Weighter", self._facts())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Weighter:
        def build(x: Any, y: Any, classes: Any, **rest: Any) -> Weighter:
            return cls(_Grid(Axis(**x), Axis(**y), Classes(**classes)), **rest)

        return fitting.load(path, "Weighter", build)


def _check_options(classes: Classes, reference: Any, ignore: Sequence[Any], outside: str) -> None:
    if reference in _MODES and reference in classes.names:
        raise ArgumentError(f"reference {reference!r} is both a mode and a class; rename the class")
    for own in [*ignore] if reference in _MODES else [*ignore, reference]:
        classes.number(own)
    if len(ignore) and reference != "lowest":
        raise ArgumentError("ignore= goes with reference='lowest'")
    if outside not in ("nearest", "zero"):
        raise ArgumentError(f"outside must be 'nearest' or 'zero', not {outside!r}")


def _extended(structure: Structure, name: str, number: int) -> Structure:
    if isinstance(structure, dict):
        return structure | {name: number}
    return (
        (structure, number) if isinstance(structure, int) else type(structure)([*structure, number])
    )


class _Weighted(fitting.Derived):
    def __init__(self, inner: Records, weighter: Weighter, name: str) -> None:
        self._weighter, self._name = weighter, name
        variables, structure = inner.schema.variables, inner.schema.structure
        weighter._grid.check(inner.schema)
        if name in inner.schema.names or (isinstance(structure, dict) and name in structure):
            raise ArgumentError(f"the source already has {name!r}; choose another name=")
        structure = _extended(structure, name, len(variables))
        schema = Schema((*variables, Variable(name, _WEIGHT, ())), structure)
        super().__init__(inner, schema, [weighter._facts(), name])

    def _inputs(self, name: str) -> Sequence[str]:
        return self._weighter._grid.inputs if name == self._name else [name]

    def _made(
        self, name: str, inputs: dict[str, Column], index: Indices, request: Request
    ) -> Column:
        if name != self._name:
            return inputs[name]
        return self._weighter._weights(inputs, index).astype(_WEIGHT)
