"""The join with no protection: the oracle that the other engines must equal."""

from collections.abc import Sequence

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.features.terms import Term
from fedvrl.linkage.patterns import ABSENT
from fedvrl.tables.matrices import Matrix, blocks_of, extremes

LARGEST_MOMENT = 2**63 - 1

_ROWS_AT_ONCE, _CELLS_A_PIECE = 4096, 1 << 24
_EXACT_IN_FLOATS = 2**53


def linked_rows(matrix: Integers, rows: Int64s) -> Integers:
    """These rows of a party's, with zeros where it is ``ABSENT``."""
    taken = matrix.take(rows, axis=0)
    taken[rows == ABSENT] = 0
    return taken


def joined_gram(matrices: Sequence[Integers], rows: Sequence[Int64s]) -> Int64s:
    """Z'Z exactly, where row i of Z puts ``matrices[j][rows[j][i]]`` side by side."""
    width = sum(matrix.shape[1] for matrix in matrices)
    gram = np.zeros((width, width), np.int64)
    for start in range(0, len(rows[0]), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        z = np.hstack([linked_rows(m, r[span]) for m, r in zip(matrices, rows, strict=True)])
        largest = max(-int(z.min()), int(z.max()))
        exact = z.astype(np.float64 if len(z) * largest**2 < _EXACT_IN_FLOATS else np.int64)
        gram += (exact.T @ exact).astype(np.int64)
    return gram


def shown_pieces(rows: int, terms: int) -> list[slice]:
    """A party shows its rows, or their marks, a piece a round."""
    step = max(1, _CELLS_A_PIECE // terms)
    return [slice(at, min(at + step, rows)) for at in range(0, max(1, rows), step)]


def check_bounds(matrix: Matrix, terms: Sequence[Term]) -> None:
    """Every engine relies on the terms' bounds, and on every moment fitting 64 bits.

    By Cauchy-Schwarz, no moment exceeds the largest sum of squares of any party's column.
    """
    if not (len(matrix) and terms):
        return
    bounds, (low, high) = np.array([term.bound for term in terms]), extremes(blocks_of(matrix))
    if (low < -bounds).any() or (high > bounds).any():
        raise ValueError("a column of the matrix to join exceeds the bound of its term")
    for at, largest in enumerate(np.maximum(-low, high).tolist()):
        if len(matrix) * largest**2 > LARGEST_MOMENT:
            values = (value for block in blocks_of(matrix) for value in block[:, at].tolist())
            if sum(value * value for value in values) > LARGEST_MOMENT:
                raise ValueError("a column of the matrix to join has a sum of squares past 63 bits")
