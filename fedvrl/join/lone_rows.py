"""Keep a combination of a party's columns from resting on a row or two.

Two columns may differ in a single row, as do the flags of cells that are usually missing together.
The difference of their coefficients would then tell the party whether that person is linked, and
their label. Such a row has a high leverage in the party's own table, whatever the combination.
"""

import numpy as np

from fedvrl.arrays import Bools, Integers
from fedvrl.features.terms import Groups, merge

_CELLS_AT_ONCE = 1 << 17
_PASSES = 5
_NEGLIGIBLE = 0.02  # what all the directions that are not looked at may add to a leverage
_COLLINEAR = 1e-11


def without_lone_rows(matrix: Integers, groups: Groups, width: int, min_group: int) -> Integers:
    """With the first ``width`` terms of each such row replaced by those of an ordinary one.

    The rows must be in random order. Replacing one can leave another alone, so it is repeated.
    """
    own = tuple(group for group in groups if group[0] < width)
    for _ in range(_PASSES if width and len(matrix) else 0):
        lone = _lone(merge(matrix[:, :width], own), min_group)
        if not lone.any():
            break
        matrix, ordinary = matrix.copy(), np.flatnonzero(~lone)
        matrix[lone, :width] = matrix[np.resize(ordinary, np.count_nonzero(lone)), :width]
    return matrix


def _lone(x: Integers, min_group: int) -> Bools:
    """The rows whose leverage is 1 / sqrt(``min_group``) more than twice the average."""
    rows, width = x.shape
    pieces = np.array_split(x, 1 + x.size // _CELLS_AT_ONCE)
    mean, span = x.mean(axis=0), np.maximum(x.max(axis=0) - x.min(axis=0).astype(np.float64), 1)
    scatter = sum(z.T @ z for z in ((piece - mean) / span for piece in pieces))
    values, vectors = np.linalg.eigh(scatter)
    # A row has a squared length of at most the width, so most directions need no look.
    weak = (values > _COLLINEAR * max(values[-1], 1)) & (values * _NEGLIGIBLE < width)
    if not weak.any():
        return np.zeros(rows, np.bool_)
    whitening = vectors[:, weak] / np.sqrt(values[weak]) / span[:, None]
    leverages = [(((piece - mean) @ whitening) ** 2).sum(axis=1) for piece in pieces]
    return np.asarray(np.concatenate(leverages) > min_group**-0.5 + 2 * width / rows)
