import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasource.physics.quicklz import decode_block, decode_file

from ..helpers import SAMPLES

# Lowest and highest length, highest distance, bytes, and the token.
TOKENS = [
    (3, 3, 2**6 - 1, 1, lambda n, d: d << 2),
    (3, 3, 2**14 - 1, 2, lambda n, d: 1 | d << 2),
    (3, 18, 2**10 - 1, 2, lambda n, d: 2 | (n - 3) << 2 | d << 6),
    (3, 33, 2**17 - 1, 3, lambda n, d: 3 | (n - 2) << 2 | d << 7),
    (3, 258, 2**17 - 1, 4, lambda n, d: 3 | (n - 3) << 7 | d << 15),
]


def block(items, size):
    """A compressed block of (is a reference, bytes) items."""
    payload = b""
    for start in range(0, len(items), 31):
        group = items[start : start + 31]
        control = sum(flag << n for n, (flag, _) in enumerate(group))
        payload += struct.pack("<I", control) + b"".join(data for _, data in group)
    return struct.pack("<BII", 3, 9 + len(payload), size) + payload


def file_of(blocks):
    return struct.pack(f"<B{len(blocks)}Q", len(blocks), *map(len, blocks)) + b"".join(blocks)


def literal_file(data):
    halves = data[: len(data) // 2], data[len(data) // 2 :]
    stored = struct.pack("<BII", 2, 9 + len(halves[1]), len(halves[1])) + halves[1]
    return file_of([block([(0, bytes([b])) for b in halves[0]], len(halves[0])), stored])


@st.composite
def encoded(draw):
    random, out, items = draw(st.randoms(use_true_random=True)), bytearray(), []
    for _ in range(draw(st.integers(1, 300))):
        if not out or random.random() < 0.5:
            out.append(random.randrange(256))
            items.append((0, bytes(out[-1:])))
            continue
        shortest, longest, farthest, width, token = random.choice(TOKENS)
        length = random.randint(shortest, longest)
        distance = random.randint(1, min(len(out), random.choice([4, farthest])))
        items.append((1, token(length, distance).to_bytes(width, "little")))
        for _ in range(length):
            out.append(out[-distance])
    return items, bytes(out)


@given(encoded())
def test_decodes_every_kind_of_token(case):
    items, content = case
    assert decode_file(file_of([block(items, len(content))] * 2), 2 * len(content)) == 2 * content


@settings(max_examples=400)
@given(encoded(), st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), min_size=1))
def test_damage_gives_an_error_or_the_right_size(case, changes):
    data = bytearray(file_of([block(case[0], len(case[1]))]))
    for place, value in changes:
        data[place % len(data)] = value
    with suppress(ValueError):
        assert len(decode_file(bytes(data), len(case[1]))) == len(case[1])


@settings(max_examples=400)
@given(st.binary(max_size=80), st.integers(0, 255))
def test_noise_gives_an_error_or_the_right_size(payload, size):
    with suppress(ValueError):
        assert len(decode_block(bytes([1, 3 + len(payload), size]) + payload, 255)) == size


@given(encoded(), st.integers(1, 2000))
def test_a_cut_payload_is_refused(case, cut):
    payload = block(case[0], 0)[9:][:-cut]
    with pytest.raises(ValueError, match="too early"):
        decode_block(struct.pack("<BII", 3, 9 + len(payload), len(case[1])) + payload, 10**6)


@pytest.mark.parametrize(
    ("token", "size", "message"),
    [(0, 4, "0 bytes back"), (2 << 2, 4, "2 bytes back"), (1 << 2, 3, "more than its 3")],
)
def test_bad_references_are_refused(token, size, message):
    with pytest.raises(ValueError, match=message):
        decode_block(block([(0, b"a"), (1, bytes([token]))], size), 100)


def test_sizes_must_agree():
    assert decode_file(b"\1", 0) == b""
    for data, size in [(b"", 4), (b"\1", 4), (literal_file(b"abcd"), 3), (literal_file(b"ab"), 3)]:
        with pytest.raises(ValueError):
            decode_file(data, size)


@pytest.mark.skipif(not SAMPLES.exists(), reason="no samples")
def test_decodes_what_deepjetcore_wrote():
    content = (SAMPLES / "deepjetcore" / "all_tokens.f32").read_bytes()
    data = (SAMPLES / "deepjetcore" / "all_tokens.qlz").read_bytes()
    assert decode_file(data, len(content)) == content
