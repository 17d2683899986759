"""Blocks: the only way from a file's bytes to memory, and where checksums are checked."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np

from ..concurrency import Mutex
from ..errors import describe
from ..memory import Array, Indices, address_of, memory_at, offsets
from .chunks import Span
from .codecs import CODECS
from .fetchers import Fetchers
from .files import ChunkFiles
from .mapping import Region

_NEW, _CLAIMED, _READY = range(3)
_LOADING_LOCKS = 64
_WORTH_ADVICE = 4096
_MOST_CHECKS = 64  # More files than this are left to the periodic check.


def distinct(blocks: Indices) -> Indices:
    """The block numbers that occur, in rising order."""
    if len(blocks) < 2:
        return blocks
    low = blocks.min()
    if blocks.max() - low > 16 * len(blocks):
        return np.unique(blocks)
    return np.asarray(np.flatnonzero(np.bincount(blocks - low)) + low)


def _joined(lists: Iterable[Sequence[int]]) -> Indices:
    return np.fromiter(chain.from_iterable(lists), np.int64)


class Strip:
    """One array's blocks through all the chunks of a cache.

    A block has `sizes` bytes. In its file it has `lengths` bytes, from `offset` on.
    """

    def __init__(self, files: ChunkFiles, spans: Sequence[Span]) -> None:
        self.files = files
        counts = [len(span.sizes) for span in spans]
        self.sizes = _joined(span.sizes for span in spans)
        self.chunk = np.repeat(np.arange(len(spans)), counts)
        before = offsets(self.sizes)
        self.within = before[:-1] - np.repeat(before[offsets(counts)[:-1]], counts)
        frames = [span.frames for span in spans]
        self.offset = _joined(own.starts for own in frames)
        self.lengths = _joined(own.lengths for own in frames)
        self._compressed = [span.compressed for span in spans]
        self._checksums = None
        if all(own.checksums is not None for own in frames):
            digits = "".join(own.checksums or "" for own in frames)
            self._checksums = np.frombuffer(bytes.fromhex(digits), ">u8")

    @property
    def has_checksums(self) -> bool:
        return self._checksums is not None

    def verify(self, block: int, data: Array) -> Array:
        """Check a block as it lies in its file."""
        if self._checksums is not None:
            expected = int(self._checksums[block])
            self.files.match(int(self.chunk[block]), int(self.offset[block]), data, expected)
        return data

    def decode(self, block: int, frame: Array) -> Array:
        """A block's plain bytes, from those in its file, which are checked first."""
        self.verify(block, frame)
        chunk, size = int(self.chunk[block]), int(self.sizes[block])
        if not (frames := self._compressed[chunk]):
            return frame
        try:
            data = CODECS[frames.codec or ""].decode(frame, max(size, frames.padded))
        except MemoryError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            problem = f"a block cannot be decoded ({describe(error)})"
            raise self.files.damaged(chunk, problem) from error
        if len(data) < size:
            raise self.files.damaged(chunk, f"a block decodes to {len(data)} bytes, not {size}")
        return data[:size]

    def load(self, block: int) -> Array:
        place = int(self.chunk[block]), int(self.offset[block]), int(self.lengths[block])
        return self.decode(block, self.files.read(*place))


class Blocks(ABC):
    """Any thread may fetch."""

    @abstractmethod
    def fetch(self, blocks: Indices) -> tuple[Array, Indices]:
        """Memory that holds these blocks, checked, and where each of them begins in it."""

    @abstractmethod
    def read_ahead(self, blocks: Indices) -> None:
        """Get distinct blocks ready for `fetch`."""


class FixedBlocks(Blocks):
    """Blocks that stay at `addresses` of `memory`. Once `ready`, all have been checked."""

    memory: Array
    addresses: Indices
    ready: bool

    @abstractmethod
    def prepare(self, blocks: Indices) -> None:
        """Check whichever of these blocks this process has not checked yet."""

    def fetch(self, blocks: Indices) -> tuple[Array, Indices]:
        self.prepare(blocks)
        return self.memory, self.addresses.take(blocks)


