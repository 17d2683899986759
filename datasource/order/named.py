"""Orders by name, as RETURNN spells them, and epochs that each cover a part of one."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..errors import ArgumentError
from ..memory import Indices
from ..seeds import derive
from .epochs import Order
from .index import Explicit, Index, Range
from .lengths import Rearranged, laplace, rising, sorted_bins
from .ranks import Share

_NAME = re.compile(
    r"(default|reverse|random|sorted|sorted_reverse)"
    r"|(laplace|sort_bin_shuffle):(\.?)([1-9][0-9]{0,17})"
)


class Rule(NamedTuple):
    """`number` counts the bins or, if `per_bin`, the records in one."""

    kind: str
    number: int = 0
    per_bin: bool = False

    @classmethod
    def named(cls, name: object) -> Rule:
        if not isinstance(name, str) or not (match := _NAME.fullmatch(name)):
            raise ArgumentError(
                f"there is no order {name!r:.60}; use default, reverse, random, sorted, "
                "sorted_reverse, or laplace or sort_bin_shuffle with ':8' for 8 bins "
                "or ':.1000' for bins of about 1000 records"
            )
        return cls(match[1] or match[2], int(match[4] or 0), bool(match[3]))

    @property
    def is_random(self) -> bool:
        return self.kind == "random" or self.number > 0

    @property
    def needs_lengths(self) -> bool:
        return self.kind not in ("default", "reverse", "random")

    def bins(self, size: int) -> int:
        return max(1, size // self.number if self.per_bin else min(size, self.number))


@dataclass(frozen=True, kw_only=True, eq=False)
class NamedOrder(Order):
    """`rule` applied to each epoch of `base`, which `shuffle` permutes. It is cut into `parts`.

    `lengths` are by record number. `size` is the first part's; later ones may be one shorter.
    """

    base: Order
    rule: Rule
    lengths: Indices
    parts: int = 1
    _recent: dict[tuple[int, bool], Index] = field(default_factory=dict, init=False, repr=False)

    @property
    def size(self) -> int:
        return -(-self.base.size // self.parts)

    @property
    def shuffles(self) -> bool:
        return self.shuffle or self.parts > 1

    @property
    def even(self) -> bool:
        return not self.base.size % self.parts

    @cached_property
    def fixed(self) -> Index:
        if self.parts > 1:
            raise ArgumentError(
                "a source with parts= has other records in each epoch, so it cannot be indexed, "
                "cached or cut into ranges; do that to the source inside it"
            )
        return self.arrange(0, salted=False)

    def arrange(self, epoch: int, *, blocks: int = 1, salted: bool = True) -> Index:
        cycle, part = divmod(epoch, self.parts)
        which = cycle if self.shuffle else 0, salted and bool(self.salts)
        if (whole := self._recent.get(which)) is None:
            whole = self._whole(*which)
            self._recent.clear()
            self._recent[which] = whole
        return whole.through(Share(part, self.parts).positions(whole.size))

    def _whole(self, cycle: int, salted: bool) -> Index:
        base = replace(self.base, shuffle=self.shuffle, **self.seeds).arrange(cycle, salted=salted)
        kind, bins = self.rule.kind, self.rule.bins(base.size)
        if not self.rule.needs_lengths:
            return base.through(Range(base.size - 1, -1, -1)) if kind == "reverse" else base
        lengths = self.lengths.take(base.span())
        if kind == "laplace":
            return Rearranged(base, laplace(lengths, bins))
        if kind == "sort_bin_shuffle":
            positions = sorted_bins(lengths, bins, derive(self.key(cycle, salted), "bins"))
        else:
            positions = rising(lengths if kind == "sorted" else -lengths)
        return Explicit(base.take(positions))
