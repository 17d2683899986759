"""What a RETURNN HDF file holds, without its frames. All opening of such files is here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import h5py
import numpy as np

from ..columns import TEXT, Ragged, encode_text
from ..errors import ArgumentError, DataSourceError
from ..memory import Array, Indices, offsets
from ..schema import Variable
from ..storage.mapping import Region
from ..storage.tiles import is_mappable
from . import hdf5_opening
from .paths import Stamp

TAG = "seq_tag"
_CTC = "ctcIndexTranscription"


@contextmanager
def opened(stamp: Stamp) -> Iterator[Any]:
    """The file's root group. Whatever goes wrong meanwhile is reported with its path."""
    with hdf5_opening.opened(stamp) as root:
        try:
            yield root
        except DataSourceError:
            raise
        except (ValueError, LookupError, AttributeError) as error:
            raise DataSourceError(f"{stamp.path}: not a usable RETURNN file: {error}") from error


def map_into(region: Region, number: int, stamp: Stamp) -> None:
    """Map the file, unless that has been done. Either way, check that it has not changed."""
    if not region.mapped[number]:
        try:
            with open(stamp.path, "rb") as file:
                region.add(number, file.fileno())
        except OSError as error:
            raise DataSourceError(f"{stamp.path}: {error.strerror}") from error
    stamp.check()


class Frames(NamedTuple):
    """A dataset of sequences joined on axis 0. `edges` are where they begin and end."""

    path: str
    edges: Indices
    mappable: bool


@dataclass(frozen=True)
class Contents:
    """Each variable's values are still in the file, or are small and have been read."""

    stamp: Stamp
    size: int
    variables: list[Variable]
    values: list[Frames | Ragged]
    dims: dict[str, int]
    labels: dict[str, list[str]]


def _member(root: Any, path: str) -> Any:
    """A group or dataset, or None. A data file must not lead us to other files."""
    node = root
    for name in path.split("/"):
        if isinstance(node.get(name, getlink=True), h5py.ExternalLink):
            raise ValueError(f"{path} lies in another file")
        if (node := node.get(name)) is None:
            return None
    stored_apart = isinstance(node, h5py.Dataset) and (node.external or node.is_virtual)
    if stored_apart or node.file != root:
        raise ValueError(f"{path} lies in another file")
    return node


def _dataset(root: Any, path: str) -> Any:
    if not isinstance(dataset := _member(root, path), h5py.Dataset) or not dataset.shape:
        raise ValueError(f"it has no array {path}")
    return dataset


def _strings(dataset: Any) -> list[str]:
    if not dataset.size:
        return []
    if not h5py.check_string_dtype(dataset.dtype) or dataset.ndim != 1:
        raise ValueError(f"{dataset.name} is not a list of strings")
    return [v.partition(b"\0")[0].decode("utf-8", "surrogateescape") for v in dataset[()].tolist()]


def _text_column(dataset: Any, size: int) -> Ragged:
    if len(encoded := list(map(encode_text, _strings(dataset)))) != size:
        raise ValueError(f"{dataset.name} has {len(encoded)} strings for {size} sequences")
    shapes = np.fromiter(map(len, encoded), np.int64, size)[:, None]
    return Ragged.joined(np.frombuffer(b"".join(encoded), np.uint8), shapes, TEXT)


def _unpadded(dataset: Any, size: int) -> Ragged:
    """Rows of labels, each up to its first -1."""
    if dataset.ndim != 2 or len(dataset) != size or dataset.dtype.kind != "i":
        raise ValueError(f"{dataset.name} is not a row of integers for each of {size} sequences")
    rows = dataset[()].astype(dataset.dtype.newbyteorder("="))
    kept = np.logical_and.accumulate(rows != -1, axis=1)
    return Ragged.joined(rows[kept], kept.sum(axis=1, dtype=np.int64)[:, None], rows.dtype)


def _keys(root: Any, group: str) -> list[str]:
    return sorted(_member(root, f"targets/{group}") or [])


def _target_sizes(root: Any) -> Any:
    sizes = _member(root, "targets/size")
    return {} if sizes is None else sizes.attrs


