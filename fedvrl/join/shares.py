"""The hidden join on additive shares: each role's steps.

After the private joins of Mohassel, Rindal and Rosulek (2020). The first two parties are the
helpers. They share a key, and from it a uniform matrix W of the joined table's shape.

1. The owner of a matrix X sends the coordinator X - T. It seals the key of the mask T to a helper
   other than itself, and uses T's rows in an order that only it and the coordinator know.
2. The coordinator names the linked rows' positions in that order. The helper returns
   T[positions] - W, so that the coordinator has R = Z - W, which is uniform to it.
3. The coordinator splits R = R1 + R2. Helper i returns W'Ri + Ri'W, the first adds W'W, and a
   sharing of zero hides each. The coordinator adds R'R, and has Z'Z.

Matrices travel in pieces of rows, of at most ``PIECE_BYTES`` each. Sums are never answered piece
by piece, which would show the coordinator the moments or the counts of a part of the links.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.cores import on_all_cores, spans
from fedvrl.crypto.randomness import Mask, Words, derive_key
from fedvrl.crypto.sharing.kernels import ring_gram, ring_product
from fedvrl.errors import MalformedMessage
from fedvrl.features.terms import JoinDimensions, Term
from fedvrl.join.small_groups import VALUES_PER_TERM

COUNT_BYTES = 4
"""The word size for small-group counts."""

PIECE_BYTES = 16 << 20
"""The most that one payload holds of a matrix."""

BATCH_ROWS = 4096
"""The most rows that a core works on at once."""

_ONE_CORE = 256  # rows too few to be worth threads


def word_bytes(outlines: Sequence[JoinDimensions]) -> int:
    """4 where every moment fits 31 bits, as with binned columns; else 8. A circuit sets its own."""
    if outlines[0].word_bytes:
        return outlines[0].word_bytes
    largest = max(max(outline.bounds) for outline in outlines)
    return 4 if outlines[0].links * largest**2 < 2**30 else 8


def cut(rows: int, row_bytes: int) -> list[slice]:
    """The pieces of a matrix, of which even an empty one has one. Every role works these out."""
    step = max(1, PIECE_BYTES // row_bytes)
    return [slice(at, min(at + step, rows)) for at in range(0, max(1, rows), step)]


def mark_pieces(rows: int, terms: Sequence[Term]) -> list[slice]:
    """Cut for the most checks that the terms allow: the coordinator asks before it knows them."""
    checks = sum(VALUES_PER_TERM if term.kind == "numeric" else 1 for term in terms)
    return cut(rows, checks * COUNT_BYTES)


def row_pieces(outlines: Sequence[JoinDimensions], owner: int) -> list[slice]:
    return cut(dealt_rows(outlines, owner), len(outlines[owner].bounds) * word_bytes(outlines))


def is_copied(outlines: Sequence[JoinDimensions], owner: int) -> bool:
    """Whether the owner's rows go through the network of :mod:`fedvrl.join.copies`."""
    return owner > 0 and outlines[owner].people is not None


def dealt_rows(outlines: Sequence[JoinDimensions], owner: int) -> int:
    """The owner's rows and its blank ones; or one blank, and a spare row for each possible copy."""
    own = outlines[owner]
    copies, absent = own.links - (own.people or 0), own.absent * (owner > 0)
    if is_copied(outlines, owner):
        return own.rows + 1 + max(copies, absent)
    return own.rows + max(own.blanks, absent)


def link_pieces(outlines: Sequence[JoinDimensions]) -> list[slice]:
    """Of the joined table. Each owner's columns of it are cut at the same links."""
    return cut(outlines[0].links, joined_width(outlines) * word_bytes(outlines))


def joined_width(outlines: Sequence[JoinDimensions]) -> int:
    return sum(len(outline.bounds) for outline in outlines)


def helper_of(owner: int) -> int:
    """The helper that gets the key of an owner's masks."""
    return 1 if owner == 0 else 0


def helpers_masks(key: bytes, outlines: Sequence[JoinDimensions]) -> list[Mask]:
    """W, as an independent block of columns for each owner."""
    return [
        Mask(derive_key(key, f"rows/{owner}"), len(outline.bounds), word_bytes(outlines))
        for owner, outline in enumerate(outlines)
    ]


def common_part(key: bytes, outlines: Sequence[JoinDimensions]) -> Words:
    """W', as a circuit takes it: (terms, links)."""
    masks = helpers_masks(key, outlines)
    part = np.empty((joined_width(outlines), outlines[0].links), masks[0].dtype)
    for span in spans(outlines[0].links, _ONE_CORE):
        part[:, span] = np.hstack([mask.span(span) for mask in masks]).T
    return part