class MappedBlocks(FixedBlocks):
    """Blocks of local chunk files, in the page cache."""

    def __init__(self, strip: Strip, region: Region) -> None:
        self._strip, self._region = strip, region
        self.memory = region.memory
        self.addresses = region.starts[strip.chunk] + strip.offset
        self._states = np.zeros(len(strip.sizes), np.uint8)
        self._advised = np.zeros(len(strip.sizes), bool)
        self.ready = not len(self._states)

    def _map(self, blocks: Indices) -> None:
        files, region = self._strip.files, self._region
        chunks = distinct(self._strip.chunk[blocks]).tolist()
        mapped = [chunk for chunk in chunks if region.mapped[chunk]]
        for chunk in mapped if len(mapped) <= _MOST_CHECKS else ():
            files.check(chunk)  # Touching pages past a file's end would kill the process.
        if len(mapped) < len(chunks):
            with region.mapping:  # Threads that all open files only slow one another down.
                for chunk in [chunk for chunk in chunks if not region.mapped[chunk]]:
                    with files.open(chunk) as file:
                        region.add(chunk, file.fileno())

    def _verify(self, block: int) -> None:
        self._states[block] = _CLAIMED
        start, size = int(self.addresses[block]), int(self._strip.sizes[block])
        if size > _WORTH_ADVICE and not self._advised[block]:
            self._advised[block] = True
            self._region.will_need(start, size)
        self._strip.verify(block, self.memory[start : start + size])
        self._states[block] = _READY

    def prepare(self, blocks: Indices) -> None:
        if self.ready or not len(blocks := blocks[self._states.take(blocks) != _READY]):
            return
        self._map(blocks := distinct(blocks))
        if not (self._strip.has_checksums or self._region.cold):
            self._states[blocks] = _READY
        # Threads share the work, and none waits for another: at worst both check a block.
        for passed_over in (_CLAIMED, _READY):
            for block in blocks.tolist():
                if self._states[block] < passed_over:
                    self._verify(block)
        self.ready = bool(self._states.min() == _READY)

    def read_ahead(self, blocks: Indices) -> None:
        self._map(blocks)
        for block in blocks.tolist() if self._region.cold else ():
            # In later passes, a block may have left the page cache again.
            if self._advised[block] and not self.ready:
                continue
            self._advised[block] = True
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
            return self._loaded(block)

    def _get_all(self, blocks: list[int]) -> list[Array]:
        return list(map(self._get, blocks))

    def _loaded(self, block: int) -> Array:
        """Only one thread at a time may ask for a block."""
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
        if len(missing := np.flatnonzero(addresses == 0)):
            # Threads that miss the same blocks start at different ones.
            missing = np.roll(missing, int(blocks[0]) * 7919)
            for place, data in zip(missing, self._get_all(needed[missing].tolist()), strict=True):
                arrays[place], addresses[place] = data, address_of(data)
        low, high = int(addresses.min()), int((addresses + self._sizes[needed]).max())
        table = np.empty(needed[-1] - needed[0] + 1, np.int64)
        table[needed - needed[0]] = addresses - low
        return memory_at(low, high - low, arrays), table.take(blocks - needed[0])

    def read_ahead(self, blocks: Indices) -> None:
        for block in blocks.tolist():
            self._get(block)


class FetchedBlocks(LoadedBlocks):
    """Loaded blocks for which `load` is slow, and so runs in up to `threads` threads."""

    def __init__(self, load: Callable[[int], Array], count: int, budget: int, threads: int) -> None:
        super().__init__(load, count, budget)
        loaded = weakref.WeakMethod(self._loaded)  # A cycle would keep the blocks in memory.
        self._fetchers = Fetchers(lambda block: (own := loaded()) and own(block), threads)

    def _get_all(self, blocks: list[int]) -> list[Array]:
        return self._fetchers.now(blocks)

    def read_ahead(self, blocks: Indices) -> None:
        self._fetchers.ahead(blocks[self._addresses[blocks] == 0].tolist())
