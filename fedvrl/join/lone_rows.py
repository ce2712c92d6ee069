"""Keep a combination of a party's columns from resting on a person or two.

Two columns may differ in a single row, as do the flags of cells that are usually missing together.
The difference of their coefficients would then tell the party whether that person is linked, and
their label. Such a person's rows have a high total leverage, whatever the combination.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.features.terms import Groups, merge
from fedvrl.tables.matrices import Matrix, blocks_of, extremes, mapped

_CELLS_AT_ONCE = 1 << 17
_PASSES = 5
_NEGLIGIBLE = 0.02  # what all the directions that are not looked at may add to a leverage
_COLLINEAR = 1e-11

Same = TypeVar("Same", bound=Matrix)


def without_lone_rows(
    matrix: Same, groups: Groups, width: int, min_group: int, people: Int64s | None = None
) -> Same:
    """With the first ``width`` terms of each such row replaced by those of an ordinary one.

    The rows must be in random order. Replacing one can leave another alone, so it is repeated.
    ``people`` numbers each row's person, where some may have several rows.
    """
    person = None if people is None else np.unique(people, return_inverse=True)[1]
    own = tuple(group for group in groups if group[0] < width)
    for _ in range(_PASSES if width and len(matrix) else 0):
        lone = _lone(matrix, lambda rows: merge(rows[:, :width], own), person, min_group)
        if not len(lone):
            break
        matrix = cast(Same, _replaced(matrix, lone, width))
    return matrix


def _replaced(matrix: Matrix, lone: Int64s, width: int) -> Matrix:
    head, done = matrix[: 2 * len(lone)], 0
    ordinary = head[np.resize(np.setdiff1d(np.arange(len(head)), lone), len(lone)), :width]

    def replaced(block: Integers) -> Integers:
        nonlocal done
        some, block = slice(*np.searchsorted(lone, [done, done + len(block)])), block.copy()
        block[lone[some] - done, :width] = ordinary[some]
        done += len(block)
        return block

    return mapped(matrix, replaced)


def _lone(
    matrix: Matrix, terms: Callable[[Integers], Integers], person: Int64s | None, min_group: int
) -> Int64s:
    """The rows of each person who has too large a share of the variance of some combination.

    That is 1 / sqrt(``min_group``) more than twice the average leverage of so many rows.
    """

    def pieces() -> Iterator[Integers]:
        return map(terms, blocks_of(matrix, _CELLS_AT_ONCE))

    (low, high), rows = extremes(pieces()), len(matrix)
    mean = sum(piece.sum(axis=0, dtype=np.int64) for piece in pieces()) / rows
    span, width = np.maximum(high - low, 1.0), len(low)
    scatter = sum(z.T @ z for z in ((piece - mean) / span for piece in pieces()))
    values, vectors = np.linalg.eigh(scatter)
    # A row has a squared length of at most the width, so most directions need no look.
    weak = (values > _COLLINEAR * max(values[-1], 1)) & (values * _NEGLIGIBLE < width)
    if not weak.any():
        return np.zeros(0, np.int64)
    whitening = vectors[:, weak] / np.sqrt(values[weak]) / span[:, None]
    leverages = ((((piece - mean) @ whitening) ** 2).sum(axis=1) for piece in pieces())
    spare, a_row = min_group**-0.5, 2 * width / rows
    if person is None:
        return np.flatnonzero(np.concatenate([each > spare + a_row for each in leverages]))
    totals, sizes = np.bincount(person, np.concatenate([*leverages])), np.bincount(person)
    limits = spare + a_row * sizes
    for suspect in np.flatnonzero((totals > limits) & (sizes > 1)):  # a total is only a bound
        own = terms(matrix[np.flatnonzero(person == suspect)])
        totals[suspect] = np.linalg.norm((own - mean) @ whitening, 2) ** 2
    return np.flatnonzero((totals > limits)[person])
