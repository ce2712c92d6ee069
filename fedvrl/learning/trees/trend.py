"""A linear model on ranks, to blend with trees: they follow a smooth slope only in noisy steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Floats
from fedvrl.learning.trees.forest import Forest, TreeInput

_RIDGE = 10.0


def fit_trend(
    inputs: Sequence[TreeInput],
    matrix: Floats,
    labels: NDArray[Any],
    weights: Floats | None,
    *,
    classifies: bool,
) -> Forest:
    """A forest with no trees. Each input, a column of ``matrix``, enters by its rank and by its
    normal score, so a wild value does no harm.
    """
    from sklearn.linear_model import LogisticRegression, Ridge

    terms, tables = np.empty((len(matrix), matrix.shape[1], 2)), []
    for place, each in enumerate(inputs):
        terms[:, place], table = _rank_terms(matrix[:, place], np.array(each.values))
        tables.append(table)
    model = LogisticRegression(C=1 / _RIDGE) if classifies else Ridge(alpha=_RIDGE)
    model.fit(terms.reshape(len(terms), -1), labels, weights)
    slopes, adds = model.coef_.reshape(-1, len(inputs), 2), dict[int, Any]()
    for place, (each, table) in enumerate(zip(inputs, tables, strict=True)):
        adds[each.column] = adds.get(each.column, 0) + table @ slopes[:, place].T
    return Forest(
        inputs=tuple(inputs),
        base=tuple(np.ravel(model.intercept_).tolist()),
        trees=(),
        trend={column: table.tolist() for column, table in adds.items()},
    )


def _rank_terms(column: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Two centred terms for each cell of the column, and for each of ``values``."""
    from scipy.special import ndtri

    distinct, place, counts = np.unique(column, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(column)
    terms = np.array([ndtri(ranks), np.sqrt(12) * ranks])
    terms -= (terms @ counts / len(column))[:, None]
    return terms.T[place], np.column_stack([np.interp(values, distinct, term) for term in terms])
