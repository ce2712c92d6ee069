"""Ridge-regularised Taylor losses: mean F(y theta . x) + gamma |theta|^2, F(z) = a + bz + cz^2."""

import math
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Floats, Integers


@dataclass(frozen=True)
class TaylorLoss:
    """The coefficients of F. The paper's matrix Gamma is here always gamma times the identity."""

    a: float
    b: float
    c: float

    def value(self, theta: Floats, x: Floats, y: Integers, gamma: float) -> float:
        """The regularised loss of ``theta`` on (rows, columns) ``x`` and labels +-1."""
        z = y * (x @ theta)
        return float(np.mean(self.a + self.b * z + self.c * z**2) + gamma * theta @ theta)

    def minimiser(self, gram: Floats, mean_operator: Floats, gamma: float) -> Floats:
        """-b (2c G + 2 gamma I)^-1 mu, with G = mean x x' and mu = mean y x."""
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
SQUARE = TaylorLoss(1.0, -2.0, 1.0)
