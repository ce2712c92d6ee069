"""From a standardised score to log-odds, knowing only its correlation with the label.

Two moments do not fix a score's law, so one is assumed. Each function returns the slope and the
intercept of the log-odds, for a positive ``share`` and a ``correlation`` between 0 and 1.
"""

import math

import numpy as np

from fedvrl.arrays import Floats

_QUANTILES = 2000


def if_normal(share: float, correlation: float) -> Floats:
    """Linear discriminant analysis: the score is normal in each class, with one variance."""
    gap = correlation / math.sqrt(share * (1 - share))
    slope = gap / (1 - correlation**2)
    return np.array([slope, math.log(share / (1 - share)) - slope * (0.5 - share) * gap])


def if_beta(share: float, correlation: float) -> Floats:
    """The least-squares estimate of the chance follows the beta law with its mean and variance.

    That suits a sum of bins and levels, which is bounded and as skewed as the risk itself.
    The logistic curve is fitted to that law by Newton's method.
    """
    from scipy.special import betaincinv, expit

    size = 1 / correlation**2 - 1
    edges = betaincinv(share * size, (1 - share) * size, np.linspace(0, 1, _QUANTILES + 1))
    chances = (edges[1:] + edges[:-1]) / 2
    chances = np.clip(chances + share - chances.mean(), 0, 1)
    scores = (chances - share) / (correlation * math.sqrt(share * (1 - share)))
    design = np.column_stack([scores, np.ones(_QUANTILES)])
    line = np.array([0.0, math.log(share / (1 - share))])
    for _ in range(100):
        curve = expit(design @ line)
        curvature = design.T @ (design * (curve * (1 - curve))[:, None]) + 1e-9 * np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (chances - curve))
        line += step / max(1.0, np.abs(design @ step).max() / 2)  # short steps do not overshoot
        if np.abs(step).max() < 1e-10:
            break
    return line
