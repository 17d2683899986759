"""The manifest: everything about a build that nnabla's files do not say."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..errors import DamagedCacheError, DataSourceError, DataSourceWithFileCacheError, describe
from ..hashing import checksum
from ..probing import Probes
from ..schema import Schema
from .chunks import Chunk
from .codecs import CODECS
from .index import Rows
from .naming import build_of
from .writing import Encoding

FORMAT = 1

_VERSION = re.compile(rb'\{\s*"format"\s*:\s*(\d{1,9})\s*[,}]')
ATTACHMENTS = ("original.csv", "order.csv")


def _envelope(body: bytes) -> bytes:
    return b'{"format": %d, "checksum": "%016x", "cache": ' % (FORMAT, checksum(body))


@dataclass(frozen=True)
class Plan:
    """What all builders of a cache must agree on before the first chunk is written."""

    chunk_records: int
    encoding: Encoding
    probes: Probes

    def to_json(self) -> Any:
        encoding, probes = asdict(self.encoding), self.probes.to_json()
        return {"chunk_records": self.chunk_records, "encoding": encoding, "probes": probes}

    @classmethod
    def from_json(cls, data: Any) -> Plan:
        encoding = Encoding(**data["encoding"])
        if not all(
            type(n) is int and n > 0 for n in (data["chunk_records"], encoding.block_records)
        ):
            raise ValueError("chunks and blocks must hold records")
        if (
            encoding.compression is not None
            and CODECS[encoding.compression].suffix != encoding.suffix
        ):
            raise ValueError("the compression does not go with the format")
        return cls(data["chunk_records"], encoding, Probes.from_json(data["probes"]))


@dataclass(frozen=True)
class Manifest:
    """`identity` is None if the cache is never reused. `skipped` goes by pinned position."""

    build: str
    identity: dict[str, Any] | None
    plan: Plan
    schema: Schema
    chunks: Sequence[Chunk]
    skipped: dict[int, str]
    attachments: Sequence[str]

    @property
    def rows(self) -> Rows:
        return [(chunk.name, chunk.count) for chunk in self.chunks]

    def to_bytes(self) -> bytes:
        cache = {
            "build": self.build,
            "identity": self.identity,
            "plan": self.plan.to_json(),
            "schema": self.schema.to_json(),
            "skipped": list(self.skipped.items()),
            "attachments": self.attachments,
            "chunks": [chunk.to_json() for chunk in self.chunks],
        }
        body = json.dumps(cache, separators=(",", ":")).encode()
        return _envelope(body) + body + b"}\n"

    @classmethod
    def parse(cls, data: bytes, path: object, build: str) -> Manifest:
        if (version := _VERSION.match(data)) and int(version[1]) > FORMAT:
            raise DataSourceWithFileCacheError(
                f"{path}: it claims format version {int(version[1])}, which is newer than "
                f"the version {FORMAT} that this release reads; upgrade datasource"
            )
        body = data[len(_envelope(b"")) : -2]
        if not (data.startswith(_envelope(body)) and data.endswith(b"}\n")):
            raise DamagedCacheError(path, "it does not match its checksum")
        try:
            manifest = cls._from_json(json.loads(body))
            manifest._check(build)
        except _MALFORMED as error:
            raise DamagedCacheError(path, f"it is malformed ({describe(error)})") from error
        return manifest

    @classmethod
    def _from_json(cls, data: Any) -> Manifest:
        dtypes: dict[str, np.dtype[Any]] = {}
        return cls(
            data["build"],
            None if data["identity"] is None else dict(data["identity"]),
            Plan.from_json(data["plan"]),
            Schema.from_json(data["schema"]),
            [Chunk.from_json(chunk, dtypes) for chunk in data["chunks"]],
            {int(position): str(problem) for position, problem in data["skipped"]},
            list(data["attachments"]),
        )

    def _check(self, build: str) -> None:
        if self.build != build or not self.chunks or not set(self.attachments) <= set(ATTACHMENTS):
            raise ValueError("it describes other files")
        for chunk in self.chunks:
            if build_of(chunk.name) != build or (chunk.count and not chunk.variables):
                raise ValueError(f"{chunk.name!r} is not one of its chunks")
            chunk.check(self.plan.encoding.block_records)
            for variable, stored in zip(self.schema.variables, chunk.variables, strict=True):
                if not variable.matches(stored.variable(variable.name)):
                    raise ValueError(f"{chunk.name} disagrees on variable {variable.name!r}")


_MALFORMED = (
    ArithmeticError,
    AttributeError,
    DataSourceError,
    LookupError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)
