"""The two sources of randomness: `seed=`, which ranks share, and nnabla's `rng=`."""

from __future__ import annotations

import copy
import random
from typing import Any

import numpy as np

from .errors import ArgumentError, whole_number
from .hashing import digest

DEFAULT_SEED = 313


def derive(*parts: object) -> int:
    """A 64-bit key for one use of a seed."""
    return int(digest(*parts), 16)


def checked_seed(seed: int | None, inherited: int = DEFAULT_SEED) -> int:
    return inherited if seed is None else whole_number("seed", seed)


def is_absent(rng: Any) -> bool:
    """Old nnabla programs pass a flag by position where `rng` now stands."""
    return rng is None or isinstance(rng, (bool, np.bool_))


def salt_of(rng: Any) -> int | None:
    """A number that stands for `rng`, which is not advanced."""
    if is_absent(rng):
        return None
    if hasattr(rng, "__index__"):
        return derive("rng", int(rng))
    if rng is np.random or rng is random:
        return derive("rng", repr(np.random.get_state() if rng is np.random else random.getstate()))
    if not hasattr(rng, "random"):
        raise ArgumentError(f"rng must be a random generator or an integer, not {rng!r}")
    twin = copy.deepcopy(rng)
    return derive("rng", twin.random(), twin.random())
