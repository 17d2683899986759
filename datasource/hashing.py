"""Checksums of bytes, and digests of plain values."""

from __future__ import annotations

import json
from typing import Any

import xxhash


def checksum(*parts: Any) -> int:
    """XXH3-64 of the buffers, one after another. Other threads run meanwhile."""
    state = xxhash.xxh3_64()
    for part in parts:
        state.update(part)
    return state.intdigest()


def digest(*values: object) -> str:
    """Sixteen hex digits that stand for JSON values, the same in every process and release."""
    return f"{checksum(json.dumps(values, sort_keys=True).encode()):016x}"
