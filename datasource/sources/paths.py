"""The files that a user means by a path, a glob, a text file of paths, or a list of those."""

from __future__ import annotations

import codecs
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import BinaryIO, NamedTuple

from ..errors import ArgumentError, DataSourceError
from ..storage.locations import Location, Options, Url, is_url
from ..storage.ranged import RemoteFile
from ..storage.redaction import redacted

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_DATA_SUFFIXES = (".h5", ".hdf", ".hdf5", ".meta", ".root", ".z")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD_BYTES = 1 << 16


def with_suffix(path: str, suffix: str) -> str:
    if isinstance(path, Url):
        return Url.of(path.location.with_suffix(suffix))
    return os.path.splitext(path)[0] + suffix


class Stamp(NamedTuple):
    """A file as it was at one moment."""

    path: str
    size: int
    mtime: int

    @classmethod
    def of(cls, path: str) -> Stamp:
        if isinstance(path, Url):
            return RemoteStamp.of_file(path, RemoteFile(path.location))
        try:
            status = os.stat(path)
        except OSError as error:
            raise DataSourceError(f"{path}: {error.strerror}") from error
        return cls(path, status.st_size, status.st_mtime_ns)

    def changed(self) -> bool:
        return Stamp.of(self.path) != self

    def source(self) -> AbstractContextManager[str | BinaryIO]:
        """What another library can open: the path, or else a file object."""
        return nullcontext(self.path)

    def read(self, start: int, end: int) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(start)
            return file.read(end - start)

    def check(self) -> None:
        if self.changed():
            raise DataSourceError(
                f"{self.path}: it has changed since it was opened; open the source again"
            )


class RemoteStamp(Stamp):
    """A file at a URL, whose `mtime` stands for its version. It cannot be mapped."""

    file: RemoteFile

    @classmethod
    def of_file(cls, url: Url, file: RemoteFile) -> RemoteStamp:
        stamp = cls(url, file.size, file.version)
        stamp.file = file
        return stamp

    def changed(self) -> bool:
        return self.file.changed()

    def source(self) -> AbstractContextManager[BinaryIO]:
        return self.file.open()

    def read(self, start: int, end: int) -> bytes:
        return self.file.read(start, end)


def is_remote(stamps: Iterable[Stamp]) -> bool:
    return any(isinstance(stamp, RemoteStamp) for stamp in stamps)


def _listed(path: str) -> list[str] | None:
    """The lines of a text file, or None if this is a data file."""
    if path.lower().endswith(_DATA_SUFFIXES):
        return None
    stamp = Stamp.of(path)
    try:
        head = stamp.read(0, min(stamp.size, _HEAD_BYTES))
        if head.startswith(_WIDE_MARKS):
            return stamp.read(0, stamp.size).decode("utf-16", "replace").splitlines()
        if b"\0" in head:
            return None
        return os.fsdecode(stamp.read(0, stamp.size).removeprefix(codecs.BOM_UTF8)).splitlines()
    except OSError as error:
        raise DataSourceError(f"{path}: {error.strerror}") from error


def _matches(name: str, folder: str) -> list[str]:
    """A name that exists is taken as it is, even if it looks like a pattern."""
    name = os.path.expanduser(name)
    if os.path.exists(os.path.join(folder, name)):
        found = [name]
    else:
        found = [] if "\0" in name else sorted(glob.glob(name, root_dir=folder, recursive=True))
    # A link keeps its own name, which may say what it is and where its sibling files are.
    parts = [os.path.split(os.path.join(folder, match)) for match in found]
    return [os.path.join(os.path.realpath(parent), own) for parent, own in parts]


def _files(name: str, folders: list[str], where: str = "") -> list[str]:
    choices = [found for folder in dict.fromkeys(folders) if (found := _matches(name, folder))]
    if not choices:
        raise ArgumentError(f"{where}no file matches {name!r:.300}")
    if choices[0] != choices[-1]:
        raise ArgumentError(
            f"{where}{name!r} is both beside the list and in the working folder; "
            "write its full path"
        )
    for path in choices[0]:
        if not os.path.isfile(path):
            raise ArgumentError(f"{where}{path} is not a file; for a folder use a glob, like *.h5")
    return choices[0]


def _urls(pattern: Location, where: str = "") -> list[str]:
    if not (found := pattern.glob()):
        raise ArgumentError(f"{where}no file matches {str(pattern)!r:.300}")
    return [Url.of(location) for location in found]


def _named_in(listing: str, line: str, where: str, options: Options | None) -> list[str]:
    if isinstance(listing, Url):
        try:
            location = listing.location.parent.resolve(line)
        except DataSourceError as error:
            raise ArgumentError(f"{where}{error}") from None
        return _urls(location, where)
    if is_url(line):
        return _urls(Location.of(line, options), where)
    return _files(line, [os.path.dirname(listing), os.getcwd()], where)


def _expanded(name: str, options: Options | None) -> Iterator[str]:
    paths = _urls(Location.of(name, options)) if is_url(name) else _files(name, [os.getcwd()])
    for path in paths:
        if (lines := _listed(path)) is None:
            yield path
            continue
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith("#"):
                yield from _named_in(path, line, f"{path}, line {number}: ", options)


def expand_paths(paths: Paths, storage_options: Options | None = None) -> list[str]:
    """The absolute paths or the URLs of one or more different files, in the order given.

    A glob's matches are sorted as strings. A text file holds a path or glob a line, relative to
    itself or to the working folder; blank lines and those that begin with `#` are passed over.
    """
    several = isinstance(paths, Iterable) and not isinstance(paths, (str, bytes))
    names: list[object] = list(paths) if several else [paths]  # type: ignore[arg-type]
    found: dict[str, str] = {}
    for name in names:
        if not isinstance(name, (str, bytes, os.PathLike)):
            raise ArgumentError(f"expected a path, a glob or a list of them, not {name!r:.80}")
        for path in _expanded(os.fsdecode(name), storage_options):
            real = path.location.identity if isinstance(path, Url) else os.path.realpath(path)
            if real in found:
                raise ArgumentError(f"{path} is listed twice, so its records would repeat")
            found[real] = path
    if not found:
        raise ArgumentError(f"{redacted(repr(paths)):.300} names no files")
    return list(found.values())
