"""What happens to a `Loader`'s batch between the source and the caller."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..columns import Column
from ..errors import DataSourceError, describe
from ..records import Request
from ..seeds import derive
from ..sources.view import View
from ..tensors import to_tensors
from .collation import Collation
from .plans import Feed, Plan, PoolPlan
from .prefetch import Prefetcher
from .reader import Pace, Reader
from .slabs import Slab
from .state import Place

Transform = Callable[[Any, "np.random.Generator"], Any]


@dataclass
class Pipeline:
    collation: Collation
    transform: Transform | None
    workers: int | None
    tensors: bool
    error_limit: int
    skipped: dict[int, str] = field(default_factory=dict)

    def feed(self, view: View) -> Feed:
        chooses = (self.collation.variables is not None or self.collation.pad) and view.records.size
        variables = self.collation.numbers(view.records.names) if chooses else None
        return Feed(view, variables, self.error_limit, self.skipped)

    def start(self, reader: Reader, plan: Plan, place: Place) -> Prefetcher[list[Any]]:
        """Lists of the batches from `place` on."""
        one_by_one = self.transform or self.collation.collate or self.error_limit
        pace = Pace.of(plan.feed.view, (self.workers or 1) if one_by_one else None)
        if self.workers == 0:
            pace = pace._replace(threads=0)
        if self.collation.pad and not isinstance(plan, PoolPlan):
            # Unsorted values swell as they are padded, and a slab should stay in the CPU's cache.
            pace = pace._replace(slab_records=pace.slab_records // 2)
        request = reader.request(plan.feed.variables)
        tasks = plan.tasks(place.step, pace.slab_records, request, bool(pace.threads))
        finish = partial(self._finish, plan, place, request)
        return reader.start((partial(finish, *task) for task in tasks), request, pace)

    def _finish(
        self, plan: Plan, place: Place, request: Request, slab: Slab, columns: list[Column] | None
    ) -> list[Any]:
        if columns is None:
            slab, columns = plan.feed.read(slab, request)
        plan.check(slab, columns)
        step = sum(leg.steps for leg in place.past) + slab.step
        try:
            batches = self.collation.batches(plan.feed.schema, columns, slab, request.allocate)
            if self.transform:
                seed, rank = plan.feed.view.order.seed, plan.steps.peers.rank
                rng = np.random.default_rng(derive("transform", seed, place.epoch, rank, step))
                batches = [self.transform(batches[0], rng)]
        except DataSourceError:
            raise
        except Exception as error:
            problem = f"step {step} of epoch {place.epoch}: {describe(error)}"
            raise DataSourceError(problem) from error
        return list(map(to_tensors, batches)) if self.tensors else batches
