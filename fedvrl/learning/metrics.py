"""How well scores predict labels, and how sure a difference is. Yes/no labels are +-1.

An *influence* is a row's first-order share in a metric's sampling error. Those of two models on
the same rows subtract, and those of one person's rows add, which gives a paired, clustered
interval for any metric.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fedvrl.arrays import Floats, Integers

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """A value that is close to normal over samples.

    ``effective`` is the number of equally influential people that would make the standard error
    as steady (Satterthwaite 1946). It is small where a few people decide the value.
    """

    value: float
    standard_error: float
    effective: float = 0.0

    @classmethod
    def of(cls, value: float, influences: Floats, people: Integers | None = None) -> Self:
        """With the cluster-robust (sandwich) standard error: a person's rows count as one draw."""
        if people is not None:
            person = np.unique(people, return_inverse=True)[1]
            influences = np.bincount(person, influences).astype(np.float64)
        variance = float(influences @ influences)
        if variance < 1e-24:
            return cls(value, 0.0)
        return cls(value, variance**0.5, float(1 / np.sum((influences**2 / variance) ** 2)))

    def interval(self) -> tuple[float, float]:
        reach = Z_95 * self.standard_error
        return self.value - reach, self.value + reach


def auc(labels: ArrayLike, scores: ArrayLike, weights: Floats | None = None) -> float:
    """The chance that a positive outscores a negative. A tie counts half."""
    return auc_influences(labels, scores, weights)[0]


def auc_influences(
    labels: ArrayLike, scores: ArrayLike, weights: Floats | None = None
) -> tuple[float, Floats]:
    """The AUC and its influences (DeLong et al. 1988; for clusters, Obuchowski 1997)."""
    positive = np.asarray(labels) > 0
    weights = or_ones(weights, len(positive))
    places, high, low = _by_score(labels, scores, weights)
    shares = weights / np.where(positive, weights[positive].sum(), weights[~positive].sum())
    lower = np.cumsum(low) - low / 2
    area = float(np.minimum(high @ lower / (high.sum() * low.sum()), 1.0))  # one rounding
    below, above = lower / low.sum(), 1 - (np.cumsum(high) - high / 2) / high.sum()
    rows = np.where(positive, positive.sum(), (~positive).sum())
    placements = np.where(positive, below[places], above[places])
    centre = np.where(rows > 1, area, 0.5)  # a class of one row would seem to have no variance
    return area, shares * (placements - centre) * np.sqrt(rows / np.maximum(rows - 1, 1))


def ks(labels: ArrayLike, scores: ArrayLike, weights: Floats | None = None) -> float:
    """The Kolmogorov-Smirnov distance between the two classes' scores."""
    _, high, low = _by_score(labels, scores, weights)
    return float(np.abs(np.cumsum(high / high.sum() - low / low.sum())).max())


def average_precision(labels: ArrayLike, scores: ArrayLike, weights: Floats | None = None) -> float:
    """The area under the precision-recall curve, taken in steps."""
    rows, found = _from_the_top(labels, scores, weights)
    return float(np.diff(found) @ (found[1:] / rows[1:]) / found[-1])


def lift(
    labels: ArrayLike, scores: ArrayLike, share: float, weights: Floats | None = None
) -> float:
    """The positive rate in the top ``share`` over that in all. A tie at the cut is shared out."""
    rows, found = _from_the_top(labels, scores, weights)
    return float(np.interp(share * rows[-1], rows, found) / found[-1] / share)


def r2_influences(
    labels: Floats, scores: Floats, weights: Floats | None = None
) -> tuple[float, Floats]:
    """R² and its influences, by the delta method on the ratio of two sums of squares."""
    weights = or_ones(weights, len(labels))
    errors = weights * (labels - scores) ** 2
    spread = weights * (labels - np.average(labels, weights=weights)) ** 2
    left = float(errors.sum() / spread.sum())
    unbiased = np.sqrt(len(labels) / max(len(labels) - 1, 1))
    return 1 - left, unbiased * (left * spread - errors) / spread.sum()


def error_rate(labels: ArrayLike, log_odds: ArrayLike, weights: Floats | None = None) -> float:
    wrong = (np.asarray(log_odds) > 0) != (np.asarray(labels) > 0)
    return float(np.average(wrong, weights=weights))


def probability(log_odds: ArrayLike) -> Floats:
    return np.exp(-np.logaddexp(0.0, -np.asarray(log_odds, dtype=np.float64)))


def or_ones(weights: Floats | None, rows: int) -> Floats:
    return np.ones(rows) if weights is None else weights


def _by_score(
    labels: ArrayLike, scores: ArrayLike, weights: Floats | None
) -> tuple[Integers, Floats, Floats]:
    """Each row's place among the distinct scores; the positives' and negatives' weight at each."""
    places = np.unique(np.asarray(scores, dtype=np.float64), return_inverse=True)[1]
    weights, positive = or_ones(weights, len(places)), np.asarray(labels) > 0
    high, low = (np.bincount(places, weights * s).astype(float) for s in (positive, ~positive))
    return places, high, low


def _from_the_top(labels: ArrayLike, scores: ArrayLike, weights: Floats | None) -> Floats:
    """The weight of all rows, and of the positives, down to each distinct score; from zero."""
    _, high, low = _by_score(labels, scores, weights)
    return np.cumsum([np.append(0.0, each[::-1]) for each in (high + low, high)], axis=1)
