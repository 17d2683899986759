"""Raw bytes: views by address, vectorised copies and recycled buffers."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Indices = NDArray[np.int64]
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]
Rows = tuple[Array, Indices]
"""Some memory, and the byte at which each of some equally long rows begins in it."""

_LONG_RUN = 1 << 14  # From here on a Python loop costs less than a second copy.
_SIZE_CLASSES = np.frexp(np.arange(_LONG_RUN + 1))[1].astype(np.uint8)  # Each size's bit length.
_CLASSES = np.arange(_LONG_RUN.bit_length() + 1, dtype=np.uint8)
_WIDTHS = 1 << _CLASSES.astype(np.int64) >> 1
_WORTH_RECYCLING = 1 << 17
_SPARE_BUFFERS = 8
_ALIGNMENT = 64


def as_bytes(array: Array) -> Array:
    """An array's bytes in C order, without a copy if it is contiguous."""
    if not array.nbytes:
        return np.empty(0, np.uint8)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def as_array(memory: Any, dtype: np.dtype[Any], shape: tuple[int, ...], offset: int = 0) -> Array:
    """View bytes as an array, which may be empty."""
    return np.ndarray(shape, dtype, memory, offset)


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


class _Stretch:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }


def memory_at(address: int, size: int, owner: object) -> Array:
    """Read-only bytes at an address, which keep `owner` alive. Touch only what `owner` holds."""
    return np.asarray(_Stretch(address, size, owner))


def spanning(memories: Sequence[Array]) -> tuple[Array, Indices]:
    """One address range around several byte arrays, and where each begins in it."""
    addresses = np.array([address_of(memory) for memory in memories], np.int64)
    low = int(addresses.min())
    high = int((addresses + [len(memory) for memory in memories]).max())
    return memory_at(low, high - low, memories), addresses - low


def _windows(memory: Array, width: int) -> Array:
    """Every run of `width` bytes as one item, so that indexing by address copies whole runs."""
    return np.ndarray((len(memory) - width + 1,), f"V{width}", memory, strides=(1,))


def gather(
    memory: Array,
    starts: Indices,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    allocate: Allocate = np.empty,
) -> Array:
    """Copy equally shaped rows from any byte offsets into one array."""
    width = dtype.itemsize * math.prod(shape)
    shape = (len(starts), *shape)
    if not width or not len(starts):
        return np.empty(shape, dtype)
    if width < _LONG_RUN:
        return as_array(_windows(memory, width)[starts], dtype, shape)
    out = allocate(shape, dtype)
    for row, start in zip(as_bytes(out).reshape(-1, width), starts.tolist(), strict=True):
        row[:] = memory[start : start + width]
    return out


def rows_of(arrays: Sequence[Any], index: Indices) -> list[Rows] | None:
    """Where these rows of each array lie, if all of them are contiguous arrays."""
    if not all(isinstance(array, np.ndarray) and array.flags.c_contiguous for array in arrays):
        return None
    return [(as_bytes(array), index * array[:1].nbytes) for array in arrays]


def take(rows: Array, index: Indices, allocate: Allocate = np.empty) -> Array:
    """`rows[index]` for numbers known to be in range, in one call that releases the GIL."""
    if not (rows.flags.c_contiguous and rows.flags.aligned):
        return np.ascontiguousarray(rows[index])  # ndarray.take would first copy all the rows.
    out = allocate((len(index), *rows.shape[1:]), rows.dtype)
    return rows.take(index, axis=0, out=out, mode="clip")


def copy_runs(target: Array, to: Indices, memory: Array, starts: Indices, sizes: Indices) -> None:
    """Copy runs of bytes of any lengths, with no Python step for each short one.

    A run whose length lies between two powers of two is covered by a head and a
    tail of the lower power, so all such runs move in one gather and one scatter.
    """
    classes = _SIZE_CLASSES.take(sizes, mode="clip")
    order = np.argsort(classes, kind="stable")
    classes = classes.take(order)
    ends = classes.searchsorted(_CLASSES, "right").tolist()
    rest = sizes.take(order) - _WIDTHS.take(classes)
    # A head and its tail overlap, so they follow one another while they are in the CPU's cache.
    heads, places = starts.take(order).repeat(2), to.take(order).repeat(2)
    heads[1::2] += rest
    places[1::2] += rest
    for exponent, (first, end) in enumerate(pairwise(ends[:-1])):
        if first < end:
            source, destination = _windows(memory, 1 << exponent), _windows(target, 1 << exponent)
            destination[places[2 * first : 2 * end]] = source[heads[2 * first : 2 * end]]
    if len(long := order[ends[-2] :]):
        for head, place, size in np.stack([starts[long], to[long], sizes[long]], axis=1).tolist():
            target[place : place + size] = memory[head : head + size]


def offsets(sizes: Any) -> Indices:
    """Where each of some consecutive runs begins, and last where they all end."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


class BufferPool:
    """Hands out arrays, and reuses their memory once the last view of one is gone."""

    def __init__(self) -> None:
        self._spare: defaultdict[int, deque[Array]] = defaultdict(
            lambda: deque(maxlen=_SPARE_BUFFERS)
        )

    def __reduce__(self) -> tuple[type[BufferPool], tuple[()]]:
        return BufferPool, ()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = dtype.itemsize * math.prod(shape)
        if size < _WORTH_RECYCLING:
            return np.empty(shape, dtype)
        capacity = 1 << (size - 1).bit_length()  # Pages that are never touched cost nothing.
        spare = self._spare[capacity]
        try:
            buffer = spare.pop()
        except IndexError:
            buffer = np.empty(capacity + _ALIGNMENT, np.uint8)
            buffer = buffer[-address_of(buffer) % _ALIGNMENT :]
        # The memoryview makes `lent`, and not `buffer`, the base of every later view.
        lent = np.frombuffer(buffer.data, np.uint8, size)
        weakref.finalize(lent, spare.append, buffer).atexit = False
        return lent.view(dtype).reshape(shape)
