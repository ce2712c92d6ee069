"""A plain matrix times an encrypted one, by bucket multi-exponentiation (Pippenger).

A weighted sum of plaintexts is the product of ciphertexts c_i raised to weights w_i. Cut the
weights into digits, multiply each ciphertext into the bucket of its digit, and raise each bucket to
that digit by running products. A 16-bit weight then costs two multiplications instead of about 24,
a weight of 1 costs one, and a weight of 0 costs nothing.
"""

from math import prod

import gmpy2
import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.paillier.arithmetic import Ciphertexts
from fedvrl.crypto.paillier.kernels import Limbs
from fedvrl.crypto.paillier.keys import PublicKey
from fedvrl.crypto.paillier.modular import from_limbs, multiply_into, ones, to_limbs

_WEIGHT_LIMIT = 2**62
_WIDEST_DIGIT = 16


def weighted_sums(
    key: PublicKey, ciphertexts: Ciphertexts, weights: Integers, doing: str = "Multiplying"
) -> Ciphertexts:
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

    def work(task: int) -> int:
        column, place = divmod(task, inner)
        used = np.flatnonzero(weights[:, column])
        exponents = weights[used, column].astype(np.int64)
        return _signed_product(flat, used * inner + place, exponents, key.square)

    results = []
    with progress.step(doing, columns * inner) as advance:
        for result in on_all_cores(work, range(columns * inner)):
            results.append(result)
            advance(1)
    return to_limbs(results, key.square).reshape(columns, *ciphertexts.shape[1:])


def _signed_product(bases: Limbs, rows: Int64s, exponents: Int64s, modulus: int) -> int:
    up = exponents > 0
    positive = _product(bases, rows[up], exponents[up], modulus)
    negative = _product(bases, rows[~up], -exponents[~up], modulus)
    return int(positive * gmpy2.invert(negative, modulus) % modulus)


def _product(bases: Limbs, rows: Int64s, exponents: Int64s, modulus: int) -> int:
    """The product of bases[rows[i]] ** exponents[i], for positive exponents."""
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
