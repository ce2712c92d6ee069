"""What a sweep reports: means over the seeds, and the best method."""

from collections.abc import Collection
from statistics import mode

import numpy as np
import pandas as pd
from scipy import stats

from fedvrl.methods import LOCAL, names
from simulations.sweeps.plan import AXES

MEANS = ("net_gain", "auc", "error", "auc_deployed", "gain", "linkage_f1")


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


def best_methods(
    table: pd.DataFrame, without: Collection[str] = (), *, alone: bool = True
) -> pd.DataFrame:
    """For each condition, the method with the largest mean net gain, and its lead over the next.

    Where a method could not run, the lead would have been left with its own model: a gain of 0.
    With ``alone`` that model competes too, even if the sweep does not list it.
    The lead is ``clear`` if its 95% interval, paired by seed, is above zero.
    """
    rows, without = [], [*without, *names(lambda method: method.ideal)]
    for condition, runs in table[~table["method"].isin(without)].groupby(list(AXES), sort=False):
        gains = runs.pivot(index="seed", columns="method", values="net_gain")
        gains = gains.dropna(axis=1, how="all").fillna(0.0)
        if gains.empty:
            continue
        rivals = [name for name in runs["rival"] if name] or [LOCAL.name]
        if alone and (rival := mode(rivals)) not in gains:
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