def _lengths_by_key(root: Any, table: Array) -> dict[str, Array]:
    """Each key's column of `seqLengths`, in any of the forms that it has had."""
    first, stored = ["data"] if "inputs" in root else [], _keys(root, "data")
    if first and "data" in stored:
        raise ValueError("it has both inputs and a target named data")
    if table.ndim == 1:
        return dict.fromkeys(first + stored, table)
    declared = sorted({*stored, *_keys(root, "labels"), *_target_sizes(root)})
    columns = list(table.T)
    for targets in (declared, stored):
        if len(columns) - len(targets) in (len(first), 1):
            own = columns[len(columns) - len(targets) :]
            return dict.fromkeys(first, columns[0]) | dict(zip(targets, own, strict=True))
    if len(columns) != 2:
        raise ValueError(f"seqLengths has {len(columns)} columns for the keys {first + stored}")
    return dict.fromkeys(first, columns[0]) | dict.fromkeys(stored, columns[1])


def _frames(dataset: Any, lengths: Array) -> Frames:
    if dataset.dtype.kind not in "biufc":
        raise ValueError(f"{dataset.name} does not hold numbers; leave it out with variables=")
    if (total := int(lengths.sum(dtype=float))) != len(dataset):
        raise ValueError(
            f"{dataset.name} has {len(dataset)} frames, but seqLengths sums to {total}"
        )
    return Frames(dataset.name, offsets(lengths), is_mappable(dataset))


def _paths(root: Any) -> dict[str, str]:
    """Each variable's dataset."""
    paths = {"data": "inputs"} if "inputs" in root else {}
    paths |= {key: f"targets/data/{key}" for key in _keys(root, "data")}
    extras = {"times": "times", _CTC: _CTC, TAG: "seqTags"}
    return paths | {name: own for name, own in extras.items() if own in root and name not in paths}


def _dim(root: Any, name: str, dataset: Any) -> int | None:
    if dataset.ndim > 1:
        return int(dataset.shape[1])
    given = root.attrs.get("inputPattSize") if name == "data" else None
    given = _target_sizes(root).get(name, given)
    return None if given is None else int(np.ravel(given)[0])


def _describe(stamp: Stamp, root: Any, names: Sequence[str] | None) -> Contents:
    table = _dataset(root, "seqLengths")[()]
    if table.dtype.kind not in "iu" or table.ndim > 2 or (table.astype(np.int64) < 0).any():
        raise ValueError("seqLengths is not a table of lengths")
    lengths, paths = _lengths_by_key(root, table.astype(np.int64)), _paths(root)
    found = Contents(stamp, len(table), [], [], {}, {})
    for name in paths if names is None else names:
        if name not in paths:
            raise ArgumentError(f"{stamp.path} has no variable {name!r}, only {tuple(paths)}")
        dataset = _dataset(root, paths[name])
        if paths[name] == "seqTags" or h5py.check_string_dtype(dataset.dtype):
            if paths[name] != "seqTags" and (lengths[name] != 1).any():
                raise ValueError(f"{name!r} has lists of strings; leave it out with variables=")
            found.variables.append(Variable(name, TEXT, ()))
            found.values.append(_text_column(dataset, found.size))
        elif paths[name] == _CTC:
            found.values.append(column := _unpadded(dataset, found.size))
            found.variables.append(Variable(name, column.dtype, (None,)))
        else:
            found.values.append(_frames(dataset, lengths["data" if name not in lengths else name]))
            dtype = dataset.dtype.newbyteorder("=")
            found.variables.append(Variable(name, np.dtype(dtype.str), (None, *dataset.shape[1:])))
            _add_classes(found, root, name, dataset)
    return found


def _add_classes(found: Contents, root: Any, name: str, dataset: Any) -> None:
    if (dim := _dim(root, name, dataset)) is None:
        return
    found.dims[name] = dim
    # Old files name the targets' classes in `labels`, and new ones the input's.
    shared = name == ("classes" if "classes" in _keys(root, "data") else "data")
    for path in [f"targets/labels/{name}", *["labels"] * shared]:
        labels = _member(root, path)
        if labels is not None and labels.shape == (dim,):  # Placeholders have another length.
            found.labels.setdefault(name, _strings(labels))


def contents_of(stamp: Stamp, names: Sequence[str] | None) -> Contents:
    """Read a file's lengths, tags and class names. `names` chooses among its variables."""
    with opened(stamp) as root:
        return _describe(stamp, root, names)
