"""At the lead: from what a two-party ridge opens to the line that turns its score into the label's.

It needs the linked rows' total weight and label. Where its people differ in weight or in their
number of rows those come with noise, and it weighs them against its own table.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.learning.amounts import ScoreOutline
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import calibrated, mean_leverage
from fedvrl.records import Record
from fedvrl.two_party.ridge import PRIOR_WEIGHT, RidgeDesign

_DOUBT = 0.2, 0.6
"""How far a few linked rows may be from the whole table: in weight, and in the label's log-odds.
The more of the table is linked, the nearer they are."""

_LEAST_VARIANCE = 0.5
"""Of the score's variance if the columns are uncorrelated and the linked labels are as usual."""


class Line(Record):
    """A score is ``scale`` times theta . x, plus the ``intercept``."""

    scale: float
    intercept: float = 0.0
    ridge: float = 0.0
    outline: ScoreOutline | None = None


@dataclass(frozen=True)
class LinkedTotals:
    """``weight`` is in rows, and ``mean`` is that of the standardised label."""

    weight: float
    mean: float

    @classmethod
    def estimated(cls, opened: Floats, design: RidgeDesign, label_spread: float) -> Self:
        """The posterior means, from totals in rows. With no noise they are the totals themselves.

        A label of +-1 has the spread 2 sqrt(p (1 - p)), and a unit of log-odds moves its
        standardised mean by half of that. So the same noise does more harm to a rare label.
        """
        prior, unlinked = design.expected_rows, 1 - design.counts.linked / design.counts.people
        doubts = np.multiply(_DOUBT, [1, label_spread / 2]) * prior * max(unlinked, 1e-6) ** 0.5
        trust = 1 / (1 + (design.deviations / doubts) ** 2)
        weight = prior + trust[0] * (opened[0] - prior)
        return cls(float(weight), float(trust[1] * opened[1] / weight))


@dataclass(frozen=True)
class Solved:
    """All that the lead has of the model. ``explained`` is theta . b, in rows.

    ``squares`` are the sums of squares of theta on plain numbers and on uneven terms.
    """

    design: RidgeDesign
    constant: float
    squares: Floats
    explained: float
    totals: LinkedTotals
    label_mean: float
    label_spread: float
    design_effect: float = 1.0

    @property
    def ridge(self) -> float:
        auto = PRIOR_WEIGHT * sum(self.design.terms) / self.totals.weight
        return max(
            auto if self.design.ridge == "auto" else self.design.ridge, self.design.least_ridge
        )

    def to_units(self, uneven: float) -> Line:
        """For a number. The share of the partner's terms that are ``uneven`` outlines the score."""
        variance = self.explained / self.totals.weight * self.label_spread**2
        return Line(
            scale=self.label_spread,
            intercept=self.label_mean + self.label_spread * self.constant,
            ridge=self.ridge,
            outline=ScoreOutline.of(self.label_mean, variance, uneven),
        )

    def to_log_odds(self) -> Line:
        """The normal equations give the score's mean, variance and covariance with the label."""
        design, (weight, mean), ridge = self.design, vars(self.totals).values(), self.ridge
        explained, penalty = self.explained / weight, ridge * self.squares.sum()
        variance = explained - mean**2 - penalty
        if any(design.deviations):  # a blurred mean can leave none, and all scores would be equal
            variance = max(variance, _LEAST_VARIANCE * explained / (1 + ridge))
        leverage = mean_leverage(sum(design.terms) / (1 + ridge), weight / self.design_effect)
        moments = Moments(
            round(weight),
            np.array([mean - self.constant]),
            np.array([[variance]]),
            self.label_mean + self.label_spread * mean,
            np.array([self.label_spread * (variance + penalty)]),
        )
        line = calibrated(
            np.ones(1),
            moments,
            bounded=float(self.squares[1] / max(self.squares.sum(), 1e-300)),
            leverage=leverage if design.ridge == "auto" else 0.0,
        )
        return Line(scale=float(line.weights[0]), intercept=line.intercept, ridge=ridge)


def sums_of_squares(theta: Floats, uneven: Bools) -> Floats:
    return np.bincount(uneven.astype(np.int64), theta**2, minlength=2).astype(np.float64)
