"""The theory of Nock et al., "The Impact of Record Linkage on Learning from Feature Partitioned
Data" (ICML 2021): Taylor losses, a wrong linkage as a product of swaps, and the bounds that follow.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers


@dataclass(frozen=True)
class TaylorLoss:
    """The loss mean F(y theta . x) + gamma |theta|^2, with F(z) = a + bz + cz^2.

    The paper's matrix Gamma is here always gamma times the identity.
    """

    a: float
    b: float
    c: float

    def minimiser(self, gram: Floats, mean_operator: Floats, gamma: float) -> Floats:
        """The best theta: -b (2c G + 2 gamma I)^-1 mu, with G = mean x x' and mu = mean y x."""
        curvature = 2 * self.c * gram + 2 * gamma * np.eye(len(gram))
        return np.asarray(np.linalg.lstsq(curvature, -self.b * mean_operator)[0], np.float64)

    def calibrating_gamma(self, max_norm: float, mean_square_norm: float) -> float:
        """The least gamma that meets the paper's Assumption 2(a):

        0 <= X*^2 / (c mean|x|^2 + gamma) <= min(1/|b|, 1/(4|c|)) / 2
        """
        return 2 * max(abs(self.b), 4 * abs(self.c)) * max_norm**2 - self.c * mean_square_norm

    def least_rows(self, xi: float) -> float:
        """The least number of rows that meets Assumption 2(b)."""
        return 4 * max(1.0, xi * max(1.0, 2 * abs(self.c / self.b)))


LOGISTIC = TaylorLoss(math.log(2), -1 / 2, 1 / 8)


@dataclass(frozen=True)
class Swaps:
    """Swap t exchanges the second party's parts of the two rows ``places[t]``.

    Just before it, those parts are the ones that truly belong to the rows ``parts[t]``. Both
    arrays are (swaps, 2).
    """

    places: Int64s
    parts: Int64s

    @classmethod
    def of(cls, partner: Int64s) -> "Swaps":
        """The fewest swaps (rows less cycles) that give row i the part of row ``partner[i]``."""
        if not np.array_equal(np.sort(partner), np.arange(len(partner))):
            raise ValueError("a linkage must be a permutation to be factored into swaps")
        wrong = np.flatnonzero(partner != np.arange(len(partner)))
        follower = dict(zip(wrong.tolist(), partner[wrong].tolist(), strict=True))
        steps = []
        while follower:
            # Along a cycle each swap settles one row, and carries the first row's part onward.
            first, after = follower.popitem()
            place = first
            while after != first:
                steps.append((place, after, first, after))
                place, after = after, follower.pop(after)
        table = np.array(steps, dtype=np.int64).reshape(-1, 4)
        return cls(table[:, :2], table[:, 2:])

    def __len__(self) -> int:
        return len(self.places)

    def between_classes(self, labels: Integers) -> int:
        """T+: the swaps between rows of different classes."""
        return int(np.sum(labels[self.places[:, 0]] != labels[self.places[:, 1]]))

    def xi(self, fixed: Floats, moved: Floats) -> float:
        """The largest distance between two swapped rows, in either party's columns, over X*.

        With that distance as tau the permutation is (0, tau)-inexact, by Definition 1.
        """
        gaps = (np.subtract(*fixed[self.places.T]), np.subtract(*moved[self.parts.T]))
        widest = max(np.linalg.norm(gap, axis=1).max(initial=0.0) for gap in gaps)
        return float(widest / np.linalg.norm(np.hstack([fixed, moved]), axis=1).max())


def boundedness(rows: int, swaps: int, xi: float) -> float | None:
    """The largest alpha in (0, 1] with T <= (m / xi^(1/4))^((1 - alpha) / 2), if there is one."""
    if swaps == 0 or xi == 0:
        return 1.0
    room = rows / xi**0.25
    return 1 - 2 * math.log(swaps) / math.log(room) if swaps**2 < room else None


def margin_bound(
    rows: int, swaps: int, rho: float, xi: float, delta_theta: float, loss: TaylorLoss
) -> float:
    """Theorem 5's margin of immunity: (xi^(1/4) T^2 / m) (xi^(3/4) delta_theta + delta_P).

    Divided by delta_theta = |theta*| X*, it is Theorem 3's bound on the relative drift. The
    forms for an alpha-bounded permutation equal these at the largest alpha, and are weaker below.
    """
    lipschitz = xi**0.25 * (math.exp(xi) + 1) / (16 * math.sqrt(2))
    delta_p = rho * abs(loss.b / loss.c) * lipschitz
    return float(xi**0.25 * swaps**2 / rows * (xi**0.75 * delta_theta + delta_p))
