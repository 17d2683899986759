"""Making a `Loader`'s plans, so that ranks stay in step and an epoch can be dealt anew."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..errors import ArgumentError, StateError
from ..memory import Indices, offsets
from ..order.index import Explicit, Index, chain
from ..order.lengths import Rearranged, budget_buckets, budget_sizes, split_up
from ..order.ranks import Share
from ..order.steps import Grouping, Leg, Measure, Steps, plan_steps, remaining, shared_order
from ..records import Request
from ..seeds import derive
from ..sources.measuring import sequence_variable, stretches
from .agreement import require_same_lengths
from .grouping import Split, lengths_in
from .plans import BudgetPlan, Feed, Plan, PoolPlan
from .reader import is_sequential
from .slabs import Slab
from .state import Place

_READ_AT_ONCE = 64
_UNREADABLE = -1
_PLANS_KEPT = 2  # The running loop's, and the one that `len()` asks for.


class Planner:
    """Plans for one view. `past` legs are those that ran earlier in the same epoch."""

    def __init__(self, feed: Feed, split: Split | None) -> None:
        self.feed, self._split = feed, split
        self._order, self._share = feed.view.order, shared_order(feed.view.order)[1]
        self._lengths: dict[Measure, Indices] = {}
        self._recent: dict[object, Plan] = {}

    def check(self, grouping: Grouping) -> None:
        """Refuse what cannot work, or would let ranks disagree."""
        view = self.feed.view
        if view.records.size and not is_sequential(view):
            for measure in grouping.measures:
                sequence_variable(self.feed.schema, measure.name)
        if grouping.budgets and self._order.peers.world != self._share.world:
            raise ArgumentError(
                "with max_frames=, a rank must know the other ranks' records to take as many "
                "steps as they do; make for_rank the outermost source"
            )
        if grouping.budgets and self._share.world > 1:
            require_same_lengths(view.records, {measure.name for measure in grouping.measures})
        alike = grouping.by and not grouping.budgets and not view.records.opaque
        if self._share.deal == "interleaved" and not alike:
            raise ArgumentError(
                "interleave=True needs the same global batches on every rank and world size, which "
                "max_frames=, a split function or uncached code cannot give; leave it out"
            )

    def plan(self, place: Place, leg: Leg) -> Plan:
        """This rank's batches in `leg`, wherever in it `place` is."""
        if not any(own.grouping for own in (*place.past, leg)):
            return Plan(self.feed, plan_steps(self._order, place.epoch, place.past, leg))
        which = place.epoch, place.past, leg, self._order.size
        if (plan := self._recent.pop(which, None)) is None:
            plan = self._plan(place.epoch, place.past, leg, self._share.rank)
        self._recent = dict([*self._recent.items(), (which, plan)][-_PLANS_KEPT:])
        return plan

    def verify(self, epoch: int, legs: Sequence[Leg]) -> None:
        """Refuse a saved state unless user code gives the batches that it gave then."""
        for number, leg in enumerate(legs):
            if not leg.grouping:
                continue
            if leg.grouping.pool and not (leg.grouping.by or self._split):
                raise StateError("the state was saved with a split function; pass the same one")
            if leg.witness:
                self.feed.view.records.begin_epoch(epoch)
                rank, saved = leg.witness
                now = self._plan(epoch, legs[:number], leg, rank).witness(leg.steps)
                if now != saved:
                    raise StateError(
                        f"the state was saved with batches whose checksum is {saved}, but now it "
                        f"is {now}: lengths or the split function differ from run to run; "
                        "cache the source, and take chance only from the function's rng"
                    )

    def _plan(self, epoch: int, past: Sequence[Leg], leg: Leg, rank: int) -> Plan:
        key = self._key(epoch, len(past))
        rest = remaining(self._order, epoch, past, leg, partial(self._unread, epoch))
        if not leg.grouping:
            return Plan(self.feed, leg.dealt(rest, rank))
        if leg.grouping.budgets:
            share = Share(rank, leg.world, leg.deal)
            positions, edges = self._budgeted(rest, leg, leg.grouping, key)[rank]
            index = Rearranged(rest.through(share.positions(rest.size)), positions)
            steps = Steps(index, Explicit(edges), share.peers(rest.size))
            return BudgetPlan(self.feed, steps, self._tables(leg.grouping))
        if not past and Share(rank, leg.world, leg.deal) == self._share:
            own = plan_steps(self._order, epoch, past, leg)  # It follows `rng=` and inner ranks.
        else:
            own = leg.dealt(rest, rank)
        return self._pooled(rest, own, leg, leg.grouping, key)

    def _key(self, epoch: int, leg: int) -> int | None:
        """The same on all ranks, whose batches in one step then have similar lengths."""
        return derive("buckets", self._order.seed, epoch, leg) if self._order.shuffles else None

    def _pooled(
        self, rest: Index, own: Steps, leg: Leg, grouping: Grouping, key: int | None
    ) -> PoolPlan:
        if leg.deal != "interleaved":
            return PoolPlan(self.feed, own, grouping, key, self._split, Share())
        cuts = leg._replace(world=1, batch_size=leg.world * leg.batch_size).cuts(rest.size, 0)
        share = Share(own.peers.rank % leg.world, leg.world, leg.deal)
        return PoolPlan(self.feed, Steps(rest, cuts, own.peers), grouping, key, self._split, share)

    def _unread(self, epoch: int, number: int, leg: Leg, rest: Index) -> Index:
        """What all ranks together have left of `rest` after the epoch's leg `number`."""
        if not (grouping := leg.grouping):
            return leg.unread(rest)
        if leg.deal == "equal":
            raise StateError(
                "these ranks' shares overlap, so with bucket_by= or max_frames= the rest of "
                "an epoch cannot be dealt anew; resume with the same settings"
            )
        key, parts = self._key(epoch, number), []
        shares = [leg.dealt(rest, rank) for rank in range(leg.world)]
        if grouping.budgets:
            plans = self._budgeted(rest, leg, grouping, key)
            for own, (positions, edges) in zip(shares, plans, strict=True):
                left = positions[edges[min(leg.steps, len(edges) - 1)] :]
                parts.append(own.index.through(Explicit(np.sort(left))))
        elif leg.deal == "interleaved":
            return self._pooled(rest, shares[0], leg, grouping, key).unread(leg.steps)
        else:
            parts = [self._pooled(rest, s, leg, grouping, key).unread(leg.steps) for s in shares]
        return chain([*parts, rest.cut(sum(own.index.size for own in shares), rest.size)])

    def _budgeted(
        self, rest: Index, leg: Leg, grouping: Grouping, key: int | None
    ) -> list[tuple[Indices, Indices]]:
        """For each rank, the positions in its share and the edges of its batches among them."""
        shares = (leg.dealt(rest, rank).index.span() for rank in range(leg.world))
        cut = [self._within_budgets(numbers, leg.batch_size, grouping, key) for numbers in shares]
        steps = (min if leg.drop_last else max)(len(sizes) for _, sizes in cut)
        return [(positions, offsets(split_up(sizes[:steps], steps))) for positions, sizes in cut]

    def _within_budgets(
        self, numbers: Indices, most: int, grouping: Grouping, key: int | None
    ) -> tuple[Indices, Indices]:
        """The positions in `numbers` and the sizes of batches, without unreadable records."""
        tables, budgets = self._tables(grouping), [budget for _, budget in grouping.budgets]
        readable = np.flatnonzero(tables[grouping.budgets[0][0]].take(numbers) != _UNREADABLE)
        if not len(numbers := numbers.take(readable)):
            return readable, readable
        lengths = [tables[measure].take(numbers) for measure, _ in grouping.budgets]
        if not grouping.by:
            return readable, budget_sizes(lengths, budgets, most)
        by, positions, sizes = tables[grouping.by].take(numbers), [], []
        for pool, own in enumerate(stretches(len(numbers), grouping.pool * most)):
            pool_key = None if key is None else derive(key, pool)
            found = budget_buckets(by[own], [n[own] for n in lengths], budgets, most, pool_key)
            positions.append(readable[own].take(found[0]))
            sizes.append(found[1])
        return np.concatenate(positions), np.concatenate(sizes)

    def _tables(self, grouping: Grouping) -> dict[Measure, Indices]:
        """The lengths of all records. They are found once."""
        feed, size = self.feed, self.feed.view.records.size
        unknown = grouping.measures - self._lengths.keys()
        tables = {measure: np.full(size, _UNREADABLE, np.int64) for measure in unknown}
        if any(map(feed.needs_values, tables)):
            for numbers in stretches(size, _READ_AT_ONCE):
                slab, columns = feed.read(Slab(0, numbers, []), Request(feed.variables))
                for measure, table in tables.items():
                    table[slab.numbers] = lengths_in(feed.schema, columns, measure)
        else:
            for measure, table in tables.items():
                for numbers in stretches(size):
                    table[numbers] = feed.lengths(measure, numbers)
        self._lengths |= tables
        return {measure: self._lengths[measure] for measure in sorted(grouping.measures)}
