"""From finished chunks to the published cache. Any number of processes may repeat any step."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np

from ..errors import DamagedCacheError
from .directory import Directory
from .index import UNFINISHED, format_index, format_info
from .manifest import Manifest, Plan
from .naming import INDEX, INFO, chunk_name, manifest_name
from .reading import stored_variables
from .recipe import Recipe
from .workshop import Receipt, Workshop


def _hide_new_chunks(directory: Directory) -> None:
    """Without an index, a reader would take the arriving chunks for part of a cache."""
    with suppress(FileExistsError), open(directory.path / INDEX, "xb") as file:
        file.write(UNFINISHED)


def assemble(workshop: Workshop, recipe: Recipe, plan: Plan, receipts: Sequence[Receipt]) -> None:
    """Move the chunks into the directory, then write their manifest. Readers see neither yet."""
    directory, build = workshop.directory, workshop.build
    _hide_new_chunks(directory)
    chunks, first = [], 0
    for number, receipt in enumerate(receipts):
        name = chunk_name(recipe.prefix, build, first, receipt.chunk.count, recipe.suffix)
        if number and not receipt.chunk.count:
            name = chunk_name(f"{recipe.prefix}_empty{number}", build, first, 0, recipe.suffix)
        try:
            os.replace(workshop.file_of(number, receipt), directory.path / name)
        except FileNotFoundError:
            if not (directory.path / name).exists():
                workshop.forget(number)
                raise DamagedCacheError(directory.path / name, "it vanished; build again") from None
        chunks.append(replace(receipt.chunk, name=name))
        first += receipt.chunk.count
    directory.sync(directory.path)
    schema = recipe.records.schema
    schema = schema.with_variables(stored_variables(schema.names, chunks))
    skipped = {position: why for receipt in receipts for position, why in receipt.skipped.items()}
    attachments = list(recipe.records.attachments())
    manifest = Manifest(build, recipe.identity, plan, schema, chunks, skipped, attachments)
    if not workshop.finished:
        directory.write(build, manifest_name(build), manifest.to_bytes())


def _info(manifest: Manifest) -> bytes | None:
    return format_info(manifest.schema.names) if manifest.plan.encoding.suffix == ".npy" else None


def is_complete(directory: Directory, manifest: Manifest) -> bool:
    """Whether the files that only nnabla reads are in place for this published build."""
    info = directory.path / INFO
    return (
        (info.read_bytes() if info.exists() else None) == _info(manifest)
        and all((directory.path / name).exists() for name in manifest.attachments)
        and not Workshop(directory, manifest.build).path.exists()
    )


def publish(directory: Directory, manifest: Manifest, recipe: Recipe) -> None:
    """Make a build the directory's cache."""
    build, workshop = manifest.build, Workshop(directory, manifest.build)
    workshop.open()  # For as long as this folder is there, `is_complete` is false.
    with ExitStack() as after_commit:
        for name, write in recipe.records.attachments().items():
            stored = np.delete(np.arange(recipe.records.size), list(manifest.skipped))
            write(after_commit.enter_context(directory.staged(build, name)), stored)
        if info := _info(manifest):
            after_commit.enter_context(directory.staged(build, INFO)).write_bytes(info)
        directory.write(build, INDEX, format_index(manifest.rows))  # The commit point.
    if not info:
        (directory.path / INFO).unlink(missing_ok=True)
    directory.sync(directory.path)
    workshop.remove()
