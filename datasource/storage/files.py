"""Opening chunk files, with the checks that tell a damaged one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import DamagedCacheError, DataSourceWithFileCacheError
from ..hashing import checksum
from ..memory import Array
from .chunks import Chunk


class ChunkFiles:
    """The files of some chunks in a local folder. None stays open."""

    def __init__(self, folder: Path, chunks: Sequence[Chunk]) -> None:
        self.folder, self.chunks = folder, chunks
        self._rest_checked = [chunk.rest is None for chunk in chunks]

    def path(self, number: int) -> str:
        return os.path.join(self.folder, self.chunks[number].name)

    def damaged(self, number: int, problem: str) -> DamagedCacheError:
        return DamagedCacheError(self.path(number), problem, number)

    @contextmanager
    def _reporting(self, number: int) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self.damaged(number, "the file is missing") from None
        except OSError as error:
            problem = f"{self.path(number)}: {error.strerror or error}"
            raise DataSourceWithFileCacheError(problem) from error

    def _compare(self, number: int, size: int, mtime: int) -> None:
        chunk = self.chunks[number]
        if size != chunk.size:
            raise self.damaged(number, f"it has {size} bytes instead of {chunk.size}")
        if chunk.mtime not in (None, mtime):
            raise self.damaged(number, "it has changed since it was opened")

    def check(self, number: int) -> None:
        """Check that the file is there and has its size."""
        with self._reporting(number):
            status = os.stat(self.path(number))
        self._compare(number, status.st_size, status.st_mtime_ns)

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

    def damage(self) -> Iterator[DamagedCacheError]:
        """Read every byte, and yield what is wrong with each damaged chunk."""
        for number in range(len(self.chunks)):
            try:
                self.verify(number)
            except DamagedCacheError as error:
                yield error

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
