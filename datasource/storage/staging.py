"""A node's folder of local copies: one file for each cache, and together within a budget.

1. A copy's file gets its full size when it is made, so the sum of the sizes bounds the disk use.
2. Readers hold a shared lock on it. Only a file that nobody holds is evicted.
3. Its name has a digest of the cache's content, so other data is never taken for it.
"""

from __future__ import annotations

import logging
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..configuration import config
from ..errors import ArgumentError
from ..hashing import digest
from .directory import reporting
from .locations import is_url
from .locks import FileLock, try_lock, wait_for_lock

_log = logging.getLogger("datasource")
_COPY = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})-\d+\.staged")
_PAGE = 4096
_FOLDER_BYTES = 2 * _PAGE  # The folder's own entries count as disk use too.
_DISK_SHARE, _UNASKED_DISK_SHARE = 0.9, 0.5
_RING_SHARE = 0.75  # The rest is left for a smaller cache, such as the validation set.
_WINDOWS_IN_A_BUDGET = 3
_POLL = 0.005


class Needs(NamedTuple):
    """The sizes of a copy that holds everything decoded, everything as stored, and anything."""

    decoded: int
    stored: int
    least: int

    def size_within(self, room: int) -> int | None:
        for size in (self.decoded, self.stored, int(room * _RING_SHARE)):
            if size >= min(self.least, self.decoded) and _pages(size) <= room:
                return size
        return None


class Claim(NamedTuple):
    """A copy's file, which stays for as long as `lease` does."""

    path: Path
    size: int
    lease: FileLock


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _is_held(path: Path) -> bool:
    try:
        lock = try_lock(path)
    except PermissionError:  # It is another user's.
        return True
    with lock or FileLock(None) as own:
        return not own.held


@dataclass(frozen=True)
class Staging:
    """`budget` is None if the user has set none."""

    folder: Path
    budget: int | None

    @classmethod
    def of(
        cls, local_dir: str | os.PathLike[str] | None, max_local_bytes: int | str | None
    ) -> Staging | None:
        """What the arguments, or else the settings, ask for. `local_dir=""` turns it off."""
        import platformdirs

        budget = config.value("max_local_bytes", max_local_bytes)
        folder = config.value("local_dir", None if local_dir is None else os.fspath(local_dir))
        if local_dir == "" or not (folder or budget is not None):
            return None
        if is_url(folder) or os.name != "posix":
            raise ArgumentError("local_dir must be a folder of this machine, on a POSIX system")
        return cls(Path(folder or platformdirs.user_cache_path("datasource")).absolute(), budget)

    def window(self, window: int, stored_bytes: int) -> int:
        """The shuffle window. It depends on the settings and the cache, never on the disk."""
        if self.budget is None or self.budget >= min(window, stored_bytes):
            return window
        return max(1, self.budget // _WINDOWS_IN_A_BUDGET)

    def claim(self, url: str, content: str, needs: Needs) -> Claim | None:
        """Join the copy of this content, or make room for one. None if there is no room."""
        source = digest(url, os.getuid())
        with reporting(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with _folder_lock(self.folder):
                copies = {p: p.stat() for p in self.folder.iterdir() if _COPY.fullmatch(p.name)}
                held = set(filter(_is_held, copies))
                path = next((p for p in held if p.name.startswith(f"{source}-{content}")), None)
                if path:
                    return _claimed(path, copies[path].st_size)
                limit = self._limit(sum(status.st_blocks * 512 for status in copies.values()))
                room = limit - sum(_pages(copies[path].st_size) for path in held)
                if (size := needs.size_within(room)) is None:
                    _log.warning("%s has no room for %s; raise max_local_bytes", self.folder, url)
                    return None
                path = self.folder / f"{source}-{content}-{size}.staged"
                idle = {p: status for p, status in copies.items() if p not in {*held, path}}
                _evict(idle, room - _pages(size), outdated=source)
                return _claimed(path, size)

    def _limit(self, used: int) -> int:
        disk = shutil.disk_usage(self.folder).free + used
        if self.budget is None:
            return int(disk * _UNASKED_DISK_SHARE)
        return min(self.budget - _FOLDER_BYTES, int(disk * _DISK_SHARE))


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    path = folder / "staging.lock"
    with suppress(OSError):  # Other users who share the folder need it too.
        path.touch(exist_ok=False)
        path.chmod(0o666)
    with wait_for_lock(path):
        yield


def _evict(idle: dict[Path, os.stat_result], room: int, outdated: str) -> None:
    """Keep the latest used copies that fit in `room`, but no earlier one of the same URL."""
    for path in sorted(idle, key=lambda path: -idle[path].st_mtime_ns):
        size = _pages(idle[path].st_size)
        if size > room or path.name.startswith(outdated):
            path.unlink(missing_ok=True)
        else:
            room -= size


def _claimed(path: Path, size: int) -> Claim:
    path.touch(0o600)  # The data may be private, and /dev/shm is open to all.
    lease = wait_for_lock(path, shared=True)
    os.truncate(path, size)
    return Claim(path, size, lease)


@contextmanager
def turn(path: Path, patience: float) -> Iterator[bool]:
    """Go after any other thread or process that has this turn, unless that takes too long.

    Turns only save duplicate work, so failing to get one is no error. It yields whether it did.
    """
    deadline, lock = time.monotonic() + patience, None
    with suppress(OSError):
        while not (lock := try_lock(path)) and time.monotonic() < deadline:
            time.sleep(_POLL)
    try:
        yield bool(lock and lock.held)
    finally:
        if lock:
            with lock, suppress(OSError):
                path.unlink()
