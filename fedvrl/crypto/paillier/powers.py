"""Many modular powers at once: of one base, to encrypt; and of many, for sums under encryption."""

import os
from math import prod

import gmpy2
import numpy as np

from fedvrl.arrays import Int64s, Integers, Limbs
from fedvrl.crypto.cores import in_batches, on_all_cores
from fedvrl.crypto.paillier.keypair import PublicKey
from fedvrl.crypto.paillier.modular import divide, from_limbs, multiply_into, ones, to_limbs

_WIDEST_WINDOW = 12  # a table of 180 MB for a 2048-bit key
_BUILDING = 5  # what an entry costs to make, in uses of one

_WEIGHT_LIMIT = 2**62
_WIDEST_DIGIT = 16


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
    """The table of base^(d 2^(window i)) modulo r^2, for each window i and digit d. r is ``root``.

    An entry is stored as t (1 + r u), with t and u below r. The second factors multiply by adding
    their u, so each window costs a multiplication by a half-length t, about 0.6 of a whole one.
    """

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


def weighted_sums(
    key: PublicKey, ciphertexts: Limbs, weights: Integers, doing: str = "Multiplying"
) -> Limbs:
    """Encryptions of W'M, from ciphertexts of M and signed weights W of up to 62 bits.

    Shapes (rows, ..., limbs) and (rows, columns) give (columns, ..., limbs). The results are
    deterministic, so whoever has the inputs can test guesses of W: re-randomise before sending.
    """
    if weights.ndim != 2 or len(weights) != len(ciphertexts) or weights.dtype.kind != "i":
        raise ValueError(
            "expected a matrix of signed integers with one row for each ciphertext row"
        )
    if weights.size and max(-int(weights.min()), int(weights.max())) >= _WEIGHT_LIMIT:
        raise ValueError("weights must have at most 62 bits")
    inner, columns = prod(ciphertexts.shape[1:-1]), weights.shape[1]
    flat = np.ascontiguousarray(ciphertexts).reshape(-1, ciphertexts.shape[-1])

    def work(one: slice) -> int:
        column, place = divmod(one.start, inner)
        used = np.flatnonzero(weights[:, column])
        exponents = weights[used, column].astype(np.int64)
        return _signed_product(flat, used * inner + place, exponents, key.square)

    results = in_batches(work, columns * inner, 1, doing)
    return to_limbs(results, key.square).reshape(columns, *ciphertexts.shape[1:])


def _signed_product(bases: Limbs, rows: Int64s, exponents: Int64s, modulus: int) -> int:
    up = exponents > 0
    positive = _product(bases, rows[up], exponents[up], modulus)
    negative = _product(bases, rows[~up], -exponents[~up], modulus)
    return int(positive * gmpy2.invert(negative, modulus) % modulus)


def _product(bases: Limbs, rows: Int64s, exponents: Int64s, modulus: int) -> int:
    """The product of bases[rows[i]] ** exponents[i], for positive exponents (Pippenger's method).

    Cut the exponents into digits, multiply each base into the bucket of its digit, and raise each
    bucket to that digit by running products. A 16-bit exponent then costs two multiplications
    instead of about 24, and an exponent of 1 costs one.
    """
    if not len(rows):
        return 1
    bits = int(exponents.max()).bit_length()
    width = min(
        range(1, _WIDEST_DIGIT + 1), key=lambda w: -(-bits // w) * (len(rows) + 2 ** (w + 1))
    )
    result = 1
    for shift in reversed(range(0, bits, width)):
        digits = (exponents >> shift) & (2**width - 1)
        used, top = np.flatnonzero(digits), int(digits.max())
        buckets = ones(top + 1, modulus)
        multiply_into(buckets, digits[used], bases, rows[used], modulus)
        # Bucket d becomes the product of buckets d and above, and bucket 0 the product of those.
        below, each = np.arange(top - 1, 0, -1), np.arange(1, top + 1)
        targets = np.concatenate([below, np.zeros_like(each)])
        multiply_into(buckets, targets, buckets, np.concatenate([below + 1, each]), modulus)
        result = int(gmpy2.powmod(result, 2**width, modulus) * from_limbs(buckets[0])[0] % modulus)
    return result
