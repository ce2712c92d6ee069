"""Rademacher observations (rados), their loss, and Distributed Rado Learn (DRL) on them.

The rados are those of Nock, Patrini and Friedman (2015), and DRL is that of Patrini, Nock, Hardy
and Caetano (2016).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedvrl.arrays import Bools, Floats, Integers

GAMMAS = (0.01, 1.0, 100.0)


def rados(x: Floats, y: Floats | Integers, subsets: Bools) -> Floats:
    """(rados, columns): the sum of the edges y_i x_i over each subset of the rows.

    ``x`` is (rows, columns), ``y`` is +-1, and ``subsets`` is (rados, rows).
    """
    sums: Floats = subsets.astype(np.float64) @ (y[:, None] * x)
    return sums


def random_subsets(rows: int, count: int, rng: np.random.Generator) -> Bools:
    """(count, rows): subsets drawn uniformly from all 2^rows."""
    return rng.integers(0, 2, (count, rows), dtype=np.bool_)


def rado_loss(theta: Floats, observations: Floats, rows: int) -> float:
    """log 2 + (1 / rows) log mean exp(-theta . rado), for rados of a table of ``rows`` rows.

    Over all 2^rows subsets this equals the mean logistic loss of the rows.
    """
    log_mean = np.logaddexp.reduce(-(observations @ theta)) - np.log(len(observations))
    return float(np.log(2) + log_mean / rows)


@dataclass(frozen=True)
class RadoMoments:
    """All that DRL needs of ``count`` block rados, the columns of B: B B' and B 1."""

    count: int
    gram: Floats
    total: Floats


def drl(
    moments: RadoMoments, shared: Bools, gamma: float | Literal["auto"] = "auto"
) -> tuple[Floats, float]:
    """theta = (B B' + n Gamma)^-1 B 1, and the gamma used.

    Gamma is diagonal: 1 on the ``shared`` columns and gamma elsewhere. The paper chooses gamma
    among ``GAMMAS`` by cross-validation on examples, which no role has here; "auto" uses
    generalised cross-validation on the rados.
    """
    fits = []
    for tried in GAMMAS if gamma == "auto" else (gamma,):
        penalty = moments.count * np.diag(np.where(shared, 1.0, tried))
        inverse = np.linalg.pinv(moments.gram + penalty, rcond=1e-15, hermitian=True)
        theta = inverse @ moments.total
        residual = moments.count + float(theta @ (moments.gram @ theta - 2 * moments.total))
        freedom = moments.count - float(np.sum(inverse * moments.gram))
        fits.append((max(residual, 0.0) / max(freedom, 1e-9) ** 2, theta, tried))
    _, theta, chosen = min(fits, key=lambda fit: fit[0])
    return theta, float(chosen)
