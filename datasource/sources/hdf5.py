"""HDF5 files whose datasets have one row for each record."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import h5py

from ..errors import ArgumentError, DataSourceError
from ..schema import Structure
from ..storage.locations import Options
from .hdf5_files import Dataset, Hdf5File, described
from .hdf5_opening import opened
from .hdf5_records import Hdf5Records
from .library import LibrarySource
from .paths import Paths, Stamp, expand_paths
from .view import View

_MOST_DATASETS = 100_000  # Links let a small file name the same groups without end.


class _Survey:
    """Finds the datasets behind the user's `variables` in one open file."""

    def __init__(self, stamp: Stamp, root: h5py.File) -> None:
        self._stamp, self._root = stamp, root
        self._visits = 0
        self.datasets: list[Dataset] = []

    def structure(self, wanted: Any) -> Structure:
        if isinstance(wanted, str):
            return self._named(wanted.strip("/"), ())
        if isinstance(wanted, Mapping) and all(isinstance(key, str) for key in wanted):
            return {key: self.structure(member) for key, member in wanted.items()}
        if isinstance(wanted, (tuple, list)):
            return [self.structure(member) for member in wanted]
        raise ArgumentError(
            f"variables are paths of datasets or groups, in lists or dicts, not {wanted!r:.80}"
        )

    def _node(self, name: str) -> Any:
        self._visits += 1
        if self._visits > 2 * _MOST_DATASETS:
            raise DataSourceError(f"{self._stamp.path} has more than {_MOST_DATASETS} datasets")
        if (node := self._root.get(name or "/")) is None:
            raise DataSourceError(
                f"{self._stamp.path} has no dataset or group {name!r}; "
                f"its root holds {sorted(self._root)!s:.300}"
            )
        return node

    def _named(self, name: str, parents: tuple[h5py.Group, ...]) -> Structure | None:
        """None for a group's member that has no rows: a single value or a named type."""
        node = self._node(name)
        if isinstance(node, h5py.Group):
            if node in parents:
                raise DataSourceError(f"{self._stamp.path}: group {name!r} contains itself")
            members = [f"{name}/{member}".lstrip("/") for member in sorted(node)]
            found = [self._named(member, (*parents, node)) for member in members]
            return [member for member in found if member is not None]
        if parents and not getattr(node, "shape", None):
            return None
        if not isinstance(node, h5py.Dataset):
            raise DataSourceError(f"{self._stamp.path}: {name!r} is not a dataset or a group")
        self.datasets.append(described(self._stamp, self._root, name, node))
        return len(self.datasets) - 1


def _surveyed(path: str, variables: Any) -> Hdf5File:
    stamp = Stamp.of(path)
    with opened(stamp) as root:
        if not len(root):
            return Hdf5File(stamp, [], ())
        survey = _Survey(stamp, root)
        structure = survey.structure(variables)
    if not survey.datasets:
        raise DataSourceError(f"{path} has no datasets in {variables!r}")
    outer = structure if isinstance(structure, dict) else tuple(structure)
    return Hdf5File(stamp, survey.datasets, outer)


class Hdf5DataSource(LibrarySource):
    """The rows of HDF5 files as one table. Opening reads metadata only, and no file stays open.

    `paths` is a list, a glob or a text file of paths. `variables` is a list or dict of datasets
    and groups, by default everything at the root. A group is a list of its members, sorted by name.
    A file that changes while the source is open is an error. Paths may be URLs, whose
    `storage_options` go to fsspec.
    """

    def __init__(
        self,
        paths: Paths,
        variables: Any = None,
        shuffle: bool = False,
        rng: Any = None,
        *,
        seed: int | None = None,
        storage_options: Options | None = None,
    ) -> None:
        if isinstance(variables, str):
            variables = [variables]
        wanted = "/" if variables is None else variables
        files = [_surveyed(path, wanted) for path in expand_paths(paths, storage_options)]
        super().__init__(View.natural(Hdf5Records(files)), shuffle, rng, seed)
