"""A cache's local copy, which the processes of a node fill and read together.

The file begins with a table that has each unit's position and checksum. Every read checks that
checksum or the manifest's, so a torn, overwritten or lost unit is simply fetched again.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from ..configuration import config
from ..errors import DamagedCacheError
from ..hashing import checksum
from ..memory import Array, Indices, offsets
from .directory import reporting
from .mapping import Region
from .staging import Claim, Needs, turn
from .units import Units

_ENTRY = struct.Struct("<QQ")
_ALIGNMENT = 64

Fetch = Callable[[int], Array]
"""Gives a unit as it lies in its chunk file."""


def _table_bytes(units: Units) -> int:
    return _ENTRY.size * (units.count + 1)  # The last entry is a ring's next position.


def _addresses(units: Units, row_bytes: Sequence[int]) -> tuple[list[Indices], int]:
    """Where a mirror has each strip's blocks, which make one array of whole rows, and its size."""
    addresses, reached = [], _table_bytes(units)
    for strip, row in zip(units.strips, row_bytes, strict=True):
        edges = offsets(strip.sizes) + reached + -reached % (row or _ALIGNMENT)
        addresses.append(edges[:-1])
        reached = int(edges[-1])
    return addresses, reached


def mirror_bytes(units: Units, row_bytes: Sequence[int]) -> int:
    return _addresses(units, row_bytes)[1]


def needs_of(mirror: int, ring_units: Units) -> Needs:
    table, lengths = _table_bytes(ring_units), ring_units.ends - ring_units.starts
    stored = table + int(lengths.sum())
    # A copy's size tells which kind it is, so the two must differ.
    return Needs(mirror, stored + (stored == mirror), table + int(lengths.max()))


class _Copy:
    """The file closes when the last thread lets go of this object, and never under one."""

    def __init__(self, claim: Claim, units: Units) -> None:
        self._claim, self._units = claim, units
        with reporting(claim.path):
            self._file = claim.path.open("r+b", buffering=0)

    def _read(self, position: int, size: int) -> bytes:
        with reporting(self._claim.path):
            return os.pread(self._file.fileno(), size, position)

    def _write(self, position: int, data: Array | bytes) -> None:
        rest = memoryview(data)  # type: ignore[arg-type]
        with reporting(self._claim.path):
            while rest:
                written = os.pwrite(self._file.fileno(), rest, position)
                rest, position = rest[written:], position + written

    def _entry(self, unit: int) -> tuple[int, int]:
        """A unit's position, which is 0 if it is absent, and its checksum."""
        return _ENTRY.unpack(self._read(unit * _ENTRY.size, _ENTRY.size).ljust(_ENTRY.size, b"\0"))

    def _enter(self, unit: int, position: int, own_checksum: int) -> None:
        self._write(unit * _ENTRY.size, _ENTRY.pack(position, own_checksum))

    def _turn(self, unit: int) -> AbstractContextManager[bool]:
        path = self._claim.path.with_suffix(f".{unit}.lock")
        return turn(path, config.value("remote_timeout"))


class Mirror(_Copy):
    """The whole cache, decoded and mapped: it reads as fast as a local cache."""

    def __init__(self, claim: Claim, units: Units, row_bytes: Sequence[int]) -> None:
        super().__init__(claim, units)
        # Blocks that are stored plain have checksums already, so they are hashed only once.
        chunks = units.strips[0].files.chunks
        self._vouched = all(strip.has_checksums for strip in units.strips) and not any(
            span.compressed for chunk in chunks for span in chunk.spans()
        )
        self.addresses = _addresses(units, row_bytes)[0]
        with reporting(claim.path):
            self._region = Region([claim.size], [0])
            self._region.add(0, self._file.fileno())
        self.memory = self._region.memory

    def will_need(self, strip: int, blocks: Indices) -> None:
        """Have the kernel start reading blocks that are already in the file."""
        sizes = self._units.strips[strip].sizes
        for block in blocks.tolist():
            self._region.will_need(int(self.addresses[strip][block]), int(sizes[block]))

    def _places(self, unit: int) -> list[tuple[int, int]]:
        strips = self._units.strips
        return [
            (int(self.addresses[number][block]), int(strips[number].sizes[block]))
            for number, block in self._units.blocks(unit)
        ]

    def _has(self, unit: int) -> bool:
        present, expected = self._entry(unit)
        if not present:
            return False
        blocks = [self.memory[start : start + size] for start, size in self._places(unit)]
        if not self._vouched:
            return checksum(*blocks) == expected
        try:
            for (strip, block), data in zip(self._units.blocks(unit), blocks, strict=True):
                self._units.strips[strip].verify(block, data)
        except DamagedCacheError:
            return False
        return True

    def fill(self, unit: int, fetch: Fetch) -> None:
        """Make sure that `memory` has a unit's right bytes."""
        if self._has(unit):
            return
        with self._turn(unit):
            if not self._has(unit):
                blocks = self._units.decode(unit, fetch(unit))
                for (start, _), block in zip(self._places(unit), blocks, strict=True):
                    self._write(start, block)
                self._enter(unit, 1, 0 if self._vouched else checksum(*blocks))


class Ring(_Copy):
    """The latest fetched units, as they are stored. Each new one overwrites the oldest."""

    def _find(self, unit: int) -> Array | None:
        position, expected = self._entry(unit)
        if not position:
            return None
        data = self._read(position, int(self._units.ends[unit] - self._units.starts[unit]))
        return np.frombuffer(data, np.uint8) if checksum(data) == expected else None

    def _allot(self, size: int) -> int:
        first, head = _table_bytes(self._units), self._units.count
        with self._turn(head):
            position = self._entry(head)[0]
            if not first <= position <= self._claim.size - size:
                position = first
            self._enter(head, position + size, 0)
        return position

    def blocks(self, unit: int, fetch: Fetch) -> list[Array]:
        """A unit's blocks, checked and decoded."""
        if (data := self._find(unit)) is None:
            with self._turn(unit):
                if (data := self._find(unit)) is None:
                    blocks = self._units.decode(unit, data := fetch(unit))
                    self._write(position := self._allot(len(data)), data)
                    self._enter(unit, position, checksum(data))
                    return blocks
        return self._units.decode(unit, data)
