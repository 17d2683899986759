"""The `TrainData` files of DeepJetCore 1.x."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from ..errors import DataSourceError
from ..memory import Array
from ..schema import Variable
from ..sources.hdf5_files import Dataset, Hdf5File, described
from ..sources.hdf5_opening import opened
from ..sources.hdf5_records import Hdf5Records
from ..sources.library import LibrarySource
from ..sources.paths import Paths, Stamp, expand_paths, with_suffix
from ..sources.view import View
from ..storage.locations import Options
from .quicklz import decode_file

_LISTS = "xywz"
_STORED = np.dtype("<f4")
_MOST_AXES = 32
_BEST_RATIO = 65  # Four bytes stand for at most 258.


@dataclass(frozen=True)
class _MetaFile(Hdf5File):
    """Each array is in a sibling file, and can only be decoded whole."""

    siblings: Sequence[Stamp]

    @property
    def stamps(self) -> Sequence[Stamp]:
        return [self.stamp, *self.siblings]

    def load(self, number: int, start: int, stop: int) -> Array:
        sibling, dataset = self.siblings[number], self.datasets[number]
        try:
            data = decode_file(sibling.read(0, sibling.size), dataset.rows * dataset.row_bytes)
        except (OSError, ValueError) as error:
            raise DataSourceError(f"{sibling.path} cannot be read: {error}") from error
        finally:
            sibling.check()
        values = np.frombuffer(data, _STORED).astype(np.float32, copy=False)
        return values.view(np.uint8)[start * dataset.row_bytes : stop * dataset.row_bytes]


def _numbers(path: str, root: h5py.File, name: str) -> tuple[int, ...]:
    node = root.get(name)
    if not isinstance(node, h5py.Dataset) or not 0 < (node.size or 0) <= _MOST_AXES:
        raise DataSourceError(f"{path} is not a DeepJetCore 1.x file: it has no usable {name!r}")
    values = np.ravel(node[()]).tolist()
    if any(value < 0 or value != int(value) for value in values):
        raise DataSourceError(f"{path}: {name!r} should hold whole numbers, not {values}")
    return tuple(map(int, values))


def _shapes(path: str, root: h5py.File, letter: str) -> dict[str, tuple[int, ...]]:
    """The arrays of one list, without the placeholder that an unused list holds."""
    if letter == "z" and "z_listlength" not in root:
        return {}
    names = (f"{letter}{n}" for n in range(_numbers(path, root, f"{letter}_listlength")[0]))
    shapes = {name: _numbers(path, root, f"{name}_shape") for name in names}
    return {} if list(shapes.values()) == [(0,)] else shapes


def _inside(stamp: Stamp, root: h5py.File, name: str, shape: tuple[int, ...]) -> Dataset:
    node = root.get(name)
    if not isinstance(node, h5py.Dataset) or node.shape != shape or node.dtype.kind not in "biuf":
        raise DataSourceError(f"{stamp.path}: {name!r} is not a numeric dataset of shape {shape}")
    dataset = described(stamp, root, name, node)
    return dataset._replace(variable=dataset.variable._replace(shape=shape[1:] or (1,)))


def _beside(path: str, name: str, shape: tuple[int, ...]) -> tuple[Dataset, Stamp]:
    sibling = Stamp.of(with_suffix(path, f".{name[0]}.{name[1:]}"))
    variable = Variable(name, np.dtype(np.float32), shape[1:] or (1,))
    dataset = Dataset(variable, shape[0], chunk_rows=max(1, shape[0]))
    if dataset.rows * dataset.row_bytes > _BEST_RATIO * sibling.size:
        raise DataSourceError(f"{sibling.path} is too short for an array of shape {shape}")
    return dataset, sibling


def _surveyed(path: str) -> Hdf5File:
    stamp = Stamp.of(path)
    with opened(stamp) as root:
        rows = _numbers(path, root, "n")[0]
        lists = [_shapes(path, root, letter) for letter in _LISTS]
        shapes = {name: shape for own in lists for name, shape in own.items()}
        for name, shape in shapes.items():
            if shape[0] != rows:
                raise DataSourceError(f"{path}: {name!r} has {shape[0]} rows, but 'n' is {rows}")
        structure = tuple([list(shapes).index(name) for name in own] for own in lists)
        if not shapes or any(name in root for name in shapes):
            return Hdf5File(stamp, [_inside(stamp, root, *it) for it in shapes.items()], structure)
    datasets, siblings = zip(*(_beside(path, *item) for item in shapes.items()), strict=True)
    return _MetaFile(stamp, datasets, structure, siblings)


class DeepJetDataSource(LibrarySource):
    """DeepJetCore 1.x files, in the `.z` or the `.meta` form, as one table.

    A record is four lists: inputs, targets, weights and spectators. An unused one is empty.
    The `.meta` form decodes slowly, so put a file cache behind it.
    """

    def __init__(
        self,
        paths: Paths,
        shuffle: bool = False,
        rng: Any = None,
        *,
        seed: int | None = None,
        storage_options: Options | None = None,
    ) -> None:
        files = [_surveyed(path) for path in expand_paths(paths, storage_options)]
        super().__init__(View.natural(Hdf5Records(files)), shuffle, rng, seed)
