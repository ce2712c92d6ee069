"""The blind solve with a coordinator: a system in the joined moments, none of them in the clear.

The coordinator masks every slot of the join's results. Each key's holder decrypts, and encrypts
again under the lead's key, as rows of [A | b]. The coordinator unmasks, adds the ridge, and mixes
the system with a secret rotation, as in ``fedvrl.join.mixing``. The lead solves it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import BigIntArray, Floats, Int64s, Integers
from fedvrl.crypto.paillier.keypair import PublicKey
from fedvrl.crypto.randomness import fresh_key, normal_matrix
from fedvrl.features.terms import Groups, Standardisation, merge
from fedvrl.join.layout import BLIND_HEADROOM, Layout, Product
from fedvrl.join.mixing import MixedSystem
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, calibrated
from fedvrl.methods import Method, Need
from fedvrl.rados.blocks import spread_of
from fedvrl.rados.completion import OwnMoments

PRIOR_WEIGHT = 10
"""The default ridge is this times columns / rows: best if the columns explain about a tenth."""
LARGEST_RIDGE = 1 << 79
ROTATION_UNIT = 1 << 30
_LARGEST_SLOT = (LARGEST_RIDGE * ROTATION_UNIT << 6) << BLIND_HEADROOM


@dataclass(frozen=True)
class System:
    """Where A theta = b lies in Z'Z. Every role derives it from the method and the layout.

    A is at ``unknowns`` and b in column ``target``. The coordinator is shown one more entry,
    in row ``constant`` of that column, which gives the share of positive labels.
    """

    layout: Layout
    unknowns: tuple[int, ...]
    target: int
    constant: int
    completed: bool
    """Whether each party puts its own moments in place of its block with itself."""

    @classmethod
    def of(cls, layout: Layout, method: Method) -> Self:
        lead, *others = (layout.terms_of([party]) for party in range(len(layout.outlines)))
        if Need.RADOS in method.needs:  # the lead's end with a constant's edge, then with ones
            rest = [term for terms in others for term in terms]
            return cls(layout, (*lead[:-1], *rest), lead[-1], lead[-2], False)
        rest = [term for terms in others for term in terms[:-1]]
        if Need.OWN_MOMENTS in method.needs:  # each party's end with its label
            return cls(layout, (*lead[:-1], *rest), lead[-1], lead[-1], True)
        return cls(layout, (*lead[:-2], lead[-1], *rest), lead[-2], lead[-1], False)

    def mixed(self, key: PublicKey) -> MixedSystem:
        """Under the lead's key, with noise of one unit of A and of b."""
        size = len(self.unknowns)
        return MixedSystem(key, size, ROTATION_UNIT, _LARGEST_SLOT, _LARGEST_SLOT, ROTATION_UNIT)

    def place(self, blocks: Mapping[Product, BigIntArray]) -> BigIntArray:
        """``Layout.place``, with zeros in the blocks that the parties complete themselves."""
        gram = self.layout.place(blocks)
        for party in range(len(self.layout.outlines)) if self.completed else ():
            own = self.layout.terms_of([party])
            gram[np.ix_(own, own)] = 0
        return gram

    def rows(self, gram: BigIntArray) -> BigIntArray:
        """[A | b]."""
        return gram[np.ix_(self.unknowns, (*self.unknowns, self.target))]


def rotation(size: int) -> Int64s:
    """A uniformly random orthogonal matrix (Mezzadri 2007), in multiples of 1 / ROTATION_UNIT."""
    q, r = np.linalg.qr(normal_matrix(fresh_key(), size))
    rounded: Int64s = np.rint(q * np.sign(np.diag(r)) * ROTATION_UNIT).astype(np.int64)
    return rounded


def solve_rotated(matrix: Floats, target: Floats) -> tuple[Floats, float]:
    """From Q'AQ and Q'b: z, and z . Q'b, which is theta . b. With no ridge A may be singular."""
    values, vectors = np.linalg.eigh(matrix)
    solid = values > max(1e-13 * values[-1], len(values))  # the rest is rounding and noise
    solution = vectors[:, solid] @ (target @ vectors[:, solid] / values[solid])
    return solution, float(solution @ target)


def diagonal(ridges: Sequence[float]) -> BigIntArray:
    """The ridge as an addition to [A | b]."""
    added = np.zeros((len(ridges), len(ridges) + 1), object)
    np.fill_diagonal(added, [round(min(ridge, LARGEST_RIDGE)) for ridge in ridges])
    return added


def calibrated_score(
    count: int, mean: float, variance: float, label_mean: float, with_label: float, bounded: float
) -> LinearFit:
    """The line from a score to log-odds, given only the moments that a blind solve yields.

    ``with_label`` is the score's covariance with the label, and ``bounded`` the share of its
    squared weights that lies on terms of 0 or 1.
    """
    moments = np.array([mean]), np.array([[variance]]), label_mean, np.array([with_label])
    return calibrated(np.ones(1), Moments(count, *moments), bounded=bounded)


# With the moments hidden, only a party can scale its columns. It does so before the join.

STANDARD_UNIT = 1 << 14
"""A standard deviation, in the integers of a blind linked run."""


def standardised(
    matrix: Integers, groups: Groups, features: int, amounts: Sequence[int] = ()
) -> tuple[Int64s, Standardisation]:
    """The merged rows, with the first ``features`` columns scaled by the party's own table.

    The columns ``amounts``, a numeric label's, keep their integers: they count in
    steps of ``STANDARD_UNIT``.
    """
    merged = merge(matrix, groups).astype(np.float64)
    spread = spread_of(merged[:, :features].var(axis=0))
    merged[:, :features] = (merged[:, :features] - merged[:, :features].mean(axis=0)) / spread
    for group in groups:
        if group[0] < features:
            spread[list(group)] = spread[group[0]]
    scaling = Standardisation(mean=matrix[:, :features].mean(axis=0), spread=spread)
    merged[:, list(amounts)] /= STANDARD_UNIT
    return np.rint(merged * STANDARD_UNIT).astype(np.int64), scaling


def within_classes(block_rows: Integers) -> Integers:
    """Zero the rows of the two classes, so that the rest join to the covariance within a class.

    Those two rows are the only ones whose label differs from their parent block's.
    """
    return np.where(block_rows[:, -1:] == 0, block_rows, 0)


def class_moments(own: OwnMoments) -> tuple[Floats, Floats, Standardisation]:
    """The covariance within the classes and half the difference of their means, standardised.

    The columns are centred midway between the classes, whatever the party's share of positives.
    """
    slope = own.covariance[-1, :-1] / own.covariance[-1, -1]
    within = own.covariance[:-1, :-1] - own.covariance[-1, -1] * np.outer(slope, slope)
    spread = spread_of(np.diag(own.covariance)[:-1])
    scaling = Standardisation(mean=own.mean[:-1] - own.mean[-1] * slope, spread=spread)
    return within / np.outer(spread, spread), slope / spread, scaling
