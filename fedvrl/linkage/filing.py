"""Words in sorted order, each with the row that holds it, so that a look-up costs by the query."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.encodings import Codes, nearly_sorted
from fedvrl.records import IntVector, Record
from fedvrl.spool import Kept, Spool
from fedvrl.tall import Rows, Tall, between

Holders = NDArray[np.uint32]

BUCKET = 256
"""The fewest words that a bucket holds on average."""

_AT_ONCE, _RUN_BITS = 1 << 22, 12


class Filed(Record):
    """Bucket b has the ``words`` from ``starts[b]`` up to the next bucket's.

    A look-up may set ``wanted``, which says of the words of a long read which are worth keeping.
    """

    words: Rows
    holders: Rows
    starts: IntVector
    wanted: Callable[[Codes], Bools] | None = Field(default=None, exclude=True)

    @classmethod
    def of(cls, words: Codes) -> "Filed":
        """From (rows, words)."""
        filing = Filing()
        filing.add(words.ravel(), np.arange(len(words), dtype=np.uint32).repeat(words.shape[1]))
        return filing.filed()

    @property
    def bits(self) -> int:
        """How many leading bits of a word name its bucket."""
        return (len(self.starts) - 1).bit_length() - 1

    def keeping(self, wanted: Callable[[Codes], Bools]) -> Self:
        return self.model_copy(update={"wanted": wanted})

    def holding(self, words: Codes) -> Int64s:
        """The rows that hold any of these words, in order. Zeros are passed over."""
        if not len(wanted := np.unique(words[words != 0])):
            return np.zeros(0, np.int64)

        def among(found: Codes) -> Bools:
            return np.asarray(wanted.take(wanted.searchsorted(found), mode="clip") == found)

        found, holders = self.keeping(among).within(wanted)
        return np.unique(holders[among(found)]).astype(np.int64)

    def within(self, buckets: Codes) -> tuple[Codes, Holders]:
        """The words that share a bucket with any of these, and their rows."""
        numbers = np.unique(_leading(buckets, self.bits))
        starts, ends = self.starts[numbers], self.starts[numbers + 1]
        wanted = self.wanted if np.sum(ends - starts) > _AT_ONCE else None
        words, holders = [self.words[:0]], [self.holders[:0]]
        for found, rows in between(starts, ends, self.words, self.holders):
            kept = wanted(found) if wanted else slice(None)
            words.append(found[kept])
            holders.append(rows[kept])
        return np.concatenate(words), np.concatenate(holders)


class _Run(NamedTuple):
    """Sorted words, and where those with each value of the leading bits begin."""

    words: Kept
    holders: Kept
    starts: Int64s


class Filing:
    """Sorts words that are hashes: each piece, and then a range of all the pieces at a time."""

    def __init__(self) -> None:
        self._runs, self._spool = list[_Run](), Spool()

    def add(self, words: Codes, holders: Holders) -> None:
        words, holders = _sorted(words, holders)
        starts = np.append(words.searchsorted(_firsts(_RUN_BITS)), len(words))
        self._runs.append(_Run(self._spool.keep(words), self._spool.keep(holders), starts))

    def filed(self) -> Filed:
        """There must have been a piece."""
        count = sum(len(run.words) for run in self._runs)
        bits = max(0, (count // BUCKET).bit_length() - 1)
        words, holders, starts = Tall(), Tall(), np.zeros((1 << bits) + 1, np.int64)
        for own, rows in self._merged(count):
            words.add(own)
            holders.add(rows)
            if len(sizes := np.bincount((numbers := _leading(own, bits)) - numbers[:1].sum())):
                starts[numbers[0] + 1 :][: len(sizes)] += sizes
        return Filed(words=words.simplest(), holders=holders.simplest(), starts=starts.cumsum())

    def _merged(self, count: int) -> Iterator[tuple[Codes, Holders]]:
        runs, self._runs, self._spool = self._runs, [], Spool()
        if len(runs) == 1:
            yield runs[0].words[:], runs[0].holders[:]
            return
        step = max(1, min(1 << _RUN_BITS, (_AT_ONCE << _RUN_BITS) // max(1, count)))
        for first in range(0, 1 << _RUN_BITS, step):
            ends = [first, min(first + step, 1 << _RUN_BITS)]
            spans = [(run, slice(*run.starts[ends].tolist())) for run in runs]
            yield _sorted(
                np.concatenate([run.words[some] for run, some in spans]),
                np.concatenate([run.holders[some] for run, some in spans]),
            )


def _sorted(words: Codes, holders: Holders) -> tuple[Codes, Holders]:
    order, tied = nearly_sorted(words)
    order[tied] = order[tied][np.argsort(words[order[tied]])]
    return words.take(order), holders.take(order)


def _leading(words: Codes, bits: int) -> Int64s:
    return (words >> np.uint64(1) >> np.uint64(63 - bits)).view(np.int64)


def _firsts(bits: int) -> Codes:
    return np.arange(1 << bits, dtype=np.uint64) << np.uint64(64 - bits)


def buckets_of(words: Codes, bits: int) -> Codes:
    """The different values of the words' leading ``bits``, with zeros for the rest."""
    return np.sort(pd.unique((words & ~_rest(bits)).ravel()))


def _rest(bits: int) -> np.uint64:
    return np.uint64((1 << 64 - bits) - 1)
