"""How well scores separate labels of +-1, and how sure a difference is."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from fedvrl.arrays import Floats


@dataclass(frozen=True)
class Estimate:
    """A value that is close to normal over samples."""

    value: float
    standard_error: float

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        reach = NormalDist().inv_cdf((1 + level) / 2) * self.standard_error
        return self.value - reach, self.value + reach


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a positive outscores a negative. A tie counts half."""
    return float(_placements(labels, scores)[0].mean())


def auc_gain(labels: ArrayLike, scores: ArrayLike, baseline: ArrayLike) -> Estimate:
    """The AUC of ``scores`` less that of ``baseline`` on the same rows (DeLong et al. 1988)."""
    positives, negatives = (
        ours - theirs
        for ours, theirs in zip(
            _placements(labels, scores), _placements(labels, baseline), strict=True
        )
    )
    variance = sum(side.var(ddof=1) / len(side) for side in (positives, negatives))
    return Estimate(float(positives.mean()), float(np.sqrt(variance)))


def error_rate(labels: ArrayLike, log_odds: ArrayLike) -> float:
    return float(np.mean((np.asarray(log_odds) > 0) != (np.asarray(labels) > 0)))


def probability(log_odds: ArrayLike) -> Floats:
    return np.exp(-np.logaddexp(0.0, -np.asarray(log_odds, dtype=np.float64)))


def _placements(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """For each positive the share of negatives below it; for each negative, of positives above."""
    positive, values = np.asarray(labels) > 0, np.asarray(scores, dtype=np.float64)
    high, low = values[positive], values[~positive]
    return _share_below(high, low), 1 - _share_below(low, high)


def _share_below(values: Floats, others: Floats) -> Floats:
    ordered = np.sort(others)
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return ranks / (2 * len(ordered))
