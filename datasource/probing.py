"""Telling from a few records whether user code gives the same values again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import column_digest
from .errors import RecordError
from .hashing import digest
from .records import Records, spread

_RECORDS = 8
_READS = 4  # A record that is changed at random now and then gets this many chances to agree.


def _digests(records: Records, numbers: Iterable[int]) -> dict[int, list[str]]:
    """A digest of each variable, for each of these records that is readable."""
    found = {}
    for number in numbers:
        with suppress(RecordError):
            found[number] = [column_digest(column) for column in records.read(np.array([number]))]
    return found


def _steady(digests: list[str], varying: Collection[int]) -> str:
    return digest([own for variable, own in enumerate(digests) if variable not in varying])


@dataclass(frozen=True)
class Probes:
    """Some records' digests, without the variables in which two reads of them differed."""

    digests: dict[int, str]
    varying: frozenset[int] = frozenset()

    @classmethod
    def of(
        cls, records: Records, count: int = _RECORDS, between: Callable[[], None] = lambda: None
    ) -> Probes:
        first = _digests(records, spread(records.size, count).tolist())
        between()
        second = _digests(records, first)
        varying = frozenset(
            variable
            for number, digests in second.items()
            for variable, own in enumerate(digests)
            if own != first[number][variable]
        )
        return cls({number: _steady(first[number], varying) for number in second}, varying)

    def agree_with(self, records: Records) -> bool:
        """Whether the probed records, where readable, still have their repeatable values."""
        doubted = list(self.digests)
        for _ in range(_READS):
            found = _digests(records, doubted)
            doubted = [n for n in found if _steady(found[n], self.varying) != self.digests[n]]
        return not doubted

    def to_json(self) -> Any:
        return {"digests": list(map(list, self.digests.items())), "varying": sorted(self.varying)}

    @classmethod
    def from_json(cls, data: Any) -> Probes:
        digests = {int(number): str(own) for number, own in data["digests"]}
        return cls(digests, frozenset(data["varying"]))
