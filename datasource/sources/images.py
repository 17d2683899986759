"""Image files as arrays of (channels, height, width), with their full depth."""

from __future__ import annotations

import io
import struct
import sys
import zlib
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..memory import Array

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF")
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_HEADER = struct.Struct(">IIBB2xB")
_PNG_CHUNK = struct.Struct(">I4s")
_PNG_MODES = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}
_BITS_PER_SAMPLE = 258


def _png_pixels(data: bytes) -> bytes:
    """A PNG's compressed pixels, once their checksums and the header's have been checked."""
    pieces, start = [], 8
    while start + 12 <= len(data):
        size, kind = _PNG_CHUNK.unpack_from(data, start)
        end = start + 8 + size
        if kind == b"IEND":
            break
        if kind in (b"IDAT", b"IHDR"):
            if zlib.crc32(data[start + 4 : end]).to_bytes(4, "big") != data[end : end + 4]:
                raise ValueError("the PNG is damaged or cut short")
            pieces.append(data[start + 8 : end])
        start = end + 4
    return b"".join(pieces[1:])


def _png(data: bytes) -> Array | None:
    """A PNG of 8 or 16 bits without a palette, straight from Pillow's decoder.

    For a small image, `Image.open` costs more than decoding. It also cuts colours to 8 bits.
    """
    if len(data) < 33 or not data.startswith(_PNG_START):
        return None
    width, height, depth, colour, interlaced = _PNG_HEADER.unpack_from(data, 16)
    if depth not in (8, 16) or not (mode := _PNG_MODES.get(colour)):
        return None
    if not 0 < width * height <= (Image.MAX_IMAGE_PIXELS or sys.maxsize):
        Image.open(io.BytesIO(data), formats=["PNG"])  # Pillow warns of its size, or refuses it.
    pixels = _png_pixels(data)

    def decoded(mode: str, packing: str) -> Array:
        image = Image.frombytes(mode, (width, height), pixels, "zip", packing, interlaced)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1)

    if depth == 8:
        return decoded(mode, mode)
    if len(mode) <= 2:  # Each byte passes for a channel.
        doubled = "LA" if mode == "L" else "RGBA"
        return decoded(doubled, doubled).view(">u2").astype(np.uint16)
    return _from_halves(decoded(mode, f"{mode};16B"), decoded(mode, f"{mode};16L"))


def _from_halves(high: Array, low: Array) -> Array:
    """Pillow keeps a 16-bit colour's high byte. Told the wrong byte order, it keeps the low one."""
    return np.asarray(high.astype(np.uint16) << 8 | low)


def _opened(data: bytes) -> Any:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is not an image in {', '.join(_FORMATS)}") from None


def _deep_tiff(data: bytes) -> Array:
    low = _opened(data)
    opposite = {"16L": "16B", "16B": "16L", "16N": "16B" if sys.byteorder == "little" else "16L"}
    for number, tile in enumerate(low.tile):
        mode, _, order = tile[3][0].partition(";")
        if mode not in ("RGB", "RGBA") or order not in opposite or low.tag_v2.get(284, 1) != 1:
            raise ValueError("this layout of 16-bit colour TIFF is not supported; save it as PNG")
        swapped = (*tile[:3], (f"{mode};{opposite[order]}", *tile[3][1:]))
        low.tile[number] = getattr(tile, "_make", tuple)(swapped)
    return _from_halves(np.asarray(_opened(data)), np.asarray(low))


def _any_image(data: bytes) -> Array:
    image = _opened(data)
    colour_tiff = image.format == "TIFF" and len(image.getbands()) > 1
    if colour_tiff and 16 in image.tag_v2.get(_BITS_PER_SAMPLE, ()):
        return _deep_tiff(data)
    if image.mode in ("P", "PA"):
        palette = np.reshape(image.getpalette(), (-1, 3))
        grey = image.format == "GIF" and (palette == palette[:, :1]).all()  # Its only way to be so.
        image.info.pop("transparency", None)
        image = image.convert("L" if grey else "RGB")
    array = np.atleast_3d(np.asarray(image))
    native = np.uint8 if array.dtype == bool else array.dtype.newbyteorder("=")
    return array.astype(native, copy=False)


def decode_image(data: bytes) -> Array:
    """The result may be read-only, and need not be contiguous."""
    pixels = _png(data)
    return (_any_image(data) if pixels is None else pixels).transpose(2, 0, 1)


def resized(image: Array, height: int, width: int) -> Array:
    """Bilinear, in the image's own dtype."""
    planes = image if image.dtype == np.uint8 else image.astype(np.float32)
    size, method = (width, height), Image.Resampling.BILINEAR
    result = np.stack([np.asarray(Image.fromarray(p).resize(size, method)) for p in planes])
    return np.asarray(result if image.dtype.kind == "f" else result.round(), image.dtype)
