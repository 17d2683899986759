"""Records from chunk files that are far away or slow, fetched ahead and perhaps staged."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from ..configuration import config
from ..errors import DamagedCacheError
from ..hashing import digest
from ..layout import Bounds, Layout
from ..memory import Array, Indices
from .blocks import Blocks, FetchedBlocks, FixedBlocks, Strip, distinct
from .copies import Mirror, Ring, mirror_bytes, needs_of
from .faults import MissingError, RemoteError
from .fetchers import Fetchers
from .locations import Location
from .published import Published, RemoteFiles, read_published
from .reading import ChunkRecords, loaded_budget
from .staging import Staging
from .units import Units

_Result = TypeVar("_Result")

_BULK_REQUEST = 8 << 20  # If every block is wanted at once, fewer requests are quicker.
_NARROW = 8  # A mirror fetches labels and the like in runs of up to a block's size over this.
_READERS_BYTES = 128 << 20  # What the readers' threads may be at, beyond the windows.
_UNITS_AT_THE_EDGES = 4
_DOWNLOADS = 3


def _download(files: RemoteFiles, units: Units, unit: int) -> Array:
    start, end = int(units.starts[unit]), int(units.ends[unit])
    return files.read(int(units.chunk[unit]), start, end - start)


def _insisting(load: Callable[[int], _Result], unit: int) -> _Result:
    """Bytes can be garbled on the way, so a file counts as damaged only if it stays so."""
    for _ in range(_DOWNLOADS - 1):
        try:
            return load(unit)
        except DamagedCacheError as error:
            if isinstance(error.__context__, MissingError):
                raise
    return load(unit)


class _Filling:
    """A mirror, and which of its units this process has checked."""

    def __init__(self, mirror: Mirror, files: RemoteFiles, units: Units) -> None:
        self.mirror, self.units = mirror, units
        self.done = done = np.zeros(units.count, bool)

        def fill(unit: int) -> None:
            if not done[unit]:
                mirror.fill(unit, partial(_download, files, units))
                done[unit] = True

        self.fetchers = Fetchers(partial(_insisting, fill), config.value("remote_requests"))


class _MirroredBlocks(FixedBlocks):
    def __init__(self, filling: _Filling, strip: int) -> None:
        self._filling, self._strip, self._units = filling, strip, filling.units.of[strip]
        self.memory, self.addresses = filling.mirror.memory, filling.mirror.addresses[strip]
        self.ready = False

    def _missing(self, blocks: Indices) -> list[int]:
        units = self._units.take(blocks)
        missing: list[int] = distinct(units[~self._filling.done.take(units)]).tolist()
        return missing

    def prepare(self, blocks: Indices) -> None:
        if not self.ready:
            if missing := self._missing(blocks):
                self._filling.fetchers.now(missing)
            self.ready = bool(self._filling.done[self._units[0] : self._units[-1] + 1].all())

    def read_ahead(self, blocks: Indices) -> None:
        self._filling.mirror.will_need(self._strip, blocks[self._filling.done[self._units[blocks]]])
        self._filling.fetchers.ahead(self._missing(blocks))


class _StreamedBlocks(Blocks):
    """One strip's blocks within units that are held in memory."""

    def __init__(self, held: FetchedBlocks, units: Indices, within: Indices) -> None:
        self._held, self._units, self._within = held, units, within

    def fetch(self, blocks: Indices) -> tuple[Array, Indices]:
        memory, starts = self._held.fetch(self._units.take(blocks))
        return memory, starts + self._within.take(blocks)

    def read_ahead(self, blocks: Indices) -> None:
        self._held.read_ahead(distinct(self._units.take(blocks)))


def _streamed(files: RemoteFiles, units: Units, ring: Ring | None, unit: int) -> Array:
    fetch = partial(_download, files, units)
    blocks = ring.blocks(unit, fetch) if ring else units.decode(unit, fetch(unit))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


class RemoteRecords(ChunkRecords):
    """An open cache at a URL or a slow path. It pickles as its location and options."""

    files: RemoteFiles

    def __init__(self, published: Published, staging: Staging | None) -> None:
        self.published, self.manifest, self._staging = published, published.manifest, staging
        self._stop = threading.Event()
        files = RemoteFiles(replace(published.folder, stop=self._stop), published.chunks)
        super().__init__(published.schema, files, published.block_records)

    @cached_property
    def layout(self) -> Layout:
        layout, chunks = self._layout, self.files.chunks
        if self._staging:
            window = self._staging.window(layout.window, sum(chunk.size for chunk in chunks))
            # A window of less than a block would mix no better, and there would be very many.
            window = max(window, min(layout.window, layout.nbytes // max(1, len(layout.blocks))))
            layout = replace(layout, window=window)
        if layout.windows > 1 and not self.published.ranges:
            return replace(layout, blocks=Bounds([own.count for own in chunks if own.count]))
        return layout

    def _units(self, strips: Sequence[Strip], small: int) -> Units:
        if not self.published.ranges:
            return Units(strips, None)
        return Units(strips, _BULK_REQUEST if self.layout.windows == 1 else small)

    def _blocks(self, strips: Sequence[Strip], compressed: bool) -> list[Blocks]:
        units, ring = self._units(strips, 0), None
        if self._staging:
            small = self._layout.nbytes // len(self._layout.blocks) // _NARROW
            kept, row_bytes = self._units(strips, small), self._row_bytes(strips)
            needs = needs_of(mirror_bytes(kept, row_bytes), units)
            names = [chunk.name for chunk in self.files.chunks]
            content = digest(self.identity(), names, units.describe(), kept.describe())
            claim = self._staging.claim(str(self.published.folder), content, needs)
            if claim and claim.size == needs.decoded:
                filling = _Filling(Mirror(claim, kept, row_bytes), self.files, kept)
                return [_MirroredBlocks(filling, number) for number in range(len(strips))]
            ring = Ring(claim, units) if claim else None
        load = partial(_insisting, partial(_streamed, self.files, units, ring))
        budget = loaded_budget(self.layout, self.layout.nbytes) + _READERS_BYTES
        budget += _UNITS_AT_THE_EDGES * int(units.sizes.max())
        held = FetchedBlocks(load, units.count, budget, config.value("remote_requests"))
        return [_StreamedBlocks(held, *own) for own in zip(units.of, units.within, strict=True)]

    def _row_bytes(self, strips: Sequence[Strip]) -> list[int]:
        """For each strip the bytes of a record, or 0 if they vary."""
        rows = [np.divmod(strip.sizes, self._layout.blocks.counts) for strip in strips]
        return [0 if rest.any() or np.ptp(row) else int(row[0]) for row, rest in rows]

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        self.published.check_current()

    def close(self) -> None:
        super().close()
        self._stop.set()
        self.published.lease.release()

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        build = self.manifest.build if self.manifest else None
        return _reopen, (self.published.folder, build, self._staging, self.identity())


def _reopen(
    folder: Location, build: str | None, staging: Staging | None, identity: str
) -> RemoteRecords:
    records = RemoteRecords(read_published(folder, build), staging)
    if records.identity() != identity:
        raise RemoteError(f"{folder} has changed since its source was pickled")
    return records
