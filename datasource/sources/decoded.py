"""Records from other programs' files, whose blocks may have to be decoded into memory."""

from __future__ import annotations

from collections.abc import Sequence

from ..layout import Layout
from ..schema import Schema
from ..storage.reading import BlockRecords
from .paths import Stamp


class DecodedRecords(BlockRecords):
    """Each epoch begins with a check that the files are as they were."""

    def __init__(self, schema: Schema, layout: Layout, stamps: Sequence[Stamp]) -> None:
        super().__init__(schema, layout)
        self.stamps = stamps

    def begin_epoch(self, epoch: int) -> None:
        self.check_open()
        for stamp in self.stamps:
            stamp.check()
