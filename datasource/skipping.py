"""Reading that leaves out unreadable records, up to a limit."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .columns import Column, concatenate
from .errors import ArgumentError, DataSourceError, RecordError, whole_number
from .memory import Indices
from .records import Records, Request

OnError = Literal["raise", "skip"]
MAX_ERRORS = 100

_PIECES = 16


def error_limit(on_error: OnError, max_errors: int) -> int:
    """How many records may be left out."""
    if on_error not in ("raise", "skip"):
        raise ArgumentError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    return whole_number("max_errors", max_errors) if on_error == "skip" else 0


def check_skipped(skipped: dict[int, str], limit: int) -> None:
    if len(skipped) > limit:
        latest = next(reversed(skipped.values()))
        raise DataSourceError(f"more than max_errors={limit} records are unreadable, last {latest}")


def read_skipping(
    records: Records, index: Indices, request: Request, limit: int
) -> tuple[list[Column], dict[int, str]]:
    """The readable records' columns, and what is wrong with each of the others."""
    skipped: dict[int, str] = {}

    def read(part: Indices) -> list[Column]:
        try:
            return records.read(part, request)
        except RecordError as error:
            if not limit or not len(part):
                raise
            if len(part) == 1:
                skipped[int(part[0])] = str(error)
                check_skipped(skipped, limit)
                return records.read(part[:0], request)
        return concatenate([read(piece) for piece in np.array_split(part, min(_PIECES, len(part)))])

    return read(index), skipped
