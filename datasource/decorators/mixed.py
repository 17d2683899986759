"""Several sources in fixed proportions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ..errors import ArgumentError, whole_number
from ..order.joins import MixedOrder
from ..sources.library import LibrarySource
from ..sources.view import View
from .joined import join


def _apportion(size: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers in proportion to `weights` that add up to `size`, by largest remainder."""
    exact = [Fraction(float(weight)) for weight in weights]
    total = sum(exact)
    quotas = [size * weight / total for weight in exact]
    counts = [math.floor(quota) for quota in quotas]
    for number in sorted(range(len(counts)), key=lambda n: counts[n] - quotas[n])[
        : size - sum(counts)
    ]:
        counts[number] += 1
    return counts


class MixedDataSource(LibrarySource):
    """Epochs of `size` records, drawn evenly from `sources` in proportion to `weights`.

    A source repeats no record until it has given all of them, across epochs too.
    `size` defaults to the sum of the sources' sizes. Without `shuffle`, each keeps its own order.
    """

    def __init__(
        self,
        sources: Sequence[Any],
        weights: Sequence[float],
        *,
        size: int | None = None,
        shuffle: bool = True,
        rng: Any = None,
        seed: int | None = None,
    ) -> None:
        records, parts = join(sources, side_by_side=True)
        usable = all(math.isfinite(weight) and weight >= 0 for weight in weights) and any(weights)
        if len(weights) != len(sources) or not usable:
            raise ArgumentError(
                f"expected {len(sources)} weights, none negative and not all zero, not {weights}"
            )
        counts = _apportion(
            parts.peers.most if size is None else whole_number("size", size), weights
        )
        for number, (order, weight, count) in enumerate(
            zip(parts.orders, weights, counts, strict=True)
        ):
            if weight and not order.size:
                raise ArgumentError(f"source {number} is empty, but has the weight {weight}")
            if weight and not count:
                raise ArgumentError(
                    f"source {number} would get no record of the {sum(counts)} in an epoch; "
                    "raise its weight or size"
                )
        mixed = MixedOrder(parts=parts, counts=counts, **parts.orders[0].seeds)
        super().__init__(View(records, mixed), shuffle, rng, seed)
