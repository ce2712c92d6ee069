"""The linked rows' total weight and label, which the lead needs to calibrate probabilities.

Where its people differ in weight or in their number of rows, the exact totals would be subset sums
that name a heavy person. The partner then adds Gaussian noise, and the lead weighs what it gets
against its own table.
"""

import secrets
from dataclasses import dataclass
from typing import Self

from fedvrl.join.blind_rows import STANDARD_UNIT
from fedvrl.two_party.moments import Sizes

_NOISE = 2, 8
"""Standard deviations, in heaviest people. A standardised label can be several times 1."""

_DOUBT = 0.2, 0.6
"""How far the linked rows may be from the whole table: in weight, and in the label's log-odds."""
_ROUGH = 0.1
"""The noise on those log-odds from which a run warns."""


def deviations(sizes: Sizes) -> tuple[float, float]:
    """Of the noise on the two totals, in rows of average weight."""
    heaviest = sizes.lead.heaviest / sizes.lead.unit if sizes.lead.heaviest > 1 else 0.0
    return _NOISE[0] * heaviest, _NOISE[1] * heaviest


def blurred(shares: tuple[int, int], sizes: Sizes) -> tuple[int, int]:
    """At the partner: its shares of the totals, with the noise."""
    unit, gauss = sizes.lead.unit * STANDARD_UNIT**2, secrets.SystemRandom().gauss
    weight, labels = (round(gauss(0, deviation * unit)) for deviation in deviations(sizes))
    return shares[0] + weight, shares[1] + labels


@dataclass(frozen=True)
class LinkedTotals:
    """``weight`` is in rows, and ``mean`` is that of the standardised label."""

    weight: float
    mean: float
    rough: bool = False

    @classmethod
    def expected(cls, sizes: Sizes) -> Self:
        """From the lead's own table."""
        return cls(sizes.links * sizes.lead.rows / sizes.lead.people, 0.0)

    @classmethod
    def estimated(cls, opened: tuple[int, int], sizes: Sizes, label_spread: float) -> Self:
        """The posterior means, which with no noise are the totals themselves.

        A label of +-1 has the spread 2 sqrt(p (1 - p)), and a unit of log-odds moves its
        standardised mean by half of that. So the same noise does more harm to a rare label.
        """
        weight, labels = (total / (sizes.lead.unit * STANDARD_UNIT**2) for total in opened)
        prior, noise, logit = cls.expected(sizes).weight, deviations(sizes), label_spread / 2
        doubts = _DOUBT[0] * prior, _DOUBT[1] * logit * prior
        trust = [1 / (1 + (sd / doubt) ** 2) for sd, doubt in zip(noise, doubts, strict=True)]
        weight = prior + trust[0] * (weight - prior)
        return cls(weight, trust[1] * labels / weight, noise[1] > _ROUGH * logit * weight)
