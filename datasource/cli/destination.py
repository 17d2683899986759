"""What `convert` may overwrite and remove in DEST."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..errors import ArgumentError, DataSourceError
from ..memory import Indices
from ..records import Attachment, Records, Wrapped
from ..sources.adapting import view_of
from ..sources.cache import CacheDataSource
from ..sources.csv_parsing.table import read_grid
from ..sources.csv_records import write_order
from ..sources.library import LibrarySource
from ..sources.view import View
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


def _nnabla_attachments(chunks: set[str], entries: set[str]) -> set[str]:
    return _NNABLA_ATTACHMENTS if chunks and entries >= _NNABLA_ATTACHMENTS else set()


class _WithOwnCsvs(Wrapped):
    def __init__(self, inner: Records, files: Mapping[str, bytes]) -> None:
        super().__init__(inner)
        self._files = files

    def attachments(self) -> Mapping[str, Attachment]:
        return {name: partial(self._write, name) for name in self._files}

    def _write(self, name: str, path: Path, stored: Indices) -> None:
        if name == "order.csv":
            with suppress(ValueError):  # What is no order stays as it is.
                if (pairs := read_grid(self._files[name])).shape == (self.size, 2):
                    return write_order(path, pairs[stored, 1].astype("int64"))
        path.write_bytes(self._files[name])


def keeping_csvs(cache: CacheDataSource, directory: Directory) -> LibrarySource:
    """The cache in `directory`, such that a rebuild keeps `original.csv` and a true `order.csv`."""
    entries = set(os.listdir(directory.path))
    names = _nnabla_attachments(_nnabla_chunks(directory), entries)
    names = names | (_our_attachments(directory, entries) & entries)
    files = {name: (directory.path / name).read_bytes() for name in sorted(names)}
    return LibrarySource(
        View.natural(_WithOwnCsvs(view_of(cache).records, files)), False, None, None
    )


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
    """The `replaced` files are to go with nnabla's cache. Ours clear up by themselves."""

    directory: Directory
    replaced: frozenset[str]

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
        attachments = _nnabla_attachments(chunks, entries)
        owned = attachments | _our_attachments(directory, entries)
        _check_spared(directory.path, entries - owned, records)
        return cls(directory, frozenset(chunks | (attachments - {*records.attachments()})))

    def remove_replaced(self) -> None:
        """Call this once the new cache is published."""
        for name in self.replaced:
            (self.directory.path / name).unlink(missing_ok=True)
