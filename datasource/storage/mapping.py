"""Many files in one range of addresses, so that one NumPy call can gather from all of them."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..memory import memory_at

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs. Python's mmap module cannot place a mapping.
_FAILED = ctypes.c_void_p(-1).value
_MOST_FILES = 28_000  # A file and its gap take two of the 65,530 mappings that Linux allows.
_MOST_BYTES = 1 << 46
_LARGEST_GAP = 32 << 20
_ADVICE_BYTES = 128 << 10  # The kernel ignores what a single piece of advice asks beyond this.

_regions: weakref.WeakSet[_Reservation] = weakref.WeakSet()


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None, use_errno=True)
    extent: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.argtypes = [*extent, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = extent
    libc.madvise.argtypes = [*extent, ctypes.c_int]
    return libc


def _map(address: int | None, size: int, flags: int, descriptor: int) -> int:
    result: int = _libc().mmap(address, size, mmap.PROT_READ, flags, descriptor, 0)
    if result == _FAILED:
        raise OSError(ctypes.get_errno(), f"cannot map it: {os.strerror(ctypes.get_errno())}")
    return result


class _Reservation:
    """Addresses that stay mapped for as long as any array refers to them."""

    def __init__(self, size: int, files: int) -> None:
        self.files = files
        self.address = _map(None, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        weakref.finalize(self, _libc().munmap, self.address, size).atexit = False


def _place(sizes: Sequence[int], anchors: Sequence[int], row_bytes: int) -> list[int]:
    """A page for each file to start on, such that its anchor falls on a whole row if it can."""
    page, starts, reached = mmap.PAGESIZE, [], 0
    common = math.gcd(row_bytes, page)
    period = row_bytes // common
    inverse = pow(page // common, -1, period)
    for size, anchor in zip(sizes, anchors, strict=True):
        if anchor % common == 0 and period * page <= _LARGEST_GAP:
            reached += (-(anchor // common) * inverse - reached) % period
        starts.append(reached * page)
        reached += -(-size // page)
    return starts


class Region:
    """File `n` appears at `starts[n]` of `memory` once `add` has mapped it."""

    def __init__(self, sizes: Sequence[int], anchors: Sequence[int], row_bytes: int) -> None:
        self.starts = np.array(_place(sizes, anchors, row_bytes), np.int64)
        self._sizes = sizes
        size = int(self.starts[-1]) + sizes[-1] + 1
        self._reservation = _Reservation(size, len(sizes))
        self.memory = memory_at(self._reservation.address, size, self._reservation)
        self.mapped = [False] * len(sizes)
        _regions.add(self._reservation)

    @classmethod
    def reserve(cls, sizes: Sequence[int], anchors: Sequence[int], row_bytes: int) -> Region | None:
        """A region for these files, or None where the system cannot map them all."""
        taken = sum(reservation.files for reservation in list(_regions))
        if (
            os.name != "posix"
            or not sizes
            or taken + len(sizes) > _MOST_FILES
            or sum(sizes) > _MOST_BYTES
        ):
            return None
        try:
            return cls(sizes, anchors, max(1, row_bytes))
        except OSError:  # The process has a limit on its address space.
            return None

    def add(self, number: int, descriptor: int) -> None:
        """Map a file. The descriptor may be closed afterwards. Mapping one twice is harmless."""
        if self._sizes[number]:
            address = self._reservation.address + int(self.starts[number])
            _map(address, self._sizes[number], mmap.MAP_SHARED | _MAP_FIXED, descriptor)
        self.mapped[number] = True

    def will_need(self, start: int, size: int) -> None:
        """Have the kernel start reading exactly these bytes."""
        end = self._reservation.address + start + size
        for address in range(end - size - start % mmap.PAGESIZE, end, _ADVICE_BYTES):
            _libc().madvise(address, min(_ADVICE_BYTES, end - address), mmap.MADV_WILLNEED)
