"""The shares engine. The coordinator supplies the masks, and relays what it cannot open."""

from collections.abc import Mapping

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.masks import Mask, Words
from fedvrl.crypto.randomness import fresh_key
from fedvrl.errors import MalformedMessage
from fedvrl.join import shares as steps
from fedvrl.messages.shares import (
    DealMarks,
    DealRows,
    ExplicitShare,
    MultiplyShares,
    RingShare,
    SeededShare,
    SelectRows,
    SumMarks,
)
from strategies.joins.engine import Engine, expect_shape
from strategies.protocol import Protocol, ask, ask_each


class SharesEngine(Engine):
    """Every seed is fresh, for each matrix and each pass.

    An r shared by two matrices would show an owner its linked rows, and an S used twice would show
    a helper differences of rows.
    """

    def begin(self, guard: bool) -> Protocol[None]:
        self._seeds = {name: fresh_key() for name in self.run.names if guard}
        self._marks = yield from ask({n: DealMarks(seed=seed) for n, seed in self._seeds.items()})

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        requests, own = [], []
        for name, width in checks.items():
            deal = steps.Deal(self._seeds[name], self.shapes[name].rows, width, steps.COUNT_BYTES)
            positions = deal.positions(self.rows[name])
            own.append(steps.sum_rows(deal.mask.take, positions, width)[None])
            request = SumMarks(owner=name, dealt=self._marks.pop(name), positions=positions)
            requests.append((self._selector(name), request))
        replies = yield from ask_each(requests)
        return {
            name: steps.reveal(mine, _share(self._selector(name), reply, like=mine))[0].tolist()
            for name, mine, reply in zip(checks, own, replies, strict=True)
        }

    def moments(self) -> Protocol[Int64s]:
        names, word_bytes = self.run.names, steps.word_bytes(self.outlines)
        deals = {
            name: steps.Deal(fresh_key(), shape.rows, len(shape.terms), word_bytes)
            for name, shape in self.shapes.items()
        }
        dealt = yield from ask({name: DealRows(seed=deal.seed) for name, deal in deals.items()})

        positions = list(on_all_cores(lambda name: deals[name].positions(self.rows[name]), names))
        blinds = [Mask(fresh_key(), deal.width, word_bytes) for deal in deals.values()]
        selected = yield from ask_each(
            (self._selector(n), SelectRows(owner=n, dealt=dealt.pop(n), positions=at, seed=r.key))
            for n, at, r in zip(names, positions, blinds, strict=True)
        )

        first = Mask(fresh_key(), sum(deal.width for deal in deals.values()), word_bytes)
        second, own = steps.split_rest([d.mask for d in deals.values()], positions, blinds, first)
        rests = SeededShare(seed=first.key), ExplicitShare(words=second)
        relayed = dict(zip(names, selected, strict=True))
        replies = yield from ask(
            {
                helper: MultiplyShares(
                    selected={n: relayed[n] for n in names if self._selector(n) != helper},
                    rest=rest,
                )
                for helper, rest in zip(names[:2], rests, strict=True)
            }
        )
        return steps.reveal(own, *(_share(n, reply, like=own) for n, reply in replies.items()))

    def _selector(self, owner: str) -> str:
        return self.run.names[steps.selector(self.run.names.index(owner))]


def _share(helper: str, reply: RingShare, like: Words) -> Words:
    expect_shape(helper, reply.words.shape, like.shape)
    if reply.words.dtype != like.dtype:
        raise MalformedMessage(f"{helper} sent a share with words of the wrong size.")
    return reply.words
