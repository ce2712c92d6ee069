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

Packed bits take the same steps, with XOR for both sums and differences.
Each helper sees distinct positions, in an order of the mask that it does not know.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.randomness import Words
from fedvrl.join.parts import minus, plus
from fedvrl.linkage.patterns import ABSENT


@dataclass(frozen=True)
class Slots:
    """So many ``rows`` and ``spare`` ones, laid out with a slot for each link: ``of_links``.

    ``copies`` has the slots that spare rows fill for further links. The other spare rows go last.
    """

    rows: int
    spare: int
    of_links: Int64s
    copies: Int64s

    @classmethod
    def of(cls, linked: Int64s, rows: int, spare: int) -> Self:
        """From the row in each link."""
        order = np.argsort(linked, kind="stable")
        again = np.diff(linked[order], prepend=-1) == 0
        slots, of_links = linked[order] + np.cumsum(again), np.empty(len(linked), np.int64)
        of_links[order] = slots
        return cls(rows, spare, of_links, slots[again])

    @property
    def sources(self) -> Int64s:
        return self.sources_in(slice(0, self.rows + self.spare))

    def sources_in(self, piece: slice) -> Int64s:
        """The dealt row that goes in each of these slots."""
        slots = np.arange(piece.start, piece.stop)
        spent = self._spent(slots)
        own = np.where(slots - spent < self.rows, slots - spent, slots)
        return np.where(np.append(self.copies, -1)[spent - 1] == slots, self.rows + spent - 1, own)

    @property
    def ends(self) -> Int64s:
        """The places of the dealt rows' own running sums that ``sums`` needs."""
        spent = self._spent(self.of_links)
        return np.concatenate([self.of_links - spent, self.rows - 1 + spent, [self.rows - 1]])

    def sums(self, at_ends: Words) -> Words:
        """The running sum in each link's slot: of the rows so far, and of the spare rows so far."""
        of_rows, of_spares = np.split(at_ends[:-1], 2)
        return np.asarray(
            minus(at_ends.dtype)(plus(at_ends.dtype)(of_rows, of_spares), at_ends[-1])
        )

    def _spent(self, slots: Int64s) -> Int64s:
        return np.searchsorted(self.copies, slots, side="right")


def running_sums(words: Words, before: Words | None) -> Words:
    """Down one piece, from the last sum ``before`` it."""
    add = plus(words.dtype)
    sums: Words = add.accumulate(words, axis=0, dtype=words.dtype)
    return sums if before is None else np.asarray(add(sums, before, out=sums))


def dealt_piece(
    rows_in: Callable[[slice], Integers | Words], piece: slice, *, copied: bool
) -> Integers | Words:
    """One piece of a party's rows, which blank ones follow.

    Rows to be ``copied`` are dealt as in step 1: each less the one before it.
    """
    rows = rows_in(wider := slice(max(0, piece.start - copied), piece.stop))
    blanks = int(copied and not piece.start), wider.stop - wider.start - len(rows)
    padded: NDArray[Any] = np.pad(rows, (blanks, (0, 0))) if any(blanks) else rows
    if not copied:
        return padded
    wide = padded if rows.dtype == np.uint8 else padded.astype(np.int64)
    return np.asarray(minus(wide.dtype)(wide[1:], wide[:-1]))


def one_link_a_person(rows: Iterable[Int64s]) -> Int64s:
    """The places of links that share no party's row, from each party's row in each link."""
    first, *others = rows
    kept = np.arange(len(first))
    for linked in (first, *others):
        own = np.where(linked[kept] == ABSENT, ABSENT - kept, linked[kept])
        kept = kept[np.sort(np.unique(own, return_index=True)[1])]
    return kept
