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

_DOUBT = 0.2, 0.3
"""How far the linked rows may be from the whole table: in weight, and in the label's deviations."""

_ROUGH = 0.05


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
    def estimated(cls, opened: tuple[int, int], sizes: Sizes) -> Self:
        """The posterior means, which with no noise are the totals themselves."""
        weight, labels = (total / (sizes.lead.unit * STANDARD_UNIT**2) for total in opened)
        prior, noise = cls.expected(sizes).weight, deviations(sizes)
        trust = [
            1 / (1 + (sd / (doubt * prior)) ** 2) for sd, doubt in zip(noise, _DOUBT, strict=True)
        ]
        weight = prior + trust[0] * (weight - prior)
        return cls(weight, trust[1] * labels / weight, noise[1] > _ROUGH * weight)
