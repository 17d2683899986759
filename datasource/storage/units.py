"""Units: the runs of blocks that one request fetches from a chunk file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..hashing import checksum
from ..memory import Array, Indices, as_bytes, offsets
from .blocks import Strip


def _runs(strip: Strip, least: int) -> Indices:
    """Number a strip's blocks so that neighbours in a chunk share a number, `least` bytes each."""
    starts = np.diff(strip.chunk, prepend=-1) > 0
    starts |= np.diff(strip.within // least, prepend=-1) > 0 if least else True
    return np.cumsum(starts) - 1


class Units:
    """`of[strip][block]` is a block's unit, and `within[strip][block]` its place in that.

    A unit lies from `starts` to `ends` of file `chunk`, and decodes to `sizes` bytes.
    With `least=None` it is a whole file.
    """

    def __init__(self, strips: Sequence[Strip], least: int | None) -> None:
        self.strips = strips
        if least is None:
            self.of = [np.unique(strips[0].chunk, return_inverse=True)[1]] * len(strips)
        else:
            runs = [_runs(strip, least) for strip in strips]
            firsts = offsets([own[-1] + 1 for own in runs])
            self.of = [own + first for own, first in zip(runs, firsts, strict=False)]
        units = np.concatenate(self.of)
        self._members = order = np.argsort(units, kind="stable")
        self._edges = offsets(np.bincount(units))
        heads, self.count = self._edges[:-1], len(self._edges) - 1

        def ordered(name: str) -> Indices:
            return np.concatenate([getattr(strip, name) for strip in strips])[order]

        self.chunk = ordered("chunk")[heads]
        self.starts = np.minimum.reduceat(ordered("offset"), heads)
        self.ends = np.maximum.reduceat(ordered("offset") + ordered("lengths"), heads)
        if least is None:
            self.starts[:] = 0
            self.ends[:] = [strips[0].files.chunks[number].size for number in self.chunk]
        before = offsets(ordered("sizes"))
        self.sizes = np.diff(before[self._edges])
        within = np.empty_like(units)
        within[order] = before[:-1] - before[heads][units[order]]
        self.within = np.split(within, len(strips))

    def describe(self) -> int:
        return checksum(*map(as_bytes, (self.chunk, self.starts, self.ends)))

    def blocks(self, unit: int) -> Iterator[tuple[int, int]]:
        """The strip and the number of each block in a unit."""
        members = self._members[self._edges[unit] : self._edges[unit + 1]]
        return (divmod(member, len(self.strips[0].sizes)) for member in members.tolist())

    def decode(self, unit: int, data: Array) -> list[Array]:
        """Each block's plain bytes, checked, given the unit as it lies in its file."""
        plain = []
        for number, block in self.blocks(unit):
            strip = self.strips[number]
            start = int(strip.offset[block] - self.starts[unit])
            plain.append(strip.decode(block, data[start : start + strip.lengths[block]]))
        return plain
