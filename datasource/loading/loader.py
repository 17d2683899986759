"""Epochs of batches, for a `for` loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import whole_number
from ..order.steps import Leg, shared_order
from ..skipping import MAX_ERRORS, OnError, error_limit
from ..sources.subclass import ENDLESS, LostPlaceError
from ..sources.view import View
from .collation import Collation
from .grouping import Buckets, buckets_of, grouping_of
from .pipeline import Pipeline, Transform
from .planning import Planner
from .plans import Plan
from .reader import Reader, is_sequential
from .state import Checkpoints, Place


@dataclass
class _Loop:
    """One `for` loop: where it began, and how far it has come."""

    first: Place
    place: Place
    running: bool = False

    @classmethod
    def at(cls, place: Place) -> _Loop:
        return cls(place, replace(place))

    @property
    def following(self) -> Place:
        """Where the next loop begins. A peek at one batch uses nothing up."""
        return self.first if self.place.step <= self.first.step + 1 else Place(self.place.epoch + 1)


class Loader:
    """Batches of a source, read ahead in threads. Each `for` loop over it is one epoch.

    A batch has the record's structure, with one array for each variable. Over a rank
    slice, every rank takes the same number of steps. `shuffle` and `seed` override the
    source's. `transform(batch, rng)` runs off the calling thread, in `workers` threads;
    with `workers=0`, everything happens in the calling thread.
    `bucket_by` puts records of similar length together. `max_frames` caps a batch's records
    times its longest length, and `batch_size` still caps its records.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        shuffle: bool | None = None,
        seed: int | None = None,
        drop_last: bool = False,
        variables: Sequence[str] | None = None,
        pad: Mapping[str, Any] | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        bucket_by: str | Buckets | None = None,
        max_frames: int | Mapping[str, int] | None = None,
        transform: Transform | None = None,
        workers: int | None = None,
        tensors: bool = False,
        on_error: OnError = "raise",
        max_errors: int = MAX_ERRORS,
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.drop_last = bool(drop_last)
        self._pipeline = Pipeline(
            Collation(variables, {} if pad is None else pad, collate),
            transform,
            None if workers is None else whole_number("workers", workers),
            tensors,
            error_limit(on_error, max_errors),
        )
        self._buckets = buckets_of(bucket_by)
        self._grouping = grouping_of(self._buckets, max_frames, self._pipeline.collation.pad)
        numbered = on_error == "skip" or max_frames is not None
        self._reader = Reader(source, shuffle=shuffle, seed=seed, numbered=numbered)
        self._loop = _Loop.at(Place())
        self._chosen: Place | None = None
        self._spent: Place | None = None
        self._checkpoints: Checkpoints | None = None
        self._planner = self._new_planner(self._reader.view())

    @property
    def source(self) -> Any:
        return self._reader.source

    @property
    def skipped(self) -> dict[int, str]:
        """With `on_error="skip"`, what was wrong with each record that has been left out."""
        return dict(sorted(self._pipeline.skipped.items()))

    @property
    def epoch(self) -> int:
        """The epoch of the running loop, or else of the next one."""
        return self._loop.place.epoch if self._loop.running else self._next_place().epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next loop's epoch. If a loaded state is in that epoch, it still counts."""
        epoch = whole_number("epoch", epoch)
        places = filter(None, (self._spent, self._next_place()))
        self._chosen = next((place for place in places if place.epoch == epoch), Place(epoch))

    def _next_place(self) -> Place:
        return self._chosen or self._loop.following

    def _leg(self, view: View) -> Leg:
        share = shared_order(view.order)[1]
        return Leg(share.world, share.deal, self.batch_size, self.drop_last, 0, self._grouping)

    def _new_planner(self, view: View) -> Planner:
        planner = Planner(self._pipeline.feed(view), self._buckets.split if self._buckets else None)
        if self._grouping:
            planner.check(self._grouping)
        return planner

    def _planner_of(self, view: View) -> Planner:
        if self._planner.feed.view is not view:
            self._planner = self._new_planner(view)
        return self._planner

    def _plan(self, view: View, place: Place) -> Plan:
        return self._planner_of(view).plan(place, self._leg(view))

    def __len__(self) -> int:
        """The steps in a whole epoch. With `max_frames`, they differ from epoch to epoch."""
        if (view := self._reader.view()).order.size == ENDLESS:
            raise TypeError("an endless stream has no length")
        return len(self._plan(view, Place(self.epoch)))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        self._loop = loop = _Loop.at(self._next_place())
        self._chosen = self._spent = None
        loop.running = True
        try:
            try:
                yield from self._run(loop)
            except LostPlaceError as error:
                self._reader.pin(error, loop.place.step)
                loop.place.step = 0
                yield from self._run(loop)
        finally:
            loop.running = False
        self._loop = _Loop.at(Place(loop.place.epoch + 1))

    def _run(self, loop: _Loop) -> Iterator[Any]:
        view, place = self._reader.view(), loop.place
        if is_sequential(view):
            self._reader.stop()  # An abandoned loop must not read on after the reset.
        view.records.begin_epoch(place.epoch)
        prefetcher = self._pipeline.start(self._reader, self._plan(view, place), replace(place))
        try:
            for batches in prefetcher:
                view.records.check_open()
                for batch in batches:
                    place.step += 1
                    self._loop = loop
                    yield batch
        finally:
            prefetcher.stop()

    def _checkpoints_of(self, view: View) -> Checkpoints:
        if not self._checkpoints or self._checkpoints.view is not view:
            self._checkpoints = Checkpoints(view)
        return self._checkpoints

    def state_dict(self) -> dict[str, Any]:
        """The place after the latest batch, as a small JSON value. Any rank's serves all ranks."""
        view, place = self._reader.view(), replace(self._chosen or self._loop.place)
        checkpoints, leg = self._checkpoints_of(view), self._leg(view)
        if leg.grouping and place.step and (witness := self._plan(view, place).witness(place.step)):
            leg = leg._replace(witness=(shared_order(view.order)[1].rank, witness))
        return checkpoints.save(place, leg)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved place, even with another world or batch size."""
        view = self._reader.view()
        verify = self._planner_of(view).verify
        place = self._checkpoints_of(view).load(state, self._leg(view), verify)
        spent = (place.step or place.past) and place.step >= len(self._plan(view, place))
        self._chosen, self._spent = (Place(place.epoch + 1), place) if spent else (place, None)

    def __repr__(self) -> str:
        source = self.source if hasattr(self.source, "_datasource_details") else type(self.source)
        return f"Loader({getattr(source, '__name__', source)}, batch_size={self.batch_size})"
