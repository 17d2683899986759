"""A cache directory: which build it publishes, who holds which, and deleting the rest."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import DamagedCacheError, DataSourceError, DataSourceWithFileCacheError
from .index import Rows, build_named_by, parse_index
from .locks import FileLock, try_lock, wait_for_lock
from .manifest import Manifest
from .naming import INDEX, PRIVATE, build_of, manifest_name, private_build_of, token

_log = logging.getLogger("datasource")


@contextmanager
def reporting(folder: Path) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except OSError as error:
        problem = f"{error.filename or folder}: {error.strerror or error}"
        raise DataSourceWithFileCacheError(problem) from error


@dataclass(frozen=True)
class Directory:
    """Without `durable`, nothing is synced: the cache will not outlive its process."""

    path: Path
    durable: bool = True

    @property
    def private(self) -> Path:
        return self.path / PRIVATE

    def index(self) -> Rows | None:
        try:
            return parse_index((self.path / INDEX).read_bytes(), self.path / INDEX)
        except FileNotFoundError:
            return None

    def has_manifest(self, build: str) -> bool:
        return (self.path / manifest_name(build)).exists()

    def manifest(self, build: str) -> Manifest:
        path = self.path / manifest_name(build)
        try:
            return Manifest.parse(path.read_bytes(), path, build)
        except FileNotFoundError:
            raise DamagedCacheError(path, f"the file is missing, though {INDEX} needs it") from None

    def lease(self, build: str) -> FileLock:
        """Keep a build from being deleted. A read-only directory may give no lease."""
        try:
            self.private.mkdir(exist_ok=True)
            return wait_for_lock(self._lease_path(build), shared=True)
        except OSError:
            return FileLock(None)

    def _lease_path(self, build: str) -> Path:
        return self.private / f"{build}.lease"

    def scratch(self, build: str) -> Path:
        """An unused path, which is deleted with the build."""
        return self.private / f"{build}.{token()}.tmp"

    @contextmanager
    def staged(self, build: str, name: str) -> Iterator[Path]:
        """A path to write to. What is there afterwards replaces the file `name` in one step."""
        scratch = self.scratch(build)
        try:
            yield scratch
            self.sync(scratch)
            os.replace(scratch, self.path / name)
        finally:
            scratch.unlink(missing_ok=True)

    def write(self, build: str, name: str, data: bytes) -> None:
        with self.staged(build, name) as path:
            path.write_bytes(data)
        self.sync(self.path)

    def sync(self, path: Path) -> None:
        """Wait until a file's bytes, or a folder's names, are on the disk."""
        if self.durable and (os.name == "posix" or path.is_file()):
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _published(self) -> str | None:
        with suppress(DamagedCacheError):
            return build_named_by(self.index() or [])
        return None

    def _replaced(self, build: str) -> bool:
        """Whether a build is certainly not the published one, even if the index is damaged."""
        if not self.has_manifest(build):
            return self._published() != build
        with suppress(DamagedCacheError):
            rows = self.index()
            if rows and (published := build_named_by(rows)):
                return published != build and self.has_manifest(published)
            return bool(rows) and all((self.path / name).exists() for name, _ in rows or [])
        return False

    def _leftovers(self, build: str) -> list[Path]:
        return list(self.private.glob(f"{build}.*.tmp"))

    def collect(self, build: str) -> None:
        """If nobody holds a build, delete its scratch files, and all of it if it was replaced."""
        try:
            if not (self._replaced(build) or self._leftovers(build)):
                return
            self.private.mkdir(exist_ok=True)
            if lock := try_lock(self._lease_path(build)):
                with lock:
                    if lock.held:
                        self._tidy(build)
                    else:
                        _log.warning("%s: without file locks, build %s is kept", self.path, build)
        except (OSError, DataSourceError) as error:
            _log.debug("%s: build %s is kept: %s", self.path, build, error)

    def collect_all(self, *, unfinished: bool) -> None:
        """Collect each build, but only if `unfinished` those that could still be resumed."""
        private = os.listdir(self.private) if self.private.is_dir() else []
        manifests = [path.name for path in self.path.glob(manifest_name("*"))]
        for build in {*map(build_of, manifests), *map(private_build_of, private)}:
            if build and (unfinished or build not in private):
                self.collect(build)

    def _tidy(self, build: str) -> None:
        if replaced := self._replaced(build):
            self._delete(build)
        for entry in self._leftovers(build):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        if replaced:
            self._lease_path(build).unlink()

    def _delete(self, build: str) -> None:
        with suppress(DamagedCacheError):
            if (published := self._published()) and (names := self.manifest(build).attachments):
                for name in set(names) - set(self.manifest(published).attachments):
                    (self.path / name).unlink(missing_ok=True)
        # The manifest goes first and the work next, so that a half-deleted build is never taken up.
        (self.path / manifest_name(build)).unlink(missing_ok=True)
        self.discard(build, self.private / build)
        for name in os.listdir(self.path):
            if build_of(name) == build:
                (self.path / name).unlink()

    def discard(self, build: str, folder: Path) -> None:
        """Make a folder vanish in one step, so that nobody sees or writes to half of it."""
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.rename(self.scratch(build)), ignore_errors=True)
