"""Many powers of one base, from a table: a multiplication for each window of the exponent."""

import os

import gmpy2
import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.modular import Limbs, multiply_into, ones, to_limbs

_WIDEST_WINDOW = 12  # a table of 180 MB for a 2048-bit key


def best_window(exponent_bits: int, uses: int) -> int:
    """The window that makes building the table and using it ``uses`` times cheapest together."""
    return min(
        range(1, _WIDEST_WINDOW + 1), key=lambda bits: -(-exponent_bits // bits) * (2**bits + uses)
    )


def random_digits(count: int, exponent_bits: int, window: int) -> Int64s:
    """Uniform exponents of at least ``exponent_bits``, as (count, windows) digits, lowest first."""
    windows = -(-exponent_bits // window)
    draws = np.frombuffer(os.urandom(2 * count * windows), np.uint16).reshape(count, windows)
    return draws.astype(np.int64) & ((1 << window) - 1)


class FixedBase:
    """The table of base^(d 2^(window i)) modulo ``modulus``, for each window i and digit d."""

    def __init__(self, base: int, modulus: int, exponent_bits: int, window: int) -> None:
        self._modulus = modulus
        self._digits = 2**window
        windows = -(-exponent_bits // window)
        steps = [base % modulus]
        for _ in range(windows - 1):
            steps.append(int(gmpy2.powmod(steps[-1], self._digits, modulus)))
        self._table = ones(windows * self._digits, modulus)

        def fill(i: int) -> None:
            powers = self._table[i * self._digits : (i + 1) * self._digits]
            powers[1:] = to_limbs([steps[i]], modulus)
            digits = np.arange(2, self._digits)
            multiply_into(powers, digits, powers, digits - 1, modulus)

        list(on_all_cores(fill, range(windows)))

    def powers(self, digits: Int64s) -> Limbs:
        """The base to each exponent, given as (count, windows) digits. Runs on one core."""
        count, windows = digits.shape
        result = ones(count, self._modulus)
        entries = (
            digits + self._digits * np.arange(windows)
        ).T  # a window at a time, for the cache
        rows = np.tile(np.arange(count), windows)
        multiply_into(result, rows, self._table, entries.ravel(), self._modulus)
        return result
