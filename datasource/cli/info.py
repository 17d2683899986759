"""List a dataset's variables, sizes and identity."""

from __future__ import annotations

import argparse
import json
from typing import Any

from ..columns import TEXT
from ..hashing import digest
from ..records import Records
from ..schema import Variable
from .inputs import Cache, add_source, as_cache, opened_records
from .output import say, say_table, size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _variable_facts(variable: Variable) -> dict[str, Any]:
    dtype = "text" if variable.dtype == TEXT else str(variable.dtype)
    return {"name": variable.name, "dtype": dtype, "shape": list(variable.shape)}


def _cache_facts(cache: Cache) -> dict[str, Any]:
    chunks, manifest = cache.files.chunks, cache.manifest
    return {
        "written_by": "datasource" if manifest else "nnabla",
        "format": chunks[0].name.rpartition(".")[2].lower(),
        "chunks": len(chunks),
        "bytes": sum(chunk.size for chunk in chunks),
        "skipped": len(manifest.skipped) if manifest else 0,
        "built_from": manifest.identity if manifest else None,
    }


def _facts(records: Records) -> dict[str, Any]:
    cache = as_cache(records)
    return {
        "records": records.size,
        "record_bytes": records.record_bytes if records.size else 0,
        "identity": None if records.opaque else digest(records.identity()),
        **(_cache_facts(cache) if cache else {}),
        "variables": list(map(_variable_facts, records.schema.variables)),
    }


def _readable(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {own}" for key, own in value.items() if own is not None)
    if isinstance(value, int):
        return size_text(value) if name.endswith("bytes") else f"{value:,}"
    return "none" if value is None else str(value)


def run(options: argparse.Namespace) -> int:
    with opened_records(options) as records:
        facts = _facts(records)
    if options.json:
        print(json.dumps(facts, indent=2))
        return 0
    variables = [
        (own["name"], own["dtype"], str(tuple(own["shape"])).replace("None", "varies"))
        for own in facts.pop("variables")
    ]
    say_table((name.replace("_", " "), _readable(name, value)) for name, value in facts.items())
    say()
    say_table([("variable", "dtype", "shape"), *variables])
    return 0
