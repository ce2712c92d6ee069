"""Many modular powers at once: of one base, to encrypt; and of many, for sums under encryption."""

import os
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple, Self

import gmpy2
import numpy as np

from fedvrl.arrays import Int64s, Integers, Limbs
from fedvrl.crypto.cores import in_batches, on_all_cores
from fedvrl.crypto.paillier.keypair import PublicKey
from fedvrl.crypto.paillier.modular import divide, from_limbs, multiply_into, ones, to_limbs

_MOST_TEETH = _MOST_COLUMNS = 16
_MOST_ENTRIES = 1 << 17  # a table of 67 MB for a 2048-bit key
_BUILDING, _SQUARING = 4, 1.7  # what an entry and a squaring cost, in uses of an entry

_WEIGHT_LIMIT = 2**62
_WIDEST_DIGIT = 16


class Comb(NamedTuple):
    """An exponent as a digit of ``teeth`` bits for each column and block (Lim and Lee, 1994).

    Bit i of the digit in column c of block b is the exponent's bit (b teeth + i) columns + c.
    The columns share one table, at the price of a squaring between each and the next.
    """

    teeth: int
    columns: int
    blocks: int

    @classmethod
    def cheapest(cls, exponent_bits: int, uses: int) -> Self:
        """For building the table and using it ``uses`` times. It has the bits, or a few more."""
        shapes = product(range(1, _MOST_TEETH + 1), range(1, _MOST_COLUMNS + 1))
        combs = (cls(t, c, -(-exponent_bits // (t * c))) for t, c in shapes)
        return min(
            (comb for comb in combs if comb.entries <= _MOST_ENTRIES),
            key=lambda c: _BUILDING * c.entries + uses * c.columns * (c.blocks + _SQUARING),
        )

    @property
    def entries(self) -> int:
        return self.blocks << self.teeth

    def random_digits(self, count: int) -> Int64s:
        """Uniform exponents, of shape (columns, blocks, count)."""
        draws = np.frombuffer(os.urandom(2 * self.columns * self.blocks * count), np.uint16)
        return draws.reshape(self.columns, self.blocks, count).astype(np.int64) % (1 << self.teeth)


class FixedBase:
    """The table of a base's powers modulo r^2, for each block and digit. r is ``root``.

    An entry is stored as t (1 + r u), with t and u below r. The second factors multiply by adding
    their u, so each digit costs a multiplication by a half-length t, about 0.6 of a whole one.
    """

    def __init__(self, base: int, root: int, comb: Comb) -> None:
        self._root, self._square, self._comb = root, root * root, comb
        steps = [base % self._square]
        for _ in range(comb.blocks * comb.teeth - 1):
            steps.append(int(gmpy2.powmod(steps[-1], 1 << comb.columns, self._square)))
        self._t = ones(comb.entries, root)
        self._u = np.empty_like(self._t)
        each, width = np.arange(1 << comb.teeth), self._t.shape[1]

        def fill(block: int) -> None:
            own = steps[block * comb.teeth : (block + 1) * comb.teeth]
            high, low = divide(_subset_products(own, self._square), root)
            inverses = _subset_products([int(gmpy2.invert(step, root)) for step in own], root)
            multiply_into(inverses, each, high[:, :width], each, root)  # u = high / low
            rows = slice(block * len(each), (block + 1) * len(each))
            self._t[rows], self._u[rows] = low, inverses

        list(on_all_cores(fill, range(comb.blocks)))

    def powers(self, digits: Int64s) -> Limbs:
        """The base to each exponent, given as (columns, blocks, count) digits. Runs on one core."""
        (teeth, columns, blocks), each = self._comb, np.arange(digits.shape[2])
        entries = digits[::-1] + (np.arange(blocks) << teeth)[:, None]
        # Add the u in half limbs, which leaves room for the carries and the doubling.
        halves = np.zeros((len(each), 2 * self._u.shape[1]), np.uint64)
        for column in entries:
            halves += halves + self._u.view("<u4")[column].sum(axis=0, dtype=np.uint64)
        sums = zip(from_limbs(halves[:, 0::2]), from_limbs(halves[:, 1::2]), strict=True)
        root = gmpy2.mpz(self._root)
        with gmpy2.context(allow_release_gil=False):
            undoubled = gmpy2.invert(1 << columns - 1, root)  # the squarings double it again
            starts = (1 + (a + (b << 32)) * undoubled % root * root for a, b in sums)
            result = to_limbs(starts, self._square)
        for place, column in enumerate(entries):
            if place:
                multiply_into(result, each, result, each, self._square)
            multiply_into(result, np.tile(each, blocks), self._t, column.ravel(), self._square)
        return result


def _subset_products(factors: Sequence[int], modulus: int) -> Limbs:
    """Entry d is the product of the factors that the bits of d name."""
    tops = np.repeat(np.arange(len(factors)), 1 << np.arange(len(factors)))
    products = np.vstack([ones(1, modulus), to_limbs(factors, modulus)[tops]])
    digits = np.arange(1, len(products))
    multiply_into(products, digits, products, digits - (1 << tops), modulus)
    return products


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
