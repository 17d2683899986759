"""One rank's batches in one leg of an epoch: as they come, from pools, or within budgets."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from ..columns import Column, concatenate, values_of
from ..errors import DataSourceError, describe
from ..hashing import checksum
from ..memory import Indices, as_bytes, offsets
from ..order.index import Explicit, Index, Range, chain
from ..order.lengths import bucketed, split_up
from ..order.ranks import Share
from ..order.steps import Grouping, Measure, Steps
from ..order.windows import even_split
from ..records import Request
from ..schema import Schema
from ..seeds import derive
from ..skipping import check_skipped, read_skipping
from ..sources.measuring import check_lengths, sequence_variable
from ..sources.view import View
from .grouping import Split, lengths_in
from .slabs import Slab, slabs, walk

Read = tuple[Slab, list[Column]]
Task = tuple[Slab, list[Column] | None]
"""A slab, and its columns if they have been read already."""

_log = logging.getLogger("datasource")


def _checksum(*arrays: Indices) -> str:
    return f"{checksum(*map(as_bytes, arrays)):016x}"


@dataclass(frozen=True)
class Feed:
    """Some variables of a view. Up to `error_limit` unreadable records go into `skipped`."""

    view: View
    variables: tuple[int, ...] | None
    error_limit: int
    skipped: dict[int, str]

    @cached_property
    def schema(self) -> Schema:
        """User code may not know it before its first record has been read."""
        schema = self.view.records.schema
        return schema.select(self.variables) if self.variables else schema

    def read(self, slab: Slab, request: Request) -> Read:
        """With an error limit, the slab must be a single batch."""
        if not self.error_limit:
            return slab, self.view.records.read(slab.numbers, request)
        columns, skipped = read_skipping(self.view.records, slab.numbers, request, self.error_limit)
        for number in skipped.keys() - self.skipped.keys():
            _log.warning("leaving out %s", skipped[number])
        self.skipped.update(skipped)
        check_skipped(dict(self.skipped), self.error_limit)
        numbers = slab.numbers[~np.isin(slab.numbers, list(skipped))]
        return Slab(slab.step, numbers, [0, len(numbers)]), columns

    def needs_values(self, measure: Measure | None) -> bool:
        """Whether these lengths are known only after reading."""
        return measure is None or bool(measure.axis) or self.view.records.user_code

    def lengths(self, measure: Measure, numbers: Indices) -> Indices:
        records = self.view.records
        return records.lengths(sequence_variable(records.schema, measure.name), numbers)


@dataclass
class Plan:
    """The batches of `steps`, as they come."""

    feed: Feed
    steps: Steps

    def __len__(self) -> int:
        return len(self.steps)

    def tasks(self, first: int, slab_records: int, request: Request, ahead: bool) -> Iterator[Task]:
        """The batches from step `first` on."""
        view = self.feed.view
        for slab in slabs(view, self.steps, first, slab_records, request if ahead else None):
            # The user's code is read here, so that its records are asked for one by one, in order.
            yield self.feed.read(slab, request) if view.records.user_code else (slab, None)

    def check(self, slab: Slab, columns: list[Column]) -> None:
        """Raise if what has been read contradicts the plan."""

    def witness(self, step: int) -> str | None:
        """A checksum of what going on from `step` relies on, where user code has decided that."""
        return None


@dataclass
class BudgetPlan(Plan):
    """Batches that were cut with the `lengths` of all records."""

    lengths: Mapping[Measure, Indices]

    def check(self, slab: Slab, columns: list[Column]) -> None:
        for measure, table in self.lengths.items() if self.feed.view.records.opaque else ():
            found, before = lengths_in(self.feed.schema, columns, measure), table[slab.numbers]
            check_lengths(measure.name, slab.numbers, found, before)

    def witness(self, step: int) -> str | None:
        return self._checksum if self.feed.view.records.opaque else None

    @cached_property
    def _checksum(self) -> str:
        return _checksum(*self.lengths.values())


class _Pool(NamedTuple):
    """Batch `n` is the `rows` of `numbers` and `columns` from `edges[n]` up to `edges[n + 1]`."""

    numbers: Indices
    columns: list[Column] | None
    rows: Indices
    edges: Indices


@dataclass
class PoolPlan(Plan):
    """Each pool of `steps` regrouped into as many batches, so that ranks stay in step.

    Without a `key` the batches are the same in every epoch. With interleaved ranks, `steps`
    are the global batches, and `share` picks this rank's records from them.
    """

    grouping: Grouping
    key: int | None
    split: Split | None
    share: Share
    _witnesses: dict[int, str] = field(default_factory=dict)

    def _cuts(self, pool: int) -> Indices:
        first = pool * self.grouping.pool
        return self.steps.cuts.span(first, min(len(self), first + self.grouping.pool) + 1)

    def _regroup(self, pool: int, numbers: Indices, columns: list[Column] | None) -> _Pool:
        key, by = None if self.key is None else derive(self.key, pool), self.grouping.by
        sizes = np.diff(self._cuts(pool))
        if sizes.sum() != len(numbers):  # Some records are unreadable.
            sizes = even_split(len(numbers), len(sizes))
        if not len(numbers):
            rows = numbers
        elif by is None:
            rows, sizes = self._split(columns or [], len(sizes), derive(key, pool))
        elif columns is None:
            rows = bucketed(self.feed.lengths(by, numbers), sizes, key)
        else:
            rows = bucketed(lengths_in(self.feed.schema, columns, by), sizes, key)
        if self._unpredictable:
            self._witnesses[pool] = _checksum(numbers.take(rows), sizes)
        return _Pool(numbers, columns, rows, offsets(sizes))

    def _split(self, columns: list[Column], count: int, key: int) -> tuple[Indices, Indices]:
        assert self.split
        # Copies, since the function may change what it is given.
        copies = [values_of(column[np.arange(len(column))]) for column in columns]
        records = list(map(self.feed.schema.builder(), zip(*copies, strict=True)))
        size, rng = len(records), np.random.default_rng(key)
        try:
            batches = [np.asarray(own) for own in self.split(records, count, rng) if len(own)]
        except Exception as error:
            raise DataSourceError(f"the split function failed: {describe(error)}") from error
        listed = bool(batches) and all(own.ndim == 1 and own.dtype.kind in "iu" for own in batches)
        rows = np.concatenate(batches, dtype=np.int64) if listed else np.empty(0, np.int64)
        if not np.array_equal(np.sort(rows), np.arange(size)):
            raise DataSourceError(
                f"the split function must return lists that hold each position below {size} once"
            )
        if len(batches) > count:
            raise DataSourceError(
                f"the split function made {len(batches)} batches of a pool that has {count} steps; "
                "return at most `count` batches, or lower batch_size"
            )
        return rows, split_up(np.array(list(map(len, batches)), np.int64), count)

    @property
    def _unpredictable(self) -> bool:
        return self.grouping.by is None or self.feed.view.records.opaque

    def _from_reads(self, pool: int, reads: list[Read]) -> _Pool:
        numbers = np.concatenate([slab.numbers for slab, _ in reads])
        return self._regroup(pool, numbers, concatenate([columns for _, columns in reads]))

    def _replayed(self, pool: int) -> _Pool:
        cuts = self._cuts(pool)
        if not self.feed.needs_values(self.grouping.by):
            return self._regroup(pool, self.steps.index.span(cuts.item(0), cuts.item(-1)), None)
        batches = walk(Steps(self.steps.index, Explicit(cuts), self.steps.peers), 0, 0)
        request = Request(self.feed.variables)
        return self._from_reads(pool, [self.feed.read(slab, request) for _, slab in batches])

    def _tasks_of(self, pool: int, found: _Pool, first: int, slab_records: int) -> Iterator[Task]:
        rows, edges, step = found.rows, found.edges, pool * self.grouping.pool
        if (world := self.share.world) > 1:
            offset = (self.share.rank - self.steps.cuts.at(step)) % world
            rows, edges = rows[offset::world], -((offset - edges) // world)
        steps = Steps(Explicit(rows), Explicit(edges), self.steps.peers)
        for _, (within, own, cuts) in walk(steps, max(0, first - step), slab_records):
            columns = found.columns and [column[own] for column in found.columns]
            yield Slab(step + within, found.numbers.take(own), cuts), columns

    def tasks(self, first: int, slab_records: int, request: Request, ahead: bool) -> Iterator[Task]:
        view, size, guide = self.feed.view, self.grouping.pool, request if ahead else None
        if first >= len(self):
            return
        if self.feed.needs_values(self.grouping.by):
            yield from self._held(
                first, slabs(view, self.steps, first - first % size, 0, guide), request
            )
            return
        firsts = chain([Range(0, len(self), size), Range(len(self), len(self) + 1)])
        pools = Steps(self.steps.index, self.steps.cuts.through(firsts), self.steps.peers)
        for pool, numbers, _ in slabs(view, pools, first // size, 0, guide):
            yield from self._tasks_of(pool, self._regroup(pool, numbers, None), first, slab_records)

    def _held(self, first: int, batches: Iterator[Slab], request: Request) -> Iterator[Task]:
        """Read each pool while the one before is handed out, so that the caller never stalls."""
        ready: Iterator[Task] = iter(())
        for pool, own in groupby(batches, lambda slab: slab.step // self.grouping.pool):
            reads = []
            for slab in own:
                yield from islice(ready, 1)
                reads.append(self.feed.read(slab, request))
            yield from ready
            ready = self._tasks_of(pool, self._from_reads(pool, reads), first, 0)
        yield from ready

    def witness(self, step: int) -> str | None:
        pool, within = divmod(step, self.grouping.pool)
        if not (self._unpredictable and within and step < len(self)):
            return None
        if pool not in self._witnesses:
            self._replayed(pool)
        return self._witnesses[pool]

    def unread(self, step: int) -> Index:
        """What is left after `step` steps, in the order that it had before regrouping."""
        index, (pool, within) = self.steps.index, divmod(step, self.grouping.pool)
        if not within or step >= len(self):
            return index.cut(self.steps.cuts.at(min(step, len(self))), index.size)
        found = self._replayed(pool)
        rest = Explicit(found.numbers.take(np.sort(found.rows[found.edges[within] :])))
        return chain([rest, index.cut(self._cuts(pool).item(-1), index.size)])
