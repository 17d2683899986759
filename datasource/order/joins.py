"""Orders over several sources: one after another, or mixed in fixed proportions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..layout import Bounds, Layout
from ..memory import Indices
from .epochs import FullOrder, Order
from .index import Index, chain, shifted
from .permutation import Permutation
from .ranks import Peers
from .windows import Windowed, even_split

_MOST_MIXED = 3_000_000_000  # Products of two positions must fit in 64 bits.


class Interleaved(Index):
    """Indexes merged evenly: any stretch holds each in proportion, and in its own order."""

    def __init__(self, parts: Sequence[Index]) -> None:
        self.parts = [part for part in parts if part.size]
        self.size = sum(part.size for part in parts)
        if self.size > _MOST_MIXED:
            raise ArgumentError(f"a mixed epoch holds at most {_MOST_MIXED:,} records")

    def take(self, positions: Indices) -> Indices:
        numbers = np.empty(len(positions), np.int64)
        places, rest = np.arange(len(positions)), self.size
        for part in self.parts:
            before, through = positions * part.size // rest, (positions + 1) * part.size // rest
            own = through > before
            numbers[places[own]] = part.take(before[own])
            places, positions, rest = places[~own], (positions - through)[~own], rest - part.size
        return numbers

    def unmixed(self) -> Index:
        return Interleaved([part.unmixed() for part in self.parts])

    def describe(self) -> Any:
        return ["interleaved", [part.describe() for part in self.parts]]


@dataclass(frozen=True, eq=False)
class Parts:
    """The orders of several sources, whose records `bounds` numbers one source after another."""

    orders: Sequence[Order]
    bounds: Bounds

    def each(self, index_of: Callable[[int, Any], Index]) -> list[Index]:
        edges, counts = self.bounds.edges.tolist(), self.bounds.counts.tolist()
        return [shifted(index_of(n, o), edges[n], counts[n]) for n, o in enumerate(self.orders)]

    @property
    def shuffle(self) -> bool:
        return any(order.shuffles for order in self.orders)

    @property
    def salts(self) -> list[int]:
        return [salt for order in self.orders for salt in order.salts]

    @property
    def peers(self) -> Peers:
        peers = [order.peers for order in self.orders]
        rank, world, _, _ = max(peers, key=lambda peer: peer.world)
        return Peers(rank, world, sum(p.fewest for p in peers), sum(p.most for p in peers))


@dataclass(frozen=True, kw_only=True, eq=False)
class _Joined(Order):
    parts: Parts

    @property
    def shuffles(self) -> bool:
        return self.shuffle or self.parts.shuffle

    @property
    def salts(self) -> list[int]:
        return super().salts + self.parts.salts

    @property
    def draws(self) -> bool:
        return any(order.draws for order in self.parts.orders)

    def _epochs(self, epoch: int, salted: bool) -> list[Index]:
        return self.parts.each(lambda _, order: order.arrange(epoch, salted=salted))


@dataclass(frozen=True, kw_only=True, eq=False)
class FullConcatOrder(_Joined, FullOrder):
    """Whole sources. Unless it shuffles them together, each keeps its own order."""

    @cached_property
    def fixed(self) -> Index:
        return chain(self.parts.each(lambda _, order: order.fixed))

    @cached_property
    def pinned(self) -> Index:
        if self.shuffle:
            return FullOrder(natural=self.natural, shuffle=True, seed=self.seed).pinned
        return chain(self.parts.each(lambda _, o: o.pinned)) if self.is_pinned else self.natural

    @property
    def is_pinned(self) -> bool:
        return self.shuffle or any(order.is_pinned for order in self.parts.orders)

    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        if self.shuffle:
            return super().arrange(epoch, blocks=blocks, salted=salted)
        return chain(self._epochs(epoch, salted))


@dataclass(frozen=True, kw_only=True, eq=False)
class DealtConcatOrder(_Joined):
    """Sources of which some, such as rank slices, have other members in each epoch."""

    windows: int

    @property
    def size(self) -> int:
        return sum(order.size for order in self.parts.orders)

    @property
    def peers(self) -> Peers:
        return self.parts.peers

    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        epochs, key = self._epochs(epoch, salted), self.key(epoch, salted)
        if not self.shuffle:
            return chain(epochs)
        if self.windows == 1:
            return chain(epochs).through(Permutation(self.size, key))
        return Interleaved(epochs).through(Windowed(even_split(self.size, self.windows), key))


def concat_order(parts: Parts, layout: Layout | None) -> Order:
    seeds = parts.orders[0].seeds
    if not all(order.stable for order in parts.orders):
        return DealtConcatOrder(parts=parts, windows=layout.windows if layout else 1, **seeds)
    natural = chain(parts.each(lambda _, order: order.natural))
    return FullConcatOrder(parts=parts, natural=natural, layout=layout, among=parts.peers, **seeds)


@dataclass(frozen=True, kw_only=True, eq=False)
class MixedOrder(_Joined):
    """Each epoch takes the next `counts` records from each source's endless run of passes."""

    counts: Sequence[int]

    @property
    def size(self) -> int:
        return sum(self.counts)

    @property
    def shuffles(self) -> bool:
        return True

    @property
    def draws(self) -> bool:
        return True

    @property
    def peers(self) -> Peers:
        return self.parts.peers._replace(fewest=self.size, most=self.size)

    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        def drawn(number: int, order: Order) -> Index:
            if self.shuffle:
                order = order.given(True, self.salt, seed=self.key(number, salted=False))
            start, stop = epoch * self.counts[number], (epoch + 1) * self.counts[number]
            size = max(1, order.size)
            passes = range(start // size, -(-stop // size))
            stream = chain([order.arrange(n, salted=salted) for n in passes])
            return stream.cut(start % size, start % size + self.counts[number])

        return Interleaved(self.parts.each(drawn))
