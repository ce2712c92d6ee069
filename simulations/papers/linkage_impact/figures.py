"""The figures of a reproduction: margins and immunity, errors against xi and T, and agreement."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simulations.papers.linkage_impact.experiment import LABEL_NOISE, MARGIN_EDGES
from simulations.papers.linkage_impact.findings import Row
from simulations.plotting import COLOURS, legend_below, panels, save

_CURVES = {"greedy": "GreedyRL", "knn5": "learned labels, k = 5", "true_labels": "known labels"}


def draw(rows: Sequence[Row], folder: Path) -> list[Path]:
    """Write the figures as PNG files. Those with a panel for each domain show the most noise."""
    most = max(row.p for row in rows)
    noisiest = [row for row in rows if row.p == most]
    figures = {
        "margins": _by_domain(
            noisiest, _margins,
            "margin under the ideal model, as a share of the largest (a dot: no errors above it)",
            "share of the training errors at this margin or above",
        ),
        "swaps": _by_domain(
            noisiest, lambda axes, row: _dials(axes, row, row.swaps), "swaps T", "error %"
        ),
        "xi": _by_domain(noisiest, lambda axes, row: _dials(axes, row, row.xi), "xi", "error %"),
    }  # fmt: skip
    if any(row.published for row in rows):
        figures["agreement"] = _agreement(rows)
    return [save(figure, folder / f"{name}.png") for name, figure in figures.items()]


def _by_domain(rows: Sequence[Row], plot: Callable[[Axes, Row], None], x: str, y: str) -> Figure:
    figure, places = panels(len(rows), across=math.ceil(math.sqrt(len(rows))))
    for axes, row in zip(places, rows, strict=True):
        plot(axes, row)
        axes.set_title(f"{row.domain}, p = {row.p:g}")
    legend_below(figure, x, y)
    return figure


def _margins(axes: Axes, row: Row) -> None:
    """The paper's Figure 4. A dot marks the margin above which no fold has an error."""
    counts = np.array(row.rows_by_margin)
    axes.stairs(counts / counts.max(), MARGIN_EDGES, fill=True, color="0.85", label="all rows")
    widths = (3.6, 1.6, 1.6)  # the first two curves often coincide
    for (name, label), colour, width in zip(_CURVES.items(), COLOURS, widths, strict=False):
        above = np.append(np.cumsum(row.errors_by_margin[name][::-1])[::-1], 0)
        axes.plot(MARGIN_EDGES, above / max(above[0], 1), color=colour, lw=width, label=label)
        immune = MARGIN_EDGES[np.argmax(above == 0)]
        axes.plot(immune, 0, "o", color=colour, markersize=3 + 1.6 * width, clip_on=False)
    axes.axvline(0, color="0.5", linewidth=0.6)
    axes.set_xlim(MARGIN_EDGES[np.argmax(counts > 0)], 1)


def _dials(axes: Axes, row: Row, dial: dict[str, float]) -> None:
    """The paper's Figure 5: known labels, with larger discs for more noise on them."""
    x, sizes = [dial[name] for name in LABEL_NOISE], [12 + 700 * p for p in LABEL_NOISE.values()]
    series = {"test": row.errors, "training (larger discs: noisier labels)": row.training_errors}
    for (label, errors), colour in zip(series.items(), COLOURS, strict=False):
        y = [errors[name] for name in LABEL_NOISE]
        axes.scatter(x, y, sizes, color=colour, alpha=0.6, linewidths=0, label=label)
    axes.locator_params(nbins=4)
    axes.ticklabel_format(useOffset=False)
    axes.margins(0.12)


def _agreement(rows: Sequence[Row]) -> Figure:
    figure, places = panels(3, across=3)
    titles = {"ideal": "ideal linkage", "greedy": "GreedyRL", "true_labels": "known labels"}
    for axes, (name, title) in zip(places, titles.items(), strict=True):
        points = [
            (row.published[name], row.errors[name], row.standard_errors[name])
            for row in rows
            if row.published
        ]
        theirs, ours, error = np.transpose(points)
        axes.axline((0, 0), slope=1, color="0.6", linewidth=0.8, label="equal")
        axes.errorbar(
            theirs, ours, error, fmt=".", color=COLOURS[0], elinewidth=0.6,
            label="a domain at a noise level, with its standard error",
        )  # fmt: skip
        axes.set_title(title)
    legend_below(figure, "published test error %", "test error % here")
    return figure
