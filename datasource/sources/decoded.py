"""Records from other programs' files, whose blocks may have to be decoded into memory."""

from __future__ import annotations

from collections.abc import Sequence

from ..columns import Column, merge
from ..layout import Layout, groups
from ..memory import Indices
from ..records import Request
from ..schema import Schema
from ..storage.blocks import distinct
from ..storage.reading import BlockRecords
from .paths import Stamp


class DecodedRecords(BlockRecords):
    """However scattered a read is, it holds no more than about two windows of blocks at once."""

    def __init__(self, schema: Schema, layout: Layout, stamps: Sequence[Stamp]) -> None:
        super().__init__(schema, layout)
        self.stamps = stamps

    def _read_together(self, index: Indices, request: Request) -> list[Column]:
        return super()._read(index, request)

    def _read(self, index: Indices, request: Request) -> list[Column]:
        layout = self.layout
        if layout.windows <= 2 or self.resident:
            return self._read_together(index, request)
        blocks = layout.blocks.find(index)
        needed, most = distinct(blocks), 2 * len(layout.blocks) // layout.windows + 2
        if len(needed) <= most:
            return self._read_together(index, request)
        places = [where for _, where in groups(needed.searchsorted(blocks) // most)]
        pieces = [self._read_together(index[where], request) for where in places]
        return [merge(parts, places, request.allocate) for parts in zip(*pieces, strict=True)]

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        for stamp in self.stamps:
            stamp.check()
