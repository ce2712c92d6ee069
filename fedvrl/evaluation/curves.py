"""Deciles and the ROC curve, in a form that a lead can give to the coordinator.

A curve with a step for each row would spell out the labels in the order of the scores. So the
rows are cut by score into bands of at least ``least`` people, and all that is drawn is drawn from
the same bands: no difference between two of its points stands for fewer people.
"""

from typing import Any

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.evaluation.quality import Decile
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.tasks import BINARY

_MOST_BANDS = 100


def bands(sample: LabelledRows, scores: Floats, least: int) -> Int64s:
    """Each row's band, from 0 for the highest predictions. Equal ones stay in one band."""
    predicted = sample.task.reliability(sample.labels, scores)[0]
    order = np.argsort(-predicted, kind="stable")
    ranked, people = -predicted[order], sample.people[order]
    passed = np.cumsum(sample.weights[order])
    marks = np.searchsorted(passed, passed[-1] * (np.arange(1, _MOST_BANDS) / _MOST_BANDS - 1e-12))
    edges = [0]
    for end in np.unique([*np.searchsorted(ranked, ranked[marks], "right"), len(order)]):
        if len(np.unique(people[edges[-1] : end])) >= least:
            edges.append(end)
    band = np.empty(len(order), dtype=np.int64)
    band[order] = np.searchsorted(edges[1:-1], np.arange(len(order)), "right")
    return band


def deciles(sample: LabelledRows, scores: Floats, band: Int64s) -> tuple[Decile, ...]:
    """Whole bands, as near to tenths of the weight as they come. None if there is one band."""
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
