"""The files that a CSV's cells name, and how each kind becomes an array."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from ..errors import ArgumentError, DataSourceError, describe, whole_number
from ..memory import Array
from ..storage.redaction import redacted_url
from . import file_access
from .csv_parsing.table import read_grid
from .images import decode_image, resized
from .scaling import is_scalable, scale
from .sounds import decode_wav

Loader = Callable[[BinaryIO], Any]


def _decode_npy(data: bytes) -> Array:
    return np.asarray(np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))


_DECODERS: dict[str, Callable[[bytes], Array]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff"), decode_image),
    ".npy": _decode_npy,
    ".csv": read_grid,
    ".wav": decode_wav,
}
_registered: dict[str, Loader] = {}


def register_loader(extension: str, loader: Loader | None) -> None:
    """Read cells that end in `extension` with `loader(file)`, in sources opened from now on.

    It gets a binary file object, with the path as `name`, and returns an array.
    It counts as your own code, so a cache needs `key=` to be reused. None removes a loader.
    """
    if not isinstance(extension, str) or not re.fullmatch(r"\.?\w+(\.\w+)*", extension):
        raise ArgumentError(f"extension must be like '.flac' or '.nii.gz', not {extension!r}")
    suffix = "." + extension.lower().removeprefix(".")
    if loader is None:
        _registered.pop(suffix, None)
    elif callable(loader):
        _registered[suffix] = loader
    else:
        raise ArgumentError(f"loader must be a function, not {loader!r:.60}")


@dataclass(frozen=True)
class Loaders:
    """The library's decoders, and the user's `own` loaders, which go first."""

    own: Mapping[str, Loader]

    @classmethod
    def current(cls) -> Loaders:
        return cls(dict(sorted(_registered.items(), key=lambda item: -len(item[0]))))

    @cached_property
    def extensions(self) -> tuple[str, ...]:
        return tuple({*self.own, *_DECODERS})

    def needed_for(self, names: Sequence[str]) -> Loaders:
        own = self.own.items()
        return Loaders({end: f for end, f in own if any(n.lower().endswith(end) for n in names)})

    def load(self, location: str, data: bytes | None = None) -> Any:
        """`data` is the file's bytes, if they have been read already."""
        data, name = file_access.read_bytes(location) if data is None else data, location.lower()
        for extension, loader in self.own.items():
            if name.endswith(extension):
                file: Any = io.BytesIO(data)
                file.name = location
                return loader(file)
        return _DECODERS[name[name.rfind(".") :]](data)


def explain(error: Exception) -> str:
    """Why a file could not be loaded, without its name."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) if isinstance(error, (OSError, ValueError)) else describe(error)


def _fitted(image: Array, shape: Sequence[int], name: object) -> Array:
    if len(shape) != 3 or shape[0] != len(image):
        raise ArgumentError(f"{name}: shape must be ({len(image)}, height, width), not {shape}")
    height, width = (whole_number("shape", length, 1) for length in shape[1:])
    return image if image.shape[1:] == (height, width) else resized(image, height, width)


def load_image(
    file: str | os.PathLike[str] | BinaryIO,
    shape: Sequence[int] | None = None,
    normalize: bool = False,
) -> Array:
    """A PNG, JPEG, BMP, GIF or TIFF image as (channels, height, width), in its own depth.

    `shape` resizes it. `normalize` gives 8-bit and 16-bit images as float32 from 0 to 1.
    """
    name = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", "the image")
    name = redacted_url(name) if isinstance(name, str) else name
    try:
        if isinstance(file, (str, os.PathLike)):
            image = decode_image(file_access.read_bytes(file_access.located(file)))
        else:
            image = decode_image(file.read())
    except Exception as error:
        raise DataSourceError(f"{name}: {explain(error)}") from error
    if shape is not None:
        image = _fitted(image, shape, name)
    return scale(image) if normalize and is_scalable(image.dtype) else image.copy()
