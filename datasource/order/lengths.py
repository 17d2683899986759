"""Arranging records by their lengths. Every function here works on positions, 0 to n."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..memory import Indices, offsets
from ..seeds import derive
from .index import Explicit, Index
from .permutation import Permutation, noise
from .windows import even_split

_JITTER_BITS, _JITTER_SHIFT = 6, 12  # Lengths are stretched by up to 1/64.


class Rearranged(Explicit):
    """Some `positions` of `base`. They move little, so `base` still guides reading ahead."""

    def __init__(self, base: Index, positions: Indices) -> None:
        super().__init__(base.take(positions))
        self._base = base

    def unmixed(self) -> Index:
        return self._base.unmixed().cut(0, self.size)


def rising(keys: Indices) -> Indices:
    """The positions that sort `keys`. Ties keep their order."""
    if len(keys):
        keys = keys - keys.min()
        keys = keys.astype(np.min_scalar_type(keys.max()))  # Up to 16 bits, they sort by radix.
    return np.argsort(keys, kind="stable")


def ramps(counts: Indices) -> Indices:
    """0, 1, ... up to each count in turn."""
    edges = offsets(counts)
    return np.arange(edges[-1]) - np.repeat(edges[:-1], counts)


def _bin_sizes(size: int, bins: int) -> Indices:
    return np.diff(np.arange(bins + 1, dtype=np.int64) * size // bins)


def laplace(lengths: Indices, bins: int) -> Indices:
    """Each bin sorted, alternately up and down."""
    own = np.repeat(np.arange(bins, dtype=np.int64), _bin_sizes(len(lengths), bins))
    within = rising(np.where(own % 2, -lengths, lengths))
    return within.take(rising(own.take(within)))


def sorted_bins(lengths: Indices, bins: int, key: int) -> Indices:
    """Sorted, then cut into bins, which are shuffled."""
    sizes, drawn = _bin_sizes(len(lengths), bins), Permutation(bins, key).span()
    return rising(lengths).take(_runs(offsets(sizes).take(drawn), sizes.take(drawn)))


def _runs(starts: Indices, sizes: Indices) -> Indices:
    return np.repeat(starts, sizes) + ramps(sizes)


def _by_length(lengths: Indices, key: int | None) -> Indices:
    """Nearly sorted. The noise changes who meets whom, even if one pool holds all records."""
    if key is None:
        return rising(lengths)
    stretch = (noise(derive(key, "jitter"), len(lengths)) >> np.uint64(64 - _JITTER_BITS)).view(
        np.int64
    )
    return rising(lengths + (lengths * stretch >> _JITTER_SHIFT))


def _drawn(count: int, key: int | None) -> Indices:
    return np.arange(count) if key is None else Permutation(count, key).span()


def bucketed(lengths: Indices, sizes: Indices, key: int | None) -> Indices:
    """Positions that make batches of these sizes and of similar lengths, shuffled by `key`."""
    drawn = _drawn(len(sizes), key)
    starts = np.empty(len(sizes), np.int64)
    starts[drawn] = offsets(sizes.take(drawn))[:-1]
    return _by_length(lengths, key).take(_runs(starts, sizes))


def budget_sizes(lengths: Sequence[Indices], budgets: Sequence[int], most: int) -> Indices:
    """The sizes of consecutive batches in which no variable's count x longest exceeds its budget.

    A record that is over a budget goes alone.
    """
    pairs = zip(lengths, budgets, strict=True)
    # The largest batch that each record can be part of.
    rooms = [np.where(own, budget // np.maximum(own, 1), len(own)) for own, budget in pairs]
    room = np.min(rooms, axis=0).clip(1, max(1, min(most, len(rooms[0]))))
    counts, sizes, start = np.arange(1, len(room) + 1), [], 0
    while start < len(room):
        ahead = np.minimum.accumulate(room[start : start + room.item(start)])
        sizes.append(size := int(np.count_nonzero(ahead >= counts[: len(ahead)])))
        start += size
    return np.array(sizes, np.int64)


def budget_buckets(
    by: Indices, lengths: Sequence[Indices], budgets: Sequence[int], most: int, key: int | None
) -> tuple[Indices, Indices]:
    """The positions and sizes of batches that keep the budgets and are similar in `by`."""
    positions = _by_length(by, key)
    sizes = budget_sizes([own.take(positions) for own in lengths], budgets, most)
    drawn = _drawn(len(sizes), key)
    starts, sizes = offsets(sizes).take(drawn), sizes.take(drawn)
    return positions.take(_runs(starts, sizes)), sizes


def split_up(sizes: Indices, steps: int) -> Indices:
    """`steps` batches from fewer. The largest are split; empty ones come only if none can be."""
    pieces = [1] * len(sizes)
    if (lacking := min(steps, int(sizes.sum())) - len(sizes)) <= 0:
        return np.pad(sizes, (0, steps - len(sizes)))
    whole = sizes.tolist()
    heapq.heapify(largest := [(-size, batch) for batch, size in enumerate(whole)])
    for _ in range(lacking):
        batch = largest[0][1]
        pieces[batch] += 1
        heapq.heapreplace(largest, (-whole[batch] // pieces[batch], batch))
    split = np.repeat(sizes, pieces)
    for batch, (start, end) in enumerate(pairwise(offsets(pieces).tolist())):
        if end - start > 1:
            split[start:end] = even_split(whole[batch], end - start)
    return np.pad(split, (0, steps - len(split)))
