"""Walking through an epoch in slabs of several batches, while its files are read ahead."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..concurrency import StoppedError
from ..errors import DataSourceError
from ..layout import Layout
from ..memory import Indices
from ..order.index import Range
from ..order.steps import Steps
from ..records import Request
from ..sources.view import View

_STRETCH_RECORDS = 1 << 15  # Computing fewer record numbers at once is mostly overhead.
_STRETCH_STEPS = 1 << 12
_SLAB_STEPS = 1 << 10
_SAMPLES_IN_A_BLOCK = 4
_BLOCKS_AT_ONCE = 16


class Slab(NamedTuple):
    """Consecutive batches from `step` on. `cuts` are their edges in `numbers`."""

    step: int
    numbers: Indices
    cuts: list[int]


class _ReadAhead:
    """Keeps one shuffle window ahead of the reader, in the files' own order.

    Its thread runs only for as long as there is something to read.
    """

    def __init__(self, view: View, layout: Layout, steps: Steps, first: int, request: Request):
        self._records, self._request, blocks = view.records, request, layout.blocks
        whole = layout.windows == 1 and view.order.shuffles
        self._guide = Range(0, view.records.size) if whole else steps.index.unmixed()
        self._horizon = -(-blocks.size // layout.windows)
        self._stride = max(1, blocks.size // max(1, len(blocks)) // _SAMPLES_IN_A_BLOCK)
        self._step = self._stride * _SAMPLES_IN_A_BLOCK * _BLOCKS_AT_ONCE
        self._done = self._goal = 0 if whole else steps.cuts.at(first)
        self._thread: threading.Thread | None = None

    def reached(self, position: int) -> None:
        self._goal = min(self._guide.size, position + self._horizon)
        worthwhile = min(self._guide.size, self._done + min(self._step, self._horizon // 8))
        idle = not (self._thread and self._thread.is_alive())
        if idle and self._done < self._goal >= worthwhile:
            self._thread = threading.Thread(target=self._run, name="datasource-ahead", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        # Whatever goes wrong here goes wrong again, and is reported, when the reader gets there.
        with suppress(DataSourceError, StoppedError):
            while self._done < self._goal and not self._request.stop.is_set():
                start, self._done = self._done, min(self._goal, self._done + self._step)
                samples = np.append(np.arange(start, self._done, self._stride), self._done - 1)
                self._records.read_ahead(self._guide.take(samples), self._request)


def walk(steps: Steps, first: int, slab_records: int) -> Iterator[tuple[int, Slab]]:
    """Each slab, and the position at which it begins."""
    while first < len(steps):
        cuts = steps.cuts.span(first, min(len(steps), first + _STRETCH_STEPS) + 1)
        typical = max(1, -(-int(cuts[-1] - cuts[0]) // (len(cuts) - 1)))
        each = max(1, min(_SLAB_STEPS, slab_records // typical))
        cuts = cuts[: each * max(1, _STRETCH_RECORDS // (each * typical)) + 1]
        start = int(cuts[0])
        numbers, edges = steps.index.span(start, int(cuts[-1])), (cuts - start).tolist()
        for step in range(0, len(edges) - 1, each):
            own = edges[step : step + each + 1]
            slab = Slab(first + step, numbers[own[0] : own[-1]], [edge - own[0] for edge in own])
            yield start + own[0], slab
        first += len(edges) - 1


def slabs(
    view: View, steps: Steps, first: int, slab_records: int, ahead: Request | None
) -> Iterator[Slab]:
    """The batches from step `first` on. With `ahead`, that request's blocks are read ahead."""
    layout = view.records.layout
    reader = None
    if ahead and layout and view.records.cold and first < len(steps):
        reader = _ReadAhead(view, layout, steps, first, ahead)
    for position, slab in walk(steps, first, slab_records):
        if reader:
            reader.reached(position)
        yield slab
