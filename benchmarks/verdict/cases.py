"""Partnerships made from public tables, and what scikit-learn's trees find each one worth."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from fedvrl.arrays import Bools, Floats
from fedvrl.study import Study

TABLES = {  # the label, its positive values, and the columns that are no features
    "adult": ("income", [">50K"], ["fnlwgt"]),
    "credit_default": ("default payment next month", [1], ["ID"]),
    "magic_gamma": ("class", ["h"], []),
    "phishing": ("Result", [-1], []),
    "firm_teacher_clave": ("forward_clave", [1], ["neutral", "reverse_clave", "incoherent"]),
    "page_blocks": ("class", [2, 3, 4, 5], []),
    "wine_quality_white": ("quality", [7, 8, 9], []),
}
METHODS = "local,local-trees,linked,linked-trees,rados"  # the default, without truth or bounds
KINDS = ("useful", "partial", "noise", "copies", "functions", "tiny", "rare", "dirty")

_OVERLAP = {"partial": 0.35, "tiny": 0.02}
_USUAL_OVERLAP = 0.85
_MOST_ROWS, _MOST_COLUMNS, _HELD_OUT, _RARE = 5200, 12, 0.48, 0.02


@dataclass(frozen=True)
class Case:
    """The whole table. Only the rows marked ``brought`` are in the study; ``training`` are some."""

    lead: pd.DataFrame
    partner: pd.DataFrame
    labels: Bools
    known: Bools
    brought: Bools
    training: Bools

    def study(self, seed: int) -> Study:
        """Linked on an exact key, with no truth, as real exports are."""
        first = self.lead.iloc[:, 0].rank(method="dense", pct=True)
        common = {
            "key": [f"k{row}" for row in range(len(self.labels))],
            "band": np.take(list("abcd"), np.minimum(4 * first.fillna(0), 3).astype(int)),
        }
        lead = self.lead.assign(**common, y=self.labels * 1, period=~self.training * 1)
        return Study(
            label="y",
            shared=["band"],
            basis="binned" if seed % 2 else "linear",
            holdout_from={"period": 1},
            seed=seed,
            linkage={"method": "exact", "identifiers": ["key"]},
            parties={
                "lead": {"data": lead[self.brought], "labels": True},
                "partner": {"data": self.partner.assign(**common)[self.brought & self.known]},
            },
        )

    def true_gain(self) -> float:
        """Trees on the true join, as deployed, over the lead's own: on every untrained row."""
        alone = self._trees(self.lead, self.training)
        joined = pd.concat([self.lead, self.partner], axis=1)
        deployed = np.where(self.known, self._trees(joined, self.training & self.known), alone)
        test = ~self.training
        ours, theirs = (roc_auc_score(self.labels[test], s[test]) for s in (deployed, alone))
        return float(ours - theirs)

    def _trees(self, frame: pd.DataFrame, rows: Bools) -> Floats:
        typed = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
        stopping = bool(self.labels[rows].sum() >= 20)
        trees = HistGradientBoostingClassifier(early_stopping=stopping, random_state=0)
        return np.asarray(trees.fit(typed[rows], self.labels[rows]).decision_function(typed))


def make_case(folder: Path, table: str, kind: str, seed: int) -> Case:
    """The lead's table follows from the seed alone, but for rare labels; its partner varies."""
    rng = np.random.default_rng([zlib.crc32(table.encode()), seed])
    features, labels = _table(folder, table)
    columns = list(rng.permutation(features.columns)[:_MOST_COLUMNS])
    cut = rng.integers(len(columns) // 3, 2 * len(columns) // 3 + 1)
    lead = features[columns[:cut]]
    chance = (
        np.where(labels, _RARE * (~labels).sum() / labels.sum(), 1.0) if kind == "rare" else 1.0
    )
    able = rng.permutation(np.flatnonzero(rng.random(len(labels)) < chance))
    brought = np.isin(np.arange(len(labels)), able[: min(_MOST_ROWS, int(0.7 * len(able)))])
    known = rng.random(len(labels)) < _OVERLAP.get(kind, _USUAL_OVERLAP)
    training = brought & (rng.random(len(labels)) >= _HELD_OUT)
    partner = _partner(kind, lead, features[columns[cut:]], rng).add_prefix("their ")
    return Case(lead, partner, labels, known, brought, training)


def _partner(
    kind: str, lead: pd.DataFrame, real: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    if kind == "noise":
        return real.iloc[rng.permutation(len(real))].reset_index(drop=True)
    if kind == "copies":
        return lead
    if kind == "functions":
        ranks = lead.rank(method="dense", pct=True).to_numpy() * 2 - 1
        made = np.hstack([ranks**2, ranks * np.roll(ranks, 1, axis=1), np.sin(3 * ranks)])
        return pd.DataFrame(made[:, rng.permutation(made.shape[1])[:8]].round(4))
    if kind == "dirty":
        real = real.copy()
        for turn, (name, column) in enumerate(real.select_dtypes("number").items()):
            spoiled, share = [(999_999_999, 0.01), (column * 100, 0.01), (-9, 0.1)][turn % 3]
            column = column.astype(float).mask(rng.random(len(real)) < share, spoiled)
            real[name] = column.mask(rng.random(len(real)) < 0.05)
    return real


@cache
def _table(folder: Path, name: str) -> tuple[pd.DataFrame, Bools]:
    label, positive, unused = TABLES[name]
    frame = pd.read_csv(folder / "uci" / f"{name}.csv.gz")
    return frame.drop(columns=[label, *unused]), frame[label].isin(positive).to_numpy()
