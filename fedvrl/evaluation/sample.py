"""Labelled rows to measure scores on, and their deciles and ROC curve.

A lead gives these figures to the coordinator, and a curve with a step for each row would spell out
the labels in the order of the scores. So the rows are cut by score into bands of at least
``min_group`` people, and all that is drawn is drawn from the same bands: no difference between two
of its points stands for fewer people.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.evaluation.quality import Decile
from fedvrl.learning.metrics import Estimate, or_ones
from fedvrl.learning.tasks import BINARY, Labels, Task
from fedvrl.tables.party import PartyTable

_MOST_BANDS = 100


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows with labels. Every figure is weighted, and every interval is clustered by person."""

    task: Task
    labels: Labels
    weights: Floats
    people: Int64s

    @classmethod
    def of(cls, task: Task, table: PartyTable) -> Self:
        assert table.labels is not None
        return cls(task, table.labels, or_ones(table.weights, len(table)), table.people)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Bools | Int64s) -> Self:
        return replace(
            self, labels=self.labels[rows], weights=self.weights[rows], people=self.people[rows]
        )

    @property
    def head_count(self) -> int:
        return len(np.unique(self.people))

    @property
    def effective_size(self) -> float:
        """How many people of equal weight would tell as much (Kish 1965)."""
        totals = np.bincount(np.unique(self.people, return_inverse=True)[1], self.weights)
        return float(totals.sum() ** 2 / (totals @ totals)) if len(self) else 0.0

    @property
    def cases(self) -> Bools:
        """The rows whose label is not the commonest one. Precision rests on these."""
        values, counts = np.unique(self.labels, return_counts=True)
        return np.asarray(self.labels != values[counts.argmax()])

    def mean(self, values: Floats | Bools) -> float:
        return float(np.average(values, weights=self.weights))

    def headline(self, scores: Floats) -> float:
        return self.task.headline(self.labels, scores, self.weights)

    def metrics(self, scores: Floats, *, lift: bool = True) -> dict[str, float]:
        """Empty if the labels differ too little. The ``lift`` is of only a tenth of the rows."""
        if not self.task.can_be_scored(self.labels):
            return {}
        found = self.task.metrics(self.labels, scores, self.weights)
        return {name: value for name, value in found.items() if lift or name != "lift_10"}

    def influences(self, scores: Floats) -> tuple[float, Floats]:
        return self.task.influences(self.labels, scores, self.weights)

    def gain(self, scores: Floats, baseline: Floats) -> Estimate:
        return self.task.gain(self.labels, scores, baseline, self.weights, self.people)


def bands(sample: LabelledRows, scores: Floats, min_group: int) -> Int64s:
    """Each row's band, from 0 for the highest predictions. Equal ones stay in one band."""
    predicted = sample.task.reliability(sample.labels, scores)[0]
    order = np.argsort(-predicted, kind="stable")
    ranked, people = -predicted[order], sample.people[order]
    passed = np.cumsum(sample.weights[order])
    marks = np.searchsorted(passed, passed[-1] * (np.arange(1, _MOST_BANDS) / _MOST_BANDS - 1e-12))
    edges = [0]
    for end in np.unique([*np.searchsorted(ranked, ranked[marks], "right"), len(order)]):
        if len(np.unique(people[edges[-1] : end])) >= min_group:
            edges.append(end)
    band = np.empty(len(order), dtype=np.int64)
    band[order] = np.searchsorted(edges[1:-1], np.arange(len(order)), "right")
    return band


def deciles(sample: LabelledRows, scores: Floats, band: Int64s) -> tuple[Decile, ...]:
    """Join whole bands into near tenths of the weight. A single band gives no deciles."""
    if not band.any():
        return ()
    passed = np.cumsum(np.bincount(band, sample.weights)) / sample.weights.sum()
    ends = np.unique(np.abs(passed - np.arange(1, 11)[:, None] / 10).argmin(axis=1))
    tenth = np.searchsorted(ends[:-1], band)
    positives, found = sample.weights * (sample.labels > 0), []
    for index in range(len(ends)):
        figures = group_figures(sample, scores, tenth == index)
        if sample.task is BINARY:
            figures["lift"] = positives[tenth == index].sum() / positives.sum() / figures["share"]
            figures["captured"] = positives[tenth <= index].sum() / positives.sum()
        found.append(Decile(**figures))
    return tuple(found)


def group_figures(sample: LabelledRows, scores: Floats, rows: Bools) -> dict[str, Any]:
    """The fields of a ``Group``."""
    group = sample.take(rows)
    predicted, observed = sample.task.reliability(group.labels, scores[rows])
    return {
        "rows": len(group),
        "effective_people": round(group.effective_size, 1),
        "share": sample.mean(rows),
        "predicted": group.mean(predicted),
        "observed": group.mean(observed),
    }


def roc_curve(sample: LabelledRows, band: Int64s) -> tuple[tuple[float, float], ...]:
    """(false, true) positive rates at the end of each band."""
    if not band.any():
        return ()
    false, true = (
        np.round(np.cumsum(np.bincount(band, side)) / side.sum(), 4).tolist()
        for side in (sample.weights * (sample.labels < 0), sample.weights * (sample.labels > 0))
    )
    return ((0.0, 0.0), *zip(false, true, strict=True))
