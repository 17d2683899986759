"""A reader's place as JSON, and the checks that make resuming from it exact."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from ..errors import StateError, describe, whole_number
from ..hashing import digest
from ..order.ranks import Deal
from ..order.steps import Grouping, Leg, Measure, shared_order
from ..probing import Probes
from ..sources.view import View
from .reader import is_sequential

_VERSION = 1

Verify = Callable[[int, Sequence[Leg]], None]


@dataclass
class Place:
    """`step` steps into an epoch's current leg, which follows the `past` ones."""

    epoch: int = 0
    past: tuple[Leg, ...] = ()
    step: int = 0


def _measure(data: Any) -> Measure:
    name, axis = data
    return Measure(str(name), int(axis))


def _grouping(data: Any) -> Grouping:
    by, pool, budgets = data
    limits = tuple((_measure(own), whole_number("max_frames", most, 1)) for own, most in budgets)
    pool = whole_number("pool", pool, least=int(bool(by) or not limits))
    return Grouping(_measure(by) if by else None, pool, limits)


def _leg(data: Any) -> Leg:
    leg = Leg(*data)
    if leg.grouping is not None:
        leg = leg._replace(grouping=_grouping(leg.grouping))
    if leg.witness is not None:
        rank, checksum = leg.witness
        leg = leg._replace(witness=(range(leg.world).index(rank), str(checksum)))
    if leg.deal not in get_args(Deal):
        raise ValueError(f"{leg.deal!r} is not a way to deal")
    for name in ("world", "batch_size", "steps"):
        whole_number(name, getattr(leg, name), least=name == "world")
    return leg


def _ungrouped(epoch: int, legs: Sequence[Leg]) -> None:
    if any(leg.grouping for leg in legs):
        raise StateError(
            "the state was saved with bucket_by= or max_frames=; load it into a Loader"
        )


class Checkpoints:
    """Saves and loads places in one view. The data is examined once."""

    def __init__(self, view: View) -> None:
        if is_sequential(view):
            raise StateError(
                "a DataSource subclass that keeps its own order cannot be resumed; "
                "iterate over SlicedDataSource(source) or a cache of it"
            )
        self.view = view
        self._shared, self._share = shared_order(view.order)

    @cached_property
    def _facts(self) -> dict[str, Any]:
        """What must be equal on both sides, with the most telling facts first."""
        records, shared = self.view.records, self._shared
        return {
            "size": shared.size,
            "seed": shared.seed,
            "shuffle": shared.shuffles,
            "data": digest(records.identity(), records.schema.identity()),
            "order": digest(shared.arrange(0, salted=False).describe()),
        }

    @cached_property
    def _probes(self) -> Probes:
        return Probes.of(self.view.records) if self.view.records.opaque else Probes({})

    @property
    def _rng(self) -> str | None:
        return digest(salts) if (salts := self.view.order.salts) else None

    def save(self, place: Place, leg: Leg) -> dict[str, Any]:
        legs = [*place.past, leg._replace(steps=place.step)] if place.step else place.past
        return {
            "version": _VERSION,
            "epoch": place.epoch,
            "legs": json.loads(json.dumps(legs)),
            "rank": list(self.view.order.peers[:2]),
            "rng": self._rng,
            **self._facts,
            "probes": self._probes.to_json(),
        }

    def load(self, state: Mapping[str, Any], leg: Leg, verify: Verify = _ungrouped) -> Place:
        """Where to go on with the settings of `leg`. `verify` may refuse an epoch's legs."""
        try:
            _require_same("version", state["version"], _VERSION)
            for name, now in self._facts.items():
                _require_same(name, state[name], now)
            probes, legs = Probes.from_json(state["probes"]), [_leg(own) for own in state["legs"]]
            place = Place(whole_number("epoch", state["epoch"]), tuple(legs))
            same_rank, rng = state["rank"] == list(self.view.order.peers[:2]), state["rng"]
        except StateError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise StateError(f"this is not a state from state_dict(): {describe(error)}") from error
        if not probes.agree_with(self.view.records):
            _require_same(
                "sample of records", digest(state["probes"]), digest(self._probes.to_json())
            )
        if legs and legs[-1]._replace(steps=0, witness=None) == leg:
            place = Place(place.epoch, tuple(legs[:-1]), legs[-1].steps)
        if same_rank:
            _require_same("rng", rng, self._rng)
        if legs:
            self._check_dealing(place, same_rank, salted=bool(rng or self._rng))
            verify(place.epoch, legs)
        return place

    def _check_dealing(self, place: Place, same_rank: bool, salted: bool) -> None:
        """Refuse to deal out the rest of an epoch if we cannot know what other ranks have read."""
        world = self.view.order.peers.world
        if salted and not (same_rank and (world == 1 or not place.past)):
            raise StateError(
                "with rng=, each rank orders its own share, so in mid-epoch it must load its own "
                "state with the same world size and batch size; use seed= instead"
            )
        if place.past and world != self._share.world:
            raise StateError(
                "the rank slice is not the outermost source, so in mid-epoch the world size and "
                "batch size must stay the same"
            )


def _require_same(name: str, saved: object, now: object) -> None:
    if saved != now:
        raise StateError(
            f"the state was saved with the {name} {saved!r}, but here it is {now!r}; "
            "resume with the same data and settings, or start anew"
        )
