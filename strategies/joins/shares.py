"""The shares engine. The coordinator selects the linked rows while they are masked."""

from collections.abc import Mapping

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
    SeededShare,
    SelectRows,
    SumMarks,
)
from strategies.joins.engine import Engine, expect_shape
from strategies.protocol import Protocol, ask, ask_each


class SharesEngine(Engine):
    def begin(self, guard: bool) -> Protocol[None]:
        self._seeds = {name: fresh_key() for name in self.run.names if guard}
        self._marks = yield from ask({n: DealMarks(seed=seed) for n, seed in self._seeds.items()})

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        requests, sums = [], []
        for name, width in checks.items():
            dealt = self._marks.pop(name)
            _expect(name, dealt.words, (self.shapes[name].rows, width), steps.COUNT_BYTES)
            sums.append(steps.sum_rows(dealt.words.__getitem__, self.rows[name], width))
            positions = self._positions(name, self._seeds[name])
            request = SumMarks(owner=name, key=dealt.key, positions=positions)
            requests.append((self._helper(name), request))
        counts = {}
        for name, own, reply in zip(checks, sums, (yield from ask_each(requests)), strict=True):
            _expect(self._helper(name), reply.words, own.shape, steps.COUNT_BYTES)
            counts[name] = steps.reveal(own, reply.words)[0].tolist()
        return counts

    def moments(self) -> Protocol[Int64s]:
        first = Mask(
            fresh_key(),
            sum(len(shape.terms) for shape in self.shapes.values()),
            steps.word_bytes(self.outlines),
        )
        second, own = yield from self._split_share(first)
        rests = SeededShare(seed=first.key), ExplicitShare(words=second)
        helpers = zip(self.run.names[:2], rests, strict=True)
        replies = yield from ask({name: MultiplyShares(rest=rest) for name, rest in helpers})
        for name, reply in replies.items():
            _expect(name, reply.words, own.shape, first.word_bytes)
        return steps.reveal(own, *(reply.words for reply in replies.values()))

    def _split_share(self, first: Mask) -> Protocol[tuple[Words, Words]]:
        """Two rounds, for the coordinator's share R of the joined table: R - ``first``, and R'R."""
        seeds = {name: fresh_key() for name in self.run.names}
        dealt = yield from ask({name: DealRows(seed=seed) for name, seed in seeds.items()})
        changes = yield from ask_each(
            (
                self._helper(n),
                SelectRows(owner=n, key=dealt[n].key, positions=self._positions(n, s)),
            )
            for n, s in seeds.items()
        )
        for (name, shape), change in zip(self.shapes.items(), changes, strict=True):
            _expect(name, dealt[name].words, (shape.rows, len(shape.terms)), first.word_bytes)
            helper = self._helper(name)
            _expect(helper, change.words, (self.links, len(shape.terms)), first.word_bytes)
        return steps.split_rest(
            [reply.words for reply in dealt.values()],
            list(self.rows.values()),
            [change.words for change in changes],
            first,
        )

    def _positions(self, owner: str, seed: bytes) -> Int64s:
        """The rows of the owner's mask that hide its linked rows: uniform to its helper."""
        return permutation(seed, self.shapes[owner].rows)[self.rows[owner]]

    def _helper(self, owner: str) -> str:
        return self.run.names[steps.helper_of(self.run.names.index(owner))]


def _expect(sender: str, words: Words, shape: tuple[int, ...], word_bytes: int) -> None:
    expect_shape(sender, words.shape, shape)
    if words.itemsize != word_bytes:
        raise MalformedMessage(f"{sender} sent a share with words of the wrong size.")
