"""A sweep's figures: the gains along each axis, and maps of the best method."""

from collections.abc import Collection, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import offset_copy

from fedvrl.methods import LINKED, method_named, names
from simulations.plotting import COLOURS, legend_below, panels, save
from simulations.sweeps.plan import AXES
from simulations.sweeps.summary import best_methods

_PALE = "Pale, with ?: the 95% interval of its lead over the next method is not above zero."
_TITLES = {
    "wrong_links": "wrong links: share of a partner's rows with somebody else's identifiers",
    "typos": "typos: share of identifier cells with an error",
    "overlap": "overlap: share of people in common",
    "shared_noise": "noise on the partners' shared columns",
    "label_noise": "noise on the partners' labels",
    "parties": "parties",
    "shared_columns": "shared columns",
    "epsilon": "epsilon",
}


def draw(table: pd.DataFrame, summary: pd.DataFrame, folder: Path) -> list[Path]:
    """Write the figures as PNG files, and remove those of an earlier, different grid.

    An axis that a figure does not show is held at its first value.
    """
    varied = [axis for axis in AXES if table[axis].nunique() > 1]
    figures = {f"gain_by_{axis}": _gains(table, summary, axis, varied) for axis in varied}
    figures["best_method"] = _map(table, varied)
    if crossing := _crossing(table, varied):
        figures["linkage_or_not"] = crossing
    for name in {"linkage_or_not", *(f"gain_by_{axis}" for axis in AXES)} - set(figures):
        (folder / f"{name}.png").unlink(missing_ok=True)
    return [save(figure, folder / f"{name}.png") for name, figure in figures.items()]


