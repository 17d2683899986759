"""Many files in one range of addresses, so that one NumPy call can gather from all of them."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ..concurrency import Mutex
from ..memory import memory_at

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs. Python's mmap module cannot place a mapping.
_FAILED = ctypes.c_void_p(-1).value
_MOST_FILES = 28_000  # A file and its gap take two of the 65,530 mappings that Linux allows.
_MOST_BYTES = 1 << 46
_LARGEST_GAP = 1 << 30
_HUGE_PAGE = 2 << 20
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


def _disk_faults() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_majflt


class _Reservation:
    """Addresses that stay mapped for as long as any array refers to them."""

    def __init__(self, size: int, files: int) -> None:
        self.files = files
        start = _map(None, size + _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        weakref.finalize(self, _libc().munmap, start, size + _HUGE_PAGE).atexit = False
        self.address = start + -start % _HUGE_PAGE


def _place(sizes: Sequence[int], anchors: Sequence[int], row_bytes: int, page: int) -> list[int]:
    """A page for each file to start on, such that the anchors are whole rows apart."""
    starts, reached = [], 0
    common = math.gcd(row_bytes, page)
    period = row_bytes // common
    inverse = pow(page // common, -1, period)
    for size, anchor in zip(sizes, anchors, strict=True):
        reached += ((anchors[0] - anchor) // common * inverse - reached) % period
        starts.append(reached * page)
        reached += -(-size // page)
    return starts


def _aligns(anchors: Sequence[int], row_bytes: int, page: int) -> bool:
    """Whether files that start on such pages can have all their anchors whole rows apart."""
    common = math.gcd(row_bytes, page)
    suits = all((anchor - anchors[0]) % common == 0 for anchor in anchors)
    return suits and row_bytes // common * page <= _LARGEST_GAP


def _placings(sizes: Sequence[int], anchors: Sequence[int], row_bytes: int) -> Iterator[list[int]]:
    """Where the files could start, from the fastest way to the one that takes fewest addresses.

    Huge pages make faults and TLB misses rare, but aligned rows matter more.
    """
    huge, small = (_aligns(anchors, row_bytes, page) for page in (_HUGE_PAGE, mmap.PAGESIZE))
    if max(sizes) >= _HUGE_PAGE and (huge or not small):
        yield _place(sizes, anchors, row_bytes if huge else 1, _HUGE_PAGE)
    if small:
        yield _place(sizes, anchors, row_bytes, mmap.PAGESIZE)
    yield _place(sizes, anchors, 1, mmap.PAGESIZE)


class Region:
    """File `n` appears at `starts[n]` of `memory` once `add` has mapped it."""

    def __init__(self, sizes: Sequence[int], starts: Sequence[int]) -> None:
        self.starts, self._sizes = np.array(starts, np.int64), sizes
        size = starts[-1] + sizes[-1] + 1
        self._reservation = _Reservation(size, len(sizes))
        self.memory = memory_at(self._reservation.address, size, self._reservation)
        self.mapped = [False] * len(sizes)
        self.mapping = Mutex()
        self._faults = _disk_faults()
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
        for starts in _placings(sizes, anchors, max(1, row_bytes)):
            with suppress(OSError):  # The process may have a limit on its address space.
                return cls(sizes, starts)
        return None

    def add(self, number: int, descriptor: int) -> None:
        """Map a file. The descriptor may be closed afterwards. Mapping one twice is harmless."""
        if self._sizes[number]:
            address = self._reservation.address + int(self.starts[number])
            _map(address, self._sizes[number], mmap.MAP_SHARED | _MAP_FIXED, descriptor)
            # If the file is not in the page cache, this makes the region `cold`.
            self.memory[int(self.starts[number]) + self._sizes[number] // 2]
        self.mapped[number] = True

    @property
    def cold(self) -> bool:
        """Whether this process has had to wait for a disk since. Until then, advice is wasted."""
        return _disk_faults() != self._faults

    def will_need(self, start: int, size: int) -> None:
        """Have the kernel start reading exactly these bytes."""
        if not self.cold:
            return
        end = self._reservation.address + start + size
        for address in range(end - size - start % mmap.PAGESIZE, end, _ADVICE_BYTES):
            _libc().madvise(address, min(_ADVICE_BYTES, end - address), mmap.MADV_WILLNEED)
