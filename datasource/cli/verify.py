"""Read all of a dataset, and list what is damaged."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..errors import DamagedCacheError, DataSourceError, RecordError
from ..memory import Indices
from ..progress import Progress
from ..records import Records
from .inputs import Cache, add_source, as_cache, opened_records
from .output import complain, counted, say

_MOST_PROBLEMS = 100
_RECORDS_AT_ONCE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)


def _damaged_chunks(cache: Cache) -> Iterator[DataSourceError]:
    files = cache.files
    with Progress("Verifying", sum(chunk.size for chunk in files.chunks), "B") as progress:
        for number, chunk in enumerate(files.chunks):
            try:
                files.verify(number)
            except DamagedCacheError as error:
                yield error
            progress.advance(chunk.size)


def _errors_among(records: Records, index: Indices) -> Iterator[DataSourceError]:
    try:
        records.read(index)
    except RecordError as error:
        if len(index) == 1:
            yield error
        else:
            for half in np.array_split(index, 2):
                yield from _errors_among(records, half)


def _unreadable_records(records: Records) -> Iterator[DataSourceError]:
    records.schema  # noqa: B018 (Without a readable record, this is the one error.)
    step = records.slab_records if records.resident or records.layout else _RECORDS_AT_ONCE
    with Progress("Verifying", records.size, " records") as progress:
        for start in range(0, records.size, step):
            index = np.arange(start, min(start + step, records.size))
            yield from _errors_among(records, index)
            progress.advance(len(index))


def run(options: argparse.Namespace) -> int:
    with opened_records(options) as records:
        cache = as_cache(records)
        problems = _damaged_chunks(cache) if cache else _unreadable_records(records)
        found = list(islice(problems, _MOST_PROBLEMS + 1))
    for error in found[:_MOST_PROBLEMS]:
        say(str(error))
    if found:
        amount = counted(min(len(found), _MOST_PROBLEMS), "bad chunk" if cache else "bad record")
        complain(f"{options.source}: {'over ' if len(found) > _MOST_PROBLEMS else ''}{amount}")
        return 1
    outcome = "all checksums match" if cache and cache.manifest else "all readable"
    note = " (nnabla's caches have no checksums)" if cache and not cache.manifest else ""
    say(f"{options.source}: {counted(records.size, 'record')}, {outcome}{note}")
    return 0
