"""Any source behind a cache of chunk files."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from ..configuration import config
from ..errors import ArgumentError, whole_number
from ..order.index import Range
from ..records import Records
from ..skipping import MAX_ERRORS, OnError, error_limit
from ..sources.adapting import view_of
from ..sources.library import LibrarySource
from ..sources.view import View, selected
from ..storage.codecs import CODECS, checked_compression
from ..storage.directory import Directory
from ..storage.locations import Location, Options, is_url
from ..storage.naming import checked_prefix
from ..storage.providing import provide
from ..storage.recipe import Recipe
from ..storage.remote import RemoteRecords
from ..storage.repair import MendingRecords
from ..storage.runners import Workers
from ..storage.staged_repair import StagedMendingRecords
from ..storage.staging import Staging
from ..storage.uploading import provide_remote, temporary_cache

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


def _format(format: str | None, compression: str | None) -> tuple[str, str | None]:
    """The chunks' suffix and codec. A codec decides the format, if the user has not."""
    suffix = config.value("cache_file_format", format)
    codec = checked_compression(compression, format and suffix)
    return CODECS[codec].suffix if codec else suffix, codec


@contextmanager
def _plain_copy(view: View, workers: Workers) -> Iterator[Records]:
    recipe = Recipe(view.records, None, "cache", ".npy", workers, reusable=False)
    with closing(temporary_cache(recipe)) as copy:
        yield selected(copy, view.order.pinned)


def _with_detour(recipe: Recipe, view: View) -> Recipe:
    """Read in a random order, large compressed or remote data would be loaded for every chunk."""
    records, order, layout = view.records, view.order, view.records.layout
    by_blocks = layout and layout.windows > 2 and not (records.resident or records.user_code)
    scattered = order.stable and not order.pinned.counts_to(records.size)
    if not (by_blocks and scattered and recipe.workers.executor in (None, "process")):
        return recipe
    return replace(recipe, detour=partial(_plain_copy, view, recipe.workers))


def _provided(
    folder: Location | None, recipe: Recipe, staging: Staging | None
) -> MendingRecords | RemoteRecords:
    if folder is None:
        return temporary_cache(replace(recipe, reusable=False))
    if is_url(folder.url):
        return provide_remote(folder, recipe, staging)
    records = provide(Directory(Path(folder.url)), recipe)
    if not staging:
        return records
    with closing(records):
        return StagedMendingRecords(records, recipe.records, staging)


class DataSourceWithFileCache(LibrarySource):
    """Copies a source into chunk files once, and from then on reads those.

    Without `cache_dir` the files are temporary. With it, a valid cache there is reused.
    For your own code that takes a `key`, which you change when the data changes.
    `num_of_threads` or `executor` lets your code be called in parallel. `cache_dir` may be a URL;
    the last three options are those of `CacheDataSource`.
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
        storage_options: Options | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        max_local_bytes: int | str | None = None,
    ) -> None:
        view = view_of(data_source)
        view.order.given(shuffle, rng, seed)  # Bad arguments should not cost a build.
        threads = whole_number("num_of_threads", num_of_threads or 0) or None
        suffix, codec = _format(format, compression)
        recipe = Recipe(
            selected(view.records, view.order.pinned),
            _plain(key),
            checked_prefix(cache_file_name_prefix),
            suffix,
            Workers(config.value("data_source_file_cache_num_of_threads", threads), executor),
            error_limit(on_error, max_errors),
            compression=codec,
        )
        folder = Location.of(cache_dir, storage_options) if cache_dir else None
        if folder and (peers := view.order.peers).world > 1:
            folder /= f"rank_{peers.rank}_of_{peers.world}"
        records = _provided(
            folder, _with_detour(recipe, view), Staging.of(local_dir, max_local_bytes)
        )
        self._cache_dir = str(folder or cast(MendingRecords, records).directory.path)
        order = view.order.renumbered(records.layout)
        skipped = records.manifest.skipped if records.manifest else {}
        if skipped:
            _log.warning("%s leaves out %d unreadable records", self._cache_dir, len(skipped))
            kept = Range(0, records.size)
            among = order.peers if order.peers.world > 1 else None
            order = replace(order, natural=kept, pin=order.pin and kept, among=among)
        numbers = view.order.pinned.take(np.array(list(skipped), np.int64)).tolist()
        self.skipped: dict[int, str] = dict(sorted(zip(numbers, skipped.values(), strict=True)))
        """With `on_error="skip"`, what was wrong with each record that was left out."""
        self._data_source = data_source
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
