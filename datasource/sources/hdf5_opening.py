"""The one place where the user's HDF5 files are opened."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import h5py

from ..errors import DataSourceError
from .paths import Stamp

# A fork waits until no file is open. HDF5 serves one thread at a time, so the lock costs nothing.
# Registering after h5py's import makes a fork take this lock before h5py's own, as readers do.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_renew_lock,
    )


@contextmanager
def opened(stamp: Stamp) -> Iterator[h5py.File]:
    """A file's root group. Leaving the block is an error if the file is not as it was stamped."""
    try:
        with _lock, stamp.source() as source, h5py.File(source, "r") as root:
            yield root
    except DataSourceError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise DataSourceError(f"{stamp.path}: it cannot be read as HDF5 ({error})") from error
    finally:
        stamp.check()
