"""Blocks: the only way from a file's bytes to memory, and where checksums are checked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ..concurrency import Mutex
from ..memory import Array, Indices, address_of, memory_at, offsets
from .chunks import Span
from .files import ChunkFiles
from .mapping import Region

_NEW, _CLAIMED, _READY = range(3)
_LOADING_LOCKS = 64


def distinct(blocks: Indices) -> Indices:
    """The block numbers that occur, in rising order."""
    if len(blocks) < 2:
        return blocks
    low = blocks.min()
    if blocks.max() - low > 16 * len(blocks):
        return np.unique(blocks)
    return np.asarray(np.flatnonzero(np.bincount(blocks - low)) + low)


class Strip:
    """One array's blocks through all the chunks of a cache."""

    def __init__(self, files: ChunkFiles, spans: Sequence[Span]) -> None:
        self.files = files
        counts = [len(span.sizes) for span in spans]
        self.sizes = np.array([size for span in spans for size in span.sizes], np.int64)
        self.chunk = np.repeat(np.arange(len(spans)), counts)
        before = offsets(self.sizes)
        self.within = before[:-1] - np.repeat(before[offsets(counts)[:-1]], counts)
        self.offset = self.within + np.repeat([span.offset for span in spans], counts).astype(
            np.int64
        )
        self._checksums = None
        if all(span.checksums is not None for span in spans):
            digits = "".join(span.checksums or "" for span in spans)
            self._checksums = np.frombuffer(bytes.fromhex(digits), ">u8")

    def verify(self, block: int, data: Array) -> Array:
        if self._checksums is not None:
            expected = int(self._checksums[block])
            self.files.match(int(self.chunk[block]), int(self.offset[block]), data, expected)
        return data

    def load(self, block: int) -> Array:
        place = int(self.chunk[block]), int(self.offset[block]), int(self.sizes[block])
        return self.verify(block, self.files.read(*place))


class Blocks(ABC):
    """Any thread may fetch."""

    @abstractmethod
    def fetch(self, blocks: Indices) -> tuple[Array, Indices]:
        """Memory that holds these blocks, checked, and where each of them begins in it."""

    @abstractmethod
    def read_ahead(self, blocks: Indices) -> None:
        """Get distinct blocks ready for `fetch`."""


class MappedBlocks(Blocks):
    """Blocks that stay at fixed addresses, in the page cache."""

    def __init__(self, strip: Strip, region: Region) -> None:
        self._strip, self._region = strip, region
        self.memory = region.memory
        self.addresses = region.starts[strip.chunk] + strip.offset
        self._states = np.zeros(len(strip.sizes), np.uint8)
        self.ready = not len(self._states)

    def _map(self, blocks: Indices) -> None:
        files = self._strip.files
        for chunk in distinct(self._strip.chunk[blocks]).tolist():
            if self._region.mapped[chunk]:
                files.check(chunk)  # Touching pages past a file's end would kill the process.
            else:
                with files.open(chunk) as file:
                    self._region.add(chunk, file.fileno())

    def _verify(self, block: int) -> None:
        self._states[block] = _CLAIMED
        start, size = int(self.addresses[block]), int(self._strip.sizes[block])
        self._region.will_need(start, size)
        self._strip.verify(block, self.memory[start : start + size])
        self._states[block] = _READY

    def prepare(self, blocks: Indices) -> None:
        """Check whichever of these blocks this process has not checked yet."""
        if self.ready or not len(blocks := blocks[self._states.take(blocks) != _READY]):
            return
        self._map(blocks := distinct(blocks))
        # Threads share the work, and none waits for another: at worst both check a block.
        for passed_over in (_CLAIMED, _READY):
            for block in blocks.tolist():
                if self._states[block] < passed_over:
                    self._verify(block)
        self.ready = bool(self._states.min() == _READY)

    def fetch(self, blocks: Indices) -> tuple[Array, Indices]:
        self.prepare(blocks)
        return self.memory, self.addresses.take(blocks)

    def read_ahead(self, blocks: Indices) -> None:
        self._map(blocks)
        for block in blocks.tolist():
            self._region.will_need(int(self.addresses[block]), int(self._strip.sizes[block]))


class LoadedBlocks(Blocks):
    """Blocks that `load` produces, of which the latest `budget` bytes stay in memory."""

    def __init__(self, load: Callable[[int], Array], count: int, budget: int) -> None:
        self._load, self._room = load, budget
        self._arrays = np.full(count, None, object)
        self._addresses = np.zeros(count, np.int64)
        self._sizes = np.zeros(count, np.int64)
        self._oldest: deque[int] = deque()
        self._table = Mutex()
        self._loading = [Mutex() for _ in range(min(count, _LOADING_LOCKS))]

    def _get(self, block: int) -> Array:
        with self._loading[block % _LOADING_LOCKS]:
            data: Array | None = self._arrays[block]
            if data is None:
                data = self._load(block)
                self._keep(block, data)
            return data

    def _keep(self, block: int, data: Array) -> None:
        with self._table:
            while self._oldest and self._room < len(data):
                oldest = self._oldest.popleft()
                self._room += int(self._sizes[oldest])
                self._arrays[oldest], self._addresses[oldest] = None, 0
            self._arrays[block], self._addresses[block] = data, address_of(data)
            self._sizes[block] = len(data)
            self._oldest.append(block)
            self._room -= len(data)

    def fetch(self, blocks: Indices) -> tuple[Array, Indices]:
        needed = distinct(blocks)
        with self._table:  # Holding the arrays keeps them alive, even if they are evicted now.
            arrays, addresses = self._arrays[needed], self._addresses[needed]
        missing = np.flatnonzero(addresses == 0)
        # Threads that miss the same blocks start at different ones.
        for place in np.roll(missing, int(blocks[0]) * 7919).tolist():
            arrays[place] = self._get(int(needed[place]))
            addresses[place] = address_of(arrays[place])
        low, high = int(addresses.min()), int((addresses + self._sizes[needed]).max())
        table = np.empty(needed[-1] - needed[0] + 1, np.int64)
        table[needed - needed[0]] = addresses - low
        return memory_at(low, high - low, arrays), table.take(blocks - needed[0])

    def read_ahead(self, blocks: Indices) -> None:
        for block in blocks.tolist():
            self._get(block)
