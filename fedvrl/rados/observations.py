"""Rademacher observations and their loss (Nock, Patrini and Friedman 2015)."""

import numpy as np

from fedvrl.arrays import Bools, Floats, Integers


def rados(x: Floats, y: Floats | Integers, subsets: Bools) -> Floats:
    """(rados, columns): the sum of the edges y_i x_i over each subset of the rows.

    ``x`` is (rows, columns), ``y`` is +-1, and ``subsets`` is (rados, rows).
    """
    sums: Floats = subsets.astype(np.float64) @ (y[:, None] * x)
    return sums


def random_subsets(rows: int, count: int, rng: np.random.Generator) -> Bools:
    """(count, rows): subsets drawn uniformly from all 2^rows."""
    return rng.integers(0, 2, (count, rows), dtype=np.bool_)


def log_rado_loss(theta: Floats, observations: Floats) -> float:
    """log mean exp(-theta . rado), which stays finite where the loss itself overflows."""
    exponents = -(observations @ theta)
    top = exponents.max()
    return float(top + np.log(np.mean(np.exp(exponents - top))))


def rado_loss(theta: Floats, observations: Floats, rows: int) -> float:
    """log 2 + (1 / rows) log mean exp(-theta . rado), for rados of a table of ``rows`` rows.

    Over all 2^rows subsets this equals the mean logistic loss of the rows.
    """
    return float(np.log(2)) + log_rado_loss(theta, observations) / rows
