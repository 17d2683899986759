"""ROOT trees as padded arrays."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ..configuration import config
from ..errors import ArgumentError, DataSourceError, whole_number
from ..sources.library import LibrarySource
from ..sources.paths import Paths, Stamp, expand_paths
from ..sources.view import View
from ..storage.locations import Options
from .root_groups import Group, Unit, branch_names, group_of, truth_of
from .root_records import Block, Conversion, RootRecords, Trees
from .root_trees import Tree

_log = logging.getLogger("datasource")


def _groups(tree: Tree, given: Mapping[str, Any] | None, missing: float | None) -> list[Group]:
    if given is None:
        scalars = tree.scalars()
        given = {name: name for name, is_scalar in scalars.items() if is_scalar}
        if others := [name for name in scalars if name not in given]:
            _log.warning("without groups, only scalar branches are read, and not %.200s", others)
    if not isinstance(given, Mapping):
        raise ArgumentError(f"groups must be a dict of branches by variable, not {given!r:.80}")
    missing = None if missing is None else float(missing)
    return [group_of(str(name), own, tree.dtype, missing) for name, own in given.items()]


def _records(conversion: Conversion, paths: Sequence[str], limit: int | None) -> RootRecords:
    if not conversion.units:
        raise DataSourceError(f"{paths[0]}: there is no branch to read; name some in groups")
    blocks: list[Block] = []
    stamps = []
    for path in paths:
        stamps.append(Stamp.of(path))
        blocks += (own := list(conversion.blocks(stamps[-1], limit)))
        if limit is not None and not (limit := limit - (own[-1].stop if own else 0)):
            break
    return RootRecords(conversion, blocks, stamps, config.value("shuffle_window"))


class RootDataSource(LibrarySource):
    """The entries of a tree in ROOT files. A record is a dict, and NaN is read as 0.

    `groups` maps a variable to its branches, to `(branches, cutoff)` or to
    `(branches, cutoff, dtype)`. With a cutoff its shape is (cutoff, branches), padded with zeros,
    and `NAME_lengths` counts each branch's real elements. `truth` lists flags, or maps each class
    to the flags that it merges. Entries flagged in an `undefined` branch are dropped, after `limit`
    has counted them. `missing` is a value that scalar branches use for 0, such as -999.
    """

    def __init__(
        self,
        paths: Paths,
        tree: str | None = None,
        groups: Mapping[str, Any] | None = None,
        shuffle: bool = False,
        rng: Any = None,
        *,
        truth: Sequence[str] | Mapping[str, Any] | None = None,
        undefined: str | Sequence[str] = (),
        limit: int | None = None,
        missing: float | None = None,
        seed: int | None = None,
        storage_options: Options | None = None,
    ) -> None:
        files, trees = expand_paths(paths, storage_options), Trees(tree)
        limit = None if limit is None else whole_number("limit", limit)
        self.__groups = _groups(trees.of(Stamp.of(files[0])), groups, missing)
        self.__truth = [] if truth is None else [truth_of(truth)]
        units: list[Unit] = [*self.__groups, *self.__truth]
        flags = branch_names("undefined", undefined) if undefined else ()
        records = _records(Conversion(trees, units, flags), files, limit)
        super().__init__(View.natural(records), shuffle, rng, seed)

    @property
    def classes(self) -> list[str]:
        """The name of each column of the variable `truth`."""
        return [name for truth in self.__truth for name in truth.classes]

    def column(self, branch: str) -> tuple[Any, ...]:
        """Where a branch is, as a `Weighter` takes it. For a jagged one, its first element."""
        for group in self.__groups:
            if branch in group.branches:
                slot = () if group.cutoff is None else (0,)
                return group.name, *slot, *(() if group.bare else (group.branches.index(branch),))
        raise ArgumentError(f"branch {branch!r} is in none of the groups")
