"""Every way in which a CSV dataset touches files."""

from __future__ import annotations

import os


def located(path: str | os.PathLike[str]) -> str:
    """A name for a file that still holds after a change of directory."""
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def folder_of(location: str) -> str:
    return os.path.join(os.path.dirname(location), "")


def referenced(folder: str, cell: str) -> str:
    """The file that a cell names, with either slash."""
    name = cell.replace("\\", "/")
    return name if os.path.isabs(name) else folder + name


def read_bytes(location: str) -> bytes:
    with open(location, "rb", buffering=0) as file:
        return file.read()


def stamp(location: str) -> tuple[int, int] | None:
    """What changes when a file does. None if it cannot be reached."""
    try:
        status = os.stat(location)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
