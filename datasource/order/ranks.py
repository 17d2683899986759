"""Who gets which part of an epoch."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..errors import ArgumentError, whole_number
from .index import Range

Deal = Literal["exact", "interleaved", "equal", "floor"]
"""`exact` and `interleaved` give out each record once. The others are nnabla's equal blocks."""

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    # Unlike SLURM_NTASKS, this is not set for the single process of an sbatch script.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def launched_as() -> tuple[int, int]:
    """This process's rank and the world size, from torch.distributed or the launcher."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for names in _LAUNCHERS:
        rank, world = (os.environ.get(name, "").strip() for name in names)
        if rank and world:
            if not (rank.isdecimal() and world.isdecimal() and int(rank) < int(world)):
                raise ArgumentError(f"{names[0]}={rank} and {names[1]}={world} do not name a rank")
            return int(rank), int(world)
    return 0, 1


class Peers(NamedTuple):
    """This rank among the others, and the fewest and most records that any has in an epoch."""

    rank: int
    world: int
    fewest: int
    most: int


@dataclass(frozen=True)
class Share:
    """One rank's part of any order."""

    rank: int = 0
    world: int = 1
    deal: Deal = "exact"

    def __post_init__(self) -> None:
        if whole_number("rank", self.rank) >= whole_number("world_size", self.world, 1):
            raise ArgumentError(f"rank {self.rank} is not below the world size {self.world}")

    @property
    def blocks(self) -> int:
        """Into how many contiguous blocks the order is cut."""
        return 1 if self.deal == "interleaved" else self.world

    def positions(self, total: int) -> Range:
        each, extra = divmod(total, self.world)
        if self.deal == "interleaved":
            return Range(self.rank, total, self.world)
        if self.deal == "exact":
            start = self.rank * each + min(self.rank, extra)
            return Range(start, start + each + (self.rank < extra))
        size = self.peers(total).most
        start = min(self.rank * size, total - size)
        return Range(start, start + size)

    def peers(self, total: int) -> Peers:
        floor, ceiling = total // self.world, -(-total // self.world)
        fewest = ceiling if self.deal == "equal" else floor
        return Peers(self.rank, self.world, fewest, floor if self.deal == "floor" else ceiling)
