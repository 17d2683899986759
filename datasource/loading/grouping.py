"""What a user asks for with `bucket_by=` and `max_frames=`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..columns import Column, as_ragged, lengths_of
from ..errors import ArgumentError, whole_number
from ..memory import Indices
from ..order.steps import Grouping, Measure
from ..schema import Schema
from ..sources.measuring import sequence_variable
from .padding import Pad

Split = Callable[[list[Any], int, "np.random.Generator"], Iterable[Sequence[int]]]

_LARGEST = 1 << 62


@dataclass(frozen=True)
class Buckets:
    """Regroups the records of each `pool` consecutive batches by the length of the variable `by`.

    Or `split(records, count, rng)` does: it returns up to `count` lists of positions in
    `records`, with each position once. If there are fewer lists, the longest are split.
    """

    by: str | None = None
    pool: int = 128
    split: Split | None = None

    def __post_init__(self) -> None:
        whole_number("pool", self.pool, 1)
        by_name = isinstance(self.by, str) and self.split is None
        if not by_name and not (self.by is None and callable(self.split)):
            raise ArgumentError(
                "bucket_by must be a variable's name, or Buckets with either a name or a "
                f"split function, not {self.by!r:.60} and split={self.split!r:.60}"
            )


def buckets_of(bucket_by: str | Buckets | None) -> Buckets | None:
    return bucket_by if bucket_by is None or isinstance(bucket_by, Buckets) else Buckets(bucket_by)


def _measure(name: str, pad: Mapping[str, Any]) -> Measure:
    """A length is the one that the variable's padded batches report, or the first of those."""
    own = pad.get(name)
    return Measure(name, int(np.ravel(own.axis)[0]) if isinstance(own, Pad) else 0)


def grouping_of(
    buckets: Buckets | None, max_frames: int | Mapping[str, int] | None, pad: Mapping[str, Any]
) -> Grouping | None:
    by = None if buckets is None or buckets.by is None else _measure(buckets.by, pad)
    pool = int(buckets.pool) if buckets else 0
    if max_frames is None:
        return Grouping(by, pool) if buckets else None
    if buckets and buckets.split:
        raise ArgumentError("a split function makes the batches, so it cannot go with max_frames=")
    if not isinstance(max_frames, Mapping):
        max_frames = dict.fromkeys([*pad, by.name] if by else pad, max_frames)
    if not max_frames:
        raise ArgumentError(
            "max_frames needs a variable: pass pad=, bucket_by= or a dict like {'tokens': 4096}"
        )
    budgets = [
        (_measure(name, pad), min(whole_number("max_frames", most, 1), _LARGEST))
        for name, most in max_frames.items()
    ]
    return Grouping(by, pool, tuple(sorted(budgets)))


def lengths_in(schema: Schema, columns: Sequence[Column], measure: Measure) -> Indices:
    """Each record's length, from columns that have been read."""
    column = columns[sequence_variable(schema, measure.name)]
    return as_ragged(column).shapes[:, measure.axis] if measure.axis else lengths_of(column)
