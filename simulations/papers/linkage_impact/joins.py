"""The true join and the linked one of a simulation, side by side, and how they differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedvrl.arrays import Bools, Floats, Int64s, Integers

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
        and the chain of errors that ends in it is closed into a cycle.
        """
        true, linked = self.true[party, links], self.linked[party, links]
        owner = np.full(len(self.matrices[party]) + 1, -1)
        wrong = np.flatnonzero(true != linked)
        owner[true[wrong]] = wrong
        partner = np.arange(len(true))
        partner[wrong] = owner[linked[wrong]]
        outside = partner < 0
        for start in np.setdiff1d(wrong, partner[wrong]):
            end = start
            while partner[end] >= 0:
                end = partner[end]
            partner[end] = start
        return partner, outside

    def _cut(self, links: Int64s) -> Iterator[Int64s]:
        size = max(1, _CHUNK_CELLS // max(1, sum(matrix.shape[1] for matrix in self.matrices)))
        return (links[start : start + size] for start in range(0, len(links), size))

    def _joined(self, rows: Int64s, links: Int64s) -> Floats:
        parts = [matrix[row[links]] for matrix, row in zip(self.matrices, rows, strict=True)]
        return np.concatenate(parts, axis=1, dtype=np.float64)
