"""The hidden join on additive shares: each role's steps.

After the private joins of Mohassel, Rindal and Rosulek (2020). The first two parties are the
helpers. They share a key, and from it a uniform matrix W of the joined table's shape.

1. The owner of a matrix X sends the coordinator X - T. It seals the key of the mask T to a helper
   other than itself, and uses T's rows in an order that only it and the coordinator know.
2. The coordinator names the linked rows' positions in that order. The helper returns
   T[positions] - W, so that the coordinator has R = Z - W, which is uniform to it.
3. The coordinator splits R = R1 + R2. Helper i returns W'Ri + Ri'W, the first adds W'W, and a
   sharing of zero hides each. The coordinator adds R'R, and has Z'Z.

Matrices travel in pieces of rows, of at most ``PIECE_BYTES`` each, and ``ROUND_BYTES`` a round.
Sums are never answered piece by piece, which would show the coordinator the moments or the counts
of a part of the links. Cuts may travel as bits: see :mod:`fedvrl.join.parts`.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.cores import on_all_cores, spans
from fedvrl.crypto.randomness import Mask, Words, derive_key
from fedvrl.crypto.sharing.kernels import Bytes, ring_gram, ring_product
from fedvrl.errors import MalformedMessage
from fedvrl.features.terms import JoinDimensions, Term
from fedvrl.join.parts import Part, flipped, minus, packing_pays, signed_by, unpacked, widened
from fedvrl.join.small_groups import VALUES_PER_TERM
from fedvrl.join.stored_bits import packed_bytes

COUNT_BYTES = 4
"""The word size for small-group counts."""

PIECE_BYTES = 16 << 20
"""The most that one payload holds of a matrix."""

ROUND_BYTES = 64 << 20
"""The most that one round holds of a matrix."""

BATCH_ROWS = 4096
"""The most rows that a core works on at once."""

_LEAST_ROW_BYTES = 32  # of a dealt row, whose position takes several words to work out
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


def row_pieces(part: Part) -> list[slice]:
    return cut(part.rows, max(part.row_bytes, _LEAST_ROW_BYTES * part.packed))


def parts_of(outlines: Sequence[JoinDimensions], owner: int) -> list[Part]:
    """The owner's matrix whole; or, where that sends less, its other columns and then its bits."""
    own, rows, size = outlines[owner], dealt_rows(outlines, owner), word_bytes(outlines)
    pays = packing_pays(rows * (1 + is_copied(outlines, owner)), own.links, size)
    bits = own.bits if pays else ()
    others = tuple(sorted(set(range(len(own.bounds))) - set(bits)))
    both = Part(owner, others, rows, size), Part(owner, bits, rows, size, packed=True)
    return [part for part in both if part.columns]


def selection_bytes(outlines: Sequence[JoinDimensions]) -> int:
    """What steps 1 and 2 send, with any copying."""
    sent, links = 0, outlines[0].links
    for owner in range(len(outlines)):
        for part in parts_of(outlines, owner):
            sent += part.rows * (part.row_bytes + is_copied(outlines, owner) * (part.row_bytes + 8))
            words = len(part.columns) * part.word_bytes
            sent += links * (8 + words + part.packed * (words + part.row_bytes))
    return sent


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


def selector_of(outlines: Sequence[JoinDimensions], owner: int) -> int:
    """The helper that selects an owner's linked rows. Copied rows were last dealt by the lead."""
    return helper_of(0 if is_copied(outlines, owner) else owner)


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
    blocks = np.split(part, np.cumsum([mask.width for mask in masks[:-1]], dtype=np.int64))
    for mask, block in zip(masks, blocks, strict=True):
        for span in spans(outlines[0].links, _ONE_CORE):
            block[:, span] = mask.span(span).T
    return part


def own_part(rest: Words, part: Words) -> None:
    """At the coordinator: write one piece of R'."""
    for span in spans(len(rest), _ONE_CORE):
        part[:, span] = rest[span].T


def deal(matrix: Integers | Bools | Words, mask: Mask, order: Int64s) -> Words:
    """Step 1, at the owner: row i less the mask's row ``order[i]``."""
    dealt = np.empty(matrix.shape, mask.dtype)

    def work(span: slice) -> Words:
        dealt[span] = matrix[span]
        minus(mask.dtype)(dealt[span], mask.take(order[span]), out=dealt[span])
        return dealt[span]

    list(_batches(len(matrix), work))
    return dealt


