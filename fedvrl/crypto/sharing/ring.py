"""Matrix products modulo 2^32 or 2^64. BLAS has none, and NumPy's integer product is slow."""

from collections.abc import Callable
from functools import cache

import numpy as np

from fedvrl.crypto.masks import Words

_ROWS_IN_CACHE = 256


def ring_product(left: Words, right: Words) -> Words:
    """left' right, wrapping around, from shapes (rows, p) and (rows, q) of one dtype."""
    if left.dtype != right.dtype or len(left) != len(right) or not left.ndim == right.ndim == 2:
        raise ValueError("expected two matrices of the same dtype with as many rows")
    p, q = left.shape[1], right.shape[1]
    result = np.zeros((p + p % 2, q + q % 2), left.dtype)
    _kernel()(_frozen(left), _frozen(right), result)
    return result[:p, :q]


def _frozen(words: Words) -> Words:
    """Contiguous and read-only, so that one compiled version serves every caller."""
    view = np.ascontiguousarray(words).view()
    view.flags.writeable = False
    return view


@cache
def _kernel() -> Callable[[Words, Words, Words], None]:
    from fedvrl.crypto.compiling import compiled

    return compiled(_add_product)


def _add_product(left: Words, right: Words, out: Words) -> None:  # pragma: no cover (compiled)
    """Transpose a few rows into the cache, then form 2 x 2 dot products, which vectorise."""
    a = np.zeros((out.shape[0], _ROWS_IN_CACHE), out.dtype)
    b = np.zeros((out.shape[1], _ROWS_IN_CACHE), out.dtype)
    word = out.dtype.type
    for start in range(0, len(left), _ROWS_IN_CACHE):
        rows = min(_ROWS_IN_CACHE, len(left) - start)
        for k in range(rows):
            left_row, right_row = left[start + k], right[start + k]
            for i in range(len(left_row)):
                a[i, k] = left_row[i]
            for j in range(len(right_row)):
                b[j, k] = right_row[j]
        for i in range(0, len(a), 2):
            a0, a1 = a[i], a[i + 1]
            for j in range(0, len(b), 2):
                b0, b1 = b[j], b[j + 1]
                s00 = s01 = s10 = s11 = word(0)
                for k in range(rows):
                    s00 = word(s00 + a0[k] * b0[k])
                    s01 = word(s01 + a0[k] * b1[k])
                    s10 = word(s10 + a1[k] * b0[k])
                    s11 = word(s11 + a1[k] * b1[k])
                out[i, j] += s00
                out[i, j + 1] += s01
                out[i + 1, j] += s10
                out[i + 1, j + 1] += s11
