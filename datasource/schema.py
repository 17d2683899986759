"""What a record consists of: named variables, and the tuples and dicts around them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .columns import TEXT, Column, Ragged
from .errors import ArgumentError, DataSourceError

Structure = Any
"""A variable's number, or a tuple, list or dict of structures."""


class Variable(NamedTuple):
    """`shape` has None on axes known to vary. For user code it is the first record's."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    def empty(self) -> Column:
        """A column of no records."""
        if self.dtype == TEXT:
            return Ragged.joined(np.empty(0, np.uint8), np.empty((0, 1), np.int64), TEXT)
        return np.empty((0, *(length or 0 for length in self.shape)), self.dtype)

    def matches(self, other: Variable) -> bool:
        """Whether both can be one variable: only lengths and string widths may differ."""
        strings = self.dtype.kind in "US" and self.dtype.kind == other.dtype.kind
        return (strings or self.dtype == other.dtype) and len(self.shape) == len(other.shape)

    def joined(self, other: Variable) -> Variable:
        """The variable that covers this one and a matching one."""
        shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape, strict=True))
        return Variable(self.name, max(self.dtype, other.dtype, key=lambda d: d.itemsize), shape)

    def __str__(self) -> str:
        return "text" if self.dtype == TEXT else f"{self.dtype} of shape {self.shape}"


def dtype_to_json(dtype: np.dtype[Any]) -> str:
    if dtype == TEXT:
        return "text"
    text = repr(np.lib.format.dtype_to_descr(dtype))
    if dtype_from_json(text) != dtype:
        raise DataSourceError(f"dtype {dtype} cannot be stored; view it as one of NumPy's own")
    return text


def dtype_from_json(text: str) -> np.dtype[Any]:
    if text == "text":
        return TEXT
    dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(ast.literal_eval(text))
    if dtype.hasobject or dtype.shape:
        raise ValueError(f"dtype {dtype} is not plain data")
    return dtype


def children(node: Any) -> Iterator[tuple[Any, Any]]:
    """The keys and members of a tuple, list or dict."""
    return iter(node.items()) if isinstance(node, Mapping) else enumerate(node)


def _structure_to_json(node: Structure) -> Any:
    if isinstance(node, int):
        return node
    return {type(node).__name__: [[key, _structure_to_json(sub)] for key, sub in children(node)]}


def _structure_from_json(data: Any, count: int) -> Structure:
    if isinstance(data, int):
        return range(count)[data]
    ((kind, items),) = data.items()
    members = {key: _structure_from_json(sub, count) for key, sub in items}
    return members if kind == "dict" else {"tuple": tuple, "list": list}[kind](members.values())


def _builder(node: Structure) -> Callable[[Sequence[Any]], Any]:
    if isinstance(node, int):
        return lambda values: values[node]
    keys = [key for key, _ in children(node)]
    if [sub for _, sub in children(node)] == list(range(len(node))):
        if isinstance(node, dict):
            return lambda values: dict(zip(keys, values, strict=False))
        return lambda values: type(node)(values[: len(node)])
    builders = [_builder(sub) for _, sub in children(node)]
    if isinstance(node, dict):
        return lambda values: {k: build(values) for k, build in zip(keys, builders, strict=True)}
    return lambda values: type(node)([build(values) for build in builders])


def _leaves(node: Structure, record: Any, out: list[Any], path: tuple[Any, ...] = ()) -> None:
    if isinstance(node, int):
        out.append(record)
        return
    kind = Mapping if isinstance(node, dict) else (tuple, list)
    if not isinstance(record, kind) or len(record) != len(node):
        found = f"{len(record)} fields" if isinstance(record, kind) else type(record).__name__
        where = f" in {''.join(f'[{key!r}]' for key in path)}" if path else ""
        advice = "; store a varying list of dicts as JSON text" * isinstance(node, list)
        expected = f"a {type(node).__name__} of {len(node)} fields"
        raise ValueError(f"expected {expected}{where}, found {found}{advice}")
    for key, sub in children(node):
        if isinstance(sub, int):
            out.append(record[key])
        else:
            _leaves(sub, record[key], out, (*path, key))


def _pruned(node: Structure, numbers: Mapping[int, int]) -> Structure | None:
    if isinstance(node, int):
        return numbers.get(node)
    kept = {k: new for k, sub in children(node) if (new := _pruned(sub, numbers)) is not None}
    return (kept if isinstance(node, dict) else type(node)(kept.values())) or None


@dataclass(frozen=True)
class Schema:
    """Variables are numbered in the order in which `structure` lists them."""

    variables: tuple[Variable, ...]
    structure: Structure

    @classmethod
    def flat(cls, variables: Sequence[Variable]) -> Schema:
        """Records that are plain tuples."""
        return cls(tuple(variables), tuple(range(len(variables))))

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise DataSourceError(f"variables must have different names, not {self.names}")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    @cached_property
    def is_flat(self) -> bool:
        return bool(self.structure == tuple(range(len(self.variables))))

    def number(self, name: str) -> int:
        if name not in self.names:
            raise ArgumentError(f"there is no variable {name!r}; the variables are {self.names}")
        return self.names.index(name)

    def builder(self) -> Callable[[Sequence[Any]], Any]:
        """A function from one value for each variable to a record or batch."""
        return tuple if self.is_flat else _builder(self.structure)

    def leaves(self, record: Any) -> Sequence[Any]:
        """A record's value for each variable."""
        if self.is_flat and type(record) is tuple and len(record) == len(self.variables):
            return record
        values: list[Any] = []
        _leaves(self.structure, record, values)
        return values

    def select(self, numbers: Sequence[int]) -> Schema:
        """Only some variables. A plain tuple takes their order; other structures keep their own."""
        variables = tuple(self.variables[number] for number in numbers)
        if self.is_flat:
            return Schema.flat(variables)
        return Schema(variables, _pruned(self.structure, {n: i for i, n in enumerate(numbers)}))

    def with_variables(self, variables: Sequence[Variable]) -> Schema:
        return replace(self, variables=tuple(variables))

    def to_json(self) -> dict[str, Any]:
        variables = [[v.name, dtype_to_json(v.dtype), list(v.shape)] for v in self.variables]
        return {"variables": variables, "structure": _structure_to_json(self.structure)}

    def identity(self) -> list[Any]:
        """What stays the same from one reading of a source to the next."""
        kinds = [v.dtype.kind if v.dtype.kind in "US" else str(v.dtype) for v in self.variables]
        return [list(self.names), kinds, _structure_to_json(self.structure)]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Schema:
        variables = [
            Variable(str(n), dtype_from_json(d), tuple(s)) for n, d, s in data["variables"]
        ]
        return cls(tuple(variables), _structure_from_json(data["structure"], len(variables)))
