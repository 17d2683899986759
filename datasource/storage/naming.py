"""The names of the files in a cache directory."""

from __future__ import annotations

import os
import re

from ..errors import ArgumentError

INDEX = "cache_index.csv"
INFO = "cache_info.csv"
PRIVATE = ".datasource"
"""The folder of leases and unfinished builds."""

_CHUNK = re.compile(r"[^/\\\0]*_b([0-9a-f]{16})_\d{8,}_\d{8,}\.(?:npy|h5)", re.ASCII)
_MANIFEST = re.compile(r"cache_manifest_([0-9a-f]{16})\.json")
_PRIVATE = re.compile(r"([0-9a-f]{16})(?:\..+)?")


def checked_prefix(prefix: str) -> str:
    if not isinstance(prefix, str) or not re.fullmatch(r"\w[\w.+=@ -]{0,99}", prefix):
        raise ArgumentError(
            f"cache_file_name_prefix must be a plain name of up to 100 characters, not {prefix!r}"
        )
    return prefix


def token() -> str:
    """Sixteen random hex digits."""
    return os.urandom(8).hex()


def chunk_name(prefix: str, build: str, first: int, count: int, suffix: str) -> str:
    return f"{prefix}_b{build}_{first:08d}_{first + max(0, count - 1):08d}{suffix}"


def manifest_name(build: str) -> str:
    return f"cache_manifest_{build}.json"


def build_of(name: str) -> str | None:
    """The build that wrote this chunk or manifest, if we wrote it."""
    match = _CHUNK.fullmatch(name) or _MANIFEST.fullmatch(name)
    return match[1] if match else None


def private_build_of(name: str) -> str | None:
    """The build that an entry of the private folder belongs to."""
    match = _PRIVATE.fullmatch(name)
    return match[1] if match else None
