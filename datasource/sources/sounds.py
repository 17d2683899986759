"""WAV files as arrays of (frames, channels). The standard library's reader refuses floats."""

from __future__ import annotations

import struct

import numpy as np

from ..memory import Array

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_DTYPES = {
    (_PCM, 1): "u1",
    (_PCM, 2): "<i2",
    (_PCM, 3): "<i4",
    (_PCM, 4): "<i4",
    (_FLOAT, 4): "<f4",
    (_FLOAT, 8): "<f8",
}


def _format_and_samples(data: bytes) -> tuple[bytes, bytes]:
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        raise ValueError("it is not a WAV file")
    chunks: dict[bytes, bytes] = {}
    start = 12
    while not chunks.keys() >= {b"fmt ", b"data"}:
        size = int.from_bytes(data[start + 4 : start + 8], "little")
        if start + 8 + size > len(data):
            raise ValueError("the WAV file is cut short")
        chunks[data[start : start + 4]] = data[start + 8 : start + 8 + size]
        start += 8 + size + size % 2
    return chunks[b"fmt "], chunks[b"data"]


def decode_wav(data: bytes) -> Array:
    """Samples keep their type. Those of 24 bits fill the upper bytes of an int32."""
    description, samples = _format_and_samples(data)
    encoding, channels, frame_bytes = struct.unpack_from("<HH8xH", description)
    if encoding == _EXTENSIBLE:
        (encoding,) = struct.unpack_from("<H", description, 24)
    width = frame_bytes // max(1, channels)
    if not (dtype := _DTYPES.get((encoding, width))):
        raise ValueError("the WAV file is compressed; save it as PCM")
    if width == 3:
        triples = np.frombuffer(samples, np.uint8).reshape(-1, 3)
        samples = np.pad(triples, ((0, 0), (1, 0))).tobytes()
    return np.frombuffer(samples, dtype).reshape(-1, channels)
