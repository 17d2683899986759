"""A cache that has its source at hand, and so rebuilds a damaged chunk when it meets one."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ..columns import Column
from ..concurrency import Mutex
from ..errors import DamagedCacheError
from ..memory import Indices, Rows
from ..records import Records, Request
from .chunks import Chunk
from .directory import Directory, reporting
from .files import ChunkFiles
from .locks import FileLock, wait_for_lock
from .manifest import Manifest
from .naming import manifest_name
from .opening import StoredRecords, chunk_records
from .reading import ChunkRecords
from .writing import write_chunk

_log = logging.getLogger("datasource")
_Result = TypeVar("_Result")


class SourceChangedError(DamagedCacheError):
    """A chunk cannot be rebuilt, since it would not match the others."""


def _rebuilt(directory: Directory, manifest: Manifest, source: Records, number: int) -> Chunk:
    old, step = manifest.chunks[number], manifest.plan.chunk_records
    index = np.arange(number * step, min((number + 1) * step, source.size))
    columns = source.read(np.setdiff1d(index, np.array(list(manifest.skipped), np.int64)))
    with directory.staged(manifest.build, old.name) as path:
        new = write_chunk(path, manifest.schema.names, columns, manifest.plan.encoding, sync=False)
        for variable, (before, after) in enumerate(zip(old.variables, new.variables, strict=True)):
            same = before.values.checksums == after.values.checksums
            if not same and variable not in manifest.plan.probes.varying:
                (directory.path / old.name).unlink(missing_ok=True)  # The next open will notice.
                raise SourceChangedError(
                    directory.path / old.name,
                    "it is damaged, and the source no longer gives the same records; "
                    "open the cache again to rebuild all of it",
                )
    return replace(new, name=old.name)


def _mend(directory: Directory, build: str, source: Records, number: int) -> Manifest:
    with reporting(directory.path), wait_for_lock(directory.private / f"{build}.repair.tmp"):
        manifest = directory.manifest(build)
        try:  # Another process may have been first.
            ChunkFiles(directory.path, manifest.chunks).verify(number)
        except DamagedCacheError as error:
            _log.warning("rebuilding a damaged chunk: %s", error)
            chunks = list(manifest.chunks)
            chunks[number] = _rebuilt(directory, manifest, source, number)
            if chunks[number] != manifest.chunks[number]:
                manifest = replace(manifest, chunks=chunks)
                directory.write(build, manifest_name(build), manifest.to_bytes())
        return manifest


class MendingRecords(StoredRecords):
    manifest: Manifest

    def __init__(
        self, directory: Directory, manifest: Manifest, lease: FileLock, source: Records
    ) -> None:
        super().__init__(directory, chunk_records(directory, manifest), manifest)
        self.hold(lease)
        self._source = source
        self._mending = Mutex()

    def _mended(self, action: Callable[..., _Result], *arguments: Any) -> _Result:
        tried: set[int] = set()
        while True:
            inner = self.inner
            try:
                return action(inner, *arguments)
            except DamagedCacheError as error:
                self.check_open()
                with self._mending:
                    if inner is self.inner:
                        if error.chunk is None or error.chunk in tried:
                            raise
                        tried.add(error.chunk)
                        self._mend(error.chunk)

    def _mend(self, number: int) -> None:
        self.manifest = _mend(self.directory, self.manifest.build, self._source, number)
        self.inner = chunk_records(self.directory, self.manifest)

    def _read(self, index: Indices, request: Request) -> list[Column]:
        return self._mended(ChunkRecords._read, index, request)

    def record(self, number: int) -> tuple[Any, ...]:
        return self._mended(ChunkRecords.record, number)

    def locate(self, index: Indices, request: Request) -> list[Rows] | None:
        return self._mended(ChunkRecords.locate, index, request)

    def lengths(self, variable: int, index: Indices) -> Indices:
        return self._mended(ChunkRecords.lengths, variable, index)

    def begin_epoch(self, epoch: int) -> None:
        self._mended(ChunkRecords.begin_epoch, epoch)
