"""Keep a combination of a party's columns from resting on a person or two.

Two columns may differ in a single row, as do the flags of cells that are usually missing together.
The difference of their coefficients would then tell the party whether that person is linked, and
their label. Such a person's rows have a high total leverage, whatever the combination.
"""

import numpy as np

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.features.terms import Groups, merge

_CELLS_AT_ONCE = 1 << 17
_PASSES = 5
_NEGLIGIBLE = 0.02  # what all the directions that are not looked at may add to a leverage
_COLLINEAR = 1e-11


def without_lone_rows(
    matrix: Integers, groups: Groups, width: int, min_group: int, people: Int64s | None = None
) -> Integers:
    """With the first ``width`` terms of each such row replaced by those of an ordinary one.

    The rows must be in random order. Replacing one can leave another alone, so it is repeated.
    ``people`` numbers each row's person, where some may have several rows.
    """
    person = np.arange(len(matrix)) if people is None else np.unique(people, return_inverse=True)[1]
    own = tuple(group for group in groups if group[0] < width)
    for _ in range(_PASSES if width and len(matrix) else 0):
        lone = _lone(merge(matrix[:, :width], own), person, min_group)
        if not lone.any():
            break
        matrix, ordinary = matrix.copy(), np.flatnonzero(~lone)
        matrix[lone, :width] = matrix[np.resize(ordinary, np.count_nonzero(lone)), :width]
    return matrix


def _lone(x: Integers, person: Int64s, min_group: int) -> Bools:
    """The rows of each person who has too large a share of the variance of some combination.

    That is 1 / sqrt(``min_group``) more than twice the average leverage of so many rows.
    """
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
    totals, sizes = np.bincount(person, np.concatenate(leverages)), np.bincount(person)
    limits = min_group**-0.5 + 2 * width / rows * sizes
    for suspect in np.flatnonzero((totals > limits) & (sizes > 1)):  # a total is only a bound
        totals[suspect] = np.linalg.norm((x[person == suspect] - mean) @ whitening, 2) ** 2
    return np.asarray((totals > limits)[person])
