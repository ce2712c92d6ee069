"""Functions of secrets that the evaluation needs over wide ranges. They take 64-bit words."""

import numpy as np

from fedvrl.crypto.sharing.backend import Backend
from fedvrl.crypto.sharing.circuit import Secret
from fedvrl.crypto.sharing.functions import rescale, round_to, where

TOTAL_UNIT, INVERSE_UNIT = 2**10, 2**34

_OCTAVES_A_LOG = 20  # over which ``Backend.log`` reads to a sixteenth


def coarser(x: Secret, unit: float) -> Secret:
    """The same numbers in this unit, whether it is smaller or not."""
    return rescale(x, unit) if unit < x.unit else x.to(unit)


def whole(x: Secret) -> Secret:
    """The nearest integers. Rounding at random would break ties between scores."""
    return round_to(x, 1).to(1)


def log2(backend: Backend, x: Secret, highest: int, lowest: int) -> Secret:
    """To about a sixteenth, for numbers between those two powers of 2. Zero is below them."""
    found = backend.log(x.within(2.0**highest), 0).log2.within(64)
    if (finer := highest - _OCTAVES_A_LOG) <= lowest:
        return found
    is_small = found.apply(lambda value: value < finer - 0.5)
    return where(is_small, log2(backend, x, finer, lowest), found).within(64)


def inverse(backend: Backend, total: Secret) -> Secret:
    """1 / total to five digits, from 1/4 to 2^19, by Newton's method. It is never over 16."""
    total = coarser(total, TOTAL_UNIT)
    guess = log2(backend, total, 19, -1).apply(lambda x: np.minimum(2**-x, 4), INVERSE_UNIT)
    for _ in range(2):
        guess = rescale(guess * (2 - rescale(total * guess, 2**20)), INVERSE_UNIT)
    return guess


def midpoints(histogram: Secret) -> Secret:
    """For each bin of a vector, all that is in earlier bins and half of its own."""
    return histogram.cumsum() - histogram / 2
