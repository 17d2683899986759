"""File locks. The system frees them when their process dies."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import DataSourceWithFileCacheError

_LONGEST_WAIT = 60.0


class FileLock:
    """A lock, or with `held` false, the finding that this file system cannot give one."""

    def __init__(self, file: BinaryIO | None) -> None:
        self._file = file
        self.held = file is not None

    def release(self) -> None:
        # Closing leaves a forked child's hold alone; unlocking would take it away.
        if self._file:
            self._file.close()

    __del__ = release

    def __enter__(self) -> FileLock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def try_lock(path: Path, *, shared: bool = False) -> FileLock | None:
    """Lock `path`, creating it if need be. None means that somebody else has it."""
    import portalocker

    mode = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    while True:
        file = path.open("rb") if shared and os.path.exists(path) else path.open("a+b")
        lock = FileLock(file)
        try:
            portalocker.lock(file, mode | portalocker.LOCK_NB)
        except portalocker.LockException as error:
            lock.release()
            return None if isinstance(error, portalocker.AlreadyLocked) else FileLock(None)
        with suppress(FileNotFoundError):  # Its last holder may have deleted the file.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return lock
        lock.release()


def wait_for_lock(path: Path, *, shared: bool = False) -> FileLock:
    deadline = time.monotonic() + _LONGEST_WAIT
    while not (lock := try_lock(path, shared=shared)):
        if time.monotonic() > deadline:
            raise DataSourceWithFileCacheError(
                f"{path}: a process has held this lock for {_LONGEST_WAIT:.0f} s; is it paused?"
            )
        time.sleep(0.02)
    return lock
