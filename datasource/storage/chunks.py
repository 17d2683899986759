"""What is known about a chunk file: where its arrays lie, and their checksums."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..columns import TEXT
from ..hashing import checksum
from ..schema import Variable, dtype_from_json, dtype_to_json
from .codecs import CODECS

EXTENT = np.dtype("<i8")
"""A ragged value's extent is a row of these: its byte offset among the values, then its shape."""


class Header(NamedTuple):
    """An array in a file, and the byte at which its data begins."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int


def block_sizes(count: int, block_records: int, row_bytes: int) -> list[int]:
    full, tail = divmod(count, block_records)
    return [block_records * row_bytes] * full + [tail * row_bytes] * bool(tail)


class Frames(NamedTuple):
    """Blocks as they lie in a file. Each decodes to at least `padded` bytes, the excess zeros."""

    codec: str | None
    starts: Sequence[int]
    lengths: Sequence[int]
    checksums: str | None
    padded: int = 0


@dataclass(frozen=True)
class Span:
    """One array's blocks: consecutive from `offset` on, unless they are `compressed`.

    `sizes` and `checksums` are those of the plain bytes. Other programs' have no checksums.
    """

    offset: int
    sizes: Sequence[int]
    checksums: str | None = None
    compressed: Frames | None = None

    @property
    def end(self) -> int:
        return self.offset + sum(self.sizes)

    @property
    def frames(self) -> Frames:
        if self.compressed:
            return self.compressed
        starts = list(accumulate(self.sizes, initial=self.offset))[:-1]
        return Frames(None, starts, self.sizes, self.checksums)

    def ranges(self) -> list[tuple[int, int]]:
        """The bytes of the file that it takes up."""
        if not (frames := self.compressed):
            return [(self.offset, self.end)]
        return [(at, at + n) for at, n in zip(frames.starts, frames.lengths, strict=True)]

    def to_json(self) -> Any:
        plain = [self.offset, self.sizes, self.checksums]
        return [*plain, self.compressed._asdict()] if self.compressed else plain

    @classmethod
    def from_json(cls, data: Any) -> Span:
        offset, sizes, checksums, *frames = data
        return cls(offset, sizes, checksums, *(Frames(**own) for own in frames))

    def check(self, blocks: int, file_size: int) -> None:
        """Raise ValueError, whose text completes "an array ...", unless it fits the file."""
        numbers: list[Any] = [self.offset, *self.sizes]
        counts = [len(self.sizes), len(bytes.fromhex(self.checksums or "")) / 8]
        if frames := self.compressed:
            if frames.codec not in CODECS:
                raise ValueError(f"has the unknown compression {frames.codec!r}")
            numbers += [*frames.starts, *frames.lengths, frames.padded]
            counts += [len(frames.starts), len(bytes.fromhex(frames.checksums or "")) / 8]
        whole = set(map(type, numbers)) == {int} and min(numbers) >= 0
        if not whole or any(end > file_size for _, end in self.ranges()):
            raise ValueError("lies outside the file")
        if set(counts) != {blocks}:
            raise ValueError("has the wrong number of blocks")


@dataclass(frozen=True)
class Stored:
    """One variable in one chunk. If it has `extents` it is ragged, and `shape` has a None."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    values: Span
    extents: Span | None = None

    @classmethod
    def plain(cls, header: Header, block_records: int) -> Stored:
        """An array that another program wrote."""
        row_bytes = header.dtype.itemsize * math.prod(header.shape[1:])
        sizes = block_sizes(header.shape[0], block_records, row_bytes)
        return cls(header.dtype, header.shape[1:], Span(header.offset, sizes))

    @property
    def row_bytes(self) -> int:
        """The bytes for each record: of its values, or if it is ragged, of its extent."""
        if self.extents:
            return EXTENT.itemsize * (1 + len(self.shape))
        return self.dtype.itemsize * math.prod(length or 0 for length in self.shape)

    def spans(self) -> list[Span]:
        return [self.values, self.extents] if self.extents else [self.values]

    def variable(self, name: str) -> Variable:
        return Variable(name, self.dtype, () if self.dtype == TEXT else self.shape)

    def to_json(self) -> Any:
        data = {"dtype": dtype_to_json(self.dtype), "shape": self.shape}
        spans = {"values": self.values, "extents": self.extents}
        return data | {role: span.to_json() for role, span in spans.items() if span}

    @classmethod
    def from_json(cls, data: Any, dtypes: dict[str, np.dtype[Any]]) -> Stored:
        if data["dtype"] not in dtypes:
            dtypes[data["dtype"]] = dtype_from_json(data["dtype"])
        extents = Span.from_json(data["extents"]) if "extents" in data else None
        return cls(
            dtypes[data["dtype"]], tuple(data["shape"]), Span.from_json(data["values"]), extents
        )


@dataclass(frozen=True)
class Chunk:
    """`rest` is the checksum of all bytes outside blocks. Without one, `mtime` guards the file."""

    name: str
    count: int
    size: int
    variables: Sequence[Stored]
    rest: int | None = None
    mtime: int | None = None

    def spans(self) -> Iterator[Span]:
        for stored in self.variables:
            yield from stored.spans()

    def rest_checksum(self, file: BinaryIO) -> int:
        gaps, reached = [], 0
        for start, end in [
            *sorted(own for span in self.spans() for own in span.ranges()),
            (self.size, self.size),
        ]:
            if start > reached:
                file.seek(reached, os.SEEK_SET)
                gaps.append(file.read(start - reached))
            reached = max(reached, end)
        return checksum(*gaps)

    def to_json(self) -> Any:
        facts = {"name": self.name, "count": self.count, "size": self.size, "rest": self.rest}
        return facts | {"variables": [stored.to_json() for stored in self.variables]}

    @classmethod
    def from_json(cls, data: Any, dtypes: dict[str, np.dtype[Any]]) -> Chunk:
        variables = [Stored.from_json(stored, dtypes) for stored in data["variables"]]
        return cls(data["name"], data["count"], data["size"], variables, data["rest"])

    def check(self, block_records: int) -> None:
        """Raise ValueError unless every read that this description allows stays inside the file."""
        blocks = -(-self.count // block_records)
        numbers: list[Any] = [self.count, self.size, self.rest]
        if self.variables and (set(map(type, numbers)) != {int} or min(numbers) < 0):
            raise ValueError(f"an array of {self.name} lies outside the file")
        for span in self.spans():
            try:
                span.check(blocks, self.size)
            except ValueError as error:
                raise ValueError(f"an array of {self.name} {error}") from None
        for stored in self.variables:
            sizes = block_sizes(self.count, block_records, stored.row_bytes)
            lengths = [
                length for length in stored.shape if length is not None or not stored.extents
            ]
            plain = all(type(length) is int and 0 <= length < 1 << 62 for length in lengths)
            ragged_if_text = stored.dtype != TEXT or (stored.extents and len(stored.shape) == 1)
            if not (plain and ragged_if_text and (stored.extents or stored.values).sizes == sizes):
                raise ValueError(f"an array of {self.name} does not have the size of its shape")
