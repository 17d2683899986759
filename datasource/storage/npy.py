"""The `.npy` chunk format: one NumPy array after another."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..memory import Array, as_bytes
from .chunks import Header
from .framing import Framed

_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 16
_PAGE = 4096
_GUARD = "variable-length data: open this cache with datasource"
_COMPRESSED = "compressed data: open this cache with datasource"


def _header(descr: Any, shape: tuple[int, ...], position: int, alignment: int) -> bytes:
    """A header to write at `position`, padded so that the data after it is aligned."""
    text = f"{{'descr': {descr!a}, 'fortran_order': False, 'shape': {shape}, }}".encode()
    version, width = (1, 2) if len(text) < _LONGEST_HEADER - 2 * _PAGE else (2, 4)
    text += b" " * (-(position + len(_MAGIC) + 2 + width + len(text) + 1) % alignment) + b"\n"
    return _MAGIC + bytes([version, 0]) + len(text).to_bytes(width, "little") + text


def write(
    path: Path, variables: Sequence[tuple[str, Sequence[Array]]], guard: str = ""
) -> list[int]:
    """Write each variable's one or two arrays. Returns where each array's data begins."""
    starts = []
    with path.open("wb") as file:
        if guard or any(len(arrays) > 1 for _, arrays in variables):
            # np.load, and so nnabla, stops here and says why.
            file.write(_header(guard or _GUARD, (), 0, 64))
        for array in (array for _, arrays in variables for array in arrays):
            # With this alignment the file can be mapped so that its rows join other files' rows.
            alignment = max(64, math.gcd(array[:1].nbytes or 1, _PAGE))
            descr = np.lib.format.dtype_to_descr(array.dtype)
            file.write(_header(descr, array.shape, file.tell(), alignment))
            starts.append(file.tell())
            file.write(as_bytes(array).data)
    return starts


def write_compressed(
    path: Path, variables: Sequence[tuple[str, Sequence[Framed]]]
) -> list[list[int]]:
    """Write each array's frames as one array of bytes. Returns where each frame begins."""
    arrays = [array for _, own in variables for array in own]
    starts = write(path, [("", [array.joined() for array in arrays])], _COMPRESSED)
    return [array.starts_from(start) for array, start in zip(arrays, starts, strict=True)]


@lru_cache(maxsize=64)
def _parse(text: bytes) -> tuple[np.dtype[Any], tuple[int, ...]]:
    try:
        fields = ast.literal_eval(text.decode())
        if fields["descr"] in (_GUARD, _COMPRESSED):
            kind = fields["descr"].partition(":")[0]
            raise ValueError(f"it holds {kind}, which needs its cache's manifest")
        dtype, shape = np.lib.format.descr_to_dtype(fields["descr"]), tuple(fields["shape"])
        by_columns = fields["fortran_order"]
    except (SyntaxError, TypeError, LookupError, MemoryError, RecursionError) as error:
        raise ValueError("an array's header is malformed") from error
    if dtype.hasobject:
        raise ValueError(
            "it holds Python objects, which only pickle could read; since that can run any code, "
            "rebuild the cache from its source"
        )
    if not shape or dtype.shape or not all(type(n) is int and 0 <= n < 1 << 62 for n in shape):
        raise ValueError(f"an array has the shape {shape}")
    if by_columns and sum(length > 1 for length in shape) > 1:
        raise ValueError("an array is in Fortran order; rebuild the cache from its source")
    return dtype, shape


def read_headers(file: BinaryIO, size: int) -> list[Header]:
    """Describe each array in a file of `size` bytes, or raise ValueError. No data is read."""
    headers, position = [], 0
    while position < size:
        file.seek(position)
        start = file.read(len(_MAGIC) + 2)
        if start[:-2] != _MAGIC or start[-2] not in (1, 2, 3):
            raise ValueError(f"no .npy array begins at byte {position}")
        length = int.from_bytes(file.read(2 if start[-2] == 1 else 4), "little")
        if length > min(_LONGEST_HEADER, size - position):
            raise ValueError(f"a header claims to be {length} bytes long")
        dtype, shape = _parse(file.read(length))
        headers.append(Header(dtype, shape, file.tell()))
        position = file.tell() + dtype.itemsize * math.prod(shape)
        if position > size:
            raise ValueError(f"its headers claim {position} bytes, but it has {size}")
    return headers
