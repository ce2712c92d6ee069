"""The second moments of the true join and of the linked one, in the same standard units."""

from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import solve
from simulations.papers.linkage_impact.joins import Joins


@dataclass(frozen=True)
class Sample:
    """x is a row less ``mean``, over ``spread``, with a 1 at its end. ``y`` has a label a link."""

    joins: Joins
    y: Integers
    mean: Floats
    spread: Floats
    max_norm: float
    gram: Floats
    mean_operator: Floats
    linked_moments: tuple[Floats, Floats]

    @classmethod
    def of(cls, joins: Joins, y: Integers) -> "Sample":
        rows = int(joins.complete.sum())
        mean, square = np.zeros((2, sum(matrix.shape[1] for matrix in joins.matrices)))
        for _, x in joins.chunks(joins.true, joins.complete):
            mean, square = mean + x.sum(axis=0), square + np.einsum("ij,ij->j", x, x)
        mean, square = mean / rows, square / rows
        variance = square - mean**2
        spread = np.sqrt(np.where(variance > 1e-12 * square, variance, np.inf))

        def sums(by: Int64s, links: Bools) -> tuple[Floats, float]:
            """The sums of x x' and, as a last row, of y x; and the largest norm."""
            total, largest = np.zeros((len(mean) + 2, len(mean) + 1)), 0.0
            for chunk, raw in joins.chunks(by, links):
                x = _standard(raw, mean, spread)
                total += np.vstack([x.T @ x, y[chunk] @ x])
                largest = max(largest, float(np.einsum("ij,ij->i", x, x).max()))
            return total, largest**0.5

        right, norm_right = sums(joins.true, ~joins.wrong)
        missed, norm_missed = sums(joins.true, joins.wrong & joins.complete)
        true = (right + missed) / rows
        linked = (right + sums(joins.linked, joins.wrong)[0]) / len(y)
        max_norm = max(norm_right, norm_missed)
        return cls(joins, y, mean, spread, max_norm, true[:-1], true[-1], (linked[:-1], linked[-1]))

    @property
    def rows(self) -> int:
        return int(self.joins.complete.sum())

    def cross_validated_ridge(self) -> float:
        gram, operator = self.gram[:-1, :-1], self.mean_operator
        centre = np.zeros(len(gram))
        return solve(Moments(self.rows, centre, gram, float(operator[-1]), operator[:-1]))[1]

    def margins(self, thetas: Floats) -> Floats:
        """y theta . x on the true join, for each column of ``thetas``."""
        weights = thetas[:-1] / self.spread[:, None]
        offset = thetas[-1] - self.mean @ weights
        chunks = self.joins.chunks(self.joins.true, self.joins.complete)
        return np.concatenate([self.y[chunk, None] * (x @ weights + offset) for chunk, x in chunks])


def _standard(x: Floats, mean: Floats, spread: Floats) -> Floats:
    return np.column_stack([(x - mean) / spread, np.ones(len(x))])
