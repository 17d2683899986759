"""Cutting an epoch into batches, so that all ranks take the same number of steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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


class Leg(NamedTuple):
    """Part of an epoch that ran with one set of settings. A `batch_size` of 0 steps by records."""

    world: int
    deal: Deal
    batch_size: int
    drop_last: bool
    steps: int = 0

    def cuts(self, total: int, rank: int, peers: Peers | None = None) -> Index:
        share = Share(rank, self.world, self.deal)
        if self.deal == "interleaved" and self.batch_size:
            return _interleaved_cuts(total, share, self.batch_size, self.drop_last)
        peers, batch_size = peers or share.peers(total), self.batch_size or 1
        steps = peers.fewest // batch_size if self.drop_last else -(-peers.most // batch_size)
        return _cuts(share.positions(total).size, batch_size, steps)

    def unread(self, index: Index) -> Index:
        """What all ranks together have left of `index` after this leg."""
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


def plan_steps(order: Order, epoch: int, past: Sequence[Leg], leg: Leg) -> Steps:
    """This rank's batches in `leg`, over what the `past` legs have left of an epoch."""
    shared, share = shared_order(order)
    if not past:
        return Steps(
            order.epoch(epoch), leg.cuts(shared.size, share.rank, order.peers), order.peers
        )
    blocks = Share(0, past[0].world, past[0].deal).blocks
    rest = shared.arrange(epoch, blocks=blocks, salted=bool(order.salts))
    for earlier in past:
        rest = earlier.unread(rest)
    own = rest.through(share.positions(rest.size))
    return Steps(own, leg.cuts(rest.size, share.rank), share.peers(rest.size))
