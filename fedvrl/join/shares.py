"""The hidden join on additive shares: each role's steps.

After the private joins of Mohassel, Rindal and Rosulek (2020). The first two parties are the
helpers. For each party's matrix X:

1. From the coordinator's seed the owner derives a permutation and a mask S, and seals its permuted
   rows, less S, to a helper other than itself.
2. That helper keeps the positions that the coordinator names, adds a mask r, and seals the result W
   to the other helper. Now Z = W + R, and only the coordinator knows R = S[positions] - r.
3. The coordinator splits R = R1 + R2. Helper i returns W'Ri + Ri'W, the first adds W'W, and a
   sharing of zero hides each. The coordinator adds R'R.

Everything works a piece of rows at a time, so memory is that of the messages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.box import for_each_piece
from fedvrl.crypto.masks import Mask, Words
from fedvrl.crypto.randomness import derive_key, permutation
from fedvrl.errors import MalformedMessage
from fedvrl.join.ring import ring_product
from fedvrl.messages.join import Outline

COUNT_BYTES = 4
"""The word size for small-group counts."""

Pieces = Callable[[slice], Words]
"""A matrix, given a piece of its rows at a time."""


def word_bytes(outlines: Sequence[Outline]) -> int:
    """4 where every moment fits 32 bits, as with binned columns; else 8."""
    largest = max(max(outline.bounds) for outline in outlines)
    return 4 if outlines[0].links * largest**2 < 2**31 else 8


def selector(owner: int) -> int:
    """The helper that receives an owner's rows."""
    return 1 if owner == 0 else 0


@dataclass(frozen=True)
class Deal:
    """What the owner and the coordinator derive from one seed, for one matrix."""

    seed: bytes = field(repr=False)
    rows: int
    width: int
    word_bytes: int

    @property
    def mask(self) -> Mask:
        return Mask(derive_key(self.seed, "mask"), self.width, self.word_bytes)

    def order(self) -> Int64s:
        return permutation(derive_key(self.seed, "order"), self.rows)

    def hide(self, matrix: Integers | Bools) -> Pieces:
        """Step 1, at the owner: its permuted rows less S."""
        order, mask = self.order(), self.mask

        def piece(span: slice) -> Words:
            words = matrix.take(order[span], axis=0).astype(f"<u{self.word_bytes}")
            words -= mask.span(span)
            return words

        return piece

    def positions(self, rows: Int64s) -> Int64s:
        """At the coordinator: where the owner's ``rows`` lie among those that it dealt."""
        place = np.empty(self.rows, np.int64)
        place[self.order()] = np.arange(self.rows)
        return place[rows]


def check_positions(positions: Int64s, rows: int, links: int) -> None:
    """A helper selects one distinct row for each link, so that no sum is over fewer."""
    if len(positions) == links and (not links or 0 <= positions.min() <= positions.max() < rows):
        used = np.zeros(rows, bool)
        used[positions] = True
        if np.count_nonzero(used) == links:
            return
    raise MalformedMessage("The positions to keep are not one distinct row for each link.")


def select(dealt: Words, positions: Int64s, blind: Mask) -> Words:
    """Step 2, at a helper: W, the linked rows in joined order, plus r."""
    selected = np.empty((len(positions), dealt.shape[1]), dealt.dtype)

    def work(span: slice) -> None:
        np.add(dealt.take(positions[span], axis=0), blind.span(span), out=selected[span])

    for_each_piece(len(positions), work, "Selecting the linked shares")
    return selected


def split_rest(
    masks: Sequence[Mask], positions: Sequence[Int64s], blinds: Sequence[Mask], first: Mask
) -> tuple[Words, Words]:
    """Step 3, at the coordinator: R2 = R - R1, and R'R. R1 is the mask ``first``."""
    links = len(positions[0])
    second = np.empty((links, first.width), f"<u{first.word_bytes}")

    def work(span: slice) -> Words:
        parts = zip(masks, positions, blinds, strict=True)
        rest = np.hstack([mask.take(at[span]) - blind.span(span) for mask, at, blind in parts])
        np.subtract(rest, first.span(span), out=second[span])
        return ring_product(rest, rest)

    shape = first.width, first.width
    return second, _sum(links, work, np.zeros(shape, second.dtype), "Splitting the masks")


def helper_share(
    helper: int, links: int, selected: Sequence[Pieces], rest: Pieces, zero: Mask
) -> Words:
    """Step 3, at helper 0 or 1: its share of Z'Z - R'R.

    ``zero`` is known to both helpers and not to the coordinator. One adds it and one subtracts it.
    """

    def work(span: slice) -> Words:
        joined = np.hstack([part(span) for part in selected])
        cross = ring_product(joined, rest(span))
        share: Words = cross + cross.T
        return share if helper else share + ring_product(joined, joined)

    hidden = zero.span(slice(0, zero.width))
    return _sum(links, work, -hidden if helper else hidden.copy(), "Multiplying shares")


def sum_rows(take: Callable[[Int64s], Words], positions: Int64s, width: int) -> Words:
    """The sum of some rows of dealt marks, or of their mask: the two add up to the counts."""

    def work(span: slice) -> Words:
        total: Words = take(positions[span]).sum(axis=0, dtype=f"<u{COUNT_BYTES}")
        return total

    return _sum(len(positions), work, np.zeros(width, f"<u{COUNT_BYTES}"), "Counting small groups")


def reveal(*shares: Words) -> Int64s:
    """The signed integers that the shares add up to."""
    total = np.sum(shares, axis=0, dtype=shares[0].dtype)
    values: Int64s = total.view(f"<i{total.itemsize}").astype(np.int64)
    return values


def _sum(rows: int, term: Pieces, total: Words, doing: str) -> Words:
    lock = Lock()

    def work(span: slice) -> None:
        part = term(span)
        with lock:
            np.add(total, part, out=total)

    for_each_piece(rows, work, doing)
    return total
