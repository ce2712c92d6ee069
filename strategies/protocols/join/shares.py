"""The shares engine. The coordinator selects the linked rows while they are masked.

Matrices arrive a bounded number of bytes a round, and it keeps only the linked rows of each piece.
So its memory follows the links, and not the parties' rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import Mask, Words, fresh_key, shuffled
from fedvrl.crypto.sharing.roles import signed
from fedvrl.errors import MalformedMessage
from fedvrl.join import shares as steps
from fedvrl.join.copies import Slots, running_sums
from fedvrl.join.one_time_pad import Digits
from fedvrl.join.parts import Part, flipped, plus
from fedvrl.linkage.patterns import ABSENT
from fedvrl.messages.join.shares import (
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
    WidenBits,
)
from strategies.protocols.join import CircuitJoin, expect_shape
from strategies.rounds import Protocol, Round, ask_each, together


@dataclass(frozen=True)
class _Marks:
    """The ``total`` of the counted rows' dealt marks, their mask's sealed key, and its order."""

    total: Words
    key: bytes
    seed: bytes


@dataclass(frozen=True)
class _Linked:
    """A part's dealt row in each link, their positions in its mask, and the mask's sealed key.

    Packed rows have been flipped by the seed ``flips``.
    """

    part: Part
    rows: Words
    key: bytes
    positions: Int64s
    flips: bytes | None


class SharesJoin(CircuitJoin):
    def begin(self, merge_small: bool) -> Protocol[None]:
        names = self.run.names if merge_small else ()
        marks = yield from together(*map(self._summed_marks, names))
        self._marks = dict(zip(names, marks, strict=True))

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        names, requests = self.run.names, list[tuple[str, SumMarks]]()
        for name, width in checks.items():
            marks = self._marks[name]
            expect_shape(name, marks.total.shape, (1, width))
            positions = shuffled(marks.seed, self.shapes[name].rows, self.counted[name])
            request = SumMarks(owner=name, key=marks.key, positions=positions)
            requests.append((names[steps.helper_of(names.index(name))], request))
        counts = {}
        for (helper, asked), reply in zip(requests, (yield from ask_each(requests)), strict=True):
            own = self._marks[asked.owner].total
            _expect(helper, reply, own.shape, steps.COUNT_BYTES)
            counts[asked.owner] = signed(own, reply)[0].tolist()
        return counts

    def moments(self) -> Protocol[Int64s]:
        return signed((yield from self._multiplied(MultiplyShares)))

    def padded_moments(self) -> Protocol[Digits]:
        return Digits.of_words((yield from self._multiplied(MultiplyPadded)), opened=True)

    def part(self) -> Protocol[Words]:
        shape = steps.joined_width(self.outlines), self.links
        part = np.empty(shape, f"<u{steps.word_bytes(self.outlines)}")
        yield from self._select(lambda piece, rest: steps.own_part(rest, part[:, piece]))
        return part

    def _summed_marks(self, name: str) -> Protocol[_Marks]:
        shape, seed, ranked = self.shapes[name], fresh_key(), np.sort(self.counted[name])
        pieces = steps.mark_pieces(shape.rows, shape.terms)
        sums: list[Words] = []
        keys: list[bytes] = []

        def add(piece: slice, replies: list[SealedShares]) -> None:
            words = replies[0].words
            keys.append(replies[0].key)
            if not (width := (sums[0] if sums else words).shape[1]):
                del pieces[1:]  # the number of links has settled every check
            _expect(name, words, (_length(piece) if width else 0, width), steps.COUNT_BYTES)
            rows = ranked[slice(*np.searchsorted(ranked, [piece.start, piece.start + len(words)]))]
            sums.append(steps.sum_rows(words.__getitem__, rows - piece.start, width))

        yield from _streamed(pieces, lambda i, _: [(name, DealMarks(seed=seed, piece=i))], add)
        return _Marks(sum(sums[1:], sums[0]), keys[0], seed)

    def _multiplied(self, step: type[MultiplyShares | MultiplyPadded]) -> Protocol[Words]:
        """The coordinator's share R is split in two: the mask ``first``, and the rest."""
        outlines, helpers = self.outlines, self.run.names[:2]
        first = Mask(fresh_key(), steps.joined_width(outlines), steps.word_bytes(outlines))
        total, second = np.zeros((first.width, first.width), first.dtype), list[Words]()
        pieces = steps.link_pieces(outlines)

        def split(piece: slice, rest: Words) -> None:
            np.add(total, steps.split_rest(rest, first, piece), out=total)
            second.append(rest)

        def halves(index: int, piece: slice) -> Round:
            shares = SeededShare(seed=first.key), ExplicitShare(words=second.pop(0))
            return [(helpers[at], step(rest=shares[at], piece=index)) for at in (0, 1)]

        def add(piece: slice, answers: list[Words]) -> None:
            for name, answer in zip(helpers, answers, strict=True) if piece == pieces[-1] else ():
                _expect(name, answer, total.shape, first.word_bytes)
                np.add(total, answer, out=total)

        yield from self._select(split)
        with progress.step("Multiplying the shares", self.links) as advance:
            yield from _streamed(pieces, halves, add, advance)
        return total

    def _select(self, use: Callable[[slice, Words], None]) -> Protocol[None]:
        """``use`` each piece of R. A small table takes two rounds, or three if rows are copied."""
        outlines = self.outlines
        parts = [part for at in range(len(outlines)) for part in steps.parts_of(outlines, at)]
        starts = np.cumsum([0, *(len(outline.bounds) for outline in outlines)]).tolist()
        dealt = sum(part.rows * (1 + steps.is_copied(outlines, part.owner)) for part in parts)
        with progress.step("Dealing the rows", dealt) as advance:
            linked = yield from together(*(self._linked(part, advance) for part in parts))

        def requests(index: int, piece: slice) -> Round:
            return [request for own in linked for request in self._selection(own, index, piece)]

        def assemble(piece: slice, replies: list[Words]) -> None:
            rest = np.empty((_length(piece), starts[-1]), f"<u{steps.word_bytes(outlines)}")
            for own in linked:
                helpers = self._helpers(own.part)
                changes = [replies.pop(0) for _ in helpers]
                for helper, change in zip(helpers, changes, strict=True):
                    _expect(helper, change, (len(rest), len(own.part.columns)), rest.itemsize)
                steps.add_changes(rest, starts[own.part.owner], own.part, own.rows[piece], changes)
            use(piece, rest)

        with progress.step("Selecting the linked rows", self.links) as advance:
            yield from _streamed(steps.link_pieces(outlines), requests, assemble, advance)

    def _selection(self, own: _Linked, index: int, piece: slice) -> Round:
        name, (selector, *others) = self.run.names[own.part.owner], self._helpers(own.part)
        select = SelectRows(
            owner=name, key=own.key, positions=own.positions[piece], piece=index, flips=own.flips
        )
        widen = (WidenBits(owner=name, bits=own.rows[piece], piece=index) for _ in others)
        return [(selector, select), *zip(others, widen, strict=True)]

    def _helpers(self, part: Part) -> list[str]:
        """The one that selects the part's rows, and then any that widens them."""
        selector = steps.selector_of(self.outlines, part.owner)
        return [self.run.names[at] for at in (selector, 1 - selector)[: 1 + part.packed]]

    def _linked(self, part: Part, advance: progress.Advance) -> Protocol[_Linked]:
        """The positions of the mask's rows that hide the links are uniform to the helper."""
        name, seed = self.run.names[part.owner], fresh_key()
        own, padding = self.shapes[name].rows, self.links - len(self.rows[name])
        linked = np.pad(self.rows[name], (0, padding), constant_values=ABSENT)
        blank = linked == ABSENT
        linked[blank] = own + np.arange(np.count_nonzero(blank))

        def deal(index: int, piece: slice) -> Round:
            return [(name, DealRows(seed=seed, piece=index, packed=part.packed))]

        if steps.is_copied(self.outlines, part.owner):
            slots = Slots.of(np.minimum(linked, own), own + 1, part.rows - own - 1)
            rows, first_key = yield from _picked(name, part, deal, slots.ends, advance, summed=True)
            rows, lead, second_seed = slots.sums(rows), self.run.lead, fresh_key()

            def copy(index: int, piece: slice) -> Round:
                request = CopyRows(
                    owner=name,
                    key=first_key,
                    positions=shuffled(seed, part.rows, slots.sources_in(piece)),
                    seed=second_seed,
                    piece=index,
                    packed=part.packed,
                )
                return [(lead, request)]

            theirs, key = yield from _picked(lead, part, copy, slots.of_links, advance)
            plus(rows.dtype)(rows, theirs, out=rows)
            positions = shuffled(second_seed, part.rows, slots.of_links)
        else:
            rows, key = yield from _picked(name, part, deal, linked, advance)
            positions = shuffled(seed, part.rows, linked)
        if not part.packed:
            return _Linked(part, rows, key, positions, None)
        flips = fresh_key()
        return _Linked(part, flipped(rows, flips, slice(0, self.links)), key, positions, flips)


