"""nnabla's `DataIterator`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..base import DataSource
from ..decorators.file_cache import DataSourceWithFileCache
from ..decorators.memory_cache import DataSourceWithMemoryCache
from ..decorators.sliced import RankSlice, SlicedDataSource
from ..errors import ArgumentError, ClosedError, whole_number
from ..memory import Array
from ..order.ranks import Share
from ..sources.library import LibrarySource
from ..sources.subclass import LostPlaceError, is_pinned
from .endless import Delivery, Stream, leg_of
from .prefetch import Prefetcher
from .reader import Pace, Reader, is_sequential
from .state import Checkpoints, Place

Callback = Callable[[int], object]


def _ends_with_iterator(source: Any) -> bool:
    """As in nnabla, closing an iterator closes a temporary cache and calls the user's `close`."""
    if isinstance(source, LibrarySource) and type(source).close is LibrarySource.close:
        return getattr(source, "_datasource_temporary", False)
    return isinstance(source, DataSource)


class DataIterator:
    """An endless stream of full batches, each a tuple with one array for each variable.

    `epoch` ticks, and the callbacks run, in the `next()` that returns an epoch's last record.
    With `stop_exhausted`, the stream ends at the first epoch's last full batch, until `_reset()`.
    """

    def __init__(
        self,
        data_source: Any,
        batch_size: int,
        rng: Any = None,
        use_thread: bool = True,
        epoch_begin_callbacks: Iterable[Callback] = (),
        epoch_end_callbacks: Iterable[Callback] = (),
        stop_exhausted: bool = False,
    ) -> None:
        self._data_source = data_source
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._use_thread = use_thread
        self._stop_exhausted = stop_exhausted
        self._epoch_begin_callbacks = list(epoch_begin_callbacks or ())
        self._epoch_end_callbacks = list(epoch_end_callbacks or ())
        self._owned: list[DataSource] = [data_source] if _ends_with_iterator(data_source) else []
        self._reader = Reader(data_source, rng=rng)
        self._view = self._reader.view()
        self._checkpoints: Checkpoints | None = None
        self._prefetcher: Prefetcher[Delivery] | None = None
        self._closed = False
        self._slices: weakref.WeakSet[DataIterator] = weakref.WeakSet()
        self._go_to(Place())

    def _go_to(self, place: Place, exhausted: bool = False) -> None:
        self._drop()
        self._place, self._exhausted, self._untouched = place, exhausted, True

    def _drop(self) -> None:
        """Forget whatever has been read ahead."""
        self._reader.stop()
        self._prefetcher = None
        self._ready: list[tuple[Array, ...]] = []

    def __iter__(self) -> DataIterator:
        return self

    def next(self) -> tuple[Array, ...]:
        """The next batch. After an error, calling again tries the same batch."""
        ready = self._ready or self._refill()
        batch = ready.pop()
        if ready:
            self._place.step += self._batch_size
        else:
            self._arrive()
        return batch

    def __next__(self) -> tuple[Array, ...]:
        return self.next()

    def _start(self) -> Prefetcher[Delivery]:
        if self._untouched:
            self._view, self._untouched = self._reader.view(), False
        view, request = self._view, self._reader.request()
        pace, self._user_code = Pace.of(view), view.records.user_code
        pace = pace if self._use_thread else pace._replace(threads=0)
        stream = Stream(view, self._batch_size, self._stop_exhausted, request, pace)
        return self._reader.start(stream.tasks(Place(**vars(self._place))), request, pace)

    def _receive(self) -> Delivery:
        if self._prefetcher and self._prefetcher.forked:
            self._prefetcher = None
        self._prefetcher = self._prefetcher or self._start()
        if is_sequential(self._view) and is_pinned(self._data_source):
            raise LostPlaceError(f"{type(self._data_source).__name__} was pinned during an epoch")
        self._view.records.check_open()
        return next(self._prefetcher)

    def _refill(self) -> list[tuple[Array, ...]]:
        if self._closed:
            raise ClosedError("the iterator has been closed")
        if self._exhausted:
            raise StopIteration
        try:
            self._delivery = self._receive()
        except LostPlaceError as error:
            self._reader.pin(error, self._place.step)
            self._go_to(Place(self._place.epoch))
            return self._refill()
        except BaseException:
            if self._prefetcher:
                self._prefetcher.stop()
            self._prefetcher = None
            raise
        self._ready = self._delivery.batches
        return self._ready

    def _arrive(self) -> None:
        _, epoch, position = self._delivery
        if epoch == self._place.epoch:
            self._place.step = position
            return
        ended, self._place = range(self._place.epoch, epoch), Place(epoch, (), position)
        self._exhausted = self._stop_exhausted
        if self._exhausted or self._user_code != self._view.records.user_code:
            self._drop()  # A memory cache that has filled up can be read in larger slabs.
        for number in ended:
            for callback in self._epoch_end_callbacks:
                callback(number)
            for callback in self._epoch_begin_callbacks:
                callback(number + 1)

    def _reset(self) -> None:
        """Go to the next epoch's start, or to this one's if at most one batch was taken."""
        used = self._place.step > self._batch_size or bool(self._place.past)
        self._go_to(Place(self._place.epoch + used))

    def close(self) -> None:
        """Stop the threads, and remove the caches that were made for this iterator."""
        self._drop()
        self._closed = True
        owned, self._owned = self._owned, []
        if all(sliced._closed for sliced in self._slices):  # Otherwise they go with the last slice.
            for source in reversed(owned):
                source.close()

    def __enter__(self) -> DataIterator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def epoch(self) -> int:
        """How many epochs have ended."""
        return self._place.epoch

    @property
    def position(self) -> int:
        """How many of this epoch's records have been returned."""
        return self._place.step

    @property
    def size(self) -> int:
        source = self._data_source
        return source.size if isinstance(source, DataSource) else self._view.order.size

    _size = size

    @property
    def variables(self) -> Any:
        source = self._data_source
        return source.variables if isinstance(source, DataSource) else self._view.records.names

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def register_epoch_begin_callback(self, callback: Callback) -> None:
        self._epoch_begin_callbacks.append(callback)

    def register_epoch_end_callback(self, callback: Callback) -> None:
        self._epoch_end_callbacks.append(callback)

    def _checkpoints_now(self) -> Checkpoints:
        view = self._reader.view() if self._untouched else self._view
        if not self._checkpoints or self._checkpoints.view is not view:
            self._checkpoints = Checkpoints(view)
        return self._checkpoints

    def state_dict(self) -> dict[str, Any]:
        """The place after the latest batch, as a small JSON value. Any rank's serves all ranks."""
        checkpoints = self._checkpoints_now()
        return checkpoints.save(self._place, leg_of(checkpoints.view)) | {
            "exhausted": self._exhausted
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place, even with another world size or batch size."""
        checkpoints = self._checkpoints_now()
        place = checkpoints.load(state, leg_of(checkpoints.view))
        self._go_to(place, bool(state.get("exhausted")) and self._stop_exhausted)

    def slice(
        self,
        rng: Any = None,
        num_of_slices: int | None = None,
        slice_pos: int | None = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        use_cache: bool = False,
        drop_last: bool = False,
    ) -> DataIterator:
        """An iterator over block `slice_pos` of `num_of_slices` equal blocks, or over a range.

        Blocks have ceil(size / num_of_slices) records, the last moved back to fit, or the floor
        with `drop_last`. `use_cache` copies the slice into memory, or below `cache_dir`.
        """
        source: LibrarySource
        ranged = slice_start is not None or slice_end is not None
        if num_of_slices is not None and slice_pos is not None and not ranged:
            whole_number("slice_pos", slice_pos)
            if slice_pos >= whole_number("num_of_slices", num_of_slices, 1):
                raise ArgumentError(
                    f"slice_pos {slice_pos} is not below num_of_slices {num_of_slices}"
                )
            share = Share(slice_pos, num_of_slices, "floor" if drop_last else "equal")
            source, name = RankSlice(self._data_source, share, False, rng, None), "slices"
        elif ranged and num_of_slices is None and slice_pos is None:
            source = SlicedDataSource(self._data_source, False, rng, slice_start, slice_end)
            name = f"slice_{slice_start or 0}_{(slice_start or 0) + source.size}"
        else:
            raise ArgumentError(
                "give either num_of_slices and slice_pos, or slice_start and slice_end"
            )
        if use_cache and cache_dir:
            source = DataSourceWithFileCache(source, Path(cache_dir, name), shuffle=source.shuffle)
        elif use_cache:
            source = DataSourceWithMemoryCache(source, source.shuffle)
        callbacks = self._epoch_begin_callbacks, self._epoch_end_callbacks
        sliced = DataIterator(
            source, self._batch_size, None, self._use_thread, *callbacks, self._stop_exhausted
        )
        sliced._owned = [source]
        self._slices.add(sliced)
        return sliced

    def __repr__(self) -> str:
        return f"DataIterator(size={self.size}, batch_size={self._batch_size}, epoch={self.epoch})"
