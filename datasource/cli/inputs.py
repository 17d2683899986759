"""The kinds of SOURCE that every command takes."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

from ..base import DataSource
from ..errors import ArgumentError, DataSourceError, describe
from ..records import Records
from ..sources.adapting import view_of
from ..sources.cache import CacheDataSource
from ..sources.csv import CsvDataSource
from ..storage.files import ChunkFiles
from ..storage.locations import Location, Options, Url, is_url
from ..storage.manifest import Manifest
from ..storage.naming import INDEX
from ..storage.opening import StoredRecords
from ..storage.remote import RemoteRecords
from . import data_files

_CALLABLE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def _open_csv(options: argparse.Namespace) -> Any:
    return CsvDataSource(
        options.source,
        dtypes=dict(options.dtype),
        decimal=options.decimal,
        storage_options=options.storage_options,
    )


def _open_cache(options: argparse.Namespace) -> Any:
    folder, name = os.path.split(options.source)
    if isinstance(options.source, Url):
        folder = Url.of(options.source.location.parent)
    return CacheDataSource(folder if name == INDEX else options.source, local_dir="")


def _open_callable(options: argparse.Namespace) -> Any:
    module, _, name = options.source.partition(":")
    if os.getcwd() not in sys.path:  # `python -m` puts it there, and the script does not.
        sys.path.insert(0, os.getcwd())
    try:
        found: Any = reduce(getattr, name.split("."), importlib.import_module(module))
        return found() if callable(found) else found
    except (Exception, SystemExit) as error:  # A script may parse our arguments, and exit.
        raise DataSourceError(f"{options.source}: {describe(error)}") from error


class Kind(NamedTuple):
    """`options` are those of `add_source` that this kind understands."""

    name: str
    open: Callable[[argparse.Namespace], Any]
    options: tuple[str, ...] = ()


KINDS = {
    "cache": Kind("a cache directory", _open_cache),
    "CSV": Kind("a CSV file", _open_csv, ("dtype", "decimal")),
    "HDF5": Kind("HDF5 files", data_files.open_hdf5, ("variable",)),
    "DeepJetCore": Kind("DeepJetCore files", data_files.open_deepjet),
    "RETURNN": Kind("RETURNN files", data_files.open_returnn, ("variable",)),
    "ROOT": Kind("ROOT files", data_files.open_root, data_files.ROOT_OPTIONS),
    "callable": Kind("module:callable", _open_callable),
}


def _kinds() -> str:
    *others, last = (kind.name for kind in KINDS.values())
    return f"{', '.join(others)} or {last}"


def _assignment(text: str) -> tuple[str, str]:
    name, _, dtype = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected VARIABLE=DTYPE, not {text!r}")
    return name, dtype


class _StorageOption(argparse.Action):
    def __call__(self, parser: Any, options: Any, text: Any, flag: str | None = None) -> None:
        key, equals, value = text.partition("=")
        if not (key and equals):  # The text is not shown, since it may be a secret.
            raise argparse.ArgumentError(self, "expected KEY=VALUE")
        if value in ("true", "false") or value.startswith("{"):
            try:
                value = json.loads(value)
            except ValueError:
                raise argparse.ArgumentError(self, f"the value of {key} is not JSON") from None
        options.storage_options = options.storage_options | {key: value}


def locate_urls(options: argparse.Namespace) -> None:
    """Give SOURCE and DEST their options if they are URLs, and make them fit to print."""
    for name in ("source", "destination"):
        if is_url(text := getattr(options, name, "")):
            setattr(options, name, Url.of(Location.of(text, options.storage_options)))


def count(text: str) -> int:
    """An argument that is a whole number."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=f"{_kinds()}; paths may be URLs")
    parser.add_argument(
        "--storage-option",
        dest="storage_options",
        action=_StorageOption,
        default={},
        metavar="KEY=VALUE",
        help="an fsspec option for URLs, as in anon=true; may be repeated",
    )
    group = parser.add_argument_group("CSV files")
    group.add_argument(
        "--dtype",
        action="append",
        default=[],
        type=_assignment,
        metavar="VARIABLE=DTYPE",
        help="a variable's dtype, as in y=int32; may be repeated",
    )
    group.add_argument("--decimal", choices=".,", metavar="MARK", help="the decimal mark: . or ,")
    data_files.add_arguments(parser, count)


def _recognised(source: str, storage_options: Options) -> str | None:
    lower = source.lower()
    if os.path.isdir(source) or source.endswith(INDEX):
        return "cache"
    if lower.endswith((".csv", ".tsv")) or (
        lower.endswith(".txt") and not data_files.is_list(source)
    ):
        return "CSV"
    files = "*" in lower or lower.endswith(".txt") or data_files.DATA_NAME.fullmatch(lower)
    if is_url(source) and not files:
        return "cache"
    return data_files.format_of(source, storage_options) or (
        "callable" if _CALLABLE.fullmatch(source) else None
    )


def _kind_of(options: argparse.Namespace) -> Kind:
    if not (found := _recognised(options.source, options.storage_options)):
        problem = f"expected {_kinds()}" if os.path.exists(options.source) else "it does not exist"
        raise ArgumentError(f"{options.source}: {problem}")
    kind = KINDS[found]
    for option in (option for other in KINDS.values() for option in other.options):
        if option not in kind.options and getattr(options, option) not in (None, []):
            raise ArgumentError(f"--{option} does not apply to {kind.name}")
    return kind


@contextmanager
def opened(options: argparse.Namespace) -> Iterator[Any]:
    """SOURCE, as a `DataSource` or anything with `len()` and `[i]`."""
    source = _kind_of(options).open(options)
    try:
        yield source
    finally:
        if isinstance(source, DataSource):
            source.close()


@contextmanager
def opened_records(options: argparse.Namespace) -> Iterator[Records]:
    with opened(options) as source:
        yield view_of(source).numbered


class Cache(NamedTuple):
    """Without a manifest it is nnabla's."""

    files: ChunkFiles
    manifest: Manifest | None


def as_cache(records: Records) -> Cache | None:
    if isinstance(records, RemoteRecords):
        return Cache(records.files, records.manifest)
    if isinstance(records, StoredRecords):
        return Cache(records.inner.files, records.manifest)
    return None
