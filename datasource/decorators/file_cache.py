"""Any source behind a cache of chunk files."""

from __future__ import annotations

import json
import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..configuration import config
from ..errors import ArgumentError, whole_number
from ..order.index import Range
from ..skipping import MAX_ERRORS, OnError, error_limit
from ..sources.adapting import view_of
from ..sources.cache import directory_at
from ..sources.library import LibrarySource
from ..sources.view import View, selected
from ..storage.codecs import CODECS, checked_compression
from ..storage.directory import Directory
from ..storage.naming import checked_prefix
from ..storage.providing import provide
from ..storage.recipe import Recipe
from ..storage.repair import MendingRecords
from ..storage.runners import Workers
from ..storage.temporary import TemporaryFolder

if TYPE_CHECKING:
    from concurrent.futures import Executor

_log = logging.getLogger("datasource")


def _plain(key: Any) -> Any:
    try:
        return json.loads(json.dumps(key, default=os.fspath, allow_nan=False))
    except (TypeError, ValueError):
        raise ArgumentError(
            f"key must be a string, a number, or a list or dict of those, not {key!r:.80}"
        ) from None


def _temporary(recipe: Recipe) -> MendingRecords:
    folder = TemporaryFolder()
    try:
        records = provide(Directory(folder.path, durable=False), replace(recipe, reusable=False))
    except BaseException:
        folder.remove()
        raise
    records.at_close(folder.remove)
    return records


class DataSourceWithFileCache(LibrarySource):
    """Copies a source into chunk files once, and from then on reads those.

    Without `cache_dir` the files are temporary. With it, a valid cache there is reused.
    For your own code that takes a `key`, which you change when the data changes.
    `num_of_threads` or `executor` lets your code be called in parallel.
    """

    def __init__(
        self,
        data_source: Any,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_file_name_prefix: str = "cache",
        shuffle: bool = False,
        rng: Any = None,
        *,
        seed: int | None = None,
        key: Any = None,
        format: str | None = None,
        compression: str | None = None,
        num_of_threads: int | None = None,
        executor: Executor | Literal["process"] | None = None,
        on_error: OnError = "raise",
        max_errors: int = MAX_ERRORS,
    ) -> None:
        view = view_of(data_source)
        view.order.given(shuffle, rng, seed)  # Bad arguments should not cost a build.
        threads = whole_number("num_of_threads", num_of_threads or 0) or None
        suffix = config.value("cache_file_format", format)
        codec = checked_compression(compression, format and suffix)
        recipe = Recipe(
            selected(view.records, view.order.pinned),
            _plain(key),
            checked_prefix(cache_file_name_prefix),
            CODECS[codec].suffix if codec else suffix,
            Workers(config.value("data_source_file_cache_num_of_threads", threads), executor),
            error_limit(on_error, max_errors),
            compression=codec,
        )
        if not cache_dir:
            records = _temporary(recipe)
        else:
            path, (rank, world, _, _) = directory_at(cache_dir).path, view.order.peers
            records = provide(
                Directory(path / f"rank_{rank}_of_{world}" if world > 1 else path), recipe
            )
        order, skipped = view.order.renumbered(records.layout), records.manifest.skipped
        if skipped:
            _log.warning(
                "%s leaves out %d unreadable records", records.directory.path, len(skipped)
            )
            kept = Range(0, records.size)
            among = order.peers if order.peers.world > 1 else None
            order = replace(order, natural=kept, pin=order.pin and kept, among=among)
        numbers = view.order.pinned.take(np.array(list(skipped), np.int64)).tolist()
        self.skipped: dict[int, str] = dict(sorted(zip(numbers, skipped.values(), strict=True)))
        """With `on_error="skip"`, what was wrong with each record that was left out."""
        self._data_source = data_source
        self._cache_dir = str(records.directory.path)
        self._datasource_temporary = not cache_dir
        super().__init__(View(records, order), shuffle, rng, seed)

    @property
    def cache_dir(self) -> str:
        """Where the files are."""
        return self._cache_dir

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_data_source": None}

    def _datasource_details(self) -> list[str]:
        return [repr(self._cache_dir), *super()._datasource_details()]