def own_part(linked: Words, changes: Sequence[Words], part: Words) -> None:
    """At the coordinator: write one piece of R', where R is ``linked`` plus the changes."""
    for span in spans(len(linked), _ONE_CORE):
        part[:, span] = (np.hstack([change[span] for change in changes]) + linked[span]).T


def deal(matrix: Integers | Bools | Words, mask: Mask, order: Int64s) -> Words:
    """Step 1, at the owner: row i less the mask's row ``order[i]``."""
    dealt = np.empty(matrix.shape, mask.dtype)

    def work(span: slice) -> Words:
        dealt[span] = matrix[span]
        return np.subtract(dealt[span], mask.take(order[span]), out=dealt[span])

    list(_batches(len(matrix), work))
    return dealt


def use_positions(used: Bools, positions: Int64s, links: int) -> Bools:
    """``used`` and the positions: one new row for each link, so that no sum is over fewer."""
    within = not len(positions) or 0 <= positions.min() <= positions.max() < len(used)
    if len(positions) == links and within:
        after = used.copy()
        after[positions] = True
        if np.count_nonzero(after) == np.count_nonzero(used) + links:
            return after
    raise MalformedMessage("The positions to keep are not one distinct row for each link.")


def exchange_mask(old: Mask, positions: Int64s, new: Mask, piece: slice) -> Words:
    """Step 2, at a helper: T[positions] - W, for one piece of the links."""
    change = np.empty((len(positions), old.width), old.dtype)

    def work(span: slice) -> Words:
        common = new.span(_within(piece, span))
        return np.subtract(old.take(positions[span]), common, out=change[span])

    list(_batches(len(positions), work))
    return change


def place_rows(columns: Words, dealt: Words, links: Int64s) -> None:
    """Step 2, at the coordinator: copy dealt row i to row ``links[i]``, unless that is -1."""
    row = np.dtype((np.void, dealt.shape[1] * dealt.itemsize))  # moves a row as one item
    target, source = columns.view(row)[:, 0], dealt.view(row)[:, 0]
    linked = links >= 0
    target[links[linked]] = source if linked.all() else source[linked]


def split_rest(linked: Words, changes: Sequence[Words], first: Mask, piece: slice) -> Words:
    """Step 3, at the coordinator: one piece's R'R, where R is ``linked`` plus the changes.

    ``linked`` becomes R2 = R - R1, where R1 is the mask ``first``.
    """

    def work(span: slice) -> Words:
        rest = np.hstack([change[span] for change in changes])
        rest += linked[span]
        np.subtract(rest, first.span(_within(piece, span)), out=linked[span])
        return ring_gram(rest)

    return sum(_batches(len(linked), work), np.zeros((first.width, first.width), first.dtype))


def zero_share(helper: int, key: bytes, outlines: Sequence[JoinDimensions]) -> Words:
    """What helper 0 or 1 starts its sum from. The two add up to zero."""
    width = joined_width(outlines)
    zero = Mask(derive_key(key, "zero"), width, word_bytes(outlines)).span(slice(0, width))
    return -zero if helper else zero


def helper_share(
    helper: int, masks: Sequence[Mask], rest: Words | Mask, piece: slice, total: Words
) -> Words:
    """Step 3, at helper 0 or 1: ``total`` plus its share of one piece's Z'Z - R'R.

    ``rest`` is that piece of its half of R, or the mask that is the whole half.
    """

    def work(span: slice) -> Words:
        links = _within(piece, span)
        common = np.hstack([mask.span(links) for mask in masks])
        cross = ring_product(common, rest.span(links) if isinstance(rest, Mask) else rest[span])
        share: Words = cross + cross.T
        return share if helper else share + ring_gram(common)

    return sum(_batches(piece.stop - piece.start, work), total)


def sum_rows(take: Callable[[Int64s], Words], rows: Int64s, width: int) -> Words:
    """Shape (1, width). The sums of dealt marks and of their mask add up to the counts."""
    zeros = np.zeros((1, width), f"<u{COUNT_BYTES}")

    def work(span: slice) -> Words:
        total: Words = take(rows[span]).sum(axis=0, dtype=zeros.dtype)
        return total

    return sum(_batches(len(rows), work), zeros)


def _batches(rows: int, work: Callable[[slice], Words]) -> Iterator[Words]:
    return on_all_cores(work, spans(rows, BATCH_ROWS) if rows > _ONE_CORE else [slice(0, rows)])


def _within(piece: slice, span: slice) -> slice:
    return slice(piece.start + span.start, piece.start + span.stop)
