"""Caches that nnabla wrote. They have no manifest, so each chunk's headers are read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..configuration import config
from ..errors import DamagedCacheError, DataSourceWithFileCacheError
from ..schema import Schema
from . import h5, npy
from .chunks import Chunk, Header, Stored
from .faults import MissingError
from .fetchers import in_parallel
from .files import ChunkFiles
from .index import Rows, parse_info
from .locations import Location
from .naming import INDEX, INFO, build_of
from .ranged import RemoteFile
from .reading import ChunkRecords, stored_variables

_HEADER_PAGE = 8 << 10
_NUMBERED = re.compile(r".*_(\d+)_(\d+)\.\w+")


Folder = Path | Location


def _entries(folder: Folder) -> list[str]:
    if isinstance(folder, Path):
        return sorted(os.listdir(folder))
    with suppress(MissingError):  # A web page's links are no proof of what a folder holds.
        return [] if folder.is_web else sorted(folder.sizes())
    return []


@contextmanager
def _opened(path: Folder) -> Iterator[tuple[BinaryIO, int]]:
    """A file, and a number that changes when it does."""
    if isinstance(path, Path):
        with path.open("rb") as file:
            yield file, os.fstat(file.fileno()).st_mtime_ns
    else:
        with (remote := RemoteFile(path)).open(_HEADER_PAGE) as reader:
            yield reader, remote.version


def _unindexed(folder: Folder) -> list[str]:
    """The chunks of a cache that has no index, if their names leave no doubt."""
    entries = _entries(folder)
    if any(map(build_of, entries)):
        raise DamagedCacheError(folder / INDEX, "the file is missing")
    suffix = ".npy" if INFO in entries else ".h5"
    names = [name for name in entries if name.lower().endswith(suffix)]
    if not names:
        raise DataSourceWithFileCacheError(f"{folder} is not a cache: it has no {INDEX}")
    matches = list(filter(None, map(_NUMBERED.fullmatch, names)))
    if len(matches) < len(names):
        return names
    matches.sort(key=lambda match: int(match[1]))
    for match, first in zip(matches, [0, *(int(match[2]) + 1 for match in matches)], strict=False):
        if int(match[1]) != first:
            problem = f"the file is missing, and {match[0]} does not begin at record {first}"
            raise DamagedCacheError(folder / INDEX, problem)
    return [match[0] for match in matches]


def _names_in_info(folder: Folder) -> list[str]:
    try:
        return parse_info((folder / INFO).read_bytes(), folder / INFO)
    except FileNotFoundError:
        raise DamagedCacheError(folder / INFO, "the file is missing") from None


def _headers(path: Folder, names: Sequence[str] | None) -> tuple[dict[str, Header], int, int]:
    """A chunk's arrays, size and version."""
    try:
        with _opened(path) as (file, version):
            size = file.seek(0, os.SEEK_END)
            if names is None:
                return h5.read_headers(file, size), size, version
            headers = npy.read_headers(file, size)
        if len(headers) != len(names):
            raise ValueError(f"it has {len(headers)} arrays, but {INFO} names {len(names)}")
    except FileNotFoundError:
        raise DamagedCacheError(path, f"the file is missing, though {INDEX} lists it") from None
    except ValueError as error:
        raise DamagedCacheError(path, str(error)) from error
    return dict(zip(names, headers, strict=True)), size, version


def _all_headers(
    folder: Folder, chunks: Sequence[str], names: Sequence[str] | None
) -> Iterable[tuple[dict[str, Header], int, int]]:
    if isinstance(folder, Path):
        return (_headers(folder / chunk, names) for chunk in chunks)
    threads = config.value("remote_requests")
    return in_parallel(lambda chunk: _headers(folder / chunk, names), chunks, threads)


def describe_foreign(folder: Folder, rows: Rows | None) -> tuple[Schema, list[Chunk], int]:
    """The schema, the chunks and the records in a block. `rows` is the index, if there is one."""
    counts: dict[str, int | None] = dict(rows) if rows else dict.fromkeys(_unindexed(folder))
    is_h5 = next(iter(counts)).lower().endswith(".h5")
    listed = None if is_h5 or not (folder / next(iter(counts))).exists() else _names_in_info(folder)
    chunks: list[Chunk] = []
    described = _all_headers(folder, list(counts), listed)
    for (name, count), (headers, size, version) in zip(counts.items(), described, strict=True):
        if not chunks:
            model = {
                variable: Stored.plain(header, 1 << 62) for variable, header in headers.items()
            }
            record_bytes = sum(stored.row_bytes for stored in model.values())
            block_records = max(1, config.value("block_size") // max(1, record_bytes))
        found = {header.shape[0] for header in headers.values()}
        if len(found) != 1 or count not in (None, *found) or not record_bytes:
            expected = "the same number" if count is None else f"the {count} that {INDEX} says"
            problem = f"its arrays have {sorted(found)} records, and not {expected}"
            raise DamagedCacheError(folder / name, problem)
        if max(found) > size or headers.keys() != model.keys():
            raise DamagedCacheError(folder / name, f"it does not hold the variables {list(model)}")
        variables = [Stored.plain(headers[variable], block_records) for variable in model]
        for (variable, first), stored in zip(model.items(), variables, strict=True):
            if not first.variable(variable).matches(own := stored.variable(variable)):
                problem = (
                    f"{variable!r} is {own}, but {first.variable(variable)} in the first chunk"
                )
                raise DamagedCacheError(folder / name, problem)
        chunks.append(Chunk(name, found.pop(), size, variables, mtime=version))
    return Schema.flat(stored_variables(list(model), chunks)), chunks, block_records


def open_foreign(folder: Path, rows: Rows | None) -> ChunkRecords:
    schema, chunks, block_records = describe_foreign(folder, rows)
    return ChunkRecords(schema, ChunkFiles(folder, chunks), block_records)
