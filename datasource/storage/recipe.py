"""What a cache should hold, and how to cut that into chunks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..configuration import config
from ..hashing import digest
from ..probing import Probes
from ..records import EVERYTHING, SLAB_BYTES, Records, spread
from ..skipping import read_skipping
from .manifest import Manifest, Plan
from .runners import Workers
from .writing import Encoding

_BLOCKS_IN_A_WINDOW = 2048
_CHUNKS_TO_SHARE = 32  # A small cache still has enough chunks for threads and ranks to divide.
_FEWEST_RECORDS = 64
_SAMPLES = 8


@dataclass(frozen=True)
class Recipe:
    """`records` are in the order to store. `key` vouches for the data behind user code."""

    records: Records
    key: Any
    prefix: str
    suffix: str
    workers: Workers
    error_limit: int = 0
    reusable: bool = True
    compression: str | None = None
    detour: Callable[[], AbstractContextManager[Records]] | None = None
    """Gives the same records in a form that is quicker to build from."""

    @cached_property
    def identity(self) -> dict[str, Any] | None:
        """What must match for a cache to be reused. None if nothing vouches for the data."""
        records = self.records
        if not self.reusable or (records.opaque and self.key is None):
            return None
        return {
            "key": self.key,
            "size": records.size,
            "variables": digest(records.schema.identity()),
            "data or order": digest(records.identity()),
            "format": f"{self.suffix} with {self.compression}" if self.compression else self.suffix,
            "prefix": self.prefix,
        }

    @cached_property
    def probes(self) -> Probes:
        return Probes.of(self.records) if self.records.opaque else Probes({})

    def objection(self, manifest: Manifest) -> str | None:
        """Why a finished build cannot stand for these records."""
        if self.identity is None:
            return "user code without key= is always cached anew"
        if manifest.identity is None:
            return "the cache there was built without key="
        if changed := [
            fact for fact, now in self.identity.items() if manifest.identity.get(fact) != now
        ]:
            return f"its {' and '.join(changed)} changed"
        if len(manifest.skipped) > self.error_limit:
            return f"the cache there leaves out {len(manifest.skipped)} records"
        if not manifest.plan.probes.agree_with(self.records):
            return "the source now gives other values under the same key"
        return None

    def _record_bytes(self) -> int:
        if self.records.layout:
            return self.records.record_bytes
        sample = spread(self.records.size, _SAMPLES)
        columns, skipped = read_skipping(self.records, sample, EVERYTHING, _SAMPLES)
        return max(
            1, sum(column.nbytes for column in columns) // max(1, len(sample) - len(skipped))
        )

    def plan(self) -> Plan:
        record_bytes = self._record_bytes()
        block_bytes = min(
            config.value("block_size"), config.value("shuffle_window") // _BLOCKS_IN_A_WINDOW
        )
        block = max(1, block_bytes // record_bytes)
        # Finding a record's block is a plain division if chunks are whole numbers of blocks.
        if chunk := config.value("data_source_file_cache_size"):
            lengths = np.arange(min(block, chunk), block // 2, -1)
            block = int(next(iter(lengths[chunk % lengths == 0]), min(block, chunk)))
        else:
            shared = max(_FEWEST_RECORDS, -(-self.records.size // _CHUNKS_TO_SHARE))
            if self.records.resident:  # There is little work to divide, and each file costs a sync.
                shared = max(shared, SLAB_BYTES // record_bytes)
            chunk = max(1, min(shared, config.value("chunk_size") // record_bytes))
            block = min(block, chunk)
            chunk -= chunk % block
        return Plan(chunk, Encoding(self.suffix, block, self.compression), self.probes)
