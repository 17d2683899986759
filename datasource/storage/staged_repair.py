"""A cache in a slow folder that is read through a local copy, and still repairs itself."""

from __future__ import annotations

from typing import Any

from ..records import Records
from .locations import Location
from .published import read_published
from .remote import RemoteRecords
from .repair import MendingRecords
from .staging import Staging


class StagedMendingRecords(MendingRecords):
    """The build that `built` has open. It holds that by itself, so `built` may be closed."""

    def __init__(self, built: MendingRecords, source: Records, staging: Staging) -> None:
        lease = built.directory.lease(built.manifest.build)
        super().__init__(built.directory, built.manifest, lease, source)
        self._staging = staging
        self._stage()

    def _stage(self) -> None:
        published = read_published(Location.of(self.directory.path), self.manifest.build)
        self.inner = RemoteRecords(published, self._staging)

    def _mend(self, number: int) -> None:
        super()._mend(number)
        self._stage()

    def begin_epoch(self, epoch: int) -> None:
        """The slow folder's chunks are only looked at when the copy lacks a part of them."""
        self.check_open()
        self.inner.begin_epoch(epoch)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.inner.__reduce__()  # type: ignore[return-value]
