"""Small secret matrices in fixed point, in 64-bit words: products, and solving a system.

A plain rescale of a product goes wrong with a chance that grows with the product's size. Here a
product is formed from halves, so that nothing larger than an operand is rescaled.
"""

import math
from collections.abc import Callable
from operator import matmul

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.crypto.sharing.functions import tabulate

BITS = 28
"""A real number x is held as x * 2^BITS."""

_HALF = BITS // 2
_HEADROOM = 1.02  # rounding may lift an eigenvalue a little past 1
_FACTOR_BITS = 8
_WRAPS = tabulate(lambda eighths: eighths / 8, 5)


def fixed(value: float) -> int:
    return round(value * (1 << BITS))


def identity(size: int) -> Int64s:
    return np.eye(size, dtype=np.int64)


def diagonal(matrix: Secret) -> Secret:
    return matrix.reshape(-1)[:: len(matrix) + 1]


def symmetric(matrix: Secret) -> Secret:
    """Exactly so. Rounding leaves a matrix lopsided, and ``solve`` magnifies that."""
    half = matrix >> 1
    return half + half.T


def times(a: Secret, b: Secret, product: Callable[[Secret, Secret], Secret] = matmul) -> Secret:
    """``product`` of two fixed-point arrays, in one round."""
    high_a, high_b = a >> _HALF, b >> _HALF
    cross = product(high_a, b - (high_b << _HALF)) + product(a - (high_a << _HALF), high_b)
    return product(high_a, high_b) + (cross >> _HALF)


def shifted(x: Secret, bits: int) -> Secret:
    """``x >> bits`` that never goes wrong, for |x| < 2^62, at the cost of a round.

    A wrong rescale is off by exactly 2^(64 - bits), which a look-up finds.
    """
    if bits < 2:
        return x >> bits if bits >= 0 else x << -bits
    rough = x >> bits
    return rough - (rough.lookup(_WRAPS, 61 - bits) << (64 - bits))


def solve(matrix: Secret, right: Secret, rounds: int, error: float) -> tuple[Secret, Secret]:
    """About ``inverse(matrix) @ right``, and what stands for the identity: that times ``matrix``.

    The eigenvalues must be real, between 0 and 1. This is the Newton-Schulz iteration with
    Chebyshev's scaling, which reaches four times further in each round. Along an eigenvalue over
    ``(acosh(1 / error) / 2^rounds)^2 / 4`` the result is short by a share of at most twice
    ``error``; along a smaller one it is shorter, as under a ridge. It is never long.
    """
    size, least = len(matrix), (math.acosh(1 / error) / 2**rounds) ** 2 / 4
    both = concatenate([matrix, right], axis=1)
    for done in range(1, rounds + 1):
        span = least + (_HEADROOM if done < rounds else 1)
        factor = math.floor(4 / span**2 * 2**_FACTOR_BITS)
        step = ((identity(size) * fixed(span) - both[:, :size]) * factor) >> _FACTOR_BITS
        both, least = times(step, both), factor / 2**_FACTOR_BITS * least * (span - least)
    return both[:, size:], both[:, :size]
