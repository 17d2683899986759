"""The stream behind `DataIterator`: full batches that run on from one epoch into the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from ..columns import Column, concatenate
from ..errors import DataSourceError
from ..memory import Array, Indices
from ..order.index import Cycled, Index, Range
from ..order.ranks import Peers
from ..order.steps import Leg, Steps, plan_steps, shared_order
from ..records import Request
from ..sources.view import View
from .collation import split
from .reader import Pace, is_sequential
from .slabs import Slab, slabs
from .state import Place


class Delivery(NamedTuple):
    """Batches, last first, and the epoch and position after the last of them."""

    batches: list[tuple[Array, ...]]
    epoch: int
    position: int


def leg_of(view: View) -> Leg:
    share = shared_order(view.order)[1]
    return Leg(share.world, share.deal, batch_size=0, drop_last=False)


@dataclass(frozen=True)
class Stream:
    """With `one_epoch`, it ends after that epoch's last full batch."""

    view: View
    batch_size: int
    one_epoch: bool
    request: Request
    pace: Pace

    def _epoch(self, place: Place) -> tuple[Index, Peers]:
        """An epoch's records, filled up so that all ranks end it on the same step."""
        order = self.view.order
        if not (place.step and is_sequential(self.view)):
            self.view.records.begin_epoch(place.epoch)
        steps = plan_steps(order, place.epoch, place.past, leg_of(self.view))
        index, peers = steps.index, steps.peers
        if self.one_epoch:
            fewest = min(index.size, peers.fewest)
            return index.cut(0, fewest - (fewest - place.step) % self.batch_size), peers
        if not order.peers.fewest:
            raise DataSourceError("cannot fill a batch: the source, or a rank's share, is empty")
        size = peers.most if peers.world > 1 else index.size
        if peers.world > 1 and (place.past or (order.shuffles and not order.stable)):
            size += (place.step - size) % self.batch_size  # The next epoch is dealt anew.
        filler = index if index.size else order.epoch(place.epoch)
        return index if size == index.size else Cycled(filler, size), peers

    def _deliver(
        self, slab: Slab, columns: list[Column] | None, epoch: int, position: int
    ) -> Delivery:
        records = self.view.records
        columns = columns or records.read(slab.numbers, self.request)
        parts = [
            split(name, column, slab, self.request.allocate)
            for name, column in zip(records.schema.names, columns, strict=True)
        ]
        return Delivery(list(zip(*parts, strict=True))[::-1], epoch, position)

    def tasks(self, place: Place) -> Iterator[Callable[[], Delivery]]:
        records, batch_size = self.view.records, self.batch_size
        serial = records.user_code  # It is read here, in order and before the next epoch's reset.
        pieces: list[Indices] = []
        reads: list[list[Column]] = []
        lacking = 0

        def collect(numbers: Indices) -> int:
            pieces.append(numbers)
            if serial:
                reads.append(records.read(numbers, self.request))
            return len(numbers)

        for epoch in count(place.epoch):
            index, peers = self._epoch(place)
            position, size = place.step, index.size

            def after(position: int, epoch: int = epoch, size: int = size) -> tuple[int, int]:
                return (epoch + 1, 0) if position >= size else (epoch, position)

            if lacking:
                position = collect(index.span(0, min(lacking, size)))
                if not (lacking := lacking - position):
                    slab = Slab(0, np.concatenate(pieces), [0, batch_size])
                    yield partial(self._deliver, slab, concatenate(reads), *after(position))
                    pieces, reads = [], []
            steps = Steps(index, Range(position, max(position, size) + 1, batch_size), peers)
            ahead = self.request if self.pace.threads else None
            for slab in slabs(self.view, steps, 0, self.pace.slab_records, ahead):
                position += len(slab.numbers)
                columns = records.read(slab.numbers, self.request) if serial else None
                yield partial(self._deliver, slab, columns, *after(position))
            if self.one_epoch:
                return
            if position < size:
                lacking = batch_size - collect(index.span(position, size))
            place = Place(epoch + 1)
