"""Cells as numbers, and the dtype that holds them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...memory import Array

NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.A | re.I)
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_WITH_COMMA = re.compile(r"[+-]?\d+,\d+(?:e[+-]?\d+)?", re.A | re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:[,.'\s]\d{3})+(?:[.,]\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
_IN_FLOATS_ONLY = b".,eEnN"
_EXACT_IN_FLOAT64 = 2**53
_EXACT_IN_FLOAT32 = 2**24
_MOST_DIGITS = 400


class BadValueError(ValueError):
    """`position` counts through the values that were given, row by row."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


def uses_decimal_comma(cells: Iterable[str]) -> bool:
    """Whether some cell has a comma that cannot be a mark of thousands."""
    return any(_WITH_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def with_point(text: str, decimal: str) -> str:
    """Numbers as Python writes them. A point among decimal commas becomes unreadable."""
    return text.translate(_SWAP_MARKS) if decimal == "," else text


def why_no_number(cell: str, decimal: str) -> str:
    if decimal == "." and _WITH_COMMA.fullmatch(cell):
        return f"the comma in {cell!r:.80} is ambiguous; remove it, or pass decimal=','"
    if decimal == "," and NUMBER.fullmatch(cell):
        return f"{cell!r:.80} has a point, but this file's numbers have decimal commas"
    if _GROUPED.fullmatch(cell):
        return f"{cell!r:.80} has marks between its thousands; save numbers without them"
    return f"{cell!r:.80} is not a number"


def _first(wrong: Array) -> int:
    return int(np.flatnonzero(wrong)[0])


def parse_cells(cells: Sequence[str], decimal: str, dtype: np.dtype[Any] | None) -> Array:
    """Integers if all cells are written as such, and otherwise float64."""
    plain = cells if decimal == "." else [with_point(cell, decimal) for cell in cells]
    if not all(map(NUMBER.fullmatch, plain)):
        odd = next(n for n, cell in enumerate(plain) if not NUMBER.fullmatch(cell))
        raise BadValueError(odd, why_no_number(cells[odd], decimal))
    if all(map(_INTEGER.fullmatch, plain)) and max(map(len, plain)) < _MOST_DIGITS:
        integers = list(map(int, plain))
        wide = np.iinfo(np.uint64 if dtype == np.uint64 else np.int64)
        if wide.min <= min(integers) and max(integers) <= wide.max:
            return np.array(integers, wide.dtype)
    values = np.array(list(map(float, plain)))
    for n in np.flatnonzero(np.abs(values) >= _EXACT_IN_FLOAT64).tolist():
        if np.isinf(values[n]) and plain[n][-1] not in "fFyY":
            raise BadValueError(n, f"{cells[n]!r:.80} is too large for float64")
        if _INTEGER.fullmatch(plain[n]) and (dtype is None or dtype.kind != "f"):
            raise BadValueError(n, inexact(cells[n]))
    return values


def inexact(value: object) -> str:
    return (
        f"the integer {value!s:.80} cannot stay exact among this variable's other values; "
        "choose the variable's dtype with dtypes="
    )


def parse_lines(
    lines: Sequence[str], separator: str, decimal: str, width: int, columns: list[int]
) -> tuple[Array, Array] | None:
    """These columns as float64, and which of them are written as integers throughout.

    Lines come with their ends. None means that they need a closer look, cell by cell.
    """
    text = "".join(lines)
    if '"' in text or decimal == separator:
        return None
    # Nothing is left of an integer's cell, and something of any other number's.
    others = bytes(range(256)).translate(None, _IN_FLOATS_ONLY + f"{separator}\n".encode())
    marks = np.frombuffer(text.encode().translate(None, others), np.uint8)
    ends = np.flatnonzero((marks == ord(separator)) | (marks == ord("\n")))
    if len(ends) != len(lines) * width or (marks[ends[width - 1 :: width]] != ord("\n")).any():
        return None
    if decimal != ".":
        lines = with_point(text, decimal).split("\n")[:-1]
    try:
        values = np.loadtxt(lines, delimiter=separator, comments=None, usecols=columns, ndmin=2)
    except ValueError:
        return None
    integers = (np.diff(ends, prepend=-1) == 1).reshape(-1, width)
    large = np.abs(values) >= _EXACT_IN_FLOAT64
    if large.any() and ((large & integers[:, columns]).any() or np.isinf(values).any()):
        return None
    return values, integers.all(axis=0)[columns]


def fits_float32(values: Array) -> bool:
    """Whether float32 would change no value's whole part, and flush none to zero."""
    sizes = np.abs(values)
    doubtful = values[(sizes > _EXACT_IN_FLOAT32) | (sizes < np.finfo(np.float32).tiny)]
    with np.errstate(over="ignore"):
        return bool((doubtful.astype(np.float32) == doubtful).all())


def check_exact_as_floats(values: Array) -> None:
    if values.dtype.kind == "i":
        wrong = (values > _EXACT_IN_FLOAT64) | (values < -_EXACT_IN_FLOAT64)
        if wrong.any():
            raise BadValueError(_first(wrong), inexact(values.flat[_first(wrong)]))


def cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """Floats may be rounded to a narrower float. Any other change of a value is an error."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    wrong = np.isinf(result) & np.isfinite(values) if dtype.kind == "f" else result != values
    if wrong.any():
        value = values.flat[_first(wrong)]
        raise BadValueError(_first(wrong), f"{value} does not fit into {dtype}")
    return result
