"""A file's identifiers made ready to encode: no placeholders, and one record for each person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage import kinds, schema
from fedvrl.linkage.identifiers import CleanCells, Identifier, combinations

_MARGIN = 4
"""Bits beyond log2(people): at most one row in sixteen then has a stranger who agrees with it."""

_MOST_NEEDED = 2 / 3
"""Of a complete row's information. Where even that is little, weak identifiers still link."""


@dataclass(frozen=True)
class Cleaned:
    """Columns in the agreed spelling, with placeholders blank.

    ``telling`` is (columns, rows): the cells that help to tell people apart. ``placeholders`` has
    the cells that were made blank, in the same shape.
    """

    identifiers: Sequence[Identifier]
    columns: list[CleanCells]
    telling: Bools
    placeholders: Bools

    @property
    def blank(self) -> Bools:
        """The rows that had nothing in the first place."""
        filled = np.any([cells.filled for cells in self.columns], axis=0)
        return np.asarray(~filled & ~self.placeholders.any(axis=0))

    @property
    def enough(self) -> Bools:
        """The rows with enough left to tell them from strangers. ``any_of`` says so itself."""
        bits = np.array([max(1, identifier.information) for identifier in self.identifiers])
        needed = min(self.identifiers[0].size + _MARGIN, _MOST_NEEDED * bits.sum())
        listed = any(identifier.lists for identifier in self.identifiers)
        return np.asarray(bits @ self.telling >= (1 if listed else needed))

    def sources(self, people: Int64s) -> list[Int64s]:
        """For each column, the row that has each person's best value; -1 if none has a value."""
        return [_vote(cells, people) for cells in self.columns]

    def by_person(self, people: Int64s) -> "Cleaned":
        """Row ``p`` is person ``p``'s, for people numbered from 0 without a gap."""
        if np.array_equal(people, np.arange(len(people))):
            return self
        sources = self.sources(people)
        pairs = list(zip(self.columns, self.telling, sources, strict=True))
        return Cleaned(
            self.identifiers,
            [cells.take(rows) for cells, _, rows in pairs],
            np.array([telling[rows] & (rows >= 0) for _, telling, rows in pairs]),
            np.array([np.bincount(people, marks) > 0 for marks in self.placeholders]),
        )


def clean(
    frame: pd.DataFrame, identifiers: Sequence[Identifier], party: str, people: Int64s | None
) -> Cleaned:
    """There must be a row and an identifier."""
    columns = [schema.standardise(frame[i.column], i, party) for i in identifiers]
    suspects = kinds.find_placeholders(columns, [i.kind for i in identifiers], people)
    pairs = list(zip(columns, suspects, strict=True))
    marked = np.array([found.placeholder[cells.index] for cells, found in pairs])
    telling = np.array([cells.filled & ~found.common[cells.index] for cells, found in pairs])
    columns = [cells.without(found.placeholder) for cells, found in pairs]
    return Cleaned(identifiers, columns, telling & ~marked, marked)


def _vote(cells: CleanCells, people: Int64s) -> Int64s:
    """The value that most of a person's rows have. Of equals, the one that most others have.

    That is seldom the typo. Then the longer wins, and then a hash: never the order of the rows.
    """
    rows = np.flatnonzero(cells.filled)
    chosen = np.full(people.max() + 1, -1)
    chosen[people[rows[::-1]]] = rows[::-1]
    disputed = np.zeros(len(chosen), bool)
    disputed[people[rows][cells.index[rows] != cells.index[chosen[people[rows]]]]] = True
    rows = rows[disputed[people[rows]]]
    if len(rows):
        values, owners = cells.index[rows], people[rows]
        ballots = combinations([values, owners])
        lots = pd.util.hash_array(np.array(cells.values, object)[values])
        ranks = (lots, cells.lengths[values], cells.counts[values], np.bincount(ballots)[ballots])
        order = np.lexsort((-rows, *ranks, owners))
        last = order[np.diff(owners[order], append=-1) != 0]
        chosen[owners[last]] = rows[last]
    return chosen
