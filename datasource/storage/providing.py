"""The cache for a recipe: the published one if it is valid, and otherwise a new build."""

from __future__ import annotations

import logging
from contextlib import nullcontext, suppress

from ..errors import DamagedCacheError
from ..hashing import digest
from .building import build_chunks
from .directory import Directory, reporting
from .jobs import Job
from .locks import FileLock
from .manifest import Manifest
from .naming import token
from .opening import published_manifest
from .publishing import assemble, is_complete, publish
from .recipe import Recipe
from .repair import MendingRecords, SourceChangedError
from .workshop import Workshop

_log = logging.getLogger("datasource")
_BUILD_EPOCH = -1


def _opened(
    directory: Directory, manifest: Manifest, lease: FileLock, recipe: Recipe
) -> MendingRecords:
    records = MendingRecords(directory, manifest, lease, recipe.records)
    try:
        records.begin_epoch(0)
    except BaseException:
        records.close()
        raise
    return records


def _reused(directory: Directory, recipe: Recipe) -> MendingRecords | str:
    """The published cache, or why it will not do."""
    try:
        if not (published := published_manifest(directory)):
            return "there is no cache of ours"
        manifest, lease = published
        if objection := recipe.objection(manifest):
            lease.release()
            return objection
        if not is_complete(directory, manifest):
            with suppress(OSError):  # It may be read-only, and we can read it as it is.
                publish(directory, manifest, recipe)
        return _opened(directory, manifest, lease, recipe)
    except DamagedCacheError as error:
        return str(error)


def _fill(workshop: Workshop, recipe: Recipe) -> bool:
    """Get a build finished. False if the work that is there came from other data."""
    workshop.open()
    try:
        if workshop.finished:
            return True
        plan = workshop.agree_on(recipe.plan)
        if plan.probes != recipe.probes and not plan.probes.agree_with(recipe.records):
            return False
        recipe.records.begin_epoch(_BUILD_EPOCH)  # Sampling may have moved a stateful source on.
        with recipe.detour() if recipe.detour else nullcontext(recipe.records) as records:
            receipts = build_chunks(
                Job(records, workshop, plan, recipe.error_limit), recipe.workers
            )
        if receipts:
            assemble(workshop, recipe, plan, receipts)
    except (OSError, DamagedCacheError):
        if not workshop.finished:  # Whoever finishes first takes the workshop away.
            raise
    return True


def _built(directory: Directory, build: str, recipe: Recipe) -> MendingRecords | None:
    """Build and publish under this id. None if the id is taken by something that will not do."""
    lease, workshop = directory.lease(build), Workshop(directory, build)
    try:
        found = workshop.finished
        if not found and not _fill(workshop, recipe):
            return None
        try:
            manifest = directory.manifest(build)
            unchecked = found or manifest.plan.probes != recipe.probes
            if unchecked and recipe.objection(manifest):
                return None
            records = _opened(directory, manifest, directory.lease(build), recipe)
        except DamagedCacheError as error:
            if found and (error.chunk is None or isinstance(error, SourceChangedError)):
                return None
            raise
        try:
            publish(directory, records.manifest, recipe)
        except BaseException:
            records.close()
            raise
        return records
    finally:
        lease.release()
        if recipe.identity is None:  # Nobody could resume it.
            directory.collect(build)


def provide(directory: Directory, recipe: Recipe) -> MendingRecords:
    with reporting(directory.path):
        outcome = _reused(directory, recipe)
        if not isinstance(outcome, str):
            _log.info("%s: reusing the cache", directory.path)
            directory.collect_all(unfinished=False)
            return outcome
        _log.info("%s: building a cache, since %s", directory.path, outcome)
        directory.private.mkdir(parents=True, exist_ok=True)
        # Processes with equal recipes arrive at the same id, and so build together.
        build = digest(recipe.identity, bool(recipe.error_limit)) if recipe.identity else token()
        while not (records := _built(directory, build, recipe)):
            build = digest(build, recipe.probes.to_json())
        directory.collect_all(unfinished=True)
    return records
