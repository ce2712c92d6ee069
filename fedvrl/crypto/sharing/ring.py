"""Second moments modulo 2^32 or 2^64. BLAS has none, and NumPy's integer product is slow."""

import numpy as np

from fedvrl.crypto.masks import Words
from fedvrl.crypto.sharing.kernels import add_inner

_STRIP = 32  # rows of a symmetric product that are formed at once


def ring_product(left: Words, right: Words) -> Words:
    """left' right, wrapping around, from shapes (rows, p) and (rows, q) of one dtype."""
    if left.dtype != right.dtype or len(left) != len(right) or not left.ndim == right.ndim == 2:
        raise ValueError("expected two matrices of the same dtype with as many rows")
    result = np.zeros((left.shape[1], right.shape[1]), left.dtype)
    add_inner(left.T, right.T, result)
    return result


def ring_gram(words: Words) -> Words:
    """words' words, of which only the upper triangle is computed."""
    columns = np.ascontiguousarray(words.T)
    upper = np.zeros((len(columns), len(columns)), words.dtype)
    for at in range(0, len(columns), _STRIP):
        add_inner(columns[at : at + _STRIP], columns[at:], upper[at : at + _STRIP, at:])
    return np.where(np.tri(len(upper), dtype=np.bool_), upper.T, upper)
