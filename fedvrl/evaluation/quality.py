"""One method's scores on the held-out rows, summed up."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fedvrl.arrays import Bools, Floats, Integers
from fedvrl.evaluation.metrics import Estimate, error_rate
from fedvrl.learning.tasks import BINARY

LEAST_OF_A_CLASS = 2
"""An AUC's variance needs this many rows of each class."""

_ROC_POINTS = 100
CALIBRATION_BINS = 10


class Figures(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Gain(Figures):
    """A difference in AUC on the same rows, with its 95% interval."""

    auc: float
    low: float
    high: float
    standard_error: float

    @classmethod
    def between(cls, labels: Integers, scores: Floats, baseline: Floats) -> Self:
        gain = BINARY.gain(labels, scores, baseline)
        low, high = gain.interval()
        return cls(auc=gain.value, low=low, high=high, standard_error=gain.standard_error)

    def interval(self, level: float) -> tuple[float, float]:
        return Estimate(self.auc, self.standard_error).interval(level)


class Details(Figures):
    """What may be known of a model's quality beyond its AUC.

    The deployed figures are on all the lead's held-out rows, with the local model serving
    those that the real linkage does not join. ``contributions`` is the AUC lost when a party's
    share of the score is left out. ``roc`` holds (false, true) positive rates, and
    ``calibration`` holds (mean probability, positive share, rows) for bins of equal size.
    """

    auc_deployed: float | None = None
    gain_deployed: Gain | None = None
    contributions: dict[str, float] = {}
    roc: tuple[tuple[float, float], ...] = ()
    calibration: tuple[tuple[float, float, int], ...] = ()


class Quality(Details):
    """Measured on the held-out rows that every party has. ``gain`` is over the lead alone."""

    auc: float
    error: float
    gain: Gain
    mean_probability: float


def can_be_scored(labels: Integers) -> bool:
    return bool(min((labels > 0).sum(), (labels < 0).sum()) >= LEAST_OF_A_CLASS)


def assess(
    labels: Integers,
    local: Floats,
    scored: Bools,
    scores: Floats,
    *,
    deployed: Floats | None = None,
    parts: Mapping[str, Floats] | None = None,
) -> Quality:
    """``labels``, ``local`` and ``deployed`` cover all the held-out rows; ``scores`` and
    ``parts`` cover those marked ``scored``. All scores are log-odds.
    """
    truth, area = labels[scored], BINARY.headline(labels[scored], scores)
    return Quality(
        auc=area,
        error=error_rate(truth, scores),
        auc_deployed=None if deployed is None else BINARY.headline(labels, deployed),
        gain=Gain.between(truth, scores, local[scored]),
        gain_deployed=None if deployed is None else Gain.between(labels, deployed, local),
        mean_probability=float(BINARY.expected(scores).mean()),
        contributions={
            name: area - BINARY.headline(truth, _sum_without(name, parts or {}))
            for name in parts or {}
        },
        roc=roc_curve(truth, scores),
        calibration=_calibration(truth, scores),
    )


def roc_curve(labels: Integers, scores: Floats) -> tuple[tuple[float, float], ...]:
    """(false, true) positive rates at about a hundred evenly spaced ranks."""
    cuts = np.unique(np.quantile(scores, np.linspace(0, 1, _ROC_POINTS + 1), method="lower"))[::-1]
    false, true = (
        np.round(1 - np.searchsorted(np.sort(side), cuts) / len(side), 4).tolist()
        for side in (scores[labels < 0], scores[labels > 0])
    )
    return ((0.0, 0.0), *zip(false, true, strict=True))


def _sum_without(name: str, parts: Mapping[str, Floats]) -> Floats:
    return np.asarray(np.sum([part for other, part in parts.items() if other != name], axis=0))


def _calibration(labels: Integers, scores: Floats) -> tuple[tuple[float, float, int], ...]:
    edges = np.quantile(scores, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])
    bins, predicted = np.searchsorted(edges, scores), BINARY.expected(scores)
    return tuple(
        (
            round(float(predicted[rows].mean()), 4),
            round(float((labels[rows] > 0).mean()), 4),
            int(rows.sum()),
        )
        for rows in (bins == index for index in np.unique(bins))
    )
