"""Which of its candidates each row of a file sends: the first that are rare, and its own.

All the candidates of all the rows are never held at once. Repeats are found among a few keys at a
time, which leaves two bits of each candidate. The rows then choose a batch at a time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage.encodings import Codes, Strangers
from fedvrl.linkage.key_matching import Shared, one_to_one, repeats
from fedvrl.linkage.key_parts import mixed

_ROWS_AT_ONCE = 1 << 13
"""A multiple of eight, since the rows' bits are packed."""

_THINNING, _DRAWS = 2.0, 4


class Candidates(NamedTuple):
    """Each of so many ``rows`` has a word, or 0, at each of some places.

    ``groups`` divide the places so that no word can be in two groups. ``at`` gives a group's words
    and which of them are rare enough, as (places, rows). ``of`` gives all the words of some rows in
    that shape, and need not blank those that are too common.
    """

    rows: int
    groups: Sequence[Int64s]
    at: Callable[[Int64s], tuple[Codes, Bools]]
    of: Callable[[slice], Codes]


class Choice:
    """Each row's first ``keys`` that are rare and that no other row has."""

    def __init__(self, candidates: Candidates, keys: int) -> None:
        rows, groups = candidates.rows, candidates.groups
        self._of, self._keys, self._width = candidates.of, keys, sum(map(len, groups))
        self.batches = [slice(n, n + _ROWS_AT_ONCE) for n in range(0, rows, _ROWS_AT_ONCE)]
        self._usable, self._early = np.zeros((2, self._width, -(-rows // 8)), np.uint8)
        self._lots, self._thrice = np.zeros(rows, np.uint64), 0
        self._twice = [np.empty((2, 2, 0), np.int32)]

        def survey(places: Int64s) -> tuple[Codes, Int64s, int]:
            words, rare = candidates.at(places)
            found = repeats(words)
            usable, (at, holders) = rare & ~found.again, np.divmod(found.twice, max(1, rows))
            self._usable[places] = np.packbits(usable, axis=1)
            usable[at, holders] = True
            self._early[places] = np.packbits(usable, axis=1)
            return words.max(axis=0, initial=0), np.array([places[at], holders]), found.thrice

        with progress.step("Finding the match keys that repeat", len(groups)) as advance:
            for most, twice, thrice in on_all_cores(survey, groups):
                np.maximum(self._lots, most, out=self._lots)
                self._twice.append(twice.astype(np.int32))
                self._thrice += thrice
                advance(1)

    def of(self, some: slice) -> tuple[Codes, Int64s]:
        """For one of the ``batches``: the keys, with 0 for those lacking, and their places."""
        usable, count = self._marked(self._usable, some)
        rows, places = np.divmod(np.flatnonzero((usable & (count <= self._keys)).T), self._width)
        filled = np.arange(self._keys) < count.max(axis=0, initial=0)[:, None]
        sent, at = np.zeros(filled.shape, np.uint64), np.zeros(filled.shape, np.int64)
        sent[filled], at[filled] = self._of(some).take(places * len(sent) + rows), places
        return sent, at

    def strangers(self, people: int) -> Strangers:
        """Two rows that have a key to themselves would both have sent it from different files."""
        reach = np.empty(len(self._lots), np.int16)
        for some in self.batches:
            reach[some] = np.sum(self._marked(self._early, some)[1] <= self._keys, axis=0)
        pairs_of_keys = [
            holders[:, (places < reach[holders]).all(axis=0) & (holders[0] != holders[1])]
            for places, holders in self._twice
        ]
        decoys = Shared.of(*np.sort(np.hstack(pairs_of_keys), axis=0).astype(np.int64))
        # No third row of the other file may have their keys either. By Good and Turing, it holds a
        # key that was seen twice 3 n3 / n2 times. Who has one of a pair's often lacks another.
        twice = sum(each.shape[2] for each in self._twice)
        share = np.exp(-_THINNING * self._thrice / max(1, twice))
        lots = mixed(self._lots[decoys.left] + self._lots[decoys.right]) / 2.0**64
        pairs = np.zeros(self._keys + 1)
        for turn in range(_DRAWS):
            counts = one_to_one(decoys.take((lots + turn / _DRAWS) % 1 <= share), 0).counts
            pairs += np.bincount(counts, minlength=self._keys + 1) / _DRAWS
        return Strangers(people=people, pairs=tuple(pairs.tolist()))

    def _marked(self, bits: NDArray[np.uint8], some: slice) -> tuple[Bools, NDArray[np.int16]]:
        """(places, rows): the bits of a batch, and how many of a row's are set up to each place."""
        own = bits[:, some.start // 8 : some.stop // 8]
        marked = np.unpackbits(own, axis=1, count=len(self._lots[some])).view(np.bool_)
        count = marked.astype(np.int16)
        for place in range(1, len(count)):  # several times as fast as cumsum
            count[place] += count[place - 1]
        return marked, count
