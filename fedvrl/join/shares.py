"""The hidden join on additive shares: each role's steps.

After the private joins of Mohassel, Rindal and Rosulek (2020). The first two parties are the
helpers. They share a key, and from it a uniform matrix W of the joined table's shape.

1. The owner of a matrix X sends the coordinator X - T. It seals the key of the mask T to a helper
   other than itself, and uses T's rows in an order that only it and the coordinator know.
2. The coordinator names the linked rows' positions in that order. The helper returns
   T[positions] - W, so that the coordinator has R = Z - W, which is uniform to it.
3. The coordinator splits R = R1 + R2. Helper i returns W'Ri + Ri'W, the first adds W'W, and a
   sharing of zero hides each. The coordinator adds R'R, and has Z'Z.

Everything works a piece of rows at a time, so memory is that of the messages.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.masks import Mask, Words
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import MalformedMessage
from fedvrl.join.ring import ring_product
from fedvrl.messages.join import Outline

COUNT_BYTES = 4
"""The word size for small-group counts."""

PIECE_ROWS = 4096

Pieces = Callable[[slice], Words]
"""A matrix, given a piece of its rows at a time."""


def word_bytes(outlines: Sequence[Outline]) -> int:
    """4 where every moment fits 32 bits, as with binned columns; else 8."""
    largest = max(max(outline.bounds) for outline in outlines)
    return 4 if outlines[0].links * largest**2 < 2**31 else 8


def helper_of(owner: int) -> int:
    """The helper that gets the key of an owner's masks."""
    return 1 if owner == 0 else 0


def helpers_masks(key: bytes, outlines: Sequence[Outline]) -> list[Mask]:
    """W, as an independent block of columns for each owner."""
    return [
        Mask(derive_key(key, f"rows/{owner}"), len(outline.bounds), word_bytes(outlines))
        for owner, outline in enumerate(outlines)
    ]


def deal(matrix: Integers | Bools, mask: Mask, order: Int64s, doing: str) -> Words:
    """Step 1, at the owner: row i less the mask's row ``order[i]``."""
    dealt = np.empty(matrix.shape, mask.dtype)

    def work(span: slice) -> Words:
        dealt[span] = matrix[span]
        return np.subtract(dealt[span], mask.take(order[span]), out=dealt[span])

    list(_pieces(len(matrix), work, doing))
    return dealt


def check_positions(positions: Int64s, rows: int, links: int) -> None:
    """A helper takes one distinct row for each link, so that no sum is over fewer."""
    if len(positions) == links and (not links or 0 <= positions.min() <= positions.max() < rows):
        used = np.zeros(rows, bool)
        used[positions] = True
        if np.count_nonzero(used) == links:
            return
    raise MalformedMessage("The positions to keep are not one distinct row for each link.")


def exchange_mask(old: Mask, positions: Int64s, new: Mask, doing: str) -> Words:
    """Step 2, at a helper: T[positions] - W."""
    change = np.empty((len(positions), old.width), old.dtype)

    def work(span: slice) -> Words:
        return np.subtract(old.take(positions[span]), new.span(span), out=change[span])

    list(_pieces(len(positions), work, doing))
    return change


def split_rest(
    dealt: Sequence[Words], rows: Sequence[Int64s], changes: Sequence[Words], first: Mask
) -> tuple[Words, Words]:
    """Step 3, at the coordinator: R2 = R - R1, and R'R. R1 is the mask ``first``."""
    second = np.empty((len(rows[0]), first.width), first.dtype)

    def work(span: slice) -> Words:
        parts = zip(dealt, rows, changes, strict=True)
        rest = np.hstack([own.take(at[span], axis=0) + change[span] for own, at, change in parts])
        np.subtract(rest, first.span(span), out=second[span])
        return ring_product(rest, rest)

    products = _pieces(len(second), work, "The coordinator splits its share")
    return second, sum(products, np.zeros((first.width, first.width), first.dtype))


def helper_share(helper: int, key: bytes, outlines: Sequence[Outline], rest: Pieces) -> Words:
    """Step 3, at helper 0 or 1: its share of Z'Z - R'R, from the helpers' ``key``."""
    masks = helpers_masks(key, outlines)
    width = sum(mask.width for mask in masks)

    def work(span: slice) -> Words:
        common = np.hstack([mask.span(span) for mask in masks])
        cross = ring_product(common, rest(span))
        share: Words = cross + cross.T
        return share if helper else share + ring_product(common, common)

    zero = Mask(derive_key(key, "zero"), width, word_bytes(outlines)).span(slice(0, width))
    return sum(_pieces(outlines[0].links, work, "Multiplying shares"), -zero if helper else zero)


def sum_rows(take: Callable[[Int64s], Words], rows: Int64s, width: int) -> Words:
    """Shape (1, width). The sums of dealt marks and of their mask add up to the counts."""
    zeros = np.zeros((1, width), f"<u{COUNT_BYTES}")

    def work(span: slice) -> Words:
        total: Words = take(rows[span]).sum(axis=0, dtype=zeros.dtype)
        return total

    return sum(_pieces(len(rows), work, "Counting small groups"), zeros)


def reveal(*shares: Words) -> Int64s:
    """The signed integers that the shares add up to."""
    total = np.sum(shares, axis=0, dtype=shares[0].dtype)
    values: Int64s = total.view(f"<i{total.itemsize}").astype(np.int64)
    return values


def _pieces(rows: int, work: Pieces, doing: str) -> Iterator[Words]:
    spans = [slice(at, min(at + PIECE_ROWS, rows)) for at in range(0, rows, PIECE_ROWS)]
    with progress.step(doing, rows) as advance:
        for span, result in zip(spans, on_all_cores(work, spans), strict=True):
            yield result
            advance(span.stop - span.start)
