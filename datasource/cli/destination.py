"""What `convert` may overwrite and remove in DEST."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import ArgumentError, DataSourceError
from ..records import Records
from ..storage.directory import Directory
from ..storage.faults import MissingError
from ..storage.index import build_named_by
from ..storage.locations import Location
from ..storage.naming import PRIVATE, build_of
from ..storage.opening import open_published
from ..storage.published import read_published

_NNABLA_CHUNK = re.compile(r".+_\d{8,}_\d{8,}\.(npy|h5)")
_NNABLA_ATTACHMENTS = {"original.csv", "order.csv"}


def _nnabla_chunks(directory: Directory) -> set[str]:
    """Files that nnabla's index lists, or that open as a cache, and that it would have named so."""
    names: list[str] = []
    with suppress(DataSourceError):
        if not (names := [name for name, _ in directory.index() or []]):
            records = open_published(directory)
            names = [chunk.name for chunk in records.inner.files.chunks]
            records.close()
    return {name for name in names if _NNABLA_CHUNK.fullmatch(name) and not build_of(name)}


def _our_attachments(directory: Directory, entries: set[str]) -> set[str]:
    """Those of the published build or, if the index is damaged, of any build."""
    builds = set(map(build_of, entries))
    with suppress(DataSourceError):
        builds = {published} if (published := build_named_by(directory.index() or [])) else builds
    names: set[str] = set()
    for build in filter(None, builds):
        with suppress(DataSourceError):
            names.update(directory.manifest(build).attachments)
    return names


def _writable(folder: Path | Location, names: Iterable[str], force: bool) -> set[str]:
    if (entries := set(names) - {PRIVATE}) and not force:
        raise ArgumentError(f"{folder} is not empty; -F replaces the cache in it, if any")
    return entries


def _check_spared(folder: Path | Location, others: set[str], records: Records) -> None:
    if in_the_way := sorted(others & {*records.attachments()}):
        raise ArgumentError(
            f"{folder / in_the_way[0]} does not belong to a cache there, "
            "and would be overwritten; move it away"
        )


def remote_entries(folder: Location, force: bool) -> set[str]:
    """What is at a URL, if it may be written to."""
    folder.check_writable()
    with suppress(MissingError):
        return _writable(folder, folder.sizes(), force)
    return set()


def check_remote_attachments(folder: Location, entries: set[str], records: Records) -> None:
    owned: Iterable[str] = ()
    if entries & {*records.attachments()}:
        with suppress(DataSourceError):
            manifest = read_published(folder).manifest
            owned = manifest.attachments if manifest else _NNABLA_ATTACHMENTS
    _check_spared(folder, entries - {*owned}, records)


@dataclass(frozen=True)
class Destination:
    """`chunks` and `attachments` are to go with nnabla's cache. Ours clear up by themselves."""

    directory: Directory
    chunks: frozenset[str] = frozenset()
    attachments: frozenset[str] = frozenset()

    @staticmethod
    def entries(directory: Directory, force: bool) -> set[str]:
        """What is there, if it may be written to. An unfinished build does not count."""
        path = directory.path
        if path.exists() and not path.is_dir():
            raise ArgumentError(f"{path} is a file, and a cache needs a directory")
        return _writable(path, os.listdir(path) if path.exists() else [], force)

    @classmethod
    def checked(cls, directory: Directory, force: bool, records: Records) -> Destination:
        entries = cls.entries(directory, force)
        chunks = _nnabla_chunks(directory) if entries else set()
        attachments = _NNABLA_ATTACHMENTS if chunks and entries >= _NNABLA_ATTACHMENTS else set()
        owned = attachments | _our_attachments(directory, entries)
        _check_spared(directory.path, entries - owned, records)
        return cls(directory, frozenset(chunks), frozenset(attachments - {*records.attachments()}))

    def remove_replaced(self, source: str) -> None:
        """Call this once the new cache is published. A cache converted in place keeps its CSVs."""
        path = self.directory.path
        inside = os.path.exists(source) and any(map(path.samefile, (source, _parent(source))))
        for name in self.chunks if inside else self.chunks | self.attachments:
            (path / name).unlink(missing_ok=True)


def _parent(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))
