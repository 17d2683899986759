"""Show records as a table, or images with their labels as a contact sheet."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from ..columns import values_of
from ..errors import ArgumentError
from .inputs import add_source, count, opened_records
from .output import counted, say, say_table
from .sheet import MOST_TILES, contact_sheet, is_image

_TABLE_RECORDS, _SHEET_RECORDS = 10, 32
_MOST_VALUES, _MOST_CHARACTERS = 6, 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add = parser.add_argument
    defaults = f"{_TABLE_RECORDS}, or {_SHEET_RECORDS} with --png"
    add("-n", "--count", type=count, help=f"how many records (default: {defaults})")
    add("--start", type=count, default=0, help="the first record's number")
    add("--png", metavar="FILE", help="write a contact sheet here")
    add("--image", metavar="VARIABLE", help="the variable to draw (default: the first image)")


def _summary(value: Any) -> str:
    if not isinstance(value, (np.ndarray, np.generic)) or isinstance(value, (str, bytes)):
        text = str(value)
        return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."
    if value.size == 1:
        return str(value.flat[0])
    if value.ndim == 1 and value.size <= _MOST_VALUES:
        return f"[{' '.join(map(str, value.flat))}]"
    text = f"{value.dtype} {value.shape}"
    ordered = value.size and value.dtype.kind in "iuf"
    return f"{text} {value.min():.4g}..{value.max():.4g}" if ordered else text


def _image_variable(columns: dict[str, Any], chosen: str | None) -> str:
    images = [name for name, values in columns.items() if all(map(is_image, values))]
    if chosen is None and images:
        return max(images, key=lambda name: columns[name][0].ndim)
    if chosen in images:
        return str(chosen)
    which = "no variable holds images" if chosen is None else f"{chosen!r} holds no images"
    raise ArgumentError(f"{which} of 1 to 4 channels; the variables are {tuple(columns)}")


def _write_sheet(options: argparse.Namespace, numbers: range, columns: dict[str, Any]) -> None:
    drawn = _image_variable(columns, options.image)
    labels = {name: values for name, values in columns.items() if name != drawn}
    captions = [
        [f"#{number}", *(f"{name}: {_summary(values[n])}" for name, values in labels.items())]
        for n, number in enumerate(numbers)
    ]
    contact_sheet(list(columns[drawn]), captions).save(options.png, "PNG")
    say(f"{options.png}: {counted(len(numbers), 'image')} of {drawn!r}")


def _check(options: argparse.Namespace, wanted: int) -> None:
    if options.image and not options.png:
        raise ArgumentError("--image needs --png")
    if options.png and not options.png.lower().endswith(".png"):
        raise ArgumentError(f"--png takes a name that ends in .png, not {options.png!r}")
    if options.png and not 0 < wanted <= MOST_TILES:
        raise ArgumentError(f"a contact sheet holds 1 to {MOST_TILES} records, not {wanted}")


def run(options: argparse.Namespace) -> int:
    default = _SHEET_RECORDS if options.png else _TABLE_RECORDS
    wanted = default if options.count is None else options.count
    _check(options, wanted)
    with opened_records(options) as records:
        if options.start >= records.size and (options.start or options.png):
            raise ArgumentError(f"there is no record {options.start} among {records.size}")
        numbers = range(records.size)[options.start : options.start + wanted]
        read = records.read(np.array(numbers, np.int64))
        columns = dict(zip(records.names, map(values_of, read), strict=True))
    if options.png:
        _write_sheet(options, numbers, columns)
    else:
        cells = (map(_summary, values) for values in columns.values())
        say_table([("record", *columns), *zip(numbers, *cells, strict=True)])
    return 0
