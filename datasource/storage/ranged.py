"""A remote file that can be read like a local one."""

from __future__ import annotations

import io
import os
from typing import Any, BinaryIO, cast

from .faults import RemoteError
from .locations import Location, Stamp

_BUFFER = 1 << 16


class _RangedFile(io.RawIOBase):
    def __init__(self, location: Location, size: int | None) -> None:
        self._location, self._position = location, 0
        self._whole = location.read_bytes() if size is None else None
        self._size = len(self._whole or b"") if size is None else size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def _bytes(self, start: int, end: int) -> bytes:
        if self._whole is None:
            data = self._location.read_range(start, end)
            if len(data) == end - start:
                return data
            if len(data) != self._size:
                raise RemoteError(f"{self._location}: it has changed since it was opened")
            self._whole = data  # The server ignores ranges, so ask it only once.
        return self._whole[start:end]

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self._size - self._position))
        if count:
            target[:count] = self._bytes(self._position, self._position + count)
            self._position += count
        return count


def open_ranged(location: Location, stamp: Stamp) -> BinaryIO:
    """A file that fetches only what is read of it. It holds no connection."""
    return cast(BinaryIO, io.BufferedReader(_RangedFile(location, stamp.size), _BUFFER))
