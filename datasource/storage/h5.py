"""The `.h5` chunk format: a dataset for each variable, or a group if the variable is ragged."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ..memory import Array, as_array, as_bytes
from .chunks import Header
from .framing import Framed

_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%/\0"}


class _Output(io.FileIO):
    """A file that raises its first error only at the end, since HDF5 does not recover from one."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._error:
            raise self._error


def _names(variable: str, arrays: int) -> list[str]:
    """The datasets of a variable that has one array or two."""
    name = {"": "%", ".": "%2E"}.get(variable) or variable.translate(_ESCAPES)
    return [name] if arrays == 1 else [f"{name}/values", f"{name}/extents"]


def _storable(array: Array) -> Array:
    """HDF5 lacks some of NumPy's dtypes. Those go in as bytes; the manifest has their dtype."""
    if array.dtype.kind in "biufcS" and array.dtype.itemsize:
        return array
    return as_array(as_bytes(array), as_bytes(array).dtype, (*array.shape, array.dtype.itemsize))


def write(path: Path, variables: Sequence[tuple[str, Sequence[Array]]]) -> list[int]:
    """Write each variable's one or two arrays. Returns where each array's data begins."""
    import h5py

    starts, contents = [], []
    options = {"track_order": True, "alignment_threshold": 4096, "alignment_interval": 4096}
    early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    early.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    with _Output(path, "w+") as file:
        # HDF5 only lays the file out: it holds one lock for all threads while it writes.
        with h5py.File(file, "w", **options) as root:
            for variable, arrays in variables:
                names = _names(variable, len(arrays))
                for name, array in zip(names, map(_storable, arrays), strict=True):
                    dataset = root.create_dataset(name, array.shape, array.dtype, dcpl=early.copy())
                    starts.append(dataset.id.get_offset() if array.nbytes else 0)
                    contents.append(as_bytes(array))
        for start, content in zip(starts, contents, strict=True):
            file.seek(start)
            file.write(content.data)
    return starts


def _write_frames(root: Any, name: str, array: Framed) -> list[int]:
    if not array.padded:
        dataset = root.create_dataset(name, data=array.joined())
        return array.starts_from(dataset.id.get_offset() or 0)
    plain = _storable(array.plain)
    rows = array.padded // plain[:1].nbytes
    dataset = root.create_dataset(
        name, plain.shape, plain.dtype, chunks=(rows, *plain.shape[1:]), compression=array.codec
    )
    corners = [(first, *[0] * (plain.ndim - 1)) for first in range(0, len(plain), rows)]
    for corner, frame in zip(corners, array.frames, strict=True):
        dataset.id.write_direct_chunk(corner, frame, filter_mask=int(len(frame) == array.padded))
    return [dataset.id.get_chunk_info_by_coord(corner).byte_offset for corner in corners]


def write_compressed(
    path: Path, variables: Sequence[tuple[str, Sequence[Framed]]]
) -> list[list[int]]:
    """Write dense variables as any HDF5 reader expects them. Returns where each frame begins."""
    import h5py

    starts = []
    with _Output(path, "w+") as file, h5py.File(file, "w", track_order=True) as root:
        for variable, arrays in variables:
            for name, array in zip(_names(variable, len(arrays)), arrays, strict=True):
                if len(arrays) == 1 and not array.plain.nbytes:
                    root.create_dataset(name, data=_storable(array.plain))
                    starts.append(array.starts_from(0))
                else:
                    starts.append(_write_frames(root, name, array))
    return starts


def plain_header(dataset: Any) -> Header | None:
    """Where a dataset lies in its file, if its bytes there are exactly a NumPy array's."""
    import h5py

    if dataset.dtype.hasobject or dataset.dtype.shape or not dataset.shape:
        return None
    offset = dataset.id.get_offset() if dataset.size else 0
    same_bits = dataset.dtype.kind == "S" or dataset.id.get_type() == h5py.h5t.py_create(
        dataset.dtype
    )
    return (
        Header(dataset.dtype, dataset.shape, offset) if offset is not None and same_bits else None
    )


def read_headers(file: BinaryIO, size: int) -> dict[str, Header]:
    """Describe each dataset in one of nnabla's chunks, or raise ValueError."""
    import h5py

    headers = {}
    try:
        with h5py.File(file, "r") as root:
            for name in root:
                own = isinstance(root.get(name, getlink=True), h5py.HardLink)
                header = own and isinstance(root[name], h5py.Dataset) and plain_header(root[name])
                if not header or header.offset + root[name].nbytes > size:
                    raise ValueError(f"{name!r} is not a whole, uncompressed array of numbers")
                headers[name] = header
    except (OSError, KeyError, RuntimeError, TypeError, OverflowError) as error:
        raise ValueError(f"it is not a readable HDF5 file ({error})") from error
    return headers
