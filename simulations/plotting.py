"""The look that the laboratory's and the sweeps' figures share. No window is ever opened."""

import math
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedvrl.files import replacing

COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00",
    "#56B4E9", "#8C6D31", "#777777", "#000000",
)  # fmt: skip
"""Mostly Okabe and Ito's palette, which colour-blind readers can tell apart."""


def panels(count: int, across: int) -> tuple[Figure, list[Axes]]:
    """A figure with ``count`` panels, ``across`` to a row."""
    across = min(across, count)
    down = math.ceil(count / across)
    size = (max(7.0, 3.1 * across), max(3.2, 2.2 * down) + 1)
    figure = Figure(figsize=size, layout="constrained")
    places = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for axes in places:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return figure, places


def legend_below(figure: Figure, x: str, y: str) -> None:
    """Name the axes once for all panels, and put one legend under them."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.supylabel(y, fontsize=10)
    figure.legend(
        entries.values(),
        entries,
        title=x + "\n",
        title_fontsize=10,
        loc="outside lower center",
        ncols=5,
        frameon=False,
        fontsize=9,
        borderpad=0,
    )


def save(figure: Figure, path: Path) -> Path:
    with replacing(path) as stream:
        figure.savefig(stream, format="png", dpi=110)
    return path
