"""A finished cache as a source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..storage.directory import Directory
from ..storage.opening import open_published
from .library import LibrarySource
from .scaling import normalized
from .view import View


def directory_at(path: str | os.PathLike[str]) -> Directory:
    return Directory(Path(path).expanduser().absolute())


class CacheDataSource(LibrarySource):
    """The cache in a directory, ours or nnabla's. A rebuild there does not disturb it."""

    def __init__(
        self,
        cachedir: str | os.PathLike[str],
        shuffle: bool = False,
        rng: Any = None,
        normalize: bool | Sequence[str] = False,
        *,
        seed: int | None = None,
    ) -> None:
        directory = directory_at(cachedir)
        self._cachedir = str(directory.path)
        records = normalized(open_published(directory), normalize)
        super().__init__(View.natural(records), shuffle, rng, seed)

    def _datasource_details(self) -> list[str]:
        return [repr(self._cachedir), *super()._datasource_details()]
