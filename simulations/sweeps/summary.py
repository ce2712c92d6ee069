"""What a sweep reports: means over the seeds, the best method, and the figures that show them."""

from collections.abc import Collection, Sequence
from itertools import cycle
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import offset_copy
from scipy import stats

from fedvrl.methods import LINKED, LOCAL, method_named, names
from simulations.plotting import COLOURS, legend_below, panels, save
from simulations.sweeps.plan import AXES

MEANS = ("net_gain", "auc", "error", "auc_deployed", "gain", "linkage_f1")

_TITLES = {
    "wrong_links": "wrong links: share of a partner's rows with somebody else's identifiers",
    "typos": "typos: share of identifier cells with an error",
    "overlap": "overlap: share of people in common",
    "shared_noise": "noise on the partners' shared columns",
    "label_noise": "noise on the partners' labels",
    "parties": "parties",
    "epsilon": "epsilon",
}


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each condition and method that ran, with 95% intervals for AUC and gains.

    The intervals are Student's, over the seeds. With one seed, a gain keeps that run's own
    paired interval over its held-out rows, and the AUC has none.
    """
    groups = table.dropna(subset="auc").groupby([*AXES, "method"], sort=False)
    summary = groups[list(MEANS)].mean()
    summary.insert(0, "seeds", groups.size())
    for figure in ("net_gain", "auc", "gain"):
        half = stats.t.ppf(0.975, summary["seeds"] - 1) * groups[figure].sem()
        summary[f"{figure}_low"] = summary[figure] - half
        summary[f"{figure}_high"] = summary[figure] + half
    summary[["auc_low", "auc_high"]] = summary[["auc_low", "auc_high"]].clip(0, 1)
    summary = summary.fillna(
        groups[["net_gain_low", "net_gain_high", "gain_low", "gain_high"]].first()
    )
    return summary.round(6).reset_index()


def best_methods(table: pd.DataFrame, without: Collection[str] = ()) -> pd.DataFrame:
    """For each condition, the method with the largest mean net gain, and its lead over the next.

    Where a method could not run, the lead would have been left with its own model: a gain of 0.
    That model competes too, even if the sweep does not list it.
    The lead is ``clear`` if its 95% interval, paired by seed, is above zero.
    """
    rows, without = [], [*without, *names(lambda method: method.ideal)]
    for condition, runs in table[~table["method"].isin(without)].groupby(list(AXES), sort=False):
        gains = runs.pivot(index="seed", columns="method", values="net_gain")
        gains = gains.dropna(axis=1, how="all").fillna(0.0)
        if gains.empty:
            continue
        rivals = [name for name in runs["rival"] if name] or [LOCAL.name]
        if (rival := mode(rivals)) not in gains:
            gains.insert(0, rival, 0.0)
        means = gains.mean().sort_values(ascending=False, kind="stable")
        row = dict(zip(AXES, condition, strict=True))
        row |= {"best": means.index[0], "net_gain": means.iloc[0], "next": ""}
        row["gain"] = runs.loc[runs["method"] == means.index[0], "gain"].fillna(0.0).mean()
        if len(means) > 1:
            lead = (gains[means.index[0]] - gains[means.index[1]]).to_numpy()
            half = stats.t.ppf(0.975, len(lead) - 1) * stats.sem(lead) if len(lead) > 1 else np.nan
            row |= {"next": means.index[1], "lead": lead.mean()}
            row |= {"lead_low": lead.mean() - half, "lead_high": lead.mean() + half}
        rows.append(row)
    columns = [*AXES, "best", "net_gain", "gain", "next", "lead", "lead_low", "lead_high"]
    best = pd.DataFrame(rows, columns=columns).round(6)
    return best.assign(clear=best["lead_low"] > 0)


def draw(table: pd.DataFrame, summary: pd.DataFrame, folder: Path) -> list[Path]:
    """Write the figures as PNG files, and remove those of an earlier, different grid.

    An axis that a figure does not show is held at its first value.
    """
    varied = [axis for axis in AXES if table[axis].nunique() > 1]
    figures = {f"gain_by_{axis}": _gains(table, summary, axis, varied) for axis in varied}
    figures["best_method"] = _map(table, varied)
    for axis in set(AXES) - set(varied):
        (folder / f"gain_by_{axis}.png").unlink(missing_ok=True)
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
            best = cell["best"]
            _tile(
                axes, place, best, colours.get(best, "grey"), cell["net_gain"], clear=cell["clear"]
            )
        axes.set(xlim=(-0.5, len(xs) - 0.5), ylim=(-0.5, len(ys) - 0.5))
        axes.set_xticks(range(len(xs)), ticks)
        axes.set_yticks(range(len(ys)), [f"{y:g}" for y in ys])
        axes.set_title(title, fontsize=10)
    figure.suptitle(held, fontsize=10)
    figure.supylabel("epsilon", fontsize=10)
    figure.supxlabel(
        f"{_TITLES[across]}\n\nEach tile has the net gain in AUC over the lead's best model.\n"
        "Pale, with ?: the 95% interval of its lead over the next method is not above zero.",
        fontsize=9,
    )
    return figure


def _tile(
    axes: Axes, place: tuple[int, int], method: str, colour: str, gain: float, *, clear: bool
) -> None:
    x, y = place
    fill = to_rgba(colour, 0.65 if clear else 0.2)
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=fill, edgecolor="white"))
    axes.text(
        x, y, f"{method}{'' if clear else '?'}\n{gain:+.3f}", ha="center", va="center", size=8
    )


def _colours(table: pd.DataFrame) -> dict[str, str]:
    """The methods that train jointly get the palette's clearest colours."""
    order = sorted(table["method"].unique(), key=lambda name: not method_named(name).federated)
    return dict(zip(order, cycle(COLOURS)))
