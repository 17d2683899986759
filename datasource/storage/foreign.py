"""Caches that nnabla wrote. They have no manifest, so each chunk's headers are read."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..configuration import config
from ..errors import DamagedCacheError, DataSourceWithFileCacheError
from ..schema import Schema
from . import h5, npy
from .chunks import Chunk, Header, Stored
from .files import ChunkFiles
from .index import Rows, parse_info
from .naming import INDEX, INFO, build_of
from .reading import ChunkRecords, stored_variables

_NUMBERED = re.compile(r".*_(\d+)_(\d+)\.\w+")


def _unindexed(folder: Path) -> list[str]:
    """The chunks of a cache that has no index, if their names leave no doubt."""
    entries = sorted(os.listdir(folder))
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


def _names_in_info(folder: Path) -> list[str]:
    try:
        return parse_info((folder / INFO).read_bytes(), folder / INFO)
    except FileNotFoundError:
        raise DamagedCacheError(folder / INFO, "the file is missing") from None


def _headers(path: Path, names: Sequence[str] | None) -> tuple[dict[str, Header], os.stat_result]:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if names is None:
                return h5.read_headers(file, status.st_size), status
            headers = npy.read_headers(file, status.st_size)
        if len(headers) != len(names):
            raise ValueError(f"it has {len(headers)} arrays, but {INFO} names {len(names)}")
    except FileNotFoundError:
        raise DamagedCacheError(path, f"the file is missing, though {INDEX} lists it") from None
    except ValueError as error:
        raise DamagedCacheError(path, str(error)) from error
    return dict(zip(names, headers, strict=True)), status


def open_foreign(folder: Path, rows: Rows | None) -> ChunkRecords:
    """`rows` is the cache's index, if it has one."""
    counts: dict[str, int | None] = dict(rows) if rows else dict.fromkeys(_unindexed(folder))
    is_h5 = next(iter(counts)).lower().endswith(".h5")
    listed = None if is_h5 or not (folder / next(iter(counts))).exists() else _names_in_info(folder)
    chunks: list[Chunk] = []
    for name, count in counts.items():
        headers, status = _headers(folder / name, listed)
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
        if max(found) > status.st_size or headers.keys() != model.keys():
            raise DamagedCacheError(folder / name, f"it does not hold the variables {list(model)}")
        variables = [Stored.plain(headers[variable], block_records) for variable in model]
        for (variable, first), stored in zip(model.items(), variables, strict=True):
            if not first.variable(variable).matches(own := stored.variable(variable)):
                problem = (
                    f"{variable!r} is {own}, but {first.variable(variable)} in the first chunk"
                )
                raise DamagedCacheError(folder / name, problem)
        chunks.append(Chunk(name, found.pop(), status.st_size, variables, mtime=status.st_mtime_ns))
    schema = Schema.flat(stored_variables(list(model), chunks))
    return ChunkRecords(schema, ChunkFiles(folder, chunks), block_records)
