"""Shuffling data that is larger than memory: blocks first, then records within windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..hashing import checksum
from ..layout import Bounds, Layout
from ..memory import Indices, as_bytes
from ..seeds import derive
from .index import Index, Range, shifted, take_by_part
from .permutation import Permutation, noise


def even_split(size: int, parts: int) -> Indices:
    """The lengths of `parts` pieces, the first ones one longer than the rest."""
    return size // parts + (np.arange(parts, dtype=np.int64) < size % parts)


class Windowed(Index):
    """A permutation that keeps each number inside its window."""

    def __init__(self, lengths: Indices, key: int) -> None:
        self._windows, self._key = Bounds(lengths), key
        self.size = self._windows.size
        self._recent: dict[int, Index] = {}

    def _window(self, number: int) -> Index:
        if (window := self._recent.get(number)) is None:
            first, count = int(self._windows.edges[number]), int(self._windows.counts[number])
            window = shifted(Permutation(count, derive(self._key, number)), first, count)
            self._recent = {number: window}
        return window

    def take(self, positions: Indices) -> Indices:
        return take_by_part(self._windows, self._window, positions)

    def unmixed(self) -> Index:
        return Range(0, self.size)

    def describe(self) -> Any:
        return ["windowed", checksum(as_bytes(self._windows.counts)), self._key]


class DealtBlocks(Index):
    """Whole blocks, dealt to `hands` consecutive piles.

    Each run of `hands` neighbouring blocks gives one block to each pile, so every
    pile samples the whole file evenly, even if it is sorted by class.
    """

    def __init__(self, blocks: Bounds, hands: int, key: int) -> None:
        runs = -(-len(blocks) // hands)
        dealt = np.argsort(noise(key, runs * hands).reshape(runs, hands), axis=1, kind="stable")
        order = (dealt + np.arange(runs)[:, None] * hands).T.ravel()
        order = order[order < len(blocks)]
        self._bounds = Bounds(blocks.counts[order])
        self._shifts = blocks.edges[order] - self._bounds.edges[:-1]
        self.size = blocks.size

    def take(self, positions: Indices) -> Indices:
        return np.asarray(positions + self._shifts.take(self._bounds.find(positions)))

    def describe(self) -> Any:
        return ["blocks", checksum(as_bytes(self._bounds.counts), as_bytes(self._shifts))]


def block_shuffle(layout: Layout, key: int, world: int) -> Index:
    """A shuffle in which no window straddles two of `world` ranks' shares."""
    each = -(-layout.windows // world)
    shares = even_split(layout.blocks.size, world).tolist()
    lengths = np.concatenate([even_split(share, each) for share in shares])
    blocks = DealtBlocks(layout.blocks, len(lengths), derive(key, "blocks"))
    return blocks.through(Windowed(lengths, key))
