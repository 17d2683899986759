"""Getting every chunk of a build made, here or by other processes."""

from __future__ import annotations

import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from ..configuration import config
from ..order.ranks import launched_as
from ..progress import Progress
from ..skipping import check_skipped
from .jobs import Job
from .runners import Runner, Workers, running
from .workshop import Receipt

_POLL = 0.02


class _Schedule:
    def __init__(self, job: Job, runner: Runner, progress: Progress) -> None:
        self._job, self._runner, self._progress = job, runner, progress
        self._todo = deque(range(job.chunks))
        self._later: list[int] = []  # Chunks that other processes were at work on.
        self._next_look = 0.0
        self._busy_since: dict[int, float] = {}
        self._patience: float = config.value("build_patience")
        self._skipped: dict[int, str] = {}
        self.running: dict[Future[Any], tuple[int, float]] = {}
        self.receipts: dict[int, Receipt] = {}

    def step(self) -> None:
        now = time.monotonic()
        if not self._todo and now >= self._next_look:
            self._todo, self._later, self._next_look = deque(self._later), [], now + _POLL
        if self._todo and len(self.running) < self._runner.width:
            self._start(self._todo.popleft())
        elif self.running:
            wait(self.running, _POLL, FIRST_COMPLETED)
        else:
            time.sleep(_POLL)
        for future in [future for future in self.running if future.done()]:
            self._finish(future)

    def _start(self, number: int) -> None:
        now = time.monotonic()
        insist = now - self._busy_since.get(number, now) > self._patience
        self.running[self._runner.submit(number, insist)] = number, now

    def _finish(self, future: Future[Any]) -> None:
        number, started = self.running.pop(future)
        if (receipt := self._runner.receipt(future)) is None:
            self._busy_since.setdefault(number, time.monotonic())
            self._later.append(number)
            return
        self._patience = max(self._patience, 2 * (time.monotonic() - started))
        self.receipts[number] = receipt
        self._skipped |= receipt.skipped
        check_skipped(self._skipped, self._job.error_limit)
        self._progress.advance(receipt.chunk.count + len(receipt.skipped))


def build_chunks(job: Job, workers: Workers) -> list[Receipt] | None:
    """Every chunk's receipt, or None if another process has finished the build."""
    progress = Progress("Caching", job.records.size, " records", show=launched_as()[0] == 0)
    with progress, running(job, workers) as runner:
        schedule = _Schedule(job, runner, progress)
        try:
            while len(schedule.receipts) < job.chunks:
                if job.workshop.finished:
                    return None
                schedule.step()
        finally:
            for future in schedule.running:
                future.cancel()
    return [schedule.receipts[number] for number in range(job.chunks)]
