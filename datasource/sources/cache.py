"""A finished cache as a source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..storage.directory import Directory
from ..storage.locations import Location, Options, is_url
from ..storage.opening import StoredRecords, open_published
from ..storage.published import read_published
from ..storage.remote import RemoteRecords
from ..storage.staging import Staging
from .library import LibrarySource
from .scaling import normalized
from .view import View


def directory_at(path: str | os.PathLike[str]) -> Directory:
    return Directory(Path(path).expanduser().absolute())


def open_cache(
    cachedir: str | os.PathLike[str], options: Options | None = None, staging: Staging | None = None
) -> StoredRecords | RemoteRecords:
    """The cache in a folder or at a URL."""
    if is_url(cachedir) or staging:
        return RemoteRecords(read_published(Location.of(cachedir, options)), staging)
    return open_published(directory_at(cachedir))


class CacheDataSource(LibrarySource):
    """The cache in a directory or at a URL, ours or nnabla's.

    A rebuild in a directory does not disturb it. `storage_options` go to fsspec. `local_dir` keeps
    a copy of up to `max_local_bytes`, which the processes of a node share.
    """

    def __init__(
        self,
        cachedir: str | os.PathLike[str],
        shuffle: bool = False,
        rng: Any = None,
        normalize: bool | Sequence[str] = False,
        *,
        seed: int | None = None,
        storage_options: Options | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        max_local_bytes: int | str | None = None,
    ) -> None:
        self._cachedir = str(Location.of(cachedir, storage_options))
        staging = Staging.of(local_dir, max_local_bytes)
        records = normalized(open_cache(cachedir, storage_options, staging), normalize)
        super().__init__(View.natural(records), shuffle, rng, seed)

    def _datasource_details(self) -> list[str]:
        return [repr(self._cachedir), *super()._datasource_details()]
