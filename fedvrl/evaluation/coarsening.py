"""Held-out figures that a lead can give to the coordinator.

A curve with a step for each row would spell out the labels in the order of the scores. So the
rows are cut into groups of at least ``least`` by score, and both curves are drawn from the same
groups: no difference between two of their points stands for fewer rows.
"""

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.evaluation.metrics import probability
from fedvrl.evaluation.quality import CALIBRATION_BINS, Quality

_MOST_GROUPS = 50


def coarsened(quality: Quality, labels: Integers, scores: Floats, least: int) -> Quality:
    """``quality`` with its curves drawn again from groups; with none, if there is one group."""
    order = np.argsort(scores, kind="stable")
    edges = _edges(scores[order], max(least, -(-len(scores) // _MOST_GROUPS)))
    if len(edges) < 3:
        return quality.model_copy(update={"roc": (), "calibration": ()})
    positives = np.append(0, np.cumsum(labels[order] > 0))
    expected = np.append(0, np.cumsum(probability(scores[order])))
    true = 1 - positives[edges] / positives[-1]
    false = 1 - (edges - positives[edges]) / (len(scores) - positives[-1])
    bins = edges[
        np.unique(np.linspace(0, len(edges) - 1, CALIBRATION_BINS + 1).round()).astype(int)
    ]
    rows = np.diff(bins)
    predicted, observed = (np.diff(total[bins]) / rows for total in (expected, positives))
    return quality.model_copy(
        update={
            "roc": tuple(zip(_rounded(false[::-1]), _rounded(true[::-1]), strict=True)),
            "calibration": tuple(
                zip(_rounded(predicted), _rounded(observed), rows.tolist(), strict=True)
            ),
        }
    )


def _edges(ordered: Floats, least: int) -> Int64s:
    """Where the groups start, and the last ends. Equal scores stay in one group."""
    edges = [0]
    while edges[-1] + least <= len(ordered):
        edges.append(int(np.searchsorted(ordered, ordered[edges[-1] + least - 1], "right")))
    return np.array([*edges[: max(1, len(edges) - 1)], len(ordered)], dtype=np.int64)


def _rounded(values: Floats) -> list[float]:
    return [round(float(value), 4) for value in values]
