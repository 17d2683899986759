"""nnabla's two lists: `cache_index.csv` of chunks, and `cache_info.csv` of variables."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PureWindowsPath

from ..errors import DamagedCacheError
from .naming import build_of

Rows = list[tuple[str, int]]

_PLAIN_NAME = re.compile(r"\w[\w.-]*")

UNFINISHED = b"the first build of this cache has not finished,0\n"
"""Stands in while chunks arrive: without an index, nnabla would read whichever are there."""


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode("utf-8", "backslashreplace")


def format_index(rows: Rows) -> bytes:
    return _csv(rows)


def format_info(names: Sequence[str]) -> bytes:
    return _csv([name] for name in names)


def _rows(data: bytes, path: object) -> Iterator[tuple[int, list[str]]]:
    try:
        reader = csv.reader(
            io.StringIO(data.decode("utf-8-sig"), newline=""), skipinitialspace=True
        )
        for row in reader:
            if cells := [cell.strip() for cell in row if cell.strip()]:
                yield reader.line_num, cells
    except (UnicodeDecodeError, csv.Error) as error:
        raise DamagedCacheError(path, f"it is not a CSV file in UTF-8 ({error})") from None


def parse_index(data: bytes, path: object) -> Rows:
    """Each chunk's name and count. Old indexes hold whole paths, of which only the name counts."""
    if data == UNFINISHED:
        raise DamagedCacheError(path, "the first build of this cache has not finished")
    rows: dict[str, int] = {}
    for line, cells in _rows(data, path):
        if len(cells) != 2 or not (
            cells[1].isascii() and cells[1].isdecimal() and len(cells[1]) < 19
        ):
            found = ",".join(cells)[:120]
            raise DamagedCacheError(
                path, f"line {line}: expected 'file name,count', found {found!r}"
            )
        name = cells[0]
        if not (_PLAIN_NAME.fullmatch(name) or build_of(name)):
            parts = PureWindowsPath(name)
            name = parts.name
            if ".." in parts.parts or not name or "\0" in name:
                raise DamagedCacheError(
                    path, f"line {line}: {cells[0]!r} is not a file in the cache"
                )
        if name in rows:
            raise DamagedCacheError(path, f"line {line}: {name!r} is listed twice")
        rows[name] = int(cells[1])
    if not rows:
        raise DamagedCacheError(path, "it lists no chunk")
    return list(rows.items())


def parse_info(data: bytes, path: object) -> list[str]:
    names = []
    for line, cells in _rows(data, path):
        if len(cells) != 1 or cells[0] in names:
            raise DamagedCacheError(path, f"line {line}: expected one new variable's name")
        names += cells
    return names


def build_named_by(rows: Rows) -> str | None:
    """The build that an index publishes. None means that the cache is nnabla's."""
    return next(filter(None, (build_of(name) for name, _ in rows)), None)
