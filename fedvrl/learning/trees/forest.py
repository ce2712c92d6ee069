"""Boosted trees and their smooth trend, as numbers that JSON holds and that score by themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import model_validator

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.crypto.cores import compiled
from fedvrl.records import Record

LEAF = -1

LossName = Literal["log_loss", "squared_error", "poisson"]

_RIDGE = 10.0
_ROWS_AT_ONCE = 1 << 10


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

    @cached_property
    def _arrays(self) -> "_Arrays":
        return _Arrays.of(self.trees, self.inputs, self.trend)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        vars(copy).pop("_arrays", None)  # they are those of the fields that were replaced
        return copy

    def score(self, codes: Integers) -> Floats:
        """(rows, scores), from each column's codes."""
        scores, arrays = np.tile(np.array(self.base), (len(codes), 1)), self._arrays
        arrays.add_leaves(arrays.matrix(codes), scores)
        for column, adds in arrays.trend.items():
            scores += adds[codes[:, column]]
        return scores

    def contributions(self, codes: Integers) -> Floats:
        """(rows, scores, columns): how far each column's trend and splits moved a score."""
        moved, arrays = np.zeros((len(codes), len(self.base), codes.shape[1])), self._arrays
        compiled(_add_moves)(*arrays.nodes, arrays.matrix(codes), arrays.columns, False, moved)
        for column, adds in arrays.trend.items():
            moved[:, :, column] += adds[codes[:, column]]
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


@dataclass(frozen=True, eq=False)
class _Arrays:
    """A forest laid out for scoring. Its trees' ``nodes`` and inputs' values are end to end."""

    nodes: tuple[Int64s, Int64s, Int64s, Floats, Int64s, Floats]
    columns: Int64s
    starts: Int64s
    values: Floats
    trend: dict[int, Floats]

    @classmethod
    def of(
        cls, trees: Sequence[Tree], inputs: Sequence[TreeInput], trend: Mapping[int, Any]
    ) -> Self:
        def joined(records: Sequence[Record], field: str, dtype: type) -> NDArray[Any]:
            return np.array([x for each in records for x in getattr(each, field)], dtype)

        nodes = (
            np.cumsum([0, *(len(tree.inputs) for tree in trees)])[:-1],
            np.array([tree.output for tree in trees], np.int64),
            joined(trees, "inputs", np.int64),
            joined(trees, "thresholds", np.float64),
            joined(trees, "right", np.int64),
            joined(trees, "values", np.float64),
        )
        return cls(
            nodes,
            columns=np.array([each.column for each in inputs], np.int64),
            starts=np.cumsum([0, *(len(each.values) for each in inputs)])[:-1],
            values=joined(inputs, "values", np.float64),
            trend={column: np.array(adds) for column, adds in trend.items()},
        )

    def matrix(self, codes: Integers) -> Floats:
        matrix = np.empty((len(codes), len(self.columns)))
        for first in range(0, len(codes), _ROWS_AT_ONCE):
            some = slice(first, first + _ROWS_AT_ONCE)
            matrix[some] = self.values[codes[some, self.columns] + self.starts]
        return matrix

    def add_leaves(self, matrix: Floats, scores: Floats) -> None:
        """The moves along a row's path add up to its leaf less the root."""
        one_column = np.zeros(matrix.shape[1], np.int64)
        compiled(_add_moves)(*self.nodes, matrix, one_column, True, scores[:, :, None])


def input_matrix(inputs: Sequence[TreeInput], codes: Integers) -> Floats:
    return _Arrays.of((), inputs, {}).matrix(codes)


def add_leaves(trees: Sequence[Tree], matrix: Floats, scores: Floats) -> None:
    _Arrays.of(trees, (), {}).add_leaves(matrix, scores)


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


def _add_moves(
    roots: Int64s,
    outputs: Int64s,
    inputs: Int64s,
    thresholds: Floats,
    right: Int64s,
    values: Floats,
    matrix: Floats,
    columns: Int64s,
    with_roots: bool,
    moved: Floats,
) -> None:  # pragma: no cover (compiled)
    for tree, root in enumerate(roots):
        own = moved[:, outputs[tree]]
        for row in range(len(matrix)):
            node = root
            if with_roots:
                own[row, 0] += values[root]
            while inputs[node] != LEAF:
                passes = matrix[row, inputs[node]] <= thresholds[node]
                child = node + 1 if passes else root + right[node]
                own[row, columns[inputs[node]]] += values[child] - values[node]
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

    place, distinct = pd.factorize(column, sort=True)
    counts = np.bincount(place)
    ranks = (np.cumsum(counts) - counts / 2) / len(column)
    terms = np.array([ndtri(ranks), np.sqrt(12) * ranks])
    terms -= (terms @ counts / len(column))[:, None]
    return terms.T.take(place, axis=0), np.column_stack(
        [np.interp(values, distinct, term) for term in terms]
    )
