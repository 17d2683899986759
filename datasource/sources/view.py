"""A view is records and an order over them: all that a decorator or a loader needs of a source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..columns import Column
from ..layout import Layout
from ..memory import Indices, Rows
from ..order.epochs import FullOrder, Order
from ..order.index import Index, Located, Range, Sorted
from ..order.ranks import Peers
from ..records import Attachment, Records, Request, Wrapped


class Selected(Wrapped):
    """The records that `index` lists, numbered from 0."""

    def __init__(self, inner: Records, index: Index) -> None:
        super().__init__(inner)
        self.index, self.size = index, index.size

    @cached_property
    def layout(self) -> Layout | None:
        if not (layout := self.inner.layout):
            return None
        edges, index = layout.blocks.edges, self.index
        if isinstance(index, Range) and index.step == 1:
            return layout.select(np.clip(edges - index.start, 0, self.size))
        if isinstance(index, Sorted):
            return layout.select(index.locate(edges))
        return layout.select(np.round(edges * (self.size / max(1, edges[-1]))).astype(np.int64))

    def _read(self, index: Indices, request: Request) -> list[Column]:
        return super()._read(self.index.take(index), request)

    def record(self, number: int) -> tuple[Any, ...]:
        return super().record(self.index.at(number))

    def locate(self, index: Indices, request: Request) -> list[Rows] | None:
        self.check_open()
        return self.inner.locate(self.index.take(index), request)

    def identity(self) -> Any:
        whole = self.index.counts_to(self.inner.size)
        return self.inner.identity() if whole else [self.inner.identity(), self.index.describe()]

    def lengths(self, variable: int, index: Indices) -> Indices:
        return self.inner.lengths(variable, self.index.take(index))

    def read_ahead(self, index: Indices, request: Request) -> None:
        self.inner.read_ahead(self.index.take(index), request)

    def attachments(self) -> Mapping[str, Attachment]:
        return {name: partial(self._attach, own) for name, own in self.inner.attachments().items()}

    def _attach(self, write: Attachment, path: Path, stored: Indices) -> None:
        write(path, self.index.take(stored))


def selected(records: Records, index: Index) -> Records:
    return records if index.counts_to(records.size) else Selected(records, index)


@dataclass(frozen=True)
class View:
    records: Records
    order: Order

    @classmethod
    def natural(cls, records: Records) -> View:
        """All records, in the order of their numbers."""
        return cls(records, FullOrder(natural=Range(0, records.size), layout=records.layout))

    @cached_property
    def numbered(self) -> Records:
        """The records as `source[i]` numbers them."""
        return selected(self.records, self.order.fixed)

    def narrowed(self, members: Index, among: Peers | None = None) -> View:
        """Only these records, in this order, which is unshuffled and pinned if ours is."""
        natural: Index = Range(0, members.size)
        layout = self.records.layout
        if layout and layout.windows > 1 and not isinstance(members, Range):
            # Shuffling by blocks needs the members in stored order. This takes 8 bytes for each.
            stored = Sorted(np.sort(members.span()))
            natural, members = Located(stored, members), stored
        records = Selected(self.records, members)
        pin = natural if self.order.is_pinned else None
        order = FullOrder(
            natural=natural, pin=pin, layout=records.layout, among=among, **self.order.seeds
        )
        return View(records, order)

    def settled(self) -> View:
        """The pinned order's records, as a memory cache holds them. A mix goes on drawing."""
        if self.order.draws:
            return self
        if isinstance(self.order, FullOrder):
            return View(self.records, self.order.held())
        return self.narrowed(self.order.pinned, self.order.peers)
