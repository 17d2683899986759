"""A progress bar that appears only once a job has taken a while."""

from __future__ import annotations

import time
from typing import Any

from .concurrency import Mutex
from .configuration import config

_DELAY = 1.0


class Progress:
    """Any thread may advance it."""

    def __init__(self, title: str, total: int | None, unit: str, show: bool = True) -> None:
        self._options = {"desc": title, "total": total, "unit": unit, "unit_scale": True}
        self._show = show and config.value("show_progress")
        self._start = time.monotonic()
        self._done = 0
        self._bar: Any = None
        self._lock = Mutex()

    def advance(self, count: int) -> None:
        with self._lock:
            self._advance(count)

    def _advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._show and time.monotonic() - self._start >= _DELAY:
            from tqdm import tqdm

            quiet: Any = type("Bar", (tqdm,), {"monitor_interval": 0})  # It starts no thread.
            self._bar = quiet(initial=self._done, **self._options)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._show = False  # A thread that outlives a failed job must not open a bar.
            if self._bar is not None:
                self._bar.close()
