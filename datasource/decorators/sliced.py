"""Part of a source: a fixed range of it, or one rank's share of each epoch."""

from __future__ import annotations

from typing import Any

from ..errors import ArgumentError, whole_number
from ..order.epochs import RankOrder
from ..order.ranks import Share, launched_as
from ..records import Wrapped
from ..sources.adapting import view_of
from ..sources.library import LibrarySource
from ..sources.view import View


def _ranged(view: View, slice_start: int | None, slice_end: int | None) -> View:
    size, peers = view.order.size, view.order.peers
    start = 0 if slice_start is None else whole_number("slice_start", slice_start)
    end = size if slice_end is None else whole_number("slice_end", slice_end)
    if not start <= end <= size:
        raise ArgumentError(f"a source of {size} records has no slice from {start} to {end}")
    # Below a rank slice, an open end differs between ranks, which must still take equal steps.
    fewest, most = (peers.fewest, peers.most) if slice_end is None else (end, end)
    peers = peers._replace(fewest=max(0, fewest - start), most=most - start)
    return view.narrowed(view.order.pinned.cut(start, end), peers)


class SlicedDataSource(LibrarySource):
    """Records `slice_start` up to `slice_end` of the source's pinned order.

    Its members never change. It reshuffles them each epoch if it or its source shuffles.
    """

    def __init__(
        self,
        data_source: Any,
        shuffle: bool = False,
        rng: Any = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        view = view_of(data_source)
        self._data_source = data_source
        if view.order.draws and slice_start is None and slice_end is None:
            sliced, shuffles = View(Wrapped(view.records), view.order), view.order.shuffle
        else:
            sliced, shuffles = _ranged(view, slice_start, slice_end), view.order.shuffles
        super().__init__(sliced, shuffle or shuffles, rng, seed)

    @staticmethod
    def for_rank(
        source: Any,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        shuffle: bool = False,
        rng: Any = None,
        seed: int | None = None,
        interleave: bool = False,
    ) -> RankSlice:
        """One rank's share of each epoch. Over all ranks, every record comes exactly once.

        Without `rank` and `world_size`, they come from torch.distributed or the launcher.
        With `interleave`, each step's global batch is the same for any world size.
        """
        if rank is None and world_size is None:
            rank, world_size = launched_as()
        elif rank is None or world_size is None:
            raise ArgumentError("give both rank and world_size, or neither")
        share = Share(rank, world_size, "interleaved" if interleave else "exact")
        return RankSlice(source, share, shuffle, rng, seed)


class RankSlice(SlicedDataSource):
    """What `for_rank` and `DataIterator.slice` make."""

    def __init__(
        self, source: Any, share: Share, shuffle: bool, rng: Any, seed: int | None
    ) -> None:
        view = view_of(source)
        windows = view.records.layout.windows if view.records.layout else 1
        order = RankOrder(whole=view.order, share=share, windows=windows, **view.order.seeds)
        self._data_source, self.__share = source, share
        own = View(Wrapped(view.records), order)
        LibrarySource.__init__(self, own, shuffle or view.order.shuffle, rng, seed)

    @property
    def rank(self) -> int:
        return self.__share.rank

    @property
    def world_size(self) -> int:
        return self.__share.world

    def _datasource_details(self) -> list[str]:
        return [f"rank {self.rank} of {self.world_size}", *super()._datasource_details()]
