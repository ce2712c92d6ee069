"""A simulation's true join beside its linked one: how they differ, and the moments of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import solve

_CHUNK_CELLS = 1 << 21


@dataclass(frozen=True)
class Side:
    """One party's part in a linkage. Row ``linked[i]`` of its ``matrix`` is in link i."""

    matrix: Integers | Floats
    truth: ArrayLike
    """For each row of the matrix, who it is; "" for unknown."""
    linked: Int64s


@dataclass(frozen=True)
class Joins:
    """For each party and link, the row that was linked and the row that should have been.

    The lead comes first and defines who a link is about. ``true`` is -1 where a party does not
    hold that person. Tables are read a chunk at a time, so no join is ever held whole.
    """

    matrices: Sequence[Integers | Floats]
    linked: Int64s  # (parties, links)
    true: Int64s  # (parties, links)

    @classmethod
    def of(cls, sides: Sequence[Side]) -> "Joins":
        names = [np.asarray(side.truth).astype(object) for side in sides]
        codes, people = pd.factorize(np.concatenate(names))
        codes[np.concatenate(names) == ""] = -1
        lead, *partners = np.split(codes, np.cumsum([len(name) for name in names])[:-1])
        wanted, true = lead[sides[0].linked], [sides[0].linked]
        for side, who in zip(sides[1:], partners, strict=True):
            row_of = np.full(len(people) + 1, -1)
            row_of[who] = np.arange(len(who))
            row_of[-1] = -1
            right = (who[side.linked] == wanted) & (wanted >= 0)  # any duplicate will do
            true.append(np.where(right, side.linked, row_of[wanted]))
        linked = np.stack([side.linked for side in sides])
        return cls([side.matrix for side in sides], linked, np.stack(true))

    @cached_property
    def complete(self) -> Bools:
        """The links about a person whom every party holds: the rows of the true join."""
        return np.asarray((self.true >= 0).all(axis=0))

    @cached_property
    def wrong(self) -> Bools:
        """The links that join different people."""
        return np.asarray((self.true != self.linked).any(axis=0))

    def chunks(self, rows: Int64s, links: Bools) -> Iterator[tuple[Int64s, Floats]]:
        """Some links' numbers and joined columns, by ``self.true`` or by ``self.linked``."""
        numbers = np.flatnonzero(links)
        for chunk in self._cut(numbers):
            yield chunk, self._joined(rows, chunk)

    def widest(self, pairs: Int64s, scale: Floats) -> float:
        """The largest distance between the true rows of two links, with columns times ``scale``."""
        gaps = (
            (self._joined(self.true, one) - self._joined(self.true, other)) * scale
            for one, other in map(np.transpose, self._cut(pairs))
        )
        return max((float(np.linalg.norm(gap, axis=1).max()) for gap in gaps), default=0.0)

    def permutation(self, party: int, links: Bools) -> tuple[Int64s, Bools]:
        """A party's wrong rows among some links, as a permutation of those links.

        A link that took a row from outside them has no place in a permutation. It is flagged,
        and the chain of errors that ends in it is closed into a cycle. So is a link that took
        the same row as another, as those of a person with several rows do.
        """
        true, linked = self.true[party, links], self.linked[party, links]
        owner = np.full(len(self.matrices[party]) + 1, -1)
        wrong = np.flatnonzero(true != linked)
        owner[true[wrong]] = wrong
        partner = np.arange(len(true))
        partner[wrong] = owner[linked[wrong]]
        outside, walked = partner < 0, np.zeros(len(true), np.bool_)
        for start in np.setdiff1d(wrong, partner[wrong]):
            end, walked[start] = start, True
            while partner[end] >= 0 and not walked[partner[end]]:
                end = partner[end]
                walked[end] = True
            outside[end] |= partner[end] >= 0
            partner[end] = start
        return partner, outside

    def _cut(self, links: Int64s) -> Iterator[Int64s]:
        size = max(1, _CHUNK_CELLS // max(1, sum(matrix.shape[1] for matrix in self.matrices)))
        return (links[start : start + size] for start in range(0, len(links), size))

    def _joined(self, rows: Int64s, links: Int64s) -> Floats:
        parts = [matrix[row[links]] for matrix, row in zip(self.matrices, rows, strict=True)]
        return np.concatenate(parts, axis=1, dtype=np.float64)


@dataclass(frozen=True)
class JoinMoments:
    """The second moments of the true join and of the linked one, in the same standard units.

    x is a row less ``mean``, over ``spread``, with a 1 at its end. ``y`` has each link's label.
    """

    joins: Joins
    y: Integers
    mean: Floats
    spread: Floats
    max_norm: float
    gram: Floats
    mean_operator: Floats
    linked_moments: tuple[Floats, Floats]

    @classmethod
    def of(cls, joins: Joins, y: Integers) -> "JoinMoments":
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
        return solve([Moments(self.rows, centre, gram, float(operator[-1]), operator[:-1])])[1]

    def margins(self, thetas: Floats) -> Floats:
        """y theta . x on the true join, for each column of ``thetas``."""
        weights = thetas[:-1] / self.spread[:, None]
        offset = thetas[-1] - self.mean @ weights
        chunks = self.joins.chunks(self.joins.true, self.joins.complete)
        return np.concatenate([self.y[chunk, None] * (x @ weights + offset) for chunk, x in chunks])


def _standard(x: Floats, mean: Floats, spread: Floats) -> Floats:
    return np.column_stack([(x - mean) / spread, np.ones(len(x))])
