"""Boosted trees and their smooth trend, as numbers that JSON holds and that score by themselves."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.crypto.cores import compiled
from fedvrl.records import Record

LEAF = -1

LossName = Literal["log_loss", "squared_error", "poisson"]

_RIDGE = 10.0


class TreeInput(Record):
    """A number that trees split on: ``values[code]``, for the code of a cell in ``column``."""

    column: int
    values: tuple[float, ...]


class Tree(Record):
    """Nodes in preorder. A row goes to the next node if its input is at most the threshold.

    Else it goes to node ``right``. A leaf adds its value to score ``output``. An inner node's
    value is the mean of its leaves over the training rows.
    """

    output: int
    inputs: tuple[int, ...]
    thresholds: tuple[float, ...]
    right: tuple[int, ...]
    values: tuple[float, ...]

    @model_validator(mode="after")
    def _every_path_ends(self) -> Self:
        size = len(self.inputs)
        if not size or {len(self.thresholds), len(self.right), len(self.values)} != {size}:
            raise ValueError("needs an input, a threshold, a child and a value for each node")
        for node, (split, right) in enumerate(zip(self.inputs, self.right, strict=True)):
            if split != LEAF and not (split >= 0 and node + 1 < right < size):
                raise ValueError("needs each node's children after it")
        return self


class Forest(Record):
    """A score for each of ``base``: that number, plus the leaves that a row reaches.

    A column that has a trend adds ``trend[column][code][score]`` too.
    """

    inputs: tuple[TreeInput, ...]
    base: tuple[float, ...]
    trees: tuple[Tree, ...]
    trend: dict[int, tuple[tuple[float, ...], ...]] = {}

    @model_validator(mode="after")
    def _fits_its_inputs(self) -> Self:
        for tree in self.trees:
            if max(tree.inputs) >= len(self.inputs) or not 0 <= tree.output < len(self.base):
                raise ValueError("needs trees on its own inputs and scores")
        codes = {each.column: len(each.values) for each in self.inputs}
        for column, adds in self.trend.items():
            if (len(adds), set(map(len, adds))) != (codes.get(column), {len(self.base)}):
                raise ValueError("needs a trend on its own columns' codes, for each score")
        return self

    def score(self, codes: Integers) -> Floats:
        """(rows, scores), from each column's codes."""
        scores = np.tile(np.array(self.base), (len(codes), 1))
        add_leaves(self.trees, input_matrix(self.inputs, codes), scores)
        for column, adds in self.trend.items():
            scores += np.array(adds)[codes[:, column]]
        return scores

    def contributions(self, codes: Integers) -> Floats:
        """(rows, scores, columns): how far each column's trend and splits moved a score."""
        moved = np.zeros((len(codes), len(self.base), codes.shape[1]))
        matrix = input_matrix(self.inputs, codes)
        columns = np.array([each.column for each in self.inputs], np.int64)
        for tree in self.trees:
            compiled(_add_moves)(*_arrays(tree), matrix, columns, moved[:, tree.output])
        for column, adds in self.trend.items():
            moved[:, :, column] += np.array(adds)[codes[:, column]]
        return moved

    def blended(self, trend: Self, share: float) -> Self:
        """These trees with ``share`` of a trend on the same inputs."""
        rest = 1 - share
        return type(self)(
            inputs=self.inputs,
            base=tuple(rest * a + share * b for a, b in zip(self.base, trend.base, strict=True)),
            trees=tuple(
                tree.model_copy(update={"values": tuple(rest * value for value in tree.values)})
                for tree in (self.trees if rest else ())
            ),
            trend={
                c: (share * np.array(adds)).tolist() for c, adds in trend.trend.items() if share
            },
        )


def input_matrix(inputs: Sequence[TreeInput], codes: Integers) -> Floats:
    matrix = np.empty((len(codes), len(inputs)))
    for place, each in enumerate(inputs):
        matrix[:, place] = np.array(each.values)[codes[:, each.column]]
    return matrix


def add_leaves(trees: Sequence[Tree], matrix: Floats, scores: Floats) -> None:
    """The moves along a row's path add up to its leaf less the root."""
    one_column = np.zeros(matrix.shape[1], np.int64)
    for tree in trees:
        score = scores[:, tree.output : tree.output + 1]
        score += tree.values[0]
        compiled(_add_moves)(*_arrays(tree), matrix, one_column, score)


def tree_of(nodes: NDArray[Any], output: int) -> Tree:
    """From the nodes of one of scikit-learn's histogram trees, which are in preorder."""
    leaves = nodes["is_leaf"].astype(bool)
    values, counts, right = (nodes[field].tolist() for field in ("value", "count", "right"))
    for node in np.flatnonzero(~leaves)[::-1].tolist():
        children = node + 1, right[node]
        values[node] = sum(values[child] * counts[child] for child in children) / counts[node]
    return Tree(
        output=output,
        inputs=tuple(np.where(leaves, LEAF, nodes["feature_idx"]).tolist()),
        thresholds=tuple(nodes["num_threshold"].tolist()),
        right=tuple(right),
        values=tuple(values),
    )


def _arrays(tree: Tree) -> tuple[Int64s, Floats, Int64s, Floats]:
    inputs, right = np.array(tree.inputs, np.int64), np.array(tree.right, np.int64)
    return inputs, np.array(tree.thresholds), right, np.array(tree.values)


def _add_moves(
    inputs: Int64s,
    thresholds: Floats,
    right: Int64s,
    values: Floats,
    matrix: Floats,
    columns: Int64s,
    moved: Floats,
) -> None:  # pragma: no cover (compiled)
    for row in range(len(matrix)):
        node = 0
        while inputs[node] != LEAF:
            child = node + 1 if matrix[row, inputs[node]] <= thresholds[node] else right[node]
            moved[row, columns[inputs[node]]] += values[child] - values[node]
            node = child


def fit_trend(
    inputs: Sequence[TreeInput],
    matrix: Floats,
    labels: NDArray[Any],
    weights: Floats | None,
    *,
    loss: LossName,
) -> Forest:
    """A linear model to blend with trees, which follow a smooth slope only in noisy steps.

    It is given as a forest with no trees. Each input, a column of ``matrix``, enters by its rank
    and by its normal score, so a wild value does no harm.
    """
    from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

    terms, tables = np.empty((len(matrix), matrix.shape[1], 2)), []
    for place, each in enumerate(inputs):
        terms[:, place], table = _rank_terms(matrix[:, place], np.array(each.values))
        tables.append(table)
    model = {
        "log_loss": LogisticRegression(C=1 / _RIDGE),
        "squared_error": Ridge(alpha=_RIDGE),
        "poisson": PoissonRegressor(alpha=_RIDGE / len(matrix)),
    }[loss]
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
