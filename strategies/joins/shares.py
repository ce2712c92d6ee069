"""The shares engine. The coordinator selects the linked rows while they are masked.

It holds at most two matrices of the tables' size: the dealt rows, and the helpers' changes to them.
Each piece of those is dropped as soon as it has been used.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.masks import Mask, Words
from fedvrl.crypto.randomness import fresh_key, permutation
from fedvrl.errors import MalformedMessage
from fedvrl.join import shares as steps
from fedvrl.messages.shares import (
    DealMarks,
    DealRows,
    ExplicitShare,
    MultiplyShares,
    RingShare,
    SealedShares,
    SeededShare,
    SelectRows,
    SumMarks,
)
from strategies.joins.engine import Engine, expect_shape
from strategies.protocol import Protocol, ask_batches, ask_each


class SharesEngine(Engine):
    def begin(self, guard: bool) -> Protocol[None]:
        self._seeds = {name: fresh_key() for name in self.run.names if guard}
        self._marks = yield from ask_batches(
            (name, [DealMarks(seed=seed, piece=i) for i in range(len(self._mark_pieces(name)))])
            for name, seed in self._seeds.items()
        )

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        marks = dict(zip(self._seeds, self._marks, strict=True))
        requests, sums = [], []
        for name, width in checks.items():
            positions = self._positions(name, self._seeds[name])
            request = SumMarks(owner=name, key=marks[name][0].key, positions=positions)
            requests.append((self._helper(name), request))
            sums.append(self._sum_marks(name, marks[name], width))
        counts = {}
        for name, own, reply in zip(checks, sums, (yield from ask_each(requests)), strict=True):
            _expect(self._helper(name), reply.words, own.shape, steps.COUNT_BYTES)
            counts[name] = steps.reveal(own, reply.words)[0].tolist()
        return counts

    def moments(self) -> Protocol[Int64s]:
        outlines, helpers = self.outlines, self.run.names[:2]
        first = Mask(fresh_key(), steps.joined_width(outlines), steps.word_bytes(outlines))
        second, own = yield from self._split_share(first)
        pieces = range(len(second))
        halves = (
            (MultiplyShares(rest=SeededShare(seed=first.key), piece=i) for i in pieces),
            (MultiplyShares(rest=ExplicitShare(words=second.pop(0)), piece=i) for i in pieces),
        )
        replies = yield from ask_batches(zip(helpers, halves, strict=True))
        for name, answers in zip(helpers, replies, strict=True):
            _expect(name, answers[-1].words, own.shape, first.word_bytes)
        return steps.reveal(own, *(answers[-1].words for answers in replies))

    def _split_share(self, first: Mask) -> Protocol[tuple[list[Words], Words]]:
        """Two rounds, for the coordinator's share R: the pieces of R - ``first``, and R'R."""
        names, seeds = self.run.names, [fresh_key() for _ in self.run.names]
        cuts = [steps.row_pieces(self.outlines, owner) for owner in range(len(names))]
        replies = yield from ask_batches(
            (name, [DealRows(seed=seed, piece=i) for i in range(len(pieces))])
            for name, seed, pieces in zip(names, seeds, cuts, strict=True)
        )
        keys = [own[0].key for own in replies]
        dealt = [self._whole(*own, first) for own in zip(names, replies, cuts, strict=True)]
        changes = yield from ask_batches(
            (self._helper(name), self._selections(name, seed, key))
            for name, seed, key in zip(names, seeds, keys, strict=True)
        )
        second, product = [], np.zeros((first.width, first.width), first.dtype)
        with progress.step("The coordinator splits its share", self.links) as advance:
            for piece in steps.link_pieces(self.outlines):
                words = [
                    _take(self._helper(name), own, piece, whole.shape[1], first.word_bytes)
                    for name, own, whole in zip(names, changes, dealt, strict=True)
                ]
                half, part = steps.split_rest(dealt, list(self.rows.values()), words, first, piece)
                second.append(half)
                product += part
                advance(len(half))
        return second, product

    def _mark_pieces(self, owner: str) -> list[slice]:
        return steps.mark_pieces(self.shapes[owner].rows, self.shapes[owner].terms)

    def _sum_marks(self, owner: str, dealt: list[SealedShares], width: int) -> Words:
        linked = np.zeros(self.shapes[owner].rows, bool)
        linked[self.rows[owner]] = True
        total = np.zeros((1, width), f"<u{steps.COUNT_BYTES}")
        for piece in self._mark_pieces(owner):
            words = _take(owner, dealt, piece, width, steps.COUNT_BYTES)
            total += steps.sum_rows(words.__getitem__, np.flatnonzero(linked[piece]), width)
        return total

    def _whole(
        self, owner: str, dealt: list[SealedShares], pieces: Sequence[slice], like: Mask
    ) -> Words:
        """An owner's dealt rows in one array, since the links take them in any order."""
        shape = self.shapes[owner]
        whole = np.empty((shape.rows, len(shape.terms)), like.dtype)
        for piece in pieces:
            whole[piece] = _take(owner, dealt, piece, len(shape.terms), like.word_bytes)
        return whole

    def _selections(self, owner: str, seed: bytes, key: bytes) -> list[SelectRows]:
        positions = self._positions(owner, seed)
        return [
            SelectRows(owner=owner, key=key, positions=positions[piece], piece=index)
            for index, piece in enumerate(steps.link_pieces(self.outlines))
        ]

    def _positions(self, owner: str, seed: bytes) -> Int64s:
        """The rows of the owner's mask that hide its linked rows: uniform to its helper."""
        return permutation(seed, self.shapes[owner].rows)[self.rows[owner]]

    def _helper(self, owner: str) -> str:
        return self.run.names[steps.helper_of(self.run.names.index(owner))]


def _take(
    sender: str,
    replies: list[SealedShares] | list[RingShare],
    piece: slice,
    width: int,
    word_bytes: int,
) -> Words:
    """The words of the first reply, checked. It leaves the list, so that it is freed after use."""
    words = replies.pop(0).words
    _expect(sender, words, (piece.stop - piece.start, width), word_bytes)
    return words


def _expect(sender: str, words: Words, shape: tuple[int, ...], word_bytes: int) -> None:
    expect_shape(sender, words.shape, shape)
    if words.itemsize != word_bytes:
        raise MalformedMessage(f"{sender} sent a share with words of the wrong size.")
