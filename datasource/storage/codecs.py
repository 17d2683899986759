"""Compressing one block into a frame, and back. Any thread may do either."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..errors import ArgumentError
from ..memory import Array
from .extras import optional
from .naming import token

_GZIP_LEVEL = 4  # As h5py's default.


def _zstd_encode(data: Array) -> Any:
    return optional("zstandard", "compress").ZstdCompressor().compress(data)


def _zstd_decode(frame: Array, size: int) -> Any:
    reader = optional("zstandard", "compress").ZstdDecompressor().stream_reader(frame)
    data = np.empty(size, np.uint8)
    return data[: reader.readinto(data)]


@contextmanager
def _lzf_dataset(size: int) -> Iterator[Any]:
    """A dataset of one chunk in memory, since h5py offers LZF only as a filter."""
    import h5py

    with h5py.File(token(), "w", driver="core", backing_store=False, rdcc_nbytes=0) as root:
        yield root.create_dataset("block", (size,), np.uint8, chunks=(size,), compression="lzf")


def _lzf_encode(data: Array) -> Any:
    with _lzf_dataset(len(data)) as dataset:
        dataset[:] = data
        return dataset.id.read_direct_chunk((0,))[1]


def _lzf_decode(frame: Array, size: int) -> Any:
    with _lzf_dataset(size) as dataset:
        dataset.id.write_direct_chunk((0,), frame)
        return dataset[:]


class Codec(NamedTuple):
    """`suffix` is the chunk format that it goes with."""

    suffix: str
    compress: Callable[[Array], Any]
    expand: Callable[[Array, int], Any]

    def encode(self, data: Array) -> Array:
        """The block's frame, which is the block itself unless compression makes it smaller."""
        frame = np.frombuffer(self.compress(data), np.uint8) if len(data) else data
        return frame if len(frame) < len(data) else data

    def decode(self, frame: Array, size: int) -> Array:
        return frame if len(frame) == size else np.frombuffer(self.expand(frame, size), np.uint8)


CODECS = {
    "zstd": Codec(".npy", _zstd_encode, _zstd_decode),
    "lzf": Codec(".h5", _lzf_encode, _lzf_decode),
    "gzip": Codec(
        ".h5",
        lambda data: zlib.compress(data.data, _GZIP_LEVEL),
        lambda frame, size: zlib.decompressobj().decompress(frame.data, size),
    ),
}


def require(codec: str) -> None:
    """Fail now, and not at the first block, if the codec's library is missing."""
    if codec == "zstd":
        optional("zstandard", "compress")


def checked_compression(compression: object, suffix: str | None) -> str | None:
    """The codec's name. `suffix` is the chunk format, if the user has asked for one."""
    if compression is None:
        return None
    if (name := str(compression).lower()) not in CODECS:
        raise ArgumentError(f"compression must be 'zstd', 'lzf' or 'gzip', not {compression!r}")
    if suffix not in (None, CODECS[name].suffix):
        raise ArgumentError(
            f"compression={name!r} goes with the format {CODECS[name].suffix}, not {suffix}"
        )
    require(name)
    return name
