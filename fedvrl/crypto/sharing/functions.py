"""Functions of secrets: comparison, exact rounding, and the linear algebra of small matrices."""

import math
from collections.abc import Callable
from operator import matmul

import numpy as np

from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.steps import bits_below, integers

MATRIX_UNIT = 2**28
"""The fixed point of ``times`` and ``solve``, which need 64-bit words."""

_DIGIT = 8  # bits that one look-up takes off
_COMPARED_BITS = 24
_HEADROOM = 1.02  # rounding may lift an eigenvalue a little past 1
_FACTOR_UNIT = 256


def is_negative(x: Secret, bits: int | None = None, *, zeros: int = 0) -> Secret:
    """1 or 0, exactly, over the range of x; or for integers of so many ``bits``, with the sign.

    It takes a round for every 8 bits, but for any lowest that are known to be ``zeros``.
    """
    bits = bits or bits_below(x.bound, x.unit) + 1
    low = max(0, bits - _DIGIT)
    return _without_low_bits(x, low, zeros).lookup(integers(bits - low) < 0, low)


def excesses(x: Secret, bits: int) -> Secret:
    """Flags: all are 0 if no integer passes 2^bits in size, and not if one is twice that.

    It takes one round, since windows of the word that overlap can be read side by side.
    """
    top, beyond = 8 * x.circuit.dtype.itemsize - _DIGIT, abs(integers(_DIGIT)) > 1
    return concatenate([x.lookup(beyond, at) for at in (*range(bits, top, _DIGIT - 2), top)])


def where(condition: Secret, a: Secret, b: Secret) -> Secret:
    """For a condition of 1 or 0."""
    return b + condition * (a - b)


def clamp(x: Secret, most: int) -> Secret:
    """Integers of up to 23 bits, brought within plus or minus ``most``."""
    gaps = stack([most - x, x + most])
    moves = is_negative(gaps, _COMPARED_BITS) * gaps
    return (x + moves[0] - moves[1]).within(most + 1)


def maximum(x: Secret) -> Secret:
    """Of integers of up to 23 bits, along the first axis, by a tournament."""
    while (half := len(x) // 2) > 0:
        first, second = x[:half], x[half : 2 * half]
        winners = where(is_negative(first - second, _COMPARED_BITS), second, first)
        x = concatenate([winners, x[2 * half :]]) if len(x) % 2 else winners
    return x[0]


def round_to(x: Secret, step: float) -> Secret:
    """Exactly, to the nearest multiple of ``step``, which is 2^b of the integers of x.

    It takes a round for every 8 of those bits.
    """
    bits = bits_below(step, x.unit)
    return _without_low_bits(x.integers + (1 << bits) // 2, bits).read_as(x.unit)


def rescale(x: Secret, unit: float) -> Secret:
    """``x.to(unit)`` that never goes wrong, for integers under 2^(k - 2), at the cost of a round.

    Where dropping b of a word's k bits goes wrong it is off by 2^(k - b), which a look-up finds.
    """
    rough, bits = x.to(unit), int(math.log2(x.unit / unit))
    if bits < 2:
        return rough
    left = 8 * x.circuit.dtype.itemsize - bits
    wraps = rough.lookup(integers(5) / 8, left - 3)
    return rough - (wraps * (1 << left)).read_as(unit)


def halved(x: Secret) -> Secret:
    return (x / 2).to(x.unit)


def diagonal(matrix: Secret) -> Secret:
    return matrix.reshape(-1)[:: len(matrix) + 1]


def symmetric(matrix: Secret) -> Secret:
    """Exactly so. Rounding leaves a matrix lopsided, and ``solve`` magnifies that."""
    half = halved(matrix)
    return half + half.T


def times(a: Secret, b: Secret, product: Callable[[Secret, Secret], Secret] = matmul) -> Secret:
    """The ``product`` of two arrays in ``MATRIX_UNIT``, in that unit and in one round.

    Rounding goes wrong with a chance that grows with the integer. So the product is formed from
    high and low halves, and nothing larger than an operand is rounded.
    """
    high_a, high_b = a.to(math.isqrt(MATRIX_UNIT)), b.to(math.isqrt(MATRIX_UNIT))
    cross = product(high_a, b - high_b) + product(a - high_a, high_b)
    return product(high_a, high_b) + cross.to(MATRIX_UNIT)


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
        factor = math.floor(4 / span**2 * _FACTOR_UNIT)
        step = ((span * np.eye(size) - both[:, :size]) * factor / _FACTOR_UNIT).to(MATRIX_UNIT)
        both, least = times(step, both), factor / _FACTOR_UNIT * least * (span - least)
    return both[:, size:], both[:, :size]


def _without_low_bits(x: Secret, bits: int, zeros: int = 0) -> Secret:
    for done in range(zeros, bits, _DIGIT):
        digits = np.arange(1 << min(_DIGIT, bits - done)) << done
        x = x - x.circuit.lookup(x, digits, done, x.unit)
    return x
