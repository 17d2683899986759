"""Folders for caches that end with their process, and sweeping those whose process was killed."""

from __future__ import annotations

import os
import platform
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ..configuration import config
from ..hashing import digest
from .directory import reporting
from .locks import try_lock

_OWNER = "owner.lock"


def _sweep(parent: Path, prefix: str) -> None:
    for owner in parent.glob(f"{prefix}*/{_OWNER}"):
        with suppress(OSError):  # It may be another user's.
            if not owner.parent.is_symlink() and (lock := try_lock(owner)):
                with lock:
                    if lock.held:
                        shutil.rmtree(owner.parent)


class TemporaryFolder:
    def __init__(self) -> None:
        parent = Path(config.value("data_source_file_cache_location") or tempfile.gettempdir())
        # Locks may not reach other hosts that share this disk, so each host sweeps only its own.
        prefix = f"datasource-{digest(platform.node())[:8]}-"
        with reporting(parent):
            parent.mkdir(parents=True, exist_ok=True)
            _sweep(parent, prefix)
            self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
            # The lock gets its name only once it is held, or a sweep could come first.
            self._lock = try_lock(self.path / "new.lock", shared=True)
            (self.path / "new.lock").rename(self.path / _OWNER)
        self._pid = os.getpid()

    def remove(self) -> None:
        """Delete the folder, unless this is a forked child of the process that made it."""
        if self._lock:
            self._lock.release()
        if os.getpid() == self._pid:
            shutil.rmtree(self.path, ignore_errors=True)
