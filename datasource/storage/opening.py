"""Opening the cache that a directory publishes, and holding it for as long as it is read."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import DamagedCacheError, DataSourceWithFileCacheError
from ..records import Wrapped
from .directory import Directory, reporting
from .files import ChunkFiles
from .foreign import open_foreign
from .index import build_named_by
from .locks import FileLock
from .manifest import Manifest
from .naming import INDEX, manifest_name
from .reading import ChunkRecords


def _let_go(directory: Directory, build: str, lease: FileLock) -> None:
    lease.release()
    directory.collect(build)


def chunk_records(directory: Directory, manifest: Manifest) -> ChunkRecords:
    files = ChunkFiles(directory.path, manifest.chunks)
    return ChunkRecords(manifest.schema, files, manifest.plan.encoding.block_records)


class StoredRecords(Wrapped):
    """An open cache. Without a manifest it is nnabla's. It pickles as its path."""

    inner: ChunkRecords

    def __init__(
        self, directory: Directory, inner: ChunkRecords, manifest: Manifest | None
    ) -> None:
        super().__init__(inner)
        self.directory, self.manifest = directory, manifest
        self._cleanups: list[Callable[[], Any]] = []

    @classmethod
    def held(cls, directory: Directory, manifest: Manifest, lease: FileLock) -> StoredRecords:
        records = cls(directory, chunk_records(directory, manifest), manifest)
        records.hold(lease)
        return records

    def hold(self, lease: FileLock) -> None:
        if self.manifest:
            self.at_close(_let_go, self.directory, self.manifest.build, lease)

    def at_close(self, action: Callable[..., Any], *arguments: Any) -> None:
        """Run `action` once: on `close`, on garbage collection or at exit."""
        self._cleanups.append(weakref.finalize(self, action, *arguments))

    def close(self) -> None:
        super().close()
        self.inner.close()
        for cleanup in self._cleanups:
            cleanup()

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        build = self.manifest.build if self.manifest else None
        return _reopen, (self.directory.path, build, self.identity())


def _reopen(path: Path, build: str | None, identity: str) -> StoredRecords:
    directory = Directory(path)
    with reporting(path):
        if build:
            lease = directory.lease(build)
            return StoredRecords.held(directory, directory.manifest(build), lease)
        records = open_published(directory)
    if records.identity() != identity:
        raise DataSourceWithFileCacheError(f"{path} has changed since its source was pickled")
    return records


def published_manifest(directory: Directory) -> tuple[Manifest, FileLock] | None:
    """The published build and a lease on it. None if the directory holds no cache of ours."""
    rows = directory.index()
    while rows and (build := build_named_by(rows)):
        lease = directory.lease(build)
        try:
            manifest = directory.manifest(build)
        except DamagedCacheError:
            lease.release()
            if (now := directory.index()) == rows:
                raise
            rows = now  # A rebuild replaced the cache just then.
            continue
        if manifest.rows != rows:
            problem = f"it does not list the chunks of {manifest_name(build)}"
            raise DamagedCacheError(directory.path / INDEX, problem)
        return manifest, lease
    return None


def open_published(directory: Directory) -> StoredRecords:
    """Open a cache, ours or nnabla's, and check that each of its files has its size."""
    with reporting(directory.path):
        if published := published_manifest(directory):
            records = StoredRecords.held(directory, *published)
            records.begin_epoch(0)
            return records
        rows = directory.index()
        if rows and build_named_by(rows):  # Its first build was published just then.
            return open_published(directory)
        return StoredRecords(directory, open_foreign(directory.path, rows), None)
