"""From Python values to columns: what each value becomes, and which may share a variable."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .columns import TEXT, Column, Ragged, encode_text
from .memory import Array, as_array
from .schema import Structure, Variable, children

_NUMBERS = (int, float, complex, np.number, np.bool_)
_SCALARS: dict[np.dtype[Any], tuple[type, Callable[[Any], bytes]]] = {
    np.dtype(np.int64): (int, struct.Struct("=q").pack),
    np.dtype(np.float64): (float, struct.Struct("=d").pack),
    np.dtype(np.bool_): (bool, struct.Struct("=?").pack),
}


def _is_text(value: Any) -> bool:
    return value is None or isinstance(value, (str, bytes, bytearray))


def _is_array_like(values: list[Any]) -> bool:
    if all(isinstance(value, list) for value in values):
        return all(map(_is_array_like, values))
    return any(all(isinstance(value, kind) for value in values) for kind in (_NUMBERS, str))


def find_structure(record: Any) -> tuple[Structure, list[str]]:
    """A record's tuples and dicts, and names for the values in them."""
    names: list[str] = []

    def visit(node: Any, path: tuple[str, ...]) -> Structure:
        nested = isinstance(node, list) and not _is_array_like(node)
        if not nested and not isinstance(node, (tuple, Mapping)):
            names.append(".".join(path) if path else "x0")
            return len(names) - 1
        if not isinstance(node, Mapping):
            members = [
                visit(sub, (*path, f"{i}" if path else f"x{i}")) for i, sub in children(node)
            ]
            return members if nested else tuple(members)
        if not all(isinstance(key, (str, int)) for key in node):
            raise TypeError(f"keys must be strings or integers, not {list(node)}")
        return {key: visit(sub, (*path, str(key))) for key, sub in node.items()}

    return visit(record, ()), names


def to_array(value: Any) -> Array:
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError("a masked array would lose its mask; return its data and its mask")
    if hasattr(value, "bfloat16") and str(value.dtype) == "torch.bfloat16":
        raise TypeError("NumPy has no bfloat16; return tensor.float()")
    array = np.asarray(value, np.int64 if is_untyped(value) else None)
    if array.dtype.hasobject and array.size and _only(str, array.tolist()):
        return array.astype(str)
    if array.dtype.hasobject:
        kind = type(value).__name__ + " of objects" * isinstance(value, (list, np.ndarray))
        raise TypeError(f"this {kind} is neither numbers, str, bytes nor None")
    if type(value) is list and array.dtype.kind == "U" and not _only((str, np.ndarray), value):
        raise TypeError("this list mixes strings with other values")
    if type(value) in (int, list) and array.dtype.kind in "uf" and _only(int, value):
        return np.asarray(value, np.int64)  # It raises for what does not fit.
    return array


def _only(kind: type | tuple[type, ...], value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(_only(kind, member) for member in value)
    return isinstance(value, kind)


def is_untyped(value: Any) -> bool:
    """Whether a value is an empty list, which fits any dtype."""
    return isinstance(value, (list, tuple)) and not value


def variable_for(name: str, value: Any) -> Variable:
    if _is_text(value):
        return Variable(name, TEXT, ())
    array = to_array(value)
    return Variable(name, array.dtype, array.shape)


def conform(variable: Variable, value: Any) -> Any:
    """`value` as an array or text that fits `variable`. It may share the value's memory."""
    if _is_text(value):
        found, result = Variable(variable.name, TEXT, ()), value
    else:
        result = to_array(value)
        if is_untyped(value) and variable.shape:
            return np.empty((0, *(length or 0 for length in variable.shape[1:])), variable.dtype)
        if variable.dtype.kind == "f" and result.dtype.kind == "i" and _only(int, value):
            with np.errstate(over="ignore"):
                floats = result.astype(variable.dtype)
            if floats.tolist() != result.tolist():
                raise ValueError(f"{value} does not fit exactly into {variable.dtype}")
            result = floats
        found = Variable(variable.name, result.dtype, result.shape)
    if not variable.matches(found):
        raise ValueError(
            f"it is {None if value is None else found}, but was {variable} in the first record"
            + '; give all images one mode, as with .convert("RGB")' * hasattr(value, "getbands")
        )
    return result


def own_value(variable: Variable, value: Any) -> Any:
    """A copy of one value, as a cache would give it back."""
    kind, (_, dtype, shape) = type(value), variable
    if kind is np.ndarray and value.dtype == dtype and value.ndim == len(shape) > 0:
        return value.copy()
    if not shape and dtype in _SCALARS and kind in (dtype.type, _SCALARS[dtype][0]):
        return dtype.type(value)
    value = conform(variable, value)
    if dtype == TEXT:
        return bytes(value) if isinstance(value, bytearray) else value
    return value.copy()[()]


class Stack:
    """Collects one variable's values. Each is copied as it arrives."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self._dtype = variable.dtype
        self._ndim = len(variable.shape)
        self._data = bytearray()
        self._shapes: list[tuple[int, ...]] = []
        unusual: tuple[type | None, Callable[[Any], bytes]] = (None, bytes)
        self._scalar, self._pack = unusual if self._ndim else _SCALARS.get(self._dtype, unusual)
        self._arrays = () if self._dtype.kind in "OUS" else (np.ndarray, self._dtype.type)

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is self._scalar:
            self._data += self._pack(value)
            self._shapes.append(())
        elif kind in self._arrays and value.dtype == self._dtype and value.ndim == self._ndim:
            self._data += value.tobytes()
            self._shapes.append(value.shape)
        elif self._dtype == TEXT:
            encoded = encode_text(value if kind is str else conform(self.variable, value))
            self._data += encoded
            self._shapes.append((len(encoded),))
        else:
            self._add_converted(conform(self.variable, value))

    def _add_converted(self, array: Array) -> None:
        if array.dtype.itemsize > self._dtype.itemsize:  # Only strings differ in width.
            held = np.frombuffer(self._data, self._dtype).astype(array.dtype)
            self._data, self._dtype = bytearray(held.tobytes()), array.dtype
        self._data += array.astype(self._dtype, copy=False).tobytes()
        self._shapes.append(array.shape)

    def column(self) -> Column:
        shapes = self._shapes
        if not shapes:
            return self.variable.empty()
        if self._dtype != TEXT and shapes.count(shapes[0]) == len(shapes):
            return as_array(self._data, self._dtype, (len(shapes), *shapes[0]))
        data = np.frombuffer(self._data, np.uint8)
        return Ragged.joined(data, np.array(shapes, np.int64), self._dtype)


def first_typed(values: Sequence[Any]) -> Any:
    """The value that decides a variable's dtype."""
    return next((value for value in values if not is_untyped(value)), values[0])
