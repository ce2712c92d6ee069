"""Several of the lead's rows linked to one row of a partner, by steps that show nobody which.

On shares, a position named twice would tell a helper how often, and a lead with one customer of
seven loans would learn that this customer is linked. So rows are copied by a switching network
(permute, copy down, permute: Mohassel, Rindal and Rosulek, 2020). Copying down is a running sum,
which each holder of a share does alone:

1. The partner deals the differences between its consecutive rows, the last of which is blank,
   and then spare rows of zeros.
2. The coordinator has the lead put the mask in an order in which each row is followed by a spare
   one for each further link to it. Both take running sums, and now share a slot for each copy.
3. The lead deals its share under a new mask, and the join goes on as if that were the partner's.

Each helper sees distinct positions, in an order of the mask that it does not know.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.features.terms import Groups, merge
from fedvrl.linkage.patterns import ABSENT


@dataclass(frozen=True)
class Slots:
    """``sources`` has the dealt row that goes in each slot, and ``of_links`` each link's slot."""

    sources: Int64s
    of_links: Int64s

    @classmethod
    def of(cls, linked: Int64s, rows: int, spare: int) -> Self:
        """From the row in each link. Spare rows that no link needs go last."""
        runs = np.maximum(np.bincount(linked, minlength=rows), 1)
        starts = np.cumsum(runs) - runs
        sources = np.full(rows + spare, -1)
        sources[starts] = np.arange(rows)
        sources[sources < 0] = rows + np.arange(spare)
        order = np.argsort(linked, kind="stable")
        ranked, of_links = linked[order], np.empty(len(linked), np.int64)
        of_links[order] = starts[ranked] + np.arange(len(linked)) - np.searchsorted(ranked, ranked)
        return cls(sources, of_links)


def dealt_piece(matrix: Integers, groups: Groups, piece: slice, *, copied: bool) -> Integers:
    """One piece of a party's merged rows, which blank ones follow.

    Rows to be ``copied`` are dealt as in step 1: each less the one before it.
    """
    if copied:
        wider = slice(max(0, piece.start - 1), piece.stop)
        rows = dealt_piece(matrix, groups, wider, copied=False).astype(np.int64)
        return np.diff(rows, axis=0) if piece.start else np.diff(rows, axis=0, prepend=0)
    rows = merge(matrix[piece], groups)
    blanks = piece.stop - piece.start - len(rows)
    return np.pad(rows, ((0, blanks), (0, 0))) if blanks else rows


def one_link_a_person(rows: Iterable[Int64s]) -> Int64s:
    """The places of links that share no party's row, from each party's row in each link."""
    first, *others = rows
    kept = np.arange(len(first))
    for linked in (first, *others):
        own = np.where(linked[kept] == ABSENT, ABSENT - kept, linked[kept])
        kept = kept[np.sort(np.unique(own, return_index=True)[1])]
    return kept
