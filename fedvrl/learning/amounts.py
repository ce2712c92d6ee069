"""Numeric labels such as costs and counts: totals that stay right, and no negative prediction.

A linear score fits the label's mean, and dips below zero where the risk is low. Cutting it off
there would raise the total. So it passes through a softplus, which is fitted to keep the total.
"""

from typing import Self

import numpy as np
from pydantic import Field

from fedvrl.arrays import Floats
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_FAR_FROM_ZERO = 0.2  # a score's deviation over its mean, under which nothing needs bending
_WIDTH = 0.6  # of the softplus, in the score's deviations
_WIDENING, _MOST_WIDER = 15, 2.5  # times the score's mean part below zero; and in its means
_OWN_POINTS, _REST_POINTS = 400, 100


def is_amount(lead: PartyTable) -> bool:
    """Whether the label is a number that is never negative, such as a cost or a count."""
    return lead.classes is None and lead.labels is not None and not (lead.labels < 0).any()


def declared_amount(study: Study) -> bool:
    """As ``is_amount``, by the label's public bounds."""
    label = study.column(study.label) if study.task == "regression" else None
    return bool(label and label.bounds and label.bounds[0] >= 0)


def suits_a_log_link(amounts: Floats) -> bool:
    """Whether they vary by more than their mean; or by half of it, and have a long tail.

    A gamma law's skewness is twice that ratio, and a product of effects has more.
    """
    mean, spread = amounts.mean(), amounts.std()
    if spread <= mean / 2:
        return False
    return bool(spread > mean or np.mean(((amounts - mean) / spread) ** 3) > 1.5 * spread / mean)


class ScoreOutline(Record):
    """The joint score over the linked rows, as the lead is told it: rounded, so that it is no
    exact sum. ``uneven`` is the share of it that comes from levels, flags and pieces of splines.
    """

    mean: float = Field(gt=0)
    variation: float = Field(ge=0)  # the standard deviation, over the mean
    uneven: float = Field(ge=0, le=1)

    @classmethod
    def of(cls, mean: float, variance: float, uneven: float) -> Self | None:
        """None unless the mean is positive."""
        if not mean > 0:
            return None
        return cls(
            mean=2 ** (round(16 * float(np.log2(mean))) / 16),
            variation=round(20 * min(max(variance, 0) ** 0.5 / mean, 10)) / 20,
            uneven=round(10 * uneven) / 10,
        )


class Softplus(Record):
    """An inverse link: width log(1 + exp((shift + slope score) / width)), which is never negative.

    Predictions well under ``width`` follow a log link, and those well over it a line. With no
    width it is a floor at zero. ``mean`` is the usual prediction.
    """

    width: float = Field(default=0.0, ge=0)
    slope: float = Field(default=1.0, gt=0)
    shift: float = 0.0
    mean: float = Field(default=1.0, gt=0)

    def __call__(self, scores: Floats) -> Floats:
        line = self.line(scores)
        return self.width * np.logaddexp(0, line / self.width) if self.width else line.clip(0)

    def line(self, scores: Floats) -> Floats:
        return self.shift + self.slope * scores

    def inverse(self, amounts: Floats) -> Floats:
        if self.width:
            share = np.maximum(amounts / self.width, 1e-12)
            amounts = self.width * (share + np.log(-np.expm1(-share)))
        return (amounts - self.shift) / self.slope

    def raised(self, by: float) -> Self:
        """With the usual prediction ``by`` higher: in proportion, unless it is a mere floor."""
        if not self.width:
            return self.model_copy(update={"shift": self.shift + by})
        factor = max(1 + by / self.mean, 0.1)
        return type(self)(**{name: value * factor for name, value in self})

    @classmethod
    def fit(
        cls, outline: ScoreOutline | None, own: Floats | None = None, weights: Floats | None = None
    ) -> Self:
        """Keep the score's mean, and its covariance with the label, as Poisson regression would.

        That takes the score's law. The lead has its ``own`` part of it. The rest is taken to be
        independent, and to follow a gamma law that is the more skewed the more ``uneven`` it is.
        """
        from scipy.optimize import least_squares
        from scipy.special import gammaincinv

        if outline is None or outline.variation < _FAR_FROM_ZERO:
            return cls()
        variation = outline.variation
        known = np.zeros(1) if own is None else _points(own, weights) / outline.mean
        known *= min(1.0, variation / (known.std() or variation))
        spread = max(variation**2 - known.var(), 0) ** 0.5
        skew = (0.2 + 1.1 * outline.uneven) * spread * max(1, spread)
        rest = gammaincinv(4 / max(skew, 0.01) ** 2, (np.arange(_REST_POINTS) + 0.5) / _REST_POINTS)
        law = 1 + np.add.outer(known, spread * (rest - rest.mean()) / rest.std()).ravel()
        # A sum of effects would not dip below zero. The more it does, the nearer to a log link.
        width = _WIDTH * min(variation, 1) + min(_WIDENING * np.mean(-law.clip(max=0)), _MOST_WIDER)

        def missed(line: Floats) -> list[float]:
            errors = width * np.logaddexp(0, (line[0] + line[1] * law) / width) - law
            return [errors.mean(), errors @ (law - 1) / len(law) / variation]

        shift, slope = least_squares(missed, [0, 1], bounds=([-np.inf, 0.1], [np.inf, 10])).x
        mean = outline.mean
        return cls(width=width * mean, slope=slope, shift=shift * mean, mean=mean)


def _points(scores: Floats, weights: Floats | None) -> Floats:
    """Equally likely points for the scores' law, less its mean: the mean of each slice of it."""
    order = np.argsort(scores)
    shares = np.ones(len(scores)) if weights is None else weights[order]
    shares = shares / shares.sum()
    below, sums = (np.cumsum(np.append(0, each)) for each in (shares, shares * scores[order]))
    means = np.diff(np.interp(np.linspace(0, 1, _OWN_POINTS + 1), below, sums)) * _OWN_POINTS
    return np.asarray(means - means.mean())
