"""Making one chunk, in whichever thread or process is asked to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..records import Records, Request
from ..skipping import read_skipping
from .locks import FileLock
from .manifest import Plan
from .workshop import Receipt, Workshop


@dataclass(frozen=True)
class Job:
    records: Records
    workshop: Workshop
    plan: Plan
    error_limit: int

    @property
    def chunks(self) -> int:
        return max(1, -(-self.records.size // self.plan.chunk_records))

    def begin(self, number: int, insist: bool, request: Request) -> Callable[[], Receipt | None]:
        """Read a chunk's records. The result writes them, and may be called in another thread.

        It gives None if another process is at work on the chunk, unless we `insist`.
        """
        workshop = self.workshop
        claim = FileLock(None) if insist else workshop.claim(number)
        if receipt := workshop.receipt(number):
            return lambda: receipt
        if not claim:
            return lambda: None
        first = number * self.plan.chunk_records
        index = np.arange(first, min(first + self.plan.chunk_records, self.records.size))
        try:
            read = read_skipping(self.records, index, request, self.error_limit)
        except BaseException:
            claim.release()
            raise

        def finish() -> Receipt | None:
            with claim:
                workshop.commit(number, self.plan, self.records.schema.names, read)
            return workshop.receipt(number)

        return finish

    def run(self, number: int, insist: bool, request: Request) -> Receipt | None:
        return self.begin(number, insist, request)()
