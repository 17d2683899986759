"""Cutting an epoch into batches, so that all ranks take the same number of steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import ArgumentError
from ..memory import offsets
from .epochs import Order, RankOrder
from .index import Explicit, Index, Range, chain
from .ranks import Deal, Peers, Share
from .windows import even_split


@dataclass(frozen=True)
class Steps:
    """Batch `n` holds the positions of `index` from `cuts[n]` up to `cuts[n + 1]`."""

    index: Index
    cuts: Index
    peers: Peers

    def __len__(self) -> int:
        return self.cuts.size - 1


def _cuts(size: int, batch_size: int, steps: int) -> Index:
    """Full batches, except at the end, where batches are split if steps are lacking."""
    needed = -(-size // batch_size)
    if needed > steps:
        return Range(0, steps * batch_size + 1, batch_size)
    lacking, kept = steps - needed, max(0, needed - 1)
    while kept and batch_size > 1 and size - kept * batch_size < needed - kept + lacking:
        kept -= 1
    tail = offsets(even_split(size - kept * batch_size, steps - kept) if steps else [])
    return chain([Range(0, kept * batch_size, batch_size), Explicit(tail + kept * batch_size)])


def _interleaved_cuts(total: int, share: Share, batch_size: int, drop_last: bool) -> Index:
    """This rank's part of global batches that do not depend on the world size."""
    width = batch_size * share.world
    full, tail = divmod(total, width)
    if drop_last or not tail:
        return Range(0, full * batch_size + 1, batch_size)
    # The last global batch borrows from the one before, so that it has a record for each rank.
    last = [max(0, total - max(tail, -(-width // 2))), total]
    own = -(-(np.array(last) - share.rank) // share.world)
    return chain([Range(0, full * batch_size, batch_size), Explicit(own)])


class Measure(NamedTuple):
    """A variable's length on one axis."""

    name: str
    axis: int


class Grouping(NamedTuple):
    """How lengths shape batches. A `pool` without `by` goes through the user's function."""

    by: Measure | None
    pool: int
    budgets: tuple[tuple[Measure, int], ...] = ()

    @property
    def measures(self) -> set[Measure]:
        return {measure for measure, _ in self.budgets} | ({self.by} if self.by else set())


class Leg(NamedTuple):
    """Part of an epoch that ran with one set of settings. A `batch_size` of 0 steps by records.

    `witness` is a rank, and a checksum of its batches where user code decided those.
    """

    world: int
    deal: Deal
    batch_size: int
    drop_last: bool
    steps: int = 0
    grouping: Grouping | None = None
    witness: tuple[int, str] | None = None

    def dealt(self, rest: Index, rank: int) -> Steps:
        """One rank's batches of what is left of an epoch, before any grouping."""
        share = Share(rank, self.world, self.deal)
        own = rest.through(share.positions(rest.size))
        return Steps(own, self.cuts(rest.size, rank), share.peers(rest.size))

    def cuts(self, total: int, rank: int, peers: Peers | None = None) -> Index:
        share = Share(rank, self.world, self.deal)
        if self.deal == "interleaved" and self.batch_size:
            return _interleaved_cuts(total, share, self.batch_size, self.drop_last)
        peers, batch_size = peers or share.peers(total), self.batch_size or 1
        steps = peers.fewest // batch_size if self.drop_last else -(-peers.most // batch_size)
        return _cuts(share.positions(total).size, batch_size, steps)

    def unread(self, index: Index) -> Index:
        """What all ranks together have left of `index` after this leg, if it has no grouping."""
        cuts = [self.cuts(index.size, rank) for rank in range(self.world)]
        taken = [own.at(min(self.steps, own.size - 1)) for own in cuts]
        if self.deal == "interleaved":
            return index.cut(sum(taken), index.size)
        gaps, reached = [], 0
        for rank, count in enumerate(taken):
            start = Share(rank, self.world, self.deal).positions(index.size).start
            gaps.append(Range(reached, start))
            reached = max(reached, start + count)
        return index.through(chain([*gaps, Range(reached, index.size)]))


def shared_order(order: Order) -> tuple[Order, Share]:
    """The order that all ranks have in common, and this rank's share of it."""
    return (order.shared, order.share) if isinstance(order, RankOrder) else (order, Share())


def remaining(
    order: Order,
    epoch: int,
    past: Sequence[Leg],
    leg: Leg,
    unread: Callable[[int, Leg, Index], Index] = lambda _, leg, rest: leg.unread(rest),
) -> Index:
    """What the `past` legs have left of an epoch, for all ranks of `leg` together."""
    first = past[0] if past else leg
    blocks, salted = Share(0, first.world, first.deal).blocks, bool(order.salts)
    rest = shared_order(order)[0].arrange(epoch, blocks=blocks, salted=salted and first.world == 1)
    for number, earlier in enumerate(past):
        rest = unread(number, earlier, rest)
    return rest


def plan_steps(order: Order, epoch: int, past: Sequence[Leg], leg: Leg) -> Steps:
    """This rank's batches in `leg`, over what the `past` legs have left of an epoch."""
    shared, share = shared_order(order)
    if past:
        return leg.dealt(remaining(order, epoch, past, leg), share.rank)
    total, peers = shared.size, order.peers
    if not order.even:
        if peers.world != share.world:
            raise ArgumentError("over a source with parts=, use for_rank once, and last")
        total = remaining(order, epoch, (), leg).size
        peers = share.peers(total)
    return Steps(order.epoch(epoch), leg.cuts(total, share.rank, peers), peers)
