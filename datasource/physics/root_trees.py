"""A tree in a ROOT file, through uproot."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from ..errors import DataSourceError, describe
from ..layout import even_runs
from ..memory import Array
from ..sources.paths import Stamp
from ..storage.extras import optional
from .root_groups import Values

_TREES = ("TTree", "TNtuple", "TNtupleD")
_LARGEST_BASKET = 8  # In blocks. A larger one is decoded in parts, each of which reads all of it.


def _uproot() -> Any:
    return optional("uproot", "root")


class _Bytes(threading.local):
    """A file for uproot that holds no descriptor, and has a position for each thread."""

    closed = False

    def __init__(self, stamp: Stamp) -> None:
        self._stamp, self._position = stamp, 0

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        end = min(self._position + size, self._stamp.size)
        return self._stamp.read(min(self._position, end), end)

    def __repr__(self) -> str:
        return self._stamp.path


class Tree:
    """Any thread may read it, also after a fork. `name` may be None if the file has one tree."""

    def __init__(self, stamp: Stamp, name: str | None) -> None:
        self.stamp, uproot = stamp, _uproot()
        with self._reading("it cannot be read as a ROOT file"):
            file = uproot.open(_Bytes(stamp), array_cache=None, use_threads=False)
            self._tree = file[self._chosen(file, name)]
        self.entries = int(self._tree.num_entries)

    @contextmanager
    def _reading(self, problem: str) -> Iterator[None]:
        try:
            yield
        except DataSourceError:
            raise
        except Exception as error:  # uproot and its decompressors share no base class.
            reason = " ".join(describe(error).split())
            raise DataSourceError(f"{self.stamp.path}: {problem} ({reason:.300})") from error
        finally:
            self.stamp.check()

    def _chosen(self, file: Any, name: str | None) -> str:
        kinds = file.classnames(cycle=False)
        trees = [key for key, kind in kinds.items() if kind in _TREES]
        if name is None and len(trees) == 1:
            return str(trees[0])
        if name is not None and name.strip("/").partition(";")[0] in trees:
            return name
        wanted = "exactly one TTree, so name the tree" if name is None else f"a TTree {name!r}"
        raise DataSourceError(f"{self.stamp.path} does not have {wanted}; it holds {kinds!s:.300}")

    def _branch(self, name: str) -> Any:
        try:
            return self._tree[name]
        except KeyError:
            from difflib import get_close_matches

            similar = get_close_matches(name, self._tree.keys(full_paths=False))
            hint = f"; similar names are {similar}" if similar else ""
            raise DataSourceError(f"{self.stamp.path} has no branch {name!r}{hint}") from None

    def _kind(self, branch: Any) -> tuple[np.dtype[Any], int] | None:
        """The dtype of a numeric branch, and the axes in each entry."""
        interpretation, uproot = branch.interpretation, _uproot()
        if jagged := isinstance(interpretation, uproot.AsJagged):
            interpretation = interpretation.content
        if not isinstance(interpretation, uproot.interpretation.numerical.Numerical):
            return None
        dtype = interpretation.to_dtype
        axes = jagged + dtype.ndim
        return (dtype.base.newbyteorder("="), axes) if dtype.base.kind in "biuf" else None

    def scalars(self) -> dict[str, bool]:
        """For each branch with data, whether it has one number in each entry."""
        leaves = [(name, own) for name, own in self._tree.items() if not own.branches]
        return {name: (self._kind(own) or (None, 1))[1] == 0 for name, own in leaves}

    def dtype(self, name: str, vectors: bool = True) -> np.dtype[Any]:
        """A branch's dtype. It must hold one number an entry or, with `vectors`, a list of them."""
        branch = self._branch(name)
        where = f"{self.stamp.path}: branch {name!r} is {branch.typename}"
        if (kind := self._kind(branch)) is None or kind[1] > 1:
            raise DataSourceError(f"{where}, and not numbers or a flat list of them")
        if kind[1] and not vectors:
            raise DataSourceError(f"{where}, so it needs a group with a cutoff")
        if branch.num_entries != self.entries:
            raise DataSourceError(f"{where} and has {branch.num_entries} of {self.entries} entries")
        return kind[0]

    def edges(self, names: Sequence[str], entries: int, row_bytes: int, target: int) -> list[int]:
        """Cut the first entries into blocks of about `target` bytes, between baskets if it can."""
        branches = [self._branch(name) for name in names]
        sizes = [int(branch.member("fTotBytes")) for branch in branches]
        step = max(1, target // (row_bytes + sum(sizes) // max(1, self.entries)))
        baskets = np.minimum(branches[sizes.index(max(sizes))].entry_offsets, entries).tolist()
        edges = [0]
        for start, stop in pairwise([*baskets, entries]):
            if stop - edges[-1] > step and start > edges[-1]:
                edges.append(start)
            if stop - start > _LARGEST_BASKET * step:
                edges += (start + even_runs(stop - start, _LARGEST_BASKET * step).cumsum()).tolist()
        return edges if edges[-1] == entries else [*edges, entries]

    def read(self, name: str, start: int, stop: int, keep: Array | None = None) -> Values:
        """Some entries of a branch: all, or those that `keep` marks."""
        import awkward

        branch = self._branch(name)
        jagged = isinstance(branch.interpretation, _uproot().AsJagged)
        with self._reading(f"entries {start} to {stop} of branch {name!r} cannot be read"):
            array = branch.array(
                entry_start=start, entry_stop=stop, library="ak" if jagged else "np"
            )
            if len(array) != stop - start:
                raise ValueError(f"it has only {len(array)} of them")
            if jagged:
                flat = awkward.to_numpy(awkward.flatten(array))
                counts = awkward.to_numpy(awkward.num(array))
            else:
                flat = array.reshape(-1)
                counts = np.full(len(array), array.shape[1]) if array.ndim > 1 else None
        if keep is None:
            return Values(flat, counts)
        if counts is None:
            return Values(flat[keep], None)
        return Values(flat[np.repeat(keep, counts)], counts[keep])
