"""Several sources as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..order.joins import concat_order
from ..sources.library import LibrarySource
from ..sources.view import View
from .joined import join


class ConcatDataSource(LibrarySource):
    """All records of all sources: shuffled together or, without `shuffle`, source by source."""

    def __init__(
        self,
        data_source_list: Sequence[Any],
        shuffle: bool = True,
        rng: Any = None,
        *,
        seed: int | None = None,
    ) -> None:
        records, parts = join(data_source_list)
        self._data_sources = list(data_source_list)
        super().__init__(View(records, concat_order(parts, records.layout)), shuffle, rng, seed)
