"""Walking through an epoch in slabs of several batches, while its files are read ahead."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from ..concurrency import StoppedError
from ..errors import DataSourceError
from ..layout import Layout
from ..memory import Indices
from ..order.index import Index, Range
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
    """A thread that keeps one shuffle window ahead of the reader, in the files' own order."""

    def __init__(self, view: View, layout: Layout, index: Index, request: Request) -> None:
        self._records, self._request = view.records, request
        self._whole = layout.windows == 1 and view.order.shuffles
        self._guide = Range(0, view.records.size) if self._whole else index.unmixed()
        self._horizon = -(-layout.blocks.size // layout.windows)
        self._stride = max(
            1, layout.blocks.size // max(1, len(layout.blocks)) // _SAMPLES_IN_A_BLOCK
        )
        self._positions: SimpleQueue[int | None] = SimpleQueue()
        self._ended = False

    def start(self, position: int) -> None:
        first = 0 if self._whole else position
        self.reached(position)
        name = "datasource-read-ahead"
        threading.Thread(target=self._run, args=[first], name=name, daemon=True).start()

    def reached(self, position: int) -> None:
        self._positions.put(position)

    def end(self) -> None:
        self._ended = True
        self._positions.put(None)

    def _run(self, done: int) -> None:
        goal, step = 0, self._stride * _SAMPLES_IN_A_BLOCK * _BLOCKS_AT_ONCE
        # Whatever goes wrong here goes wrong again, and is reported, when the reader gets there.
        with suppress(DataSourceError, StoppedError):
            while done < self._guide.size and not (self._ended or self._request.stop.is_set()):
                if done < goal:
                    stop = min(goal, done + step)
                    samples = np.append(np.arange(done, stop, self._stride), stop - 1)
                    self._records.read_ahead(self._guide.take(samples), self._request)
                    done = stop
                else:
                    with suppress(Empty):
                        position = self._positions.get(timeout=0.1) or 0
                        goal = min(self._guide.size, position + self._horizon)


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
    if not (ahead and layout and view.records.cold and first < len(steps)):
        yield from (slab for _, slab in walk(steps, first, slab_records))
        return
    reader = _ReadAhead(view, layout, steps.index, ahead)
    reader.start(steps.cuts.at(first))
    try:
        for position, slab in walk(steps, first, slab_records):
            reader.reached(position)
            yield slab
    except BaseException:
        reader.end()
        raise
    reader.reached(steps.index.size)
