"""Many powers of one base modulo a square r^2, from a table with a row for each exponent window.

An entry is stored as t (1 + r u), with t and u below r. The second factors multiply by adding their
u, so each window costs a multiplication by a half-length t, about 0.6 of a whole one.
"""

import os

import gmpy2
import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.paillier.kernels import Limbs
from fedvrl.crypto.paillier.modular import divide, from_limbs, multiply_into, ones, to_limbs

_WIDEST_WINDOW = 12  # a table of 180 MB for a 2048-bit key
_BUILDING = 5  # what an entry costs to make, in uses of one


def best_window(exponent_bits: int, uses: int) -> int:
    """The window that makes building the table and using it ``uses`` times cheapest together."""
    windows = range(1, _WIDEST_WINDOW + 1)
    return min(windows, key=lambda bits: -(-exponent_bits // bits) * ((_BUILDING << bits) + uses))


def random_digits(count: int, exponent_bits: int, window: int) -> Int64s:
    """Uniform exponents of at least ``exponent_bits``, as (count, windows) digits, lowest first."""
    windows = -(-exponent_bits // window)
    draws = np.frombuffer(os.urandom(2 * count * windows), np.uint16).reshape(count, windows)
    return draws.astype(np.int64) & ((1 << window) - 1)


class FixedBase:
    """The table of base^(d 2^(window i)) modulo root^2, for each window i and digit d."""

    def __init__(self, base: int, root: int, exponent_bits: int, window: int) -> None:
        self._root, self._square, self._digits = root, root * root, 1 << window
        windows = -(-exponent_bits // window)
        steps = [base % self._square]
        for _ in range(windows - 1):
            steps.append(int(gmpy2.powmod(steps[-1], self._digits, self._square)))
        self._t = ones(windows * self._digits, root)
        self._u = np.empty_like(self._t)
        each, width = np.arange(self._digits), self._t.shape[1]

        def fill(i: int) -> None:
            high, low = divide(_first_powers(steps[i], self._digits, self._square), root)
            inverses = _first_powers(int(gmpy2.invert(steps[i], root)), self._digits, root)
            multiply_into(inverses, each, high[:, :width], each, root)  # u = high / low
            row = slice(i * self._digits, (i + 1) * self._digits)
            self._t[row], self._u[row] = low, inverses

        list(on_all_cores(fill, range(windows)))

    def powers(self, digits: Int64s) -> Limbs:
        """The base to each exponent, given as (count, windows) digits. Runs on one core."""
        windows, each = digits.shape[1], np.arange(len(digits))
        entries = (digits + self._digits * np.arange(windows)).T
        # Add the u in half limbs, which leaves room for the carries.
        halves = self._u.view("<u4")[entries].sum(axis=0, dtype=np.uint64)
        sums = zip(from_limbs(halves[:, 0::2]), from_limbs(halves[:, 1::2]), strict=True)
        root = gmpy2.mpz(self._root)
        with gmpy2.context(allow_release_gil=False):
            result = to_limbs((1 + (a + (b << 32)) % root * root for a, b in sums), self._square)
        multiply_into(result, np.tile(each, windows), self._t, entries.ravel(), self._square)
        return result


def _first_powers(base: int, count: int, modulus: int) -> Limbs:
    powers = ones(count, modulus)
    powers[1:] = to_limbs([base % modulus], modulus)
    exponents = np.arange(2, count)
    multiply_into(powers, exponents, powers, exponents - 1, modulus)
    return powers
