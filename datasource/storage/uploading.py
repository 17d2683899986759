"""Copying a cache, or building one, to where there are no locks and no renames.

The chunks go first, then the manifest, and last the index, which publishes them. A copy's build
id is a digest of its content, so that uploads which overlap never give one name two meanings.
What a failed upload left is deleted by the next one that succeeds: at the time of the failure the
store may be out of reach, and another process may be sending the same names.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..configuration import config
from ..errors import DamagedCacheError
from ..hashing import digest
from ..order.ranks import launched_as
from ..progress import Progress
from .directory import Directory, reporting
from .faults import DeniedError, MissingError, RemoteError
from .fetchers import in_parallel
from .index import UNFINISHED, build_named_by, format_index, format_info, parse_index
from .locations import Location, Options, is_url
from .locks import FileLock
from .manifest import ATTACHMENTS, Manifest
from .naming import INDEX, INFO, build_of, manifest_name
from .providing import provide
from .published import Published, RemoteFiles, contents, read_published
from .recipe import Recipe
from .remote import RemoteRecords
from .repair import MendingRecords
from .runners import Workers
from .staging import Staging
from .temporary import TemporaryFolder

_log = logging.getLogger("datasource")
_CHUNKS_AT_ONCE = 8  # Each is in memory while it travels.


def temporary_cache(recipe: Recipe) -> MendingRecords:
    """A local build, which is deleted when it is closed."""
    folder = TemporaryFolder()
    try:
        records = provide(Directory(folder.path, durable=False), recipe)
    except BaseException:
        folder.remove()
        raise
    records.at_close(folder.remove)
    return records


def _named_by_content(manifest: Manifest) -> Manifest:
    chunks = [replace(own, name=own.name.replace(manifest.build, "")) for own in manifest.chunks]
    build = digest(replace(manifest, build="", chunks=chunks).to_bytes().decode())
    chunks = [replace(own, name=own.name.replace(manifest.build, build)) for own in manifest.chunks]
    return replace(manifest, build=build, chunks=chunks)


def published_build(folder: Location) -> str | None:
    with suppress(DamagedCacheError):
        return build_named_by(parse_index(contents(folder / INDEX) or b"", INDEX))
    return None


class _Upload:
    def __init__(self, source: Location, manifest: Manifest, target: Location) -> None:
        self._source, self._files = source, RemoteFiles(source, manifest.chunks)
        self._manifest, self._target = _named_by_content(manifest), target
        self._lease = FileLock(None)
        self._local = None if is_url(target.url) else Directory(Path(target.url))
        if self._local:
            with reporting(self._local.path):
                self._local.path.mkdir(parents=True, exist_ok=True)
            self._lease = self._local.lease(self._manifest.build)
        self._before = {} if self._local else self._builds()

    def close(self) -> None:
        self._lease.release()

    def _builds(self) -> dict[str, set[str]]:
        """The names of each build's files at the target, if it can be listed."""
        builds: dict[str, set[str]] = {}
        with suppress(MissingError, DeniedError):
            for name in self._target.sizes():
                if build := build_of(name):
                    builds.setdefault(build, set()).add(name)
        return builds

    def _put(self, name: str, data: bytes) -> None:
        if self._local:
            with reporting(self._local.path):
                self._local.write(self._manifest.build, name, data)
        else:
            (self._target / name).write_bytes(data)

    def send(self) -> None:
        """Everything that no reader sees yet."""
        manifest = self._manifest
        if contents(self._target / INDEX) is None:
            self._put(INDEX, UNFINISHED)
        total = sum(chunk.size for chunk in manifest.chunks)
        with Progress("Copying", total, "B", show=launched_as()[0] == 0) as progress:

            def copy(number: int) -> None:
                self._put(manifest.chunks[number].name, self._files.whole(number))
                progress.advance(manifest.chunks[number].size)

            in_parallel(copy, range(len(manifest.chunks)), _CHUNKS_AT_ONCE)
        self._put(manifest_name(manifest.build), manifest.to_bytes())

    def _check_arrival(self) -> None:
        """Another upload may have taken this one for abandoned, if it stood still for long."""
        try:
            RemoteFiles(self._target, self._manifest.chunks).check_all()
        except DamagedCacheError as error:
            raise RemoteError(
                f"{self._target}: nothing was published, as a chunk that was sent is no longer "
                f"whole; is another process writing there? {error}"
            ) from None

    def publish(self) -> None:
        manifest = self._manifest
        self._check_arrival()
        beside = {name: (self._source / name).read_bytes() for name in manifest.attachments}
        if manifest.plan.encoding.suffix == ".npy":
            beside[INFO] = format_info(manifest.schema.names)
        files = [*beside.items(), (INDEX, format_index(manifest.rows))]
        # The files beside the index have fixed names, and an earlier cache still needs its own.
        first = contents(self._target / INDEX) == UNFINISHED
        earlier = published_build(self._target)
        for name, data in files if first else reversed(files):
            self._put(name, data)
        if INFO not in beside:
            (self._target / INFO).unlink()
        if earlier:
            self._delete(earlier)
        self._delete_abandoned()

    def _delete_abandoned(self) -> None:
        """Delete the builds that nobody holds or, without locks, that have not grown meanwhile."""
        if self._local:
            self._local.collect_all(unfinished=True)
        elif others := self._before.keys() - {self._manifest.build}:
            with suppress(RemoteError):  # The next upload will try again.
                for build, names in self._builds().items():
                    if build in others and names == self._before[build]:
                        self._delete(build)

    def withdraw(self) -> None:
        self._delete(self._manifest.build)

    def _delete(self, build: str) -> None:
        """Delete a build unless it is the published one. Failing to is no error."""
        if self._local:
            return self._local.collect(build)
        try:
            if published_build(self._target) != build:
                self._delete_files(build)
        except RemoteError as error:
            _log.warning("%s: build %s is kept: %s", self._target, build, error)

    def _delete_files(self, build: str) -> None:
        file, names = self._target / manifest_name(build), self._target.sizes()
        doomed = [name for name in names if build_of(name) == build]
        if build != self._manifest.build:
            with suppress(DamagedCacheError, MissingError):
                attached = Manifest.parse(file.read_bytes(), file, build).attachments
                doomed += set(attached) - set(self._manifest.attachments)
        files = [self._target / name for name in doomed]
        in_parallel(Location.unlink, files, config.value("remote_requests"))


