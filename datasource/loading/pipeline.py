"""What happens to a `Loader`'s batch between the source and the caller."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..columns import Column
from ..errors import DataSourceError, describe
from ..order.steps import Steps
from ..records import Records, Request
from ..seeds import derive
from ..skipping import check_skipped, read_skipping
from ..sources.view import View
from ..tensors import to_tensors
from .collation import Collation
from .prefetch import Prefetcher
from .reader import Pace, Reader
from .slabs import Slab, slabs
from .state import Place

Transform = Callable[[Any, "np.random.Generator"], Any]

_log = logging.getLogger("datasource")


@dataclass
class Pipeline:
    collation: Collation
    transform: Transform | None
    workers: int
    tensors: bool
    error_limit: int
    skipped: dict[int, str] = field(default_factory=dict)

    def variables(self, view: View) -> tuple[int, ...] | None:
        chooses = self.collation.variables is not None or self.collation.pad
        return self.collation.numbers(view.records.names) if chooses and view.records.size else None

    def start(
        self, reader: Reader, view: View, steps: Steps, place: Place
    ) -> Prefetcher[list[Any]]:
        """Lists of the batches from `place` on."""
        one_by_one = self.transform or self.collation.collate or self.error_limit
        pace = Pace.of(view, (self.workers or 1) if one_by_one else None)
        request = reader.request(self.variables(view))
        return reader.start(self._tasks(view, steps, place, request, pace), request, pace)

    def _tasks(
        self, view: View, steps: Steps, place: Place, request: Request, pace: Pace
    ) -> Iterator[Callable[[], list[Any]]]:
        records, before = view.records, sum(leg.steps for leg in place.past)

        def finish(slab: Slab, read: tuple[Slab, list[Column]] | None) -> list[Any]:
            slab, columns = read or self._read(records, slab, request)
            schema = (
                records.schema.select(request.variables) if request.variables else records.schema
            )
            step = before + slab.step
            try:
                batches = self.collation.batches(schema, columns, slab, request.allocate)
                if self.transform:
                    key = derive("transform", view.order.seed, place.epoch, steps.peers.rank, step)
                    batches = [self.transform(batches[0], np.random.default_rng(key))]
            except DataSourceError:
                raise
            except Exception as error:
                problem = f"step {step} of epoch {place.epoch}: {describe(error)}"
                raise DataSourceError(problem) from error
            return list(map(to_tensors, batches)) if self.tensors else batches

        ahead = request if pace.threads else None
        for slab in slabs(view, steps, place.step, pace.slab_records, ahead):
            # The user's code is read here, so that its records are asked for one by one, in order.
            yield partial(
                finish, slab, self._read(records, slab, request) if records.user_code else None
            )

    def _read(self, records: Records, slab: Slab, request: Request) -> tuple[Slab, list[Column]]:
        if not self.error_limit:
            return slab, records.read(slab.numbers, request)
        columns, skipped = read_skipping(records, slab.numbers, request, self.error_limit)
        for number in skipped.keys() - self.skipped.keys():
            _log.warning("leaving out %s", skipped[number])
        self.skipped |= skipped
        check_skipped(dict(self.skipped), self.error_limit)
        numbers = slab.numbers[~np.isin(slab.numbers, list(skipped))]
        return Slab(slab.step, numbers, [0, len(numbers)]), columns
