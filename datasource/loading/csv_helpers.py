"""nnabla's helpers for CSV datasets."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..decorators.file_cache import DataSourceWithFileCache
from ..errors import ArgumentError
from ..seeds import salt_of
from ..sources.adapting import view_of
from ..sources.csv import CsvDataSource
from ..sources.library import LibrarySource
from ..sources.scaling import Normalize, normalized
from ..sources.view import View
from ..storage.locations import Options
from .helpers import iterator_owning
from .iterator import Callback, DataIterator


def prepared(
    source: Any, normalize: Normalize, shuffle: bool = False, seed: int | None = None
) -> LibrarySource:
    """Any source as a cache should hold it: scaled, and shuffled if it or `shuffle` says so."""
    view = view_of(source)
    scaled = View(normalized(view.records, normalize), view.order)
    return LibrarySource(scaled, shuffle or view.order.shuffle, None, seed)


class CreateCache:
    """Converts a CSV dataset to a cache. With `shuffle`, the records are stored shuffled."""

    def __init__(
        self,
        input_csv_filename: str | os.PathLike[str],
        rng: Any = None,
        shuffle: bool = False,
        num_of_threads: int | None = None,
        *,
        seed: int | None = None,
        dtypes: Mapping[str, Any] | None = None,
        decimal: str | None = None,
        storage_options: Options | None = None,
    ) -> None:
        seed = salt_of(rng) if seed is None else seed  # Only a seed orders what is stored.
        self._source = CsvDataSource(
            input_csv_filename,
            shuffle,
            seed=seed,
            dtypes=dtypes,
            decimal=decimal,
            storage_options=storage_options,
        )
        self._defaults: dict[str, Any] = {
            "num_of_threads": num_of_threads,
            "storage_options": storage_options,
        }
        self._size, self._variables = self._source.size, self._source.variables

    def create(
        self,
        output_cache_dirname: str | os.PathLike[str],
        normalize: Normalize = True,
        cache_file_name_prefix: str = "cache",
        **file_cache: Any,
    ) -> None:
        """Further keywords, such as `format`, go to `DataSourceWithFileCache`."""
        if not output_cache_dirname:
            raise ArgumentError("output_cache_dirname must name a directory")
        DataSourceWithFileCache(
            prepared(self._source, normalize),
            output_cache_dirname,
            cache_file_name_prefix,
            **(self._defaults | file_cache),
        ).close()


def data_iterator_csv_dataset(
    uri: str | os.PathLike[str],
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    normalize: Normalize = True,
    with_memory_cache: bool | None = None,
    with_file_cache: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    epoch_begin_callbacks: Iterable[Callback] = (),
    epoch_end_callbacks: Iterable[Callback] = (),
    stop_exhausted: bool = False,
    *,
    seed: int | None = None,
    dtypes: Mapping[str, Any] | None = None,
    decimal: str | None = None,
    storage_options: Options | None = None,
    **file_cache: Any,
) -> DataIterator:
    """`data_iterator` over a `CsvDataSource`."""
    source = CsvDataSource(
        uri,
        shuffle,
        rng,
        normalize,
        seed=seed,
        dtypes=dtypes,
        decimal=decimal,
        storage_options=storage_options,
    )
    if with_file_cache:
        file_cache["storage_options"] = storage_options
    caches = with_memory_cache, with_file_cache, cache_dir
    ending = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return iterator_owning(source, batch_size, use_thread, *caches, *ending, **file_cache)
