"""Opening chunk files, with the checks that tell a damaged one."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import DamagedCacheError, DataSourceWithFileCacheError
from ..hashing import checksum
from ..memory import Array
from .chunks import Chunk

_SHARE_FOR_CHECKS = 0.02


class ChunkFiles:
    """The files of some chunks in a local folder. None stays open."""

    def __init__(self, folder: Path, chunks: Sequence[Chunk]) -> None:
        self.folder, self.chunks = folder, chunks
        self._rest_checked = [chunk.rest is None for chunk in chunks]
        self._paths = [os.path.join(folder, chunk.name) for chunk in chunks]
        self._next_check = 0.0

    def path(self, number: int) -> str:
        return self._paths[number]

    def damaged(self, number: int, problem: str) -> DamagedCacheError:
        return DamagedCacheError(self.path(number), problem, number)

    @contextmanager
    def _reporting(self, number: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(number, error) from error

    def _failure(self, number: int, error: OSError) -> DataSourceWithFileCacheError:
        if isinstance(error, FileNotFoundError):
            return self.damaged(number, "the file is missing")
        return DataSourceWithFileCacheError(f"{self.path(number)}: {error.strerror or error}")

    def _compare(self, number: int, size: int, mtime: int) -> None:
        chunk = self.chunks[number]
        if size != chunk.size:
            raise self.damaged(number, f"it has {size} bytes instead of {chunk.size}")
        if chunk.mtime not in (None, mtime):
            raise self.damaged(number, "it has changed since it was opened")

    def check(self, number: int) -> None:
        """Check that the file is there and has its size."""
        try:
            status = os.stat(self.path(number))
        except OSError as error:
            raise self._failure(number, error) from error
        self._compare(number, status.st_size, status.st_mtime_ns)

    def check_all(self) -> None:
        start = time.perf_counter()
        for number in range(len(self.chunks)):
            self.check(number)
        self._next_check = start + (time.perf_counter() - start) / _SHARE_FOR_CHECKS

    def check_now_and_then(self) -> None:
        """Touching a mapped file that was cut short kills the process, so look often."""
        if time.perf_counter() > (due := self._next_check):
            self._next_check = math.inf  # Other threads need not do it too.
            try:
                self.check_all()
            except BaseException:
                self._next_check = due
                raise

    @contextmanager
    def open(self, number: int) -> Iterator[BinaryIO]:
        """The file, once its size and all its bytes outside blocks have been checked."""
        with self._reporting(number), open(self.path(number), "rb") as file:
            status = os.fstat(file.fileno())
            self._compare(number, status.st_size, status.st_mtime_ns)
            if not self._rest_checked[number]:
                self._check_rest(number, file)
                self._rest_checked[number] = True
            yield file

    def _check_rest(self, number: int, file: BinaryIO) -> None:
        chunk = self.chunks[number]
        if chunk.rest is not None and chunk.rest_checksum(file) != chunk.rest:
            raise self.damaged(number, "its headers do not match their checksum")

    def read(self, number: int, offset: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        with self.open(number) as file:
            file.seek(offset)
            if file.readinto(data.data) != size:  # type: ignore[attr-defined]
                raise self.damaged(number, "it was cut short while it was being read")
        return data

    def verify(self, number: int) -> None:
        """Read a whole file, and check every checksum that it has."""
        with self.open(number) as file:
            self._verify_blocks(number, file)

    def _verify_blocks(self, number: int, file: BinaryIO) -> None:
        for frames in (span.frames for span in self.chunks[number].spans()):
            for block, (start, size) in enumerate(zip(frames.starts, frames.lengths, strict=True)):
                file.seek(start)
                data = file.read(size)
                if frames.checksums:
                    expected = int(frames.checksums[16 * block : 16 * block + 16], 16)
                    self.match(number, start, data, expected)

    def match(self, number: int, start: int, data: Array | bytes, expected: int) -> None:
        """Check a block against its checksum."""
        if checksum(data) != expected:
            problem = f"bytes {start} to {start + len(data)} do not match their checksum"
            raise self.damaged(number, problem)
