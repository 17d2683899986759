"""One HDF5 file as row-aligned datasets: what its metadata says, and reading rows from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import h5py
import numpy as np

from ..columns import TEXT, encode_text
from ..errors import DataSourceError
from ..memory import Array, as_bytes, offsets
from ..schema import Schema, Structure, Variable
from ..storage.h5 import plain_header
from .hdf5_opening import opened
from .paths import Stamp, is_remote


class Dataset(NamedTuple):
    """`offset` is where its bytes lie, if they can be mapped. `chunk_rows` are read together."""

    variable: Variable
    rows: int
    offset: int | None = None
    chunk_rows: int = 1

    @property
    def ragged(self) -> bool:
        return self.variable.dtype == TEXT or None in self.variable.shape

    @property
    def row_bytes(self) -> int:
        """The bytes in a row, or 0 if that varies."""
        _, dtype, shape = self.variable
        return 0 if self.ragged else dtype.itemsize * math.prod(n or 0 for n in shape)


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In this machine's byte order, which frameworks insist on, and without h5py's metadata."""
    if dtype.subdtype:
        return np.dtype((_native(dtype.base), dtype.shape))
    if dtype.names:
        return np.dtype([(name, _native(dtype[name])) for name in dtype.names])
    return np.dtype(dtype.str).newbyteorder("=")


def _variable(name: str, dataset: h5py.Dataset) -> Variable | None:
    dtype = dataset.dtype
    if not dtype.hasobject:
        return Variable(name, _native(dtype.base), (*dataset.shape[1:], *dtype.shape))
    item = h5py.check_vlen_dtype(dtype)
    if item is None or dataset.ndim > 1:
        return None
    if item in (str, bytes):
        return Variable(name, TEXT, ())
    return Variable(name, _native(item), (None,)) if item.kind in "biufc" else None


def described(stamp: Stamp, root: h5py.File, name: str, dataset: h5py.Dataset) -> Dataset:
    """What a dataset's metadata says."""
    where = f"{stamp.path}: dataset {name!r}"
    if dataset.is_virtual or dataset.external or dataset.id.fileno != root.id.fileno:
        raise DataSourceError(
            f"{where} has its data in other files, where a change or a loss would go unnoticed; "
            "give the paths of those files instead"
        )
    if not dataset.shape:
        raise DataSourceError(f"{where} is a single value, and has no rows")
    if (variable := _variable(name, dataset)) is None:
        raise DataSourceError(
            f"{where} holds references or nested values of varying length, which cannot be read; "
            "leave it out with variables="
        )
    header = plain_header(dataset)
    # HDF5 may convert the padding of strings as it reads them.
    plain = header and header.dtype == variable.dtype and variable.dtype.kind != "S"
    whole = header and dataset.id.get_storage_size() == dataset.nbytes <= stamp.size - header.offset
    offset = header.offset if header and plain and whole else None
    return Dataset(variable, len(dataset), offset, (dataset.chunks or (1,))[0])


def _packed(values: Sequence[bytes]) -> Array:
    """Where in the result each value begins and the last one ends, and then the values."""
    edges = offsets(list(map(len, values)))
    return np.frombuffer(b"".join([(edges + edges.nbytes).tobytes(), *values]), np.uint8)


def _bytes_of(rows: Array, dtype: np.dtype[Any]) -> Array:
    if dtype == TEXT:
        return _packed(list(map(encode_text, rows)))
    if rows.dtype.hasobject:
        return _packed([row.astype(dtype, copy=False).tobytes() for row in rows])
    return as_bytes(rows.astype(dtype, copy=False))


@dataclass(frozen=True)
class Hdf5File:
    """It holds no handle, so it may be pickled and may cross a fork."""

    stamp: Stamp
    datasets: Sequence[Dataset]
    structure: Structure

    def __post_init__(self) -> None:
        for dataset in self.datasets:
            if dataset.rows != self.rows:
                raise DataSourceError(
                    f"{self.stamp.path}: dataset {dataset.variable.name!r} has {dataset.rows} "
                    f"rows, but {self.datasets[0].variable.name!r} has {self.rows}; "
                    "all variables must have one row for each record"
                )

    @property
    def rows(self) -> int:
        return self.datasets[0].rows if self.datasets else 0

    @property
    def schema(self) -> Schema:
        return Schema(tuple(dataset.variable for dataset in self.datasets), self.structure)

    @property
    def stamps(self) -> Sequence[Stamp]:
        """Every file that the rows come from."""
        return [self.stamp]

    def load(self, number: int, start: int, stop: int) -> Array:
        """The bytes of some rows of a dataset. If it is ragged, their edges come first."""
        (name, dtype, _), _, offset, _ = self.datasets[number]
        if offset is not None and is_remote([self.stamp]):  # Without HDF5, and so in parallel.
            row = self.datasets[number].row_bytes
            data = self.stamp.read(offset + start * row, offset + stop * row)
            self.stamp.check()
            return np.frombuffer(data, np.uint8)
        with opened(self.stamp) as root:
            dataset = root[name]
            if dtype == TEXT and h5py.check_string_dtype(dataset.dtype).encoding == "utf-8":
                dataset = dataset.asstr(errors="surrogateescape")
            try:
                rows = dataset[start:stop]
            except OSError as error:
                raise DataSourceError(
                    f"{self.stamp.path}: rows {start} to {stop} of dataset {name!r} are damaged, "
                    f"or need a filter plugin that is not loaded ({error})"
                ) from error
        return _bytes_of(rows, dtype)
