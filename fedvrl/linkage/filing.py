"""Words in sorted order, each with the row that holds it, so that a look-up costs by the query."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.linkage.encodings import Codes, nearly_sorted
from fedvrl.records import IndexVector, Record, WordVector

Holders = NDArray[np.uint32]

BUCKET = 256
"""The fewest words that a bucket holds on average."""

_AT_ONCE = 1 << 16


class Filed(Record):
    words: WordVector
    holders: IndexVector

    @classmethod
    def of(cls, words: Codes) -> Self:
        """From (rows, words)."""
        flat = words.ravel()
        order, tied = nearly_sorted(flat)
        order[tied] = order[tied][np.argsort(flat[order[tied]])]
        holders, ordered = np.empty(len(flat), np.uint32), order.view(np.uint64)
        for start in range(0, len(flat), _AT_ONCE):  # the words take the place of their order
            some = slice(start, start + _AT_ONCE)
            holders[some], ordered[some] = order[some] // words.shape[1], flat.take(order[some])
        return cls(words=ordered, holders=holders)

    @property
    def bits(self) -> int:
        """How many leading bits of a word name its bucket."""
        return max(0, (len(self.words) // BUCKET).bit_length() - 1)

    def holding(self, words: Codes) -> Int64s:
        """The rows that hold any of these words, in order. Zeros are passed over."""
        wanted = np.unique(words[words != 0])
        return np.unique(self._between(wanted, wanted)[1]).astype(np.int64)

    def within(self, buckets: Codes) -> tuple[Codes, Holders]:
        """The words that share a bucket with any of these, and their rows."""
        rest = _rest(self.bits)
        firsts = np.unique(buckets & ~rest)
        return self._between(firsts, firsts | rest)

    def _between(self, firsts: Codes, lasts: Codes) -> tuple[Codes, Holders]:
        starts, ends = (
            np.searchsorted(self.words, firsts),
            np.searchsorted(self.words, lasts, "right"),
        )
        if np.sum(ends - starts) == len(self.words):
            return self.words, self.holders
        runs = [slice(0), *map(slice, starts.tolist(), ends.tolist())]
        return (
            np.concatenate([self.words[run] for run in runs]),
            np.concatenate([self.holders[run] for run in runs]),
        )


def buckets_of(words: Codes, bits: int) -> Codes:
    """The different values of the words' leading ``bits``, with zeros for the rest."""
    return np.unique(words & ~_rest(bits))


def _rest(bits: int) -> np.uint64:
    return np.uint64((1 << 64 - bits) - 1)
