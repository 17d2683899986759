"""Every way in which a CSV dataset touches files, local or remote."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from ..configuration import config
from ..errors import ArgumentError
from ..hashing import checksum
from ..records import spread
from ..storage.faults import MissingError
from ..storage.fetchers import in_parallel
from ..storage.locations import Location, Options, Url, is_url

_Result = TypeVar("_Result")
_CELLS_AT_ONCE = 4096
_SAMPLES = 4


def located(path: str | os.PathLike[str], options: Options | None = None) -> str:
    """A name for a file that still holds after a change of directory."""
    if is_url(path):
        return Url.of(Location.of(path, options))
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def read_bytes(location: str) -> bytes:
    if isinstance(location, Url):
        return location.location.read_bytes()
    with open(location, "rb", buffering=0) as file:
        return file.read()


class Folder:
    """Where the cells of the CSV at `location` point. `options` are for a local one's URLs."""

    def __init__(self, location: str, options: Options | None) -> None:
        self._remote = location.location.parent if isinstance(location, Url) else None
        self._path, self._options = os.path.join(os.path.dirname(location), ""), options

    def referenced(self, cell: str) -> str:
        """The file that a cell names, with either slash."""
        name = cell.replace("\\", "/")
        if self._remote:
            return Url.of(self._remote.resolve(name))
        if "://" in name and is_url(name):
            return located(name, self._options)
        return name if os.path.isabs(name) else self._path + name

    def is_far(self, cells: Sequence[str]) -> bool:
        return bool(self._remote) or "://" in "".join(cells)

    def _each(self, action: Callable[[str], _Result], cells: Sequence[str]) -> list[_Result]:
        if not self.is_far(cells):
            return list(map(action, cells))
        threads, starts = config.value("remote_requests"), range(0, len(cells), _CELLS_AT_ONCE)
        groups = (in_parallel(action, cells[at : at + _CELLS_AT_ONCE], threads) for at in starts)
        return [result for group in groups for result in group]

    def _stamp(self, cell: str) -> tuple[int | None, int] | None:
        with suppress(OSError, ValueError):
            if isinstance(location := self.referenced(cell), Url):
                return location.location.stamp()
            status = os.stat(location)
            return status.st_size, status.st_mtime_ns
        return None

    def stamps(self, cells: Sequence[str]) -> list[tuple[int | None, int] | None]:
        """What changes when each cell's file does. None if there is no such file."""
        return self._each(self._stamp, cells)

    def _checksum(self, cell: str) -> int | None:
        with suppress(OSError, ValueError):
            return checksum(read_bytes(self.referenced(cell)))
        return None

    def samples(self, cells: Sequence[str]) -> list[int | None]:
        """A few files' checksums, since two folders from archives can agree in sizes and times."""
        return self._each(self._checksum, [cells[n] for n in spread(len(cells), _SAMPLES)])

    def _download(self, cell: str) -> bytes | None:
        with suppress(ArgumentError, MissingError):
            if isinstance(location := self.referenced(cell), Url):
                return read_bytes(location)
        return None

    def downloaded(self, cells: Sequence[str]) -> dict[str, bytes | None]:
        """The bytes of the remote files among these, fetched together."""
        cells = list(dict.fromkeys(cells))
        return dict(zip(cells, self._each(self._download, cells), strict=True))
