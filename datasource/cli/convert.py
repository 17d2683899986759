"""Convert a dataset to a cache."""

from __future__ import annotations

import argparse
import os
from collections import deque
from pathlib import Path
from typing import Any

from ..decorators.file_cache import DataSourceWithFileCache
from ..errors import ArgumentError, DataSourceError
from ..loading.csv_helpers import prepared
from ..sources.adapting import view_of
from ..sources.cache import CacheDataSource, directory_at
from ..storage.codecs import CODECS
from ..storage.directory import Directory
from ..storage.index import Rows
from ..storage.locations import Location, Url
from ..storage.uploading import published_build
from .destination import Destination, check_remote_attachments, keeping_csvs, remote_entries
from .inputs import add_source, count, opened
from .output import counted, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add = parser.add_argument
    add("destination", metavar="DEST", help="the cache's directory or URL")
    add("-F", "--force", action="store_true", help="replace a cache in DEST; other files stay")
    add("-S", "--shuffle", action="store_true", help="store the records in a shuffled order")
    add("-N", "--normalize", action="store_true", help="scale uint8 and uint16 data to 0..1")
    add(
        "-t",
        "--num_of_threads",
        "--num-of-threads",
        type=count,
        metavar="N",
        help="threads that read SOURCE (default: one for your own code, otherwise by the cores)",
    )
    add("--format", type=lambda text: text.lower().removeprefix("."), choices=["npy", "h5"])
    add("--compression", type=str.lower, choices=list(CODECS), help="compress each block")
    add("--seed", type=count, help="the seed of the shuffle")
    add("--key", help="for module:callable, a name for this version of the data, to allow reuse")


def _index_of(directory: Directory) -> Rows | None:
    try:
        return directory.index()
    except DataSourceError:
        return None


def _is_cache_in(directory: Directory, source: Any) -> bool:
    if type(source) is not CacheDataSource:
        return False
    return os.path.realpath(source._cachedir) == os.path.realpath(directory.path)


def _cached(source: Any, path: str | Path, options: argparse.Namespace) -> DataSourceWithFileCache:
    names = ("key", "format", "compression", "num_of_threads")
    settings = {name: getattr(options, name) for name in names}
    return DataSourceWithFileCache(source, path, local_dir="", **settings)


def _report(path: str, size: int, reused: bool) -> None:
    say(f"{path}: {counted(size, 'record')}{', already up to date' if reused else ''}")


def _upload(options: argparse.Namespace, folder: Location) -> None:
    entries = remote_entries(folder, options.force)
    before = published_build(folder)
    with opened(options) as original:
        source = prepared(original, options.normalize, options.shuffle, options.seed)
        check_remote_attachments(folder, entries, view_of(source).records)
        with _cached(source, options.destination, options) as cache:
            size, path = cache.size, cache.cache_dir
    _report(path, size, before is not None and before == published_build(folder))


def run(options: argparse.Namespace) -> int:
    if not options.destination:
        raise ArgumentError("DEST is empty")
    if isinstance(options.destination, Url):
        _upload(options, options.destination.location)
        return 0
    directory = directory_at(options.destination)
    Destination.entries(directory, options.force)  # Before SOURCE, which may be slow to open.
    with opened(options) as original:
        if _is_cache_in(directory, original):
            original = keeping_csvs(original, directory)
        source = prepared(original, options.normalize, options.shuffle, options.seed)
        destination = Destination.checked(directory, options.force, view_of(source).records)
        before = _index_of(directory)
        with _cached(source, directory.path, options) as cache:
            if reused := directory_at(cache.cache_dir).index() == before:
                deque(view_of(cache).records.scan(), maxlen=0)  # Reading mends damaged chunks.
            size, path = cache.size, cache.cache_dir
    if path == str(directory.path):  # One rank's share goes into a folder of its own.
        destination.remove_replaced()
    _report(path, size, reused)
    return 0
