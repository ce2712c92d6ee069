"""RadoBoost: boosting a linear classifier on rados (Nock, Patrini and Friedman 2015)."""

import numpy as np

from fedvrl.arrays import Floats

ROUNDS = 1000
_MOST_EDGE = 0.8


def radoboost(rados: Floats, *, ridge: float = 0.0, rounds: int = ROUNDS) -> Floats:
    """theta that lowers mean exp(-theta . rado + ridge |theta|^2), for rados (n, columns).

    Each round steps along one column k. With top_k = max |rado_k| and weights w on the rados:

        r = sum w rado_k / top_k, clipped to +-0.8
        theta_k += ln((1 + r) / (1 - r)) / (2 top_k);    w *= 1 - r rado_k / top_k

    The column is the one with the greatest |r|, less its step's change in the penalty. That rule
    follows the idea of Nock 2016, and has not been checked against that paper. There are no
    examples to choose an iterate with, so the result is the iterate with the least loss.
    """
    top = np.abs(rados).max(axis=0)
    top[top == 0] = 1.0
    unit = rados / top
    weights = np.full(len(rados), 1 / len(rados))
    theta, margins = np.zeros(rados.shape[1]), np.zeros(len(rados))
    best, least = theta.copy(), np.inf
    for _ in range(rounds):
        edges = np.clip(raw := weights @ unit, -_MOST_EDGE, _MOST_EDGE)
        steps = np.arctanh(edges) / top
        k = int(np.argmax(np.abs(raw) - ridge * steps * (2 * theta + steps)))
        theta[k] += steps[k]
        margins += steps[k] * rados[:, k]
        weights *= 1 - edges[k] * unit[:, k]
        weights /= weights.sum()
        worst = margins.min()
        loss = np.log(np.mean(np.exp(worst - margins))) - worst + ridge * theta @ theta
        if loss < least:
            best, least = theta.copy(), loss
    return best