def _valid(folder: Location, recipe: Recipe) -> Published | str:
    """The cache that is there, or why it will not do."""
    if not (published_build(folder) and recipe.identity):
        return "there is no cache to reuse"
    try:
        published = read_published(folder)
        if not published.manifest:
            return "there is no cache of ours"
        if objection := recipe.objection(published.manifest):
            return objection
        RemoteFiles(published.folder, published.chunks).check_all()
    except DamagedCacheError as error:
        return str(error)
    return published


def provide_remote(
    folder: Location, recipe: Recipe, staging: Staging | None
) -> RemoteRecords | MendingRecords:
    """The cache at a URL if it is valid. Otherwise one is built here and uploaded."""
    if isinstance(found := _valid(folder, recipe), Published):
        return RemoteRecords(found, staging)
    _log.info("%s: building a cache, since %s", folder, found)
    folder.check_writable()
    local = temporary_cache(recipe)
    try:
        upload = _Upload(Location.of(local.directory.path), local.manifest, folder)
        upload.send()
        if isinstance(found := _valid(folder, recipe), Published):  # Another rank was first.
            upload.withdraw()
        else:
            upload.publish()
    except BaseException:
        local.close()
        raise
    if recipe.identity is None:  # Nothing says that what others upload there is the same data.
        return local
    local.close()
    if isinstance(found := _valid(folder, recipe), str):
        raise RemoteError(f"{folder}: the cache was replaced as soon as it was built: {found}")
    return RemoteRecords(found, staging)


@contextmanager
def _with_manifest(source: Published) -> Iterator[tuple[Location, Manifest]]:
    """A cache of ours. One of nnabla's is rebuilt as that, to give it checksums."""
    if source.manifest:
        yield source.folder, source.manifest
        return
    suffix = ".h5" if source.chunks[0].name.lower().endswith(".h5") else ".npy"
    with closing(RemoteRecords(source, None)) as records:
        local = temporary_cache(Recipe(records, None, "cache", suffix, Workers()))
    with closing(local):
        names = [name for name in ATTACHMENTS if (source.folder / name).exists()]
        for name in names:
            (source.folder / name).save(local.directory.path / name)
        yield Location.of(local.directory.path), replace(local.manifest, attachments=names)


def copy_cache(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    storage_options: Options | None = None,
    source_options: Options | None = None,
) -> None:
    """Copy a cache between folders or URLs, checking every byte. It appears only when whole.

    A cache that was there is replaced. `source_options` is for a source that needs other
    `storage_options` than the destination.
    """
    target = Location.of(destination, storage_options)
    target.check_writable()
    options = storage_options if source_options is None else source_options
    published = read_published(Location.of(source, options))
    with (
        published.lease,
        _with_manifest(published) as (folder, manifest),
        closing(_Upload(folder, manifest, target)) as upload,
    ):
        upload.send()
        upload.publish()
