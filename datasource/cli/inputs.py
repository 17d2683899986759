"""The kinds of SOURCE that every command takes."""

from __future__ import annotations

import argparse
import importlib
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
from ..storage.locations import is_url
from ..storage.naming import INDEX
from ..storage.opening import StoredRecords
from . import data_files

_CALLABLE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def _open_csv(options: argparse.Namespace) -> Any:
    return CsvDataSource(options.source, dtypes=dict(options.dtype), decimal=options.decimal)


def _open_cache(options: argparse.Namespace) -> Any:
    folder, name = os.path.split(options.source)
    return CacheDataSource(folder if name == INDEX else options.source)


def _open_callable(options: argparse.Namespace) -> Any:
    module, _, name = options.source.partition(":")
    if os.getcwd() not in sys.path:  # `python -m` puts it there, and the script does not.
        sys.path.insert(0, os.getcwd())
    try:
        found: Any = reduce(getattr, name.split("."), importlib.import_module(module))
        return found() if callable(found) else found
    except Exception as error:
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


def count(text: str) -> int:
    """An argument that is a whole number."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=_kinds())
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


def _recognised(source: str) -> str | None:
    lower = (source.partition("?")[0] if is_url(source) else source).lower()
    if os.path.isdir(source) or source.endswith(INDEX):
        return "cache"
    if lower.endswith((".csv", ".tsv")) or (
        lower.endswith(".txt") and not data_files.is_list(source)
    ):
        return "CSV"
    if is_url(source) and "*" not in lower and not data_files.DATA_NAME.fullmatch(lower):
        return "cache"
    return data_files.format_of(source) or ("callable" if _CALLABLE.fullmatch(source) else None)


def _kind_of(options: argparse.Namespace) -> Kind:
    if not (found := _recognised(options.source)):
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


def as_cache(records: Records) -> StoredRecords | None:
    return records if isinstance(records, StoredRecords) else None
