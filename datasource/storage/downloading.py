"""nnabla's `download` and `get_data_home`."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from ..errors import ArgumentError
from ..hashing import digest
from ..order.ranks import launched_as
from ..progress import Progress
from .directory import Directory, reporting
from .extras import optional
from .faults import MissingError, RemoteError
from .locations import Location, Options, is_url
from .naming import token
from .staging import turn

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_PATIENCE = 3600.0  # For another process that is downloading the same file.
_PIECE = 1 << 20


def get_data_home() -> str:
    """The folder for downloads, which is made if need be: nnabla's, so that both share it."""
    home = Path.home() / "nnabla_data"
    with reporting(home):
        home.mkdir(parents=True, exist_ok=True)
    return str(home)


def _parse_checksum(checksum: str) -> tuple[str, str]:
    match = re.fullmatch(r"(?:(\w+):)?([0-9a-f]+)", str(checksum).strip().lower())
    if (
        not match
        or len(match[2]) not in _ALGORITHMS
        or match[1] not in (None, _ALGORITHMS[len(match[2])])
    ):
        raise ArgumentError(
            f"checksum must be the hex digits of an MD5, SHA-1, SHA-256 or SHA-512, "
            f"with or without a prefix such as 'sha256:', not {checksum!r}"
        )
    return _ALGORITHMS[len(match[2])], match[2]


def _mismatch(path: Path, checksum: tuple[str, str] | None) -> str | None:
    if not checksum:
        return None
    state = hashlib.new(checksum[0], usedforsecurity=False)
    with path.open("rb") as file:
        while piece := file.read(_PIECE):
            state.update(piece)
    if state.hexdigest() == checksum[1]:
        return None
    return f"its {checksum[0]} is {state.hexdigest()}, not {checksum[1]}"


def _save(source: Location, target: Path) -> None:
    """Copy a file with a progress bar, which starts again if the transfer does."""
    bars: list[Progress] = []

    def begin(size: int | None) -> None:
        for bar in bars:
            bar.__exit__()
        bars[:] = [Progress(Path(str(source)).name, size, "B", show=launched_as()[0] == 0)]

    callback: Any = optional("fsspec", "remote").callbacks.Callback()
    callback.set_size, callback.relative_update = begin, lambda count=1: bars[0].advance(count)
    begin(None)
    try:
        source.save(target, callback)
    except MissingError as error:  # As an OSError, it would pass for one of the local file.
        raise RemoteError(str(error)) from None
    finally:
        bars[0].__exit__()


def _beside(path: Path, suffix: str) -> Path:
    """A hidden file that belongs to `path`, however long its name is."""
    return path.with_name(f".{digest(path.name)}.{suffix}")


def _delete_parts(path: Path) -> None:
    """Delete what killed downloads of this file have left."""
    for part in path.parent.glob(_beside(path, "*.part").name):
        with suppress(OSError):
            part.unlink()


def _fetch(source: Location, path: Path, checksum: tuple[str, str] | None) -> None:
    scratch = _beside(path, f"{token()}.part")
    try:
        _save(source, scratch)
        if problem := _mismatch(scratch, checksum):
            raise RemoteError(f"{source}: {problem}; nothing was saved")
        Directory(path.parent).sync(scratch)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _default_path(source: Location) -> Path:
    name = unquote(source.name) if source.is_web else source.name
    if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
        raise ArgumentError(f"{source} does not end in a file name; give output_file")
    return Path(get_data_home()) / name


def _provide(
    source: Location, path: Path, overwrite: bool, checksum: tuple[str, str] | None
) -> None:
    path.parent.mkdir(exist_ok=True)
    if overwrite or not path.exists():
        _fetch(source, path, checksum)
    elif problem := _mismatch(path, checksum):
        raise RemoteError(f"{path}: {problem}; delete it, or pass allow_overwrite=True")


def _provide_by_name(
    source: Location, path: Path, overwrite: bool, checksum: tuple[str, str] | None
) -> Path:
    """Use `path` unless another URL's file is there. A note beside it says whose it is."""
    note = _beside(path, "origin")
    origin = note.read_text() if note.exists() and path.exists() else None
    if origin not in (None, source.identity):
        path = path.parent / source.identity / path.name
    _provide(source, path, overwrite, checksum)
    if origin is None:
        with suppress(OSError):  # The data home may be shared and read-only.
            note.write_text(source.identity)
    return path


def download(
    url: str,
    output_file: str | os.PathLike[str] | None = None,
    open_file: bool = True,
    allow_overwrite: bool = False,
    *,
    checksum: str | None = None,
    storage_options: Options | None = None,
) -> BinaryIO | None:
    """Download a file unless it is there already, and with `open_file`, open it for reading.

    It goes to `output_file`, or under its own name to `get_data_home()`, and appears only when
    whole. `checksum` is an MD5 or SHA in hex; a file that is there and fails it is an error.
    """
    if not is_url(url):
        raise ArgumentError("url must begin with a scheme such as https:// or s3://")
    source, expected = (
        Location.of(url, storage_options),
        _parse_checksum(checksum) if checksum else None,
    )
    path = Path(output_file).expanduser() if output_file else _default_path(source)
    with reporting(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with turn(_beside(path, "lock"), _PATIENCE) as alone:
            if alone and not path.exists():
                _delete_parts(path)
            if output_file:
                _provide(source, path, allow_overwrite, expected)
            else:
                path = _provide_by_name(source, path, allow_overwrite, expected)
        return path.open("rb") if open_file else None
