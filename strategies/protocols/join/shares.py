"""The shares engine. The coordinator selects the linked rows while they are masked.

It holds at most two matrices of the tables' size: its share of the joined table, and one round's
pieces. It drops each piece once it has used it.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import Mask, Words, fresh_key, permutation
from fedvrl.crypto.sharing.roles import signed
from fedvrl.errors import MalformedMessage
from fedvrl.join import shares as steps
from fedvrl.join.copies import Slots
from fedvrl.join.one_time_pad import Digits
from fedvrl.linkage.patterns import ABSENT
from fedvrl.messages.join import (
    CopyRows,
    DealMarks,
    DealRows,
    ExplicitShare,
    MultiplyPadded,
    MultiplyShares,
    SealedShares,
    SeededShare,
    SelectRows,
    SumMarks,
)
from strategies.protocols.join import CircuitJoin, expect_shape
from strategies.rounds import Protocol, ask_batches, ask_each, together


class SharesJoin(CircuitJoin):
    def begin(self, merge_small: bool) -> Protocol[None]:
        self._seeds = {name: fresh_key() for name in self.run.names if merge_small}
        self._marks = yield from ask_batches(
            (name, [DealMarks(seed=seed, piece=i) for i in range(len(self._mark_pieces(name)))])
            for name, seed in self._seeds.items()
        )

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        marks = dict(zip(self._seeds, self._marks, strict=True))
        requests, sums = [], []
        for name, width in checks.items():
            positions = permutation(self._seeds[name], self.shapes[name].rows)[self.counted[name]]
            request = SumMarks(owner=name, key=marks[name][0].key, positions=positions)
            requests.append((self._helper(name), request))
            sums.append(self._sum_marks(name, marks[name], width))
        counts = {}
        for name, own, reply in zip(checks, sums, (yield from ask_each(requests)), strict=True):
            _expect(self._helper(name), reply, own.shape, steps.COUNT_BYTES)
            counts[name] = signed(own, reply)[0].tolist()
        return counts

    def moments(self) -> Protocol[Int64s]:
        return signed((yield from self._multiplied(MultiplyShares)))

    def padded_moments(self) -> Protocol[Digits]:
        return Digits.of_words((yield from self._multiplied(MultiplyPadded)), opened=True)

    def _multiplied(self, step: type[MultiplyShares | MultiplyPadded]) -> Protocol[Words]:
        outlines, helpers = self.outlines, self.run.names[:2]
        first = Mask(fresh_key(), steps.joined_width(outlines), steps.word_bytes(outlines))
        second, own = yield from self._split_share(first)
        pieces = range(len(second))
        halves = (
            (step(rest=SeededShare(seed=first.key), piece=i) for i in pieces),
            (step(rest=ExplicitShare(words=second.pop(0)), piece=i) for i in pieces),
        )
        replies = yield from ask_batches(zip(helpers, halves, strict=True))
        for name, answers in zip(helpers, replies, strict=True):
            _expect(name, answers[-1], own.shape, first.word_bytes)
        return sum((answers[-1] for answers in replies), own)

    def part(self) -> Protocol[Words]:
        like = Mask(b"", steps.joined_width(self.outlines), steps.word_bytes(self.outlines))
        pieces = yield from self._selected(like)
        part = np.empty((like.width, self.links), like.dtype)
        for piece, linked, changes in pieces:
            steps.own_part(linked, changes, part[:, piece])
        return part

    def _split_share(self, first: Mask) -> Protocol[tuple[list[Words], Words]]:
        """Two rounds, for the coordinator's share R: the pieces of R - ``first``, and R'R."""
        pieces = yield from self._selected(first)
        share, product = [], np.zeros((first.width, first.width), first.dtype)
        with progress.step("The coordinator splits its share", self.links) as advance:
            for piece, linked, changes in pieces:
                product += steps.split_rest(linked, changes, first, piece)
                share.append(linked)
                advance(len(linked))
        return share, product

    def _selected(self, like: Mask) -> Protocol[Iterator[tuple[slice, Words, list[Words]]]]:
        """For each piece of the links: its dealt rows, and each owner's changes.

        Two rounds, or three where rows are copied.
        """
        share = np.empty((self.links, like.width), like.dtype)
        ends = np.cumsum([len(outline.bounds) for outline in self.outlines])
        blocks = enumerate(np.split(share, ends[:-1], axis=1))
        chosen = yield from together(*(self._linked_rows(*block) for block in blocks))
        changes = yield from ask_batches(chosen)

        def taken(piece: slice) -> list[Words]:
            return [
                _take(helper, own, piece, len(outline.bounds), like.word_bytes)
                for (helper, _), outline, own in zip(chosen, self.outlines, changes, strict=True)
            ]

        return ((piece, share[piece], taken(piece)) for piece in steps.link_pieces(self.outlines))

    def _linked_rows(self, owner: int, block: Words) -> Protocol[tuple[str, list[SelectRows]]]:
        """Fill ``block`` with the owner's dealt rows, and say what to ask of which helper.

        The positions of the mask's rows that hide them are uniform to that helper.
        """
        name, seed = self.run.names[owner], fresh_key()
        pieces, count = (
            steps.row_pieces(self.outlines, owner),
            steps.dealt_rows(self.outlines, owner),
        )
        [dealt] = yield from ask_batches(
            [(name, [DealRows(seed=seed, piece=i) for i in range(len(pieces))])]
        )
        dealer, key, own = name, dealt[0].key, self.shapes[name].rows
        padding = self.links - len(self.rows[name])
        linked = np.pad(self.rows[name], (0, padding), constant_values=ABSENT)
        blank = linked == ABSENT
        linked[blank] = own + np.arange(np.count_nonzero(blank))
        rows = (_take(name, dealt, piece, block.shape[1], block.itemsize) for piece in pieces)
        if steps.is_copied(self.outlines, owner):
            slots = Slots.of(np.minimum(linked, own), own + 1, count - own - 1)
            sums = np.concatenate(list(rows))[slots.sources]
            np.cumsum(sums, axis=0, out=sums)
            positions = permutation(seed, count)[slots.sources]
            dealer, seed, linked = self.run.lead, fresh_key(), slots.of_links
            requests = (
                CopyRows(owner=name, key=key, positions=positions[piece], seed=seed, piece=i)
                for i, piece in enumerate(pieces)
            )
            [copied] = yield from ask_batches([(dealer, requests)])
            key = copied[0].key
            rows = (
                sums[p] + _take(dealer, copied, p, block.shape[1], block.itemsize) for p in pieces
            )
        link_of = np.full(count, -1)
        link_of[linked] = np.arange(self.links)
        for piece, words in zip(pieces, rows, strict=True):
            steps.place_rows(block, words, link_of[piece])
        positions = permutation(seed, count)[linked]
        return self._helper(dealer), [
            SelectRows(owner=name, key=key, positions=positions[piece], piece=index)
            for index, piece in enumerate(steps.link_pieces(self.outlines))
        ]

    def _mark_pieces(self, owner: str) -> list[slice]:
        return steps.mark_pieces(self.shapes[owner].rows, self.shapes[owner].terms)

    def _sum_marks(self, owner: str, dealt: list[SealedShares], width: int) -> Words:
        linked = np.zeros(self.shapes[owner].rows, bool)
        linked[self.counted[owner]] = True
        total = np.zeros((1, width), f"<u{steps.COUNT_BYTES}")
        for piece in self._mark_pieces(owner):
            words = _take(owner, dealt, piece, width, steps.COUNT_BYTES)
            total += steps.sum_rows(words.__getitem__, np.flatnonzero(linked[piece]), width)
        return total

    def _helper(self, owner: str) -> str:
        return self.run.names[steps.helper_of(self.run.names.index(owner))]


def _take(
    sender: str,
    replies: list[SealedShares] | list[Words],
    piece: slice,
    width: int,
    word_bytes: int,
) -> Words:
    """The words of the first reply, checked. It leaves the list, so that it is freed after use."""
    reply = replies.pop(0)
    words = reply.words if isinstance(reply, SealedShares) else reply
    _expect(sender, words, (piece.stop - piece.start, width), word_bytes)
    return words


def _expect(sender: str, words: Words, shape: tuple[int, ...], word_bytes: int) -> None:
    expect_shape(sender, words.shape, shape)
    if words.itemsize != word_bytes:
        raise MalformedMessage(f"{sender} sent a share with words of the wrong size.")
