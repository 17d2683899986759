"""The weighter's picture."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from ..errors import DataSourceError
from ..memory import Array
from ..storage.extras import optional

_LINES = ["solid", "dashed", "dotted", "dashdot"]  # Classes that agree must all stay visible.
_WIDE_RANGE = 30


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib would take it for mathematics.


def _panel(panel: Any, label: str, edges: Array, counts: Array) -> list[Any]:
    totals = np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    densities = counts / totals / np.diff(edges)
    lines = [
        panel.stairs(own, edges, baseline=None, linestyle=line, linewidth=2)
        for own, line in zip(densities, cycle(_LINES))
    ]
    if edges[0] > 0 and edges[-1] > _WIDE_RANGE * edges[0]:
        panel.set_xscale("log")
    if densities.max() > _WIDE_RANGE * densities[densities > 0].min():
        panel.set_yscale("log", nonpositive="mask")
    panel.set(xlabel=_plain(label), ylabel="density")
    return lines


def distributions(
    axes: Sequence[tuple[str, Array]],
    names: Sequence[str],
    before: Array,
    after: Array,
    path: str | os.PathLike[str] | None,
) -> Any:
    """Each class's density along both axes. It needs no display, and leaves pyplot alone."""
    figure = optional("matplotlib.figure", "plot").Figure(figsize=(11, 7), layout="constrained")
    for panels, axis, other in zip(figure.subplots(2, 2, sharey="row"), axes, (2, 1), strict=True):
        for panel, counts, title in zip(panels, (before, after), ("Before", "After"), strict=True):
            lines = _panel(panel, *axis, counts.sum(axis=other))
            panel.set_title(f"{title} weighting")
        if panels[0].get_yscale() == "linear":
            panels[0].set_ylim(bottom=0)
    labels = [
        _plain(f"{name}: {old.sum():,} records, total weight {new.sum():,.0f}")
        for name, old, new in zip(names, before, after, strict=True)
    ]
    figure.legend(lines, labels, loc="outside lower center", ncols=min(3, len(names)))
    if path is not None:
        try:
            figure.savefig(path)
        except (OSError, ValueError) as error:
            raise DataSourceError(f"{os.fspath(path)} cannot be written: {error}") from error
    return figure