def _held(
    frame: pd.DataFrame, table: pd.DataFrame, axes: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    """The rows at the first value of each of ``axes``, and words that say so."""
    first = table.iloc[0][list(axes)]
    words = ", ".join(f"{axis} = {value:g}" for axis, value in first.items())
    return frame[frame[list(axes)].eq(first).all(axis=1)], words


def _gains(table: pd.DataFrame, summary: pd.DataFrame, axis: str, varied: list[str]) -> Figure:
    shown, held = _held(summary, table, [other for other in varied if other != axis])
    figure, (axes,) = panels(1, across=1)
    curves, colours = shown.sort_values(axis).groupby("method"), _colours(table)
    for place, (method, rows) in enumerate(curves):
        aside = (place - (len(curves) - 1) / 2) / 20  # inches, so that intervals do not overlap
        gain = rows["net_gain"].to_numpy()
        axes.update_datalim(rows[[axis, "net_gain_low"]].to_numpy())
        axes.update_datalim(rows[[axis, "net_gain_high"]].to_numpy())
        axes.errorbar(
            rows[axis],
            gain,
            np.abs(rows[["net_gain_low", "net_gain_high"]].to_numpy().T - gain),
            fmt="--" if method_named(str(method)).ideal else "o-",
            color=colours[str(method)],
            markersize=4,
            elinewidth=0.8,
            label=str(method),
            transform=offset_copy(axes.transData, figure, x=aside),
        )
    if axis == "epsilon":
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.margins(0.06)
    axes.autoscale_view()
    values = table[axis].unique()
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.set_title("Means with 95% intervals" + (f", at {held}" if held else ""), fontsize=10)
    legend_below(figure, _TITLES[axis], "Net gain: AUC as deployed, over the lead's best")
    return figure


def _map(table: pd.DataFrame, varied: list[str]) -> Figure:
    """Epsilon upward, and across it the first other axis that varies: linkage error first."""
    across, *others = [axis for axis in varied if axis != "epsilon"] or ["typos"]
    shown, held = _held(table, table, others)
    views: dict[str, list[str]] = {"Best method": []}
    ran = [method_named(name) for name in table["method"].unique()]
    exact = [method for method in ran if method.federated and not method.private]
    sums = [method.name for method in exact if method.linkage_free]
    if exact and any(method.private and method.linked for method in ran):
        views["If differential privacy is needed"] = [method.name for method in exact]
    elif sums and any(method.private for method in ran):
        views["If group sums need differential privacy"] = sums
    xs, ys = sorted(table[across].unique()), sorted(table["epsilon"].unique())
    colours = _colours(table)
    figure, places = panels(len(views), across=2)
    figure.set_size_inches(max(7, len(views) * (0.85 * len(xs) + 0.8)), 2.2 + 0.6 * len(ys))
    f1 = shown[shown["method"] == LINKED.name].groupby(across)["linkage_f1"].mean().dropna()
    ticks = [f"{x:g}" + (f"\nF1 {f1[x]:.2f}" if x in f1.index else "") for x in xs]
    for axes, (title, without) in zip(places, views.items(), strict=True):
        for cell in best_methods(shown, without).to_dict("records"):
            place = xs.index(cell[across]), ys.index(cell["epsilon"])
            best, gain = cell["best"], f"{cell['net_gain']:+.3f}"
            _tile(axes, place, best, colours.get(best, "grey"), gain, clear=cell["clear"])
        _label_tiles(axes, ticks, ys, title)
    tiles = "the net gain in AUC over the lead's best model"
    return _captioned(figure, held, across, "epsilon", tiles)


def _crossing(table: pd.DataFrame, varied: list[str]) -> Figure | None:
    """The best linked method against the best linkage-free one, if the sweep has both.

    Linkage error runs across and overlap upward, in a panel for each number of shared columns.
    """
    across = "typos" if "typos" in varied and "wrong_links" not in varied else "wrong_links"
    drawn = (across, "overlap", "shared_columns")
    shown, held = _held(table, table, [axis for axis in varied if axis not in drawn])
    sides = {
        "linked": names(lambda m: m.linked and not m.private),
        "linkage-free": names(lambda m: m.linkage_free and not m.private),
    }
    sided = [_best_runs(shown, own).assign(method=side) for side, own in sides.items()]
    if any(runs.empty for runs in sided):
        return None
    both, colours = pd.concat(sided), dict(zip(sides, COLOURS, strict=False))
    gains = both.fillna({"net_gain": 0.0}).groupby([*drawn, "method"])["net_gain"].mean()
    xs, ys, counts = (sorted(table[axis].unique()) for axis in drawn)
    figure, places = panels(len(counts), across=3)
    figure.set_size_inches(
        max(7, min(3, len(counts)) * (0.85 * len(xs) + 0.6)),
        1.6 + (0.7 * len(ys) + 0.6) * -(-len(counts) // 3),
    )
    for cell in best_methods(both, alone=False).to_dict("records"):
        x, y, count = (cell[axis] for axis in drawn)
        figures = "\n".join(f"{gains.get((x, y, count, side), 0):+z.3f}" for side in sides)
        place, best = (xs.index(x), ys.index(y)), cell["best"]
        axes = places[counts.index(count)]
        _tile(axes, place, best, colours[best], figures, clear=cell["clear"])
    for axes, count in zip(places, counts, strict=True):
        _label_tiles(axes, [f"{x:g}" for x in xs], ys, f"shared columns: {count}")
    tiles = (
        "the winner, then the net gain in AUC of the best linked method, then of the best "
        "linkage-free one"
    )
    return _captioned(figure, held, across, "overlap", tiles)


def _captioned(figure: Figure, held: str, across: str, upward: str, tiles: str) -> Figure:
    figure.suptitle(held, fontsize=10)
    figure.supylabel(upward, fontsize=10)
    figure.supxlabel(f"{_TITLES[across]}\n\nEach tile has {tiles}.\n{_PALE}", fontsize=9)
    return figure


def _best_runs(table: pd.DataFrame, methods: Collection[str]) -> pd.DataFrame:
    """In each condition, the runs of the one of ``methods`` with the largest mean net gain."""
    runs = table[table["method"].isin(methods)]
    means = runs["net_gain"].fillna(0.0).groupby([runs[key] for key in (*AXES, "method")])
    ranked = runs.assign(mean=means.transform("mean")).sort_values("mean", kind="stable")
    return ranked[ranked["method"] == ranked.groupby(list(AXES))["method"].transform("last")]


def _tile(
    axes: Axes, place: tuple[int, int], method: str, colour: str, gains: str, *, clear: bool
) -> None:
    x, y = place
    fill = to_rgba(colour, 0.65 if clear else 0.2)
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=fill, edgecolor="white"))
    axes.text(x, y, f"{method}{'' if clear else '?'}\n{gains}", ha="center", va="center", size=8)


def _label_tiles(axes: Axes, xs: Sequence[str], ys: Sequence[float], title: str) -> None:
    axes.set(xlim=(-0.5, len(xs) - 0.5), ylim=(-0.5, len(ys) - 0.5))
    axes.set_xticks(range(len(xs)), xs)
    axes.set_yticks(range(len(ys)), [f"{y:g}" for y in ys])
    axes.set_title(title, fontsize=10)


def _colours(table: pd.DataFrame) -> dict[str, str]:
    """The methods that train jointly get the palette's clearest colours."""
    order = sorted(table["method"].unique(), key=lambda name: not method_named(name).federated)
    return dict(zip(order, cycle(COLOURS)))
