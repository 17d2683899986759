"""What is known about a chunk file: where its arrays lie, and their checksums."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..columns import TEXT
from ..hashing import checksum
from ..schema import Variable, dtype_from_json, dtype_to_json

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


@dataclass(frozen=True)
class Span:
    """One array's bytes in a file, as consecutive blocks. Other programs' have no checksums."""

    offset: int
    sizes: Sequence[int]
    checksums: str | None = None

    @property
    def end(self) -> int:
        return self.offset + sum(self.sizes)

    def to_json(self) -> Any:
        return [self.offset, self.sizes, self.checksums]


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
        extents = Span(*data["extents"]) if "extents" in data else None
        return cls(dtypes[data["dtype"]], tuple(data["shape"]), Span(*data["values"]), extents)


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
            yield from filter(None, (stored.values, stored.extents))

    def rest_checksum(self, file: BinaryIO) -> int:
        gaps, reached = [], 0
        for start, end in [
            *sorted((s.offset, s.end) for s in self.spans()),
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
        for span in self.spans():
            numbers: list[Any] = [self.count, self.size, self.rest, span.offset, *span.sizes]
            if set(map(type, numbers)) != {int} or min(numbers) < 0 or span.end > self.size:
                raise ValueError(f"an array of {self.name} lies outside the file")
            if len(span.sizes) != blocks or len(bytes.fromhex(span.checksums or "")) != 8 * blocks:
                raise ValueError(f"an array of {self.name} has the wrong number of blocks")
        for stored in self.variables:
            sizes = block_sizes(self.count, block_records, stored.row_bytes)
            lengths = [
                length for length in stored.shape if length is not None or not stored.extents
            ]
            plain = all(type(length) is int and length >= 0 for length in lengths)
            ragged_if_text = stored.dtype != TEXT or (stored.extents and len(stored.shape) == 1)
            if not (plain and ragged_if_text and (stored.extents or stored.values).sizes == sizes):
                raise ValueError(f"an array of {self.name} does not have the size of its shape")
