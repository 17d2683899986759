"""A SOURCE that is HDF5, DeepJetCore, RETURNN or ROOT files. Readers are imported when needed."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from typing import Any

from ..errors import ArgumentError
from ..sources.paths import Stamp, expand_paths
from ..storage.locations import Options, is_url

ROOT_OPTIONS = ("tree", "group", "truth", "undefined", "limit", "missing")

DATA_NAME = re.compile(r".*\.(h5|hdf5?|z|meta|root)", re.IGNORECASE)
_GROUP = re.compile(r"(?:([^=]+)=)?([^=:]+)(?::(\d*)(?::(\w+))?)?")
_HEAD_BYTES = 1 << 16


def _head(path: str) -> bytes:
    stamp = Stamp.of(path)
    return stamp.read(0, min(stamp.size, _HEAD_BYTES))


def is_list(source: str) -> bool:
    """Whether a file begins with the path of a data file, as no CSV's header does."""
    if not (is_url(source) or os.path.isfile(source)):
        return False
    lines = map(str.strip, _head(source).replace(b"\0", b"").decode("ascii", "ignore").splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return bool(DATA_NAME.fullmatch(first))


def format_of(source: str, storage_options: Options) -> str | None:
    """The format of the first file that a path, a glob or a list names, by its content."""
    if not os.path.exists(source) and not {*"*?["} & {*source} and not is_url(source):
        return None
    import h5py

    from ..sources.hdf5_opening import opened

    path = expand_paths(source, storage_options)[0]
    local = os.path.isfile(path)
    if path.lower().endswith(".root") or (local and _head(path).startswith(b"root\0")):
        return "ROOT"
    if not DATA_NAME.fullmatch(path) and local and not h5py.is_hdf5(path):
        return None
    with opened(Stamp.of(path)) as root:
        if "n" in root and "x_listlength" in root:
            return "DeepJetCore"
        return "RETURNN" if "seqLengths" in root else "HDF5"


def open_hdf5(options: argparse.Namespace) -> Any:
    from ..sources.hdf5 import Hdf5DataSource

    return Hdf5DataSource(options.source, options.variable, storage_options=options.storage_options)


def open_returnn(options: argparse.Namespace) -> Any:
    from ..sources.returnn import ReturnnDataSource

    return ReturnnDataSource(
        options.source, options.variable, storage_options=options.storage_options
    )


def open_deepjet(options: argparse.Namespace) -> Any:
    from ..physics import DeepJetDataSource

    return DeepJetDataSource(options.source, storage_options=options.storage_options)


def _by_name(flag: str, pairs: list[tuple[str, Any]] | None) -> dict[str, Any] | None:
    names = [name for name, _ in pairs or []]
    if len(set(names)) < len(names):
        raise ArgumentError(f"each {flag} needs a name of its own, not {names}")
    return dict(pairs) if pairs else None


def open_root(options: argparse.Namespace) -> Any:
    from ..physics import RootDataSource

    return RootDataSource(
        options.source,
        options.tree,
        _by_name("--group", options.group),
        truth=_by_name("--truth", options.truth),
        undefined=options.undefined or (),
        limit=options.limit,
        missing=options.missing,
        storage_options=options.storage_options,
    )


def _branches(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _group(text: str) -> tuple[str, Any]:
    if not (match := _GROUP.fullmatch(text)) or (not match[1] and "," in match[2]):
        raise argparse.ArgumentTypeError(f"expected NAME=BRANCH,...[:CUTOFF[:DTYPE]], not {text!r}")
    name, branches, cutoff, dtype = match.groups()
    wanted = _branches(branches) if name else branches
    return name or branches, (wanted, int(cutoff) if cutoff else None, dtype)


def _classes(text: str) -> list[tuple[str, Any]]:
    name, _, flags = text.rpartition("=")
    return [(name, _branches(flags))] if name else [(flag, flag) for flag in _branches(flags)]


def add_arguments(parser: argparse.ArgumentParser, count: Callable[[str], int]) -> None:
    parser.add_argument_group("HDF5 and RETURNN files").add_argument(
        "--variable",
        action="append",
        metavar="NAME",
        help="a dataset or group to read (default: all); may be repeated",
    )
    add = parser.add_argument_group("ROOT files").add_argument
    add("--tree", metavar="PATH", help="the tree, if a file has several")
    add(
        "--group",
        action="append",
        type=_group,
        metavar="NAME=BRANCH,...[:CUTOFF[:DTYPE]]",
        help="a variable made of branches (default: each scalar branch); may be repeated",
    )
    add(
        "--truth",
        action="extend",
        type=_classes,
        metavar="[CLASS=]FLAG,...",
        help="flags that are a class each, or together one CLASS; may be repeated",
    )
    add(
        "--undefined",
        action="extend",
        type=_branches,
        metavar="FLAG,...",
        help="drop the entries that have one of these flags",
    )
    add("--limit", type=count, metavar="N", help="the most entries to read")
    add("--missing", type=float, metavar="VALUE", help="read this as 0 in scalar branches")
