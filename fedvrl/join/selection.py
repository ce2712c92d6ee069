"""Adding up chosen parts of a matrix of the lead's, where only the coordinator knows the choice.

The lead deals X - T, and seals the key of the mask T for the first partner. The coordinator splits
its 0/1 choice c into two uniform shares, one for each holder of T, so c(X - T) + c1 T + c2 T is cX.
A pad from T's key hides each of the last two from the coordinator.
"""

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.randomness import Mask, Words, derive_key, words
from fedvrl.crypto.sharing.kernels import ring_product

PRODUCT_UNIT = 2.0**28
_MOST_CELLS = 1 << 22


def first_share(seed: bytes, shape: tuple[int, ...]) -> Words:
    """The lead's share of the choice."""
    return words(seed, int(np.prod(shape))).reshape(shape)


def second_share(choice: Bools, seed: bytes) -> Words:
    return choice.astype(np.uint64) - first_share(seed, choice.shape)


def masked(matrix: Integers | Bools, mask: Mask) -> Words:
    return matrix.astype(np.int64).view(np.uint64) - mask.span(slice(0, len(matrix)))


def by_group(matrix: Words, choice: Words) -> Words:
    """(groups, columns): the totals over each group of rows. ``choice`` is (rows, groups)."""
    return ring_product(choice, np.ascontiguousarray(matrix))


def by_row(matrix: Words, choice: Words) -> Words:
    """(rows, a block's columns): each row's total of blocks. ``choice`` is (rows, blocks)."""
    blocks = matrix.reshape(*choice.shape, matrix.shape[1] // choice.shape[1])
    return np.asarray((blocks * choice[:, :, None]).sum(axis=1, dtype=np.uint64))


def pad(mask: Mask, shape: tuple[int, ...]) -> Words:
    """The partner adds this to its total, and the lead takes it off its own."""
    return first_share(derive_key(mask.key, "pad"), shape)


def products(factors: Floats, weights: Floats, groups: int) -> Int64s:
    """Each row's weight times the product of every two of its ``factors``, in fixed point.

    Of many rows, which are shuffled, only the first are taken. Those are half at most, so that the
    rest are no small group.
    """
    left, right = np.triu_indices(factors.shape[1])
    if len(factors) > (most := _MOST_CELLS // max(len(left), groups)):
        factors = factors[: min(most, len(factors) // 2)]
    scaled = weights[: len(factors), None] / weights.max() * PRODUCT_UNIT
    return np.asarray(np.rint(factors[:, left] * factors[:, right] * scaled), np.int64)


def product_matrices(totals: Int64s, factors: int) -> Floats:
    """(groups, factors, factors), from each group's totals of ``products``."""
    matrices, (left, right) = np.empty((len(totals), factors, factors)), np.triu_indices(factors)
    matrices[:, left, right] = matrices[:, right, left] = totals / PRODUCT_UNIT
    return matrices