def use_positions(positions: Int64s, links: int, rows: int, used: Bytes | None = None) -> Bytes:
    """``used``, a bit a row, with the positions: a new row for each link, or a sum has fewer.

    It is changed in place, if it can be.
    """
    after = np.zeros(packed_bytes(rows), np.uint8) if used is None else np.require(used, None, "W")
    ranked = np.sort(positions)
    if len(ranked) == links and (not links or 0 <= ranked[0] <= ranked[-1] < rows):
        at, bits = ranked >> 3, (1 << (ranked & 7)).astype(np.uint8)
        if np.diff(ranked).all() and not (after[at] & bits).any():
            np.add.at(after, at, bits)
            return after
    raise MalformedMessage("The positions to keep are not one distinct row for each link.")


def exchange_mask(old: Mask, positions: Int64s, new: Mask, part: Part, piece: slice) -> Words:
    """Step 2, at a helper: T[positions] - W, for one piece of the links."""

    def terms(span: slice) -> tuple[Words, Words]:
        return old.take(positions[span]), new.span(_within(piece, span))[:, part.places()]

    return _difference(part, piece, terms)


def mask_as_words(
    old: Mask, positions: Int64s, seed: bytes, key: bytes, part: Part, piece: slice
) -> Words:
    """The same for a packed part: a - V, where V follows from the helpers' ``key``."""

    def terms(span: slice) -> tuple[Words, Words]:
        links = _within(piece, span)
        bits = unpacked(flipped(old.take(positions[span]), seed, links), len(part.columns))
        return bits.view(np.uint8), _between(key, part).span(links)

    return _difference(part, piece, terms)


def signed_mask(bits: Bytes, key: bytes, new: Mask, part: Part, piece: slice) -> Words:
    """And at the other helper: s V - W, for the coordinator's flipped ``bits``."""

    def terms(span: slice) -> tuple[Words, Words]:
        links = _within(piece, span)
        signed = signed_by(bits[span], _between(key, part).span(links))
        return signed, new.span(links)[:, part.places()]

    return _difference(part, piece, terms)


def add_changes(
    rest: Words, start: int, part: Part, linked: Words, changes: Sequence[Words]
) -> None:
    """Step 2, at the coordinator: write a part's columns of one piece of R.

    The owner's columns begin at ``start``. ``linked`` has the dealt rows, flipped if packed.
    """

    def work(span: slice) -> Words:
        own, *answers = (each[span] for each in (linked, *changes))
        if not part.packed and isinstance(places := part.places(start), slice):
            np.add(own, answers[0], out=rest[span, places])
        else:
            whole = widened(own, *answers) if part.packed else own + answers[0]
            rest[span, part.places(start)] = whole
        return rest[span]

    list(_batches(len(rest), work))


class PickedRows:
    """At the coordinator: the ``wanted`` rows of a matrix that arrives in pieces."""

    def __init__(self, wanted: Int64s, like: Mask) -> None:
        self._wanted, self._order = wanted, np.argsort(wanted)
        self.rows: Words = np.empty((len(wanted), like.width), like.dtype)

    def take_from(self, words: Words, piece: slice) -> None:
        ends = np.searchsorted(self._wanted, [piece.start, piece.stop], sorter=self._order)
        places = self._order[slice(*ends)]
        taken = self._wanted[places] - piece.start
        is_all = np.array_equal(taken, np.arange(len(words)))  # which spares a copy
        self.rows[places] = words if is_all else words.take(taken, axis=0)


def split_rest(rest: Words, first: Mask, piece: slice) -> Words:
    """Step 3, at the coordinator: one piece's R'R. R becomes R2 = R - R1, with R1 ``first``."""

    def work(span: slice) -> Words:
        product = ring_gram(rest[span])
        rest[span] -= first.span(_within(piece, span))
        return product

    return sum(_batches(len(rest), work), np.zeros((first.width, first.width), first.dtype))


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


def _between(key: bytes, part: Part) -> Mask:
    return Mask(derive_key(key, f"bits/{part.owner}"), len(part.columns), part.word_bytes)


def _difference(part: Part, piece: slice, terms: Callable[[slice], tuple[Words, Words]]) -> Words:
    """The first of two ``terms`` less the second, for a part's columns in a piece of the links."""
    words = np.empty((piece.stop - piece.start, len(part.columns)), f"<u{part.word_bytes}")

    def work(span: slice) -> Words:
        first, second = terms(span)
        return np.subtract(first, second, out=words[span])

    list(_batches(len(words), work))
    return words


def _batches(rows: int, work: Callable[[slice], Words]) -> Iterator[Words]:
    return on_all_cores(work, spans(rows, BATCH_ROWS) if rows > _ONE_CORE else [slice(0, rows)])


def _within(piece: slice, span: slice) -> slice:
    return slice(piece.start + span.start, piece.start + span.stop)
