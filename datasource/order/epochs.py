"""Orders: the record numbers of every epoch, as a pure function of settings and seed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from ..layout import Layout
from ..seeds import DEFAULT_SEED, checked_seed, derive, salt_of
from .index import Index, Located, Range
from .permutation import Permutation
from .ranks import Peers, Share
from .windows import Windowed, block_shuffle, even_split

_Order = TypeVar("_Order", bound="Order")


@dataclass(frozen=True, kw_only=True, eq=False)
class Order(ABC):
    """`salt` stands for nnabla's `rng`, which may differ between ranks."""

    shuffle: bool = False
    seed: int = DEFAULT_SEED
    salt: int | None = None

    @property
    @abstractmethod
    def size(self) -> int:
        """The records in each epoch."""

    @abstractmethod
    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        """An epoch to be cut into `blocks` shares. Unless `salted`, all ranks agree on it."""

    def epoch(self, epoch: int) -> Index:
        return self.arrange(epoch)

    @property
    def shuffles(self) -> bool:
        """Whether epochs differ from one another."""
        return self.shuffle

    @property
    def salts(self) -> list[int]:
        """Every salt that has an effect."""
        return [self.salt] if self.shuffle and self.salt is not None else []

    @property
    def stable(self) -> bool:
        """Whether every epoch holds each record exactly once."""
        return False

    @property
    def draws(self) -> bool:
        """Whether later epochs bring records that no rank has in the first, as a mix's do."""
        return False

    @property
    def even(self) -> bool:
        """Whether all epochs have the same size. If not, `size` is the largest."""
        return True

    @property
    def peers(self) -> Peers:
        return Peers(0, 1, self.size, self.size)

    @cached_property
    def fixed(self) -> Index:
        """How `source[i]` numbers the records."""
        return self.arrange(0, salted=False)

    @cached_property
    def pinned(self) -> Index:
        """The order that caches store and range slices cut."""
        return self.fixed

    @property
    def is_pinned(self) -> bool:
        """Whether this or an inner layer shuffles, and so has decided the pinned order."""
        return self.shuffles

    def renumbered(self, layout: Layout | None) -> FullOrder:
        """This order for a copy of the records, numbered in the pinned order."""
        everything = Range(0, self.size)
        pin = everything if self.is_pinned else None
        return FullOrder(natural=everything, pin=pin, layout=layout, among=self.peers, **self.seeds)

    @property
    def seeds(self) -> dict[str, Any]:
        return {"seed": self.seed, "salt": self.salt}

    def given(self: _Order, shuffle: bool, rng: Any = None, seed: int | None = None) -> _Order:
        """This order under a layer's own arguments. It keeps what that layer leaves out."""
        salt = self.salt if (own := salt_of(rng)) is None else own
        return replace(self, shuffle=bool(shuffle), seed=checked_seed(seed, self.seed), salt=salt)

    def key(self, epoch: int, salted: bool) -> int:
        return derive("epoch", self.seed, epoch, self.salt if salted else None)


@dataclass(frozen=True, kw_only=True, eq=False)
class FullOrder(Order):
    """All records in every epoch.

    Shuffles permute `natural`, which lists the records as the innermost source does.
    So a cache that stores them in another order changes no epoch. `pin` is the
    pinned order, if an inner layer has decided it.
    """

    natural: Index
    pin: Index | None = None
    layout: Layout | None = None
    among: Peers | None = None

    @property
    def size(self) -> int:
        return self.natural.size

    @property
    def stable(self) -> bool:
        return True

    @property
    def peers(self) -> Peers:
        return self.among or super().peers

    @cached_property
    def fixed(self) -> Index:
        return self.pin or self.natural

    @cached_property
    def pinned(self) -> Index:
        if self.pin or not self.shuffle:
            return self.fixed
        # A true permutation at any size, so that no setting changes a validation split.
        return self.natural.through(Permutation(self.size, derive("pin", self.seed)))

    @property
    def is_pinned(self) -> bool:
        return self.shuffle or self.pin is not None

    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        if not self.shuffle:
            return self.fixed
        if self.layout and self.layout.windows > 1:
            return block_shuffle(self.layout, self.key(epoch, salted), blocks)
        return self.natural.through(Permutation(self.size, self.key(epoch, salted)))

    def renumbered(self, layout: Layout | None) -> FullOrder:
        order = super().renumbered(layout)
        if self.pinned is self.natural:
            return order
        if self.pinned.counts_to(self.size):
            return replace(order, natural=self.natural)
        return replace(order, natural=Located(self.pinned, self.natural))

    def held(self) -> FullOrder:
        """This order for a cache that keeps the records' numbers."""
        pin = self.pinned if self.is_pinned else None
        return FullOrder(
            natural=self.natural, pin=pin, layout=self.layout, among=self.among, **self.seeds
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class RankOrder(Order):
    """One rank's share of each epoch of `whole`. `windows` is how many that spans."""

    whole: Order
    share: Share
    windows: int = 1

    @cached_property
    def shared(self) -> Order:
        """The order that all ranks cut their shares from."""
        return replace(self.whole, shuffle=self.shuffle, **self.seeds)

    @property
    def size(self) -> int:
        return self.share.positions(self.whole.size).size

    @property
    def shuffles(self) -> bool:
        return self.shared.shuffles

    @property
    def salts(self) -> list[int]:
        # Mixing a share would break the promise of the same global batches for any world size.
        return [] if self.share.deal == "interleaved" else self.shared.salts

    @property
    def is_pinned(self) -> bool:
        return self.shared.is_pinned

    @property
    def even(self) -> bool:
        return self.whole.even

    @property
    def draws(self) -> bool:
        return self.whole.draws

    @property
    def peers(self) -> Peers:
        outer, peers = self.whole.peers, self.share.peers
        rank, world = (
            outer.rank * self.share.world + self.share.rank,
            outer.world * self.share.world,
        )
        return Peers(rank, world, peers(outer.fewest).fewest, peers(outer.most).most)

    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        salted = salted and bool(self.salts)
        if self.share.world == 1:
            return self.shared.arrange(epoch, blocks=blocks, salted=salted)
        shared = self.shared.arrange(epoch, blocks=self.share.blocks * blocks, salted=False)
        own = shared.through(self.share.positions(shared.size))
        if not salted:
            return own
        lengths = even_split(own.size, -(-self.windows // self.share.world))
        return own.through(Windowed(lengths, derive("share", self.seed, epoch, self.salts)))
