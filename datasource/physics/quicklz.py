"""DeepJetCore's array files: blocks in the format of QuickLZ 1.5, level 3."""

from __future__ import annotations

import struct
from itertools import accumulate, pairwise

_COMPRESSED, _LONG_HEADER = 1, 2
_LAST_ITEM = 1 << 31  # Marks the end of a control word's 31 items.
_TRUNCATED = "a block ends too early"


def _expanded(payload: bytes, size: int) -> bytearray:
    out = bytearray()
    end, payload = len(payload), payload + bytes(8)  # The padding lets any token be read as a word.
    word_at = struct.Struct("<I").unpack_from
    at, done, control = 0, 0, 1
    while done < size:
        if control == 1:
            control = word_at(payload, at)[0] | _LAST_ITEM
            at += 4
        if control & 1:
            (word,) = word_at(payload, at)
            kind = word & 3
            if kind == 0:
                used, length, distance = 1, 3, word >> 2 & 0x3F
            elif kind == 1:
                used, length, distance = 2, 3, word >> 2 & 0x3FFF
            elif kind == 2:
                used, length, distance = 2, 3 + (word >> 2 & 0xF), word >> 6 & 0x3FF
            elif word & 0x7F != 3:
                used, length, distance = 3, 2 + (word >> 2 & 0x1F), word >> 7 & 0x1FFFF
            else:
                used, length, distance = 4, 3 + (word >> 7 & 0xFF), word >> 15
            control >>= 1
            if at + used > end:
                raise ValueError(_TRUNCATED)
            if not 0 < distance <= done:
                raise ValueError(f"a block refers {distance} bytes back from byte {done}")
            start = done - distance
            if length <= distance:
                out += out[start : start + length]
            else:
                out += (out[start:] * (length // distance + 1))[:length]
        else:
            used = length = min((control & -control).bit_length() - 1, size - done)
            control >>= length
            if at + used > end:
                raise ValueError(_TRUNCATED)
            out += payload[at : at + length]
        at += used
        done += length
    if done > size:
        raise ValueError(f"a block decodes to more than its {size} bytes")
    return out


def decode_block(block: bytes, most: int) -> bytes | bytearray:
    """A block's content, of at most `most` bytes. Raises ValueError if it is damaged."""
    header = struct.Struct("<BII" if block and block[0] & _LONG_HEADER else "<BBB")
    if len(block) < header.size:
        raise ValueError(_TRUNCATED)
    flags, stored, size = header.unpack_from(block)
    if stored != len(block):
        raise ValueError(f"a block has {len(block)} bytes, but its header says {stored}")
    if size > most:
        raise ValueError("it holds more data than the array's shape allows")
    payload = block[header.size :]
    if flags & _COMPRESSED:
        return _expanded(payload, size)
    if len(payload) != size:
        raise ValueError(f"an uncompressed block has {len(payload)} bytes instead of {size}")
    return payload


def decode_file(data: bytes, size: int) -> bytearray:
    """The `size` bytes of an array. Raises ValueError if the file is damaged."""
    out = bytearray()
    if data == b"\1" and not size:
        return out
    if not data or len(data) < (start := 1 + 8 * data[0]):
        raise ValueError("its list of blocks is cut short")
    edges = list(accumulate(struct.unpack_from(f"<{data[0]}Q", data, 1), initial=start))
    if edges[-1] != len(data):
        raise ValueError(f"it has {len(data)} bytes, but its blocks take {edges[-1]}")
    for first, last in pairwise(edges):
        out += decode_block(data[first:last], size - len(out))
    if len(out) != size:
        raise ValueError(f"it holds {len(out)} bytes, but the array's shape needs {size}")
    return out
