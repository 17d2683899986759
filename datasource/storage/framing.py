"""An array compressed block by block, on its way into a file."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from ..hashing import checksum
from ..memory import Array, as_bytes
from .chunks import Frames, Span
from .codecs import CODECS


@dataclass(frozen=True)
class Framed:
    """`span` describes the blocks of `plain`. They were filled up to `padded` bytes with zeros."""

    plain: Array
    span: Span
    codec: str
    frames: list[Array]
    padded: int

    @classmethod
    def of(cls, plain: Array, span: Span, codec: str, pad: bool) -> Framed:
        data, padded = as_bytes(plain), max(span.sizes, default=0) if pad else 0
        blocks = [data[start:end] for start, end in pairwise(accumulate(span.sizes, initial=0))]
        blocks = [
            np.pad(own, (0, padded - len(own))) if len(own) < padded else own for own in blocks
        ]
        return cls(plain, span, codec, list(map(CODECS[codec].encode, blocks)), padded)

    def joined(self) -> Array:
        return np.concatenate([np.empty(0, np.uint8), *self.frames])

    def starts_from(self, offset: int) -> list[int]:
        """Where each frame begins if they are written one after another."""
        return list(accumulate(map(len, self.frames), initial=offset))[:-1]

    def placed(self, starts: list[int]) -> Span:
        lengths = list(map(len, self.frames))
        checksums = "".join(f"{checksum(frame):016x}" for frame in self.frames)
        return replace(
            self.span, compressed=Frames(self.codec, starts, lengths, checksums, self.padded)
        )
