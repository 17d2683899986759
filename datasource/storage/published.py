"""What a folder at a URL or a slow path publishes, and whether it still does."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..configuration import config
from ..errors import ClosedError, DamagedCacheError
from ..hashing import checksum
from ..memory import Array
from ..schema import Schema
from .chunks import Chunk
from .directory import Directory
from .faults import MissingError, RemoteError
from .fetchers import in_parallel
from .files import ChunkFiles
from .foreign import describe_foreign
from .index import Rows, build_named_by, parse_index
from .locations import Location, is_url
from .locks import FileLock
from .manifest import Manifest
from .naming import INDEX, manifest_name


class RemoteFiles(ChunkFiles):
    """The files of some chunks, each read of which is a request."""

    def __init__(self, location: Location, chunks: Sequence[Chunk]) -> None:
        super().__init__(Path(), chunks)
        self._location = location

    def _file(self, number: int) -> Location:
        return self._location / self.chunks[number].name

    def path(self, number: int) -> str:
        return str(self._file(number))

    def check(self, number: int) -> None:
        with self._reporting(number):
            stamp = self._file(number).stamp()
        size = self.chunks[number].size if stamp.size is None else stamp.size
        self._compare(number, size, stamp.version)

    def check_all(self) -> None:
        in_parallel(self.check, range(len(self.chunks)), config.value("remote_requests"))

    def _fetch(self, number: int, offset: int, size: int) -> bytes:
        if self._location.stop and self._location.stop.is_set():
            raise ClosedError("the source has been closed")
        with self._reporting(number):
            if size == self.chunks[number].size and self._location.is_web:
                data = self._file(number).read_bytes()
            else:
                data = self._file(number).read_range(offset, offset + size)
        if self.chunks[number].mtime is not None:  # Nothing else vouches for nnabla's chunks.
            self.check(number)
        return data

    def read(self, number: int, offset: int, size: int) -> Array:
        data = np.frombuffer(self._fetch(number, offset, size) if size else b"", np.uint8)
        if len(data) == size:
            return data
        if len(data) != self.chunks[number].size:
            raise self.damaged(number, f"{len(data)} bytes came instead of {size}")
        return data[offset : offset + size].copy()  # The server has ignored the range.

    def whole(self, number: int) -> bytes:
        """A file's bytes, all of them checked."""
        self.check(number)
        data = self._fetch(number, 0, self.chunks[number].size)
        self._check_rest(number, file := io.BytesIO(data))
        self._verify_blocks(number, file)
        return data

    def verify(self, number: int) -> None:
        self.whole(number)


@dataclass(frozen=True)
class Published:
    """Without a manifest it is nnabla's. `witnesses` has the checksums of files that name it."""

    folder: Location
    manifest: Manifest | None
    schema: Schema
    chunks: Sequence[Chunk]
    block_records: int
    witnesses: dict[str, int]
    lease: FileLock = field(default_factory=lambda: FileLock(None))
    ranges: bool = True

    def _witness(self, name: str) -> None:
        data = contents(self.folder / name)
        if data is None or checksum(data) != self.witnesses[name]:
            raise RemoteError(
                f"{self.folder}: the cache there has been replaced since it was opened; "
                "open it again"
            )

    def check_current(self) -> None:
        """Raise an error if the folder no longer has the files that were opened."""
        threads = config.value("remote_requests")
        in_parallel(self._witness, list(self.witnesses), threads)
        if not self.manifest:
            RemoteFiles(self.folder, self.chunks).check_all()


def contents(file: Location) -> bytes | None:
    try:
        return file.read_bytes()
    except MissingError:
        return None


def _ours(folder: Location, build: str, witnesses: dict[str, int]) -> Published:
    local = not is_url(folder.url)
    lease = Directory(Path(folder.url)).lease(build) if local else FileLock(None)
    file = folder / manifest_name(build)
    if (data := contents(file)) is None:
        raise DamagedCacheError(file, f"the file is missing, though {INDEX} needs it")
    manifest = Manifest.parse(data, file, build)
    # A lease keeps a local build's files in place, whatever the index comes to say.
    witnesses = ({} if local else witnesses) | {file.name: checksum(data)}
    folder = replace(folder, landmark=file.url) if local else folder
    block_records = manifest.plan.encoding.block_records
    return Published(
        folder, manifest, manifest.schema, manifest.chunks, block_records, witnesses, lease
    )


def _foreign(folder: Location, rows: Rows | None, witnesses: dict[str, int]) -> Published:
    schema, chunks, block_records = describe_foreign(folder, rows)
    if not is_url(folder.url):
        folder = replace(folder, landmark=(folder / (INDEX if rows else chunks[0].name)).url)
    ranges = (folder / chunks[0].name).serves_ranges()
    return Published(folder, None, schema, chunks, block_records, witnesses, ranges=ranges)


def _serves_ranges(chunk: Location) -> bool:
    try:
        return chunk.serves_ranges()
    except MissingError:
        raise DamagedCacheError(chunk, "the file is missing") from None


def _indexed(folder: Location, index: bytes | None) -> Published:
    if index is None:
        return _foreign(folder, None, {})
    rows, witnesses = parse_index(index, folder / INDEX), {INDEX: checksum(index)}
    if not (build := build_named_by(rows)):
        return _foreign(folder, rows, witnesses)
    steps: list[Callable[[], Any]] = [
        partial(_ours, folder, build, witnesses),
        partial(_serves_ranges, folder / rows[0][0]),
    ]
    published, ranges = in_parallel(lambda step: step(), steps, len(steps))
    if published.manifest and published.manifest.rows != rows:
        problem = f"it does not list the chunks of {manifest_name(build)}"
        raise DamagedCacheError(folder / INDEX, problem)
    return cast(Published, replace(published, ranges=ranges))


def read_published(folder: Location, build: str | None = None) -> Published:
    """The cache that a folder publishes. A local one that has `build` gives that instead."""
    if build and not is_url(folder.url):
        return _ours(folder, build, {})
    index = contents(folder / INDEX)
    while True:
        try:
            return _indexed(folder, index)
        except DamagedCacheError:
            if (now := contents(folder / INDEX)) == index:
                raise
            index = now  # A new build was published just then.