def _picked(
    dealer: str,
    part: Part,
    request: Callable[[int, slice], Round],
    wanted: Int64s,
    advance: progress.Advance,
    *,
    summed: bool = False,
) -> Protocol[tuple[Words, bytes]]:
    """The ``wanted`` rows of a dealt part, or of its running sums; and its mask's sealed key."""
    like = part.mask()
    picked, key, before = steps.PickedRows(wanted, like), b"", None

    def take(piece: slice, replies: list[SealedShares]) -> None:
        nonlocal key, before
        key, words = replies[0].key, replies[0].words
        _expect(dealer, words, (_length(piece), like.width), like.word_bytes)
        if summed:
            words = running_sums(words, before)
            before = words[-1:].copy()
        picked.take_from(words, piece)

    yield from _streamed(steps.row_pieces(part), request, take, advance)
    return picked.rows, key


def _streamed(
    pieces: Sequence[slice],
    requests: Callable[[int, slice], Round],
    use: Callable[[slice, list[Any]], None],
    advance: progress.Advance = lambda _done: None,
) -> Protocol[None]:
    """Send each piece's ``requests``, a few pieces a round, and ``use`` and drop its replies.

    ``use`` may cut ``pieces`` short, for the rounds that follow.
    """
    start, most = 0, max(1, steps.ROUND_BYTES // steps.PIECE_BYTES)
    while some := pieces[start : start + most]:
        asked = chain.from_iterable(requests(*each) for each in enumerate(some, start))
        replies = yield from ask_each(asked)
        each = len(replies) // len(some)
        for piece in some:
            use(piece, [replies.pop(0) for _ in range(each)])
            advance(_length(piece))
        start += most


def _length(piece: slice) -> int:
    return int(piece.stop - piece.start)


def _expect(sender: str, words: Words, shape: tuple[int, ...], word_bytes: int) -> None:
    expect_shape(sender, words.shape, shape)
    if words.itemsize != word_bytes:
        raise MalformedMessage(f"{sender} sent a share with words of the wrong size.")
