"""An unfinished build's folder, which any number of processes fill together.

Nothing here depends on a lock. Each result is committed by renaming a folder into
place, which fails if another process was first. Claims only save duplicate work.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..columns import Column
from .chunks import Chunk
from .directory import Directory
from .locks import FileLock, try_lock
from .manifest import Plan
from .naming import token
from .writing import write_chunk

_RESULT = "result.json"


class Receipt(NamedTuple):
    """A finished chunk, and what was wrong with each record that it leaves out."""

    chunk: Chunk
    skipped: dict[int, str]


@dataclass(frozen=True)
class Workshop:
    directory: Directory
    build: str

    @property
    def path(self) -> Path:
        return self.directory.private / self.build

    @property
    def finished(self) -> bool:
        return self.directory.has_manifest(self.build)

    def open(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)

    def remove(self) -> None:
        self.directory.discard(self.build, self.path)

    def _result(self, name: str) -> Any:
        try:
            return json.loads((self.path / name / _RESULT).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:  # Results are not synced, so a power cut can leave an empty one.
            self.forget(name)
            return None

    def forget(self, name: object) -> None:
        self.directory.discard(self.build, self.path / str(name))

    def _commit(self, name: str, produce: Callable[[Path], Any]) -> None:
        attempt = self.path / f"{name}.{token()}"
        attempt.mkdir()
        try:
            (attempt / _RESULT).write_text(json.dumps(produce(attempt)), encoding="utf-8")
            try:
                attempt.rename(self.path / name)
            except OSError:
                if (self.path / name / _RESULT).exists():
                    return
                self.forget(name)  # A power cut left the folder without its result.
                attempt.rename(self.path / name)
        finally:
            shutil.rmtree(attempt, ignore_errors=True)

    def agree_on(self, propose: Callable[[], Plan]) -> Plan:
        """The plan of whoever came first."""
        while (data := self._result("plan")) is None:
            self._commit("plan", lambda _: propose().to_json())
        return Plan.from_json(data)

    def claim(self, number: int) -> FileLock | None:
        return try_lock(self.path / f"{number}.claim")

    def receipt(self, number: int) -> Receipt | None:
        if (data := self._result(str(number))) is None:
            return None
        return Receipt(Chunk.from_json(data["chunk"], {}), dict(data["skipped"]))

    def file_of(self, number: int, receipt: Receipt) -> Path:
        return self.path / str(number) / receipt.chunk.name

    def commit(
        self,
        number: int,
        plan: Plan,
        names: Sequence[str],
        read: tuple[Sequence[Column], dict[int, str]],
    ) -> None:
        def produce(folder: Path) -> Any:
            # A name of its own, so that a receipt can never be taken for another attempt's file.
            path, (columns, skipped) = folder / f"{token()}.part", read
            chunk = write_chunk(path, names, columns, plan.encoding, self.directory.durable)
            return {"chunk": chunk.to_json(), "skipped": list(skipped.items())}

        self._commit(str(number), produce)
