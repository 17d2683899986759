"""Whether ranks, which never talk to each other, can count on seeing the same lengths."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from ..columns import TEXT, as_ragged, lengths_of
from ..decorators.joined import JoinedRecords
from ..errors import ArgumentError, RecordError
from ..records import Records, Wrapped, spread
from ..storage.repair import MendingRecords

_PROBED = 32


def _shapes(records: Records, number: int) -> list[list[int]]:
    return [
        (lengths_of(column) if column.dtype == TEXT else as_ragged(column).shapes).tolist()
        for column in records.read(np.array([number]))
    ]


def _changing(records: Records) -> set[int]:
    """The variables whose shape differs between two reads of some record."""
    found: set[int] = set()
    for number in spread(records.size, _PROBED).tolist():
        with suppress(RecordError):
            pairs = zip(_shapes(records, number), _shapes(records, number), strict=True)
            found.update(n for n, (first, second) in enumerate(pairs) if first != second)
    return found


def _by_chance(records: Records) -> set[str]:
    """The variables that user code draws anew in each process, whatever caches hide that."""
    if isinstance(records, JoinedRecords):
        return {
            name
            for part, places in zip(records.parts, records.places, strict=True)
            for own in _by_chance(part)
            for name, place in zip(records.names, places, strict=False)
            if part.names[place] == own
        }
    if isinstance(records, MendingRecords):
        shared = records.manifest.identity is not None
        return set() if shared else {records.names[n] for n in records.manifest.plan.probes.varying}
    if isinstance(records, Wrapped):
        return _by_chance(records.inner)
    return {records.names[n] for n in _changing(records)} if records.opaque else set()


def require_same_lengths(records: Records, names: Collection[str]) -> None:
    if drawn := sorted(_by_chance(records).intersection(names)):
        raise ArgumentError(
            f"your code gives variable {drawn[0]!r} at random, so with max_frames= ranks could "
            "take unequal numbers of steps; let all ranks share one file cache with cache_dir= "
            "and key=, or draw in a transform instead"
        )
