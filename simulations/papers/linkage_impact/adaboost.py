"""The paper's learner: AdaBoost whose weak hypotheses are single columns, with no intercept.

On the edges e_i = y_i x_i, with top_k = max_i |e_ik| and weights w_i ~ exp(-theta . e_i):

    r_k = sum_i w_i e_ik / top_k;   k = argmax |r_k|;   r = r_k clipped to +-0.8
    theta_k += ln((1 + r) / (1 - r)) / (2 top_k)
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Floats, Integers
from fedvrl.crypto.compiling import compiled

Singles = NDArray[np.float32]

CLIP = 0.8
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(11, -1, -1))
_LEAST_WEIGHT = np.float32(1e-25)  # subnormal numbers are a hundred times slower


def adaboost(x: Floats, y: Integers, rounds: int = 1000) -> Floats:
    """The first iterate with the least training error. ``x`` is (rows, columns), ``y`` is +-1."""
    edges = (x * y[:, None]).T
    top = np.abs(edges).max(axis=1)
    top[top == 0] = 1.0
    scaled = np.ascontiguousarray(edges / top[:, None], dtype=np.float32)
    theta: Floats = _boost(scaled, rounds) / top
    return theta


def error_rate(theta: Floats, x: Floats, y: Integers) -> float:
    """The share of rows whose margin is not positive."""
    return float(np.mean(y * (x @ theta) <= 0))


@partial(compiled, fastmath=True)
def _boost(edges: Singles, rounds: int) -> Floats:
    """Boost on (columns, rows) edges within +-1, in single precision so that they stay in cache.

    A step is at most atanh(0.8) = 1.1, where twelve terms of the exponential's series are exact
    to single precision. Unlike a call of ``exp``, they vectorise.
    """
    columns, rows = edges.shape
    weights = np.full(rows, 1 / rows, dtype=np.float32)
    margins = np.zeros(rows, dtype=np.float32)
    theta, best = np.zeros(columns), np.zeros(columns)
    fewest, total = rows + 1, np.float32(1)
    for _ in range(rounds):
        chosen, largest = 0, np.float32(0)
        for column in range(columns):
            edge, correlation = edges[column], np.float32(0)
            for row in range(rows):
                correlation += weights[row] * edge[row]
            if abs(correlation) > abs(largest):
                chosen, largest = column, correlation
        step = np.float32(math.atanh(min(CLIP, max(-CLIP, float(largest / total)))))
        theta[chosen] += step
        edge, rescale = edges[chosen], np.float32(1) / total
        total, errors = np.float32(0), np.float32(0)
        for row in range(rows):
            gain, factor = step * edge[row], np.float32(0)
            for coefficient in _EXP_SERIES:
                factor = coefficient - factor * gain
            weight = weights[row] * rescale * factor + _LEAST_WEIGHT
            margin = margins[row] + gain
            weights[row], margins[row] = weight, margin
            total += weight
            errors += np.float32(margin <= 0)
        if errors < fewest:
            fewest = int(errors)
            best[:] = theta
    return best
