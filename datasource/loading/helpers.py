"""nnabla's `data_iterator` functions: a source, its caches and an iterator in one call."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..base import DataSource
from ..decorators.concat import ConcatDataSource
from ..decorators.file_cache import DataSourceWithFileCache
from ..decorators.memory_cache import DataSourceWithMemoryCache
from ..decorators.sliced import SlicedDataSource
from ..errors import whole_number
from ..probing import Probes
from ..sources.adapting import view_of
from ..sources.cache import CacheDataSource
from ..sources.simple import SimpleDataSource
from .iterator import Callback, DataIterator

_REPEATED_READS = 32


def _default_memory_cache(source: Any) -> DataSource | None:
    """A memory cache, if it would help and would not freeze a deal or random augmentation."""
    if isinstance(source, DataSource) and source.size < 0:
        return None
    view = view_of(source)
    if view.records.resident or not view.order.stable:
        return None
    if view.records.user_code:
        probes = Probes.of(view.records, _REPEATED_READS, partial(view.records.begin_epoch, -1))
        view.records.begin_epoch(0)  # Probing may have moved a stateful source on.
        if probes.varying:
            return SlicedDataSource(source)
    return DataSourceWithMemoryCache(source, view.order.shuffles)


def data_iterator(
    data_source: Any,
    batch_size: int,
    rng: Any = None,
    use_thread: bool = True,
    with_memory_cache: bool | None = None,
    with_file_cache: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    epoch_begin_callbacks: Iterable[Callback] = (),
    epoch_end_callbacks: Iterable[Callback] = (),
    stop_exhausted: bool = False,
    **file_cache: Any,
) -> DataIterator:
    """An iterator over a source, behind the caches asked for. Closing it closes those.

    Left at None, `with_memory_cache` caches a source that gives the same records twice.
    Further keywords, such as `key`, go to `DataSourceWithFileCache`.
    """
    whole_number("batch_size", batch_size, 1)
    if file_cache and not with_file_cache:
        raise TypeError(f"{', '.join(file_cache)}: not an argument without with_file_cache=True")
    made: list[DataSource] = []
    with ExitStack() as on_failure:
        source = data_source
        if with_file_cache:
            shuffle = view_of(source).order.shuffles
            source = DataSourceWithFileCache(source, cache_dir, shuffle=shuffle, **file_cache)
            made.append(on_failure.enter_context(source))
        if with_memory_cache:
            made.append(DataSourceWithMemoryCache(source, view_of(source).order.shuffles))
        elif with_memory_cache is None and (cached := _default_memory_cache(source)):
            made.append(cached)
        callbacks = epoch_begin_callbacks, epoch_end_callbacks
        source = made[-1] if made else source
        iterator = DataIterator(source, batch_size, rng, use_thread, *callbacks, stop_exhausted)
        on_failure.pop_all()
    if made or with_memory_cache is None:
        iterator._owned = made
    return iterator


def iterator_owning(
    source: DataSource, batch_size: int, *arguments: Any, **file_cache: Any
) -> DataIterator:
    """`data_iterator` over a source that was made for it. `arguments` follow its `rng`."""
    with ExitStack() as on_failure:
        iterator = data_iterator(
            on_failure.enter_context(source), batch_size, None, *arguments, **file_cache
        )
        on_failure.pop_all()
    iterator._owned.insert(0, source)
    return iterator


def data_iterator_simple(
    load_func: Callable[[int], Any],
    num_examples: int,
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    with_memory_cache: bool | None = False,
    with_file_cache: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    epoch_begin_callbacks: Iterable[Callback] = (),
    epoch_end_callbacks: Iterable[Callback] = (),
    stop_exhausted: bool = False,
    *,
    seed: int | None = None,
    **file_cache: Any,
) -> DataIterator:
    """`data_iterator` over a `SimpleDataSource`."""
    source = SimpleDataSource(load_func, num_examples, shuffle, rng, seed=seed)
    caches = with_memory_cache, with_file_cache, cache_dir
    ending = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return iterator_owning(source, batch_size, use_thread, *caches, *ending, **file_cache)


def data_iterator_cache(
    uri: str | os.PathLike[str],
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    normalize: bool | Sequence[str] = True,
    with_memory_cache: bool | None = None,
    epoch_begin_callbacks: Iterable[Callback] = (),
    epoch_end_callbacks: Iterable[Callback] = (),
    stop_exhausted: bool = False,
    *,
    seed: int | None = None,
    **remote: Any,
) -> DataIterator:
    """`data_iterator` over a `CacheDataSource`, which gets further keywords such as `local_dir`."""
    source = CacheDataSource(uri, shuffle, rng, normalize, seed=seed, **remote)
    ending = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return iterator_owning(source, batch_size, use_thread, with_memory_cache, False, None, *ending)


def data_iterator_concat_datasets(
    data_source_list: Sequence[Any],
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    with_memory_cache: bool | None = None,
    with_file_cache: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    epoch_begin_callbacks: Iterable[Callback] = (),
    epoch_end_callbacks: Iterable[Callback] = (),
    stop_exhausted: bool = False,
    *,
    seed: int | None = None,
    **file_cache: Any,
) -> DataIterator:
    """`data_iterator` over a `ConcatDataSource`."""
    source = ConcatDataSource(data_source_list, shuffle, rng, seed=seed)
    caches = with_memory_cache, with_file_cache, cache_dir
    ending = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return iterator_owning(source, batch_size, use_thread, *caches, *ending, **file_cache)
