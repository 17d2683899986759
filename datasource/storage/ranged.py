"""A remote file that can be read like a local one."""

from __future__ import annotations

import gc
import io
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, cast

from ..concurrency import Mutex
from .faults import RemoteError
from .locations import Location
from .temporary import TemporaryFolder

_PAGE = 256 << 10
_PAGES_KEPT = 256


class _Collector:
    """Pauses the garbage collector for as long as any thread asks for that.

    h5py holds its lock while it waits for a read. If fsspec's thread collected an h5py object just
    then, it would wait for that lock, and the read would never end.
    """

    def __init__(self) -> None:
        self._lock, self._pauses, self._was_on = Mutex(), 0, False

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._was_on = self._was_on if self._pauses else gc.isenabled()
            self._pauses += 1
            gc.disable()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if self._was_on and not self._pauses:
                    gc.enable()


_collector = _Collector()


class _Reader(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self._size - self._position))
        target[:count] = self._read(self._position, self._position + count)
        self._position += count
        return count


class RemoteFile:
    """One version of a file. If its server ignores ranges, it is copied to a temporary folder."""

    def __init__(self, location: Location) -> None:
        self.location, self._stamp = location, location.stamp()
        self._ranges: bool | None = None if self._stamp.size is not None else False
        self._copy: Path | None = None
        self._lock = Mutex()
        self.version = self._stamp.version
        self.size = self._stamp.size or 0
        if self._stamp.size is None and (copy := self._local()):
            self.size = copy.stat().st_size

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy": None}

    def changed(self) -> bool:
        return self.location.stamp() != self._stamp

    def _local(self) -> Path | None:
        with self._lock:
            if self._ranges is None:
                self._ranges = self.location.serves_ranges()
            if not (self._ranges or self._copy):
                folder = TemporaryFolder()
                weakref.finalize(self, folder.remove)
                self.location.save(folder.path / "copy")
                self._copy = folder.path / "copy"
            return self._copy

    def read(self, start: int, end: int) -> bytes:
        """Exactly these bytes. Whether they are this version's is for `changed` to say."""
        if start == end:
            return b""
        if copy := self._local():
            with copy.open("rb") as file:
                file.seek(start)
                data = file.read(end - start)
        else:
            data = self.location.read_range(start, end)
        if len(data) != end - start:
            raise RemoteError(f"{self.location}: it has changed since it was opened")
        return data

    def _read_paged(self, page: int, start: int, end: int) -> bytes:
        """Headers are read in many small pieces, and again each time that the file is opened."""
        if end - start > page or start == end or self._local():
            return self.read(start, end)
        firsts = range(start - start % page, end, page)
        data = b"".join(_page(self, first, min(first + page, self.size)) for first in firsts)
        return data[start - firsts[0] : end - firsts[0]]

    @contextmanager
    def open(self, page: int = _PAGE) -> Iterator[BinaryIO]:
        """A file object that fetches only the pages that are read."""
        reader = _Reader(lambda start, end: self._read_paged(page, start, end), self.size)
        with _collector.paused(), reader:
            yield cast(BinaryIO, reader)


@lru_cache(_PAGES_KEPT)
def _page(file: RemoteFile, start: int, end: int) -> bytes:
    return file.read(start, end)
