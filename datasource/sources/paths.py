"""The files that a user means by a path, a glob, a text file of paths, or a list of those."""

from __future__ import annotations

import codecs
import glob
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..errors import ArgumentError, DataSourceError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_DATA_SUFFIXES = (".h5", ".hdf", ".hdf5", ".meta", ".root", ".z")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD_BYTES = 1 << 16


class Stamp(NamedTuple):
    """A file as it was at one moment."""

    path: str
    size: int
    mtime: int

    @classmethod
    def of(cls, path: str) -> Stamp:
        try:
            status = os.stat(path)
        except OSError as error:
            raise DataSourceError(f"{path}: {error.strerror}") from error
        return cls(path, status.st_size, status.st_mtime_ns)

    def check(self) -> None:
        if Stamp.of(self.path) != self:
            raise DataSourceError(
                f"{self.path}: it has changed since it was opened; open the source again"
            )


def _listed(path: str) -> list[str] | None:
    """The lines of a text file, or None if this is a data file."""
    if path.lower().endswith(_DATA_SUFFIXES):
        return None
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
            if head.startswith(_WIDE_MARKS):
                return (head + file.read()).decode("utf-16", "replace").splitlines()
            if b"\0" in head:
                return None
            return os.fsdecode((head + file.read()).removeprefix(codecs.BOM_UTF8)).splitlines()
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


def _expanded(name: str) -> Iterator[str]:
    for path in _files(name, [os.getcwd()]):
        if (lines := _listed(path)) is None:
            yield path
            continue
        folders = [os.path.dirname(path), os.getcwd()]
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith("#"):
                yield from _files(line, folders, f"{path}, line {number}: ")


def expand_paths(paths: Paths) -> list[str]:
    """The absolute paths of one or more different files, in the order given.

    A glob's matches are sorted as strings. A text file holds a path or glob a line, relative to
    itself or to the working folder; blank lines and those that begin with `#` are passed over.
    """
    several = isinstance(paths, Iterable) and not isinstance(paths, (str, bytes))
    names: list[object] = list(paths) if several else [paths]  # type: ignore[arg-type]
    found: dict[str, str] = {}
    for name in names:
        if not isinstance(name, (str, bytes, os.PathLike)):
            raise ArgumentError(f"expected a path, a glob or a list of them, not {name!r:.80}")
        for path in _expanded(os.fsdecode(name)):
            if (real := os.path.realpath(path)) in found:
                raise ArgumentError(f"{path} is listed twice, so its records would repeat")
            found[real] = path
    if not found:
        raise ArgumentError(f"{paths!r:.300} names no files")
    return list(found.values())
