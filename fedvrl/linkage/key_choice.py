"""Which of its candidates each row of a file sends: the first that are rare, and its own.

All the candidates of all the rows are never held at once. Repeats are found among a few keys at a
time, which leaves two bits of each candidate. The rows then choose a few thousand at a time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.cores import compiled, on_all_cores
from fedvrl.linkage.encodings import Codes, Strangers
from fedvrl.linkage.key_matching import Shared, one_to_one, repeats_across
from fedvrl.linkage.key_parts import mixed
from fedvrl.spool import Kept, Spool
from fedvrl.workers import in_threads

_ROWS_AT_ONCE = 10_000
"""With a power of two, their candidates would crowd a few lines of the cache."""

_THINNING, _DRAWS = 2.0, 4

Bits = NDArray[np.uint8]


class Candidates(NamedTuple):
    """Each of a batch's so many ``rows`` has a word, or 0, at each of some places.

    ``at`` gives the words at some places and which of them are rare enough, as (places, rows).
    """

    rows: int
    at: Callable[[Int64s], tuple[Codes, Bools]]


def slices(rows: int) -> list[slice]:
    """The runs of a batch's rows that choose together."""
    return [slice(n, min(n + _ROWS_AT_ONCE, rows)) for n in range(0, rows, _ROWS_AT_ONCE)]


class Choice:
    """Each row's first ``keys`` that are rare and that no other row of any batch has.

    ``groups`` divide the places so that no word can be in two groups.
    """

    def __init__(self, batches: Sequence[Candidates], groups: Sequence[Int64s], keys: int) -> None:
        self._batches, self._keys, self._groups = batches, keys, [g for g in groups if len(g)]
        self._starts = np.cumsum([0, *(batch.rows for batch in batches)])
        self._lots = np.zeros(self._starts[-1] * bool(self._groups), np.uint64)
        self._spool, self._marks, self._thrice = Spool(), list[list[Kept]](), 0
        self._twice = list[NDArray[np.int32]]()
        with progress.step("Finding the match keys that repeat", len(self._groups)) as advance:
            for marks, twice, thrice, most in in_threads(self._survey, self._groups):
                for start, own in zip(self._starts, most, strict=False):
                    lots = self._lots[start : start + len(own)]
                    np.maximum(lots, own, out=lots)
                self._marks.append(marks)
                self._twice.append(twice)
                self._thrice += thrice
                advance(1)

    def _survey(self, places: Int64s) -> tuple[list[Kept], NDArray[np.int32], int, list[Codes]]:
        """Each batch's marks; the places and holders of the words seen twice; and the lots."""
        rare, most = dict[int, Bits](), dict[int, Codes]()

        def words(at: int) -> Codes:
            own, marked = self._batches[at].at(places)
            rare[at], most[at] = np.packbits(marked, axis=1), own.max(axis=0)
            return own

        sizes = np.diff(self._starts)
        found = repeats_across(words, (len(places) * sizes).tolist(), parallel=False)
        batch = np.searchsorted(len(places) * self._starts, found.twice, "right") - 1
        at, holders = np.divmod(found.twice - len(places) * self._starts[batch], sizes[batch])
        order = np.argsort(batch.astype(np.uint16), axis=None, kind="stable")
        ends, marks = np.cumsum(np.bincount(batch.ravel(), minlength=len(sizes))), []
        for number, own in enumerate(np.split(order, ends[:-1])):
            early = found.again_in(number).reshape(len(places), -1)
            usable = rare[number] & ~np.packbits(early, axis=1)
            early[:] = False
            early[at.take(own), holders.take(own)] = True
            marks.append(self._spool.keep(np.array([usable, usable | np.packbits(early, axis=1)])))
        twice = np.array([places[at], holders + self._starts[batch]], np.int32)
        return marks, twice, found.thrice, [most[number] for number in range(len(sizes))]

    def usable(self, batch: int, *, early: bool = False) -> Bits:
        """(places, rows), packed. The ``early`` include those that just two rows have."""
        shape = sum(map(len, self._groups)), -(-self._batches[batch].rows // 8)
        bits = np.zeros(shape, np.uint8)
        for places, marks in zip(self._groups, self._marks, strict=True):
            bits[places] = marks[batch][int(early)]
        return bits

    def of(self, usable: Bits, some: slice, words: Codes) -> tuple[Codes, Integers]:
        """From ``some`` rows' candidates: the keys, with 0 for those lacking, and their places."""
        shape = some.stop - some.start, self._keys
        sent, places = np.zeros(shape, np.uint64), np.zeros(shape, np.int16)
        compiled(_first_usable)(usable, some.start, np.ascontiguousarray(words), sent, places)
        return sent, places

    def strangers(self, people: int) -> Strangers:
        """Two rows that have a key to themselves would both have sent it from different files."""
        pairs = np.zeros(self._keys + 1)
        if twice := sum(each.shape[2] for each in self._twice):
            reach = np.concatenate([*on_all_cores(self._reach, range(len(self._batches)))])
            pairs_of_keys = [
                holders[:, (places < reach[holders]).all(axis=0) & (holders[0] != holders[1])]
                for places, holders in self._twice
            ]
            decoys = Shared.of(*np.sort(np.hstack(pairs_of_keys), axis=0).astype(np.int64))
            # No third row of the other file may have their keys either. By Good and Turing, it
            # holds a key seen twice 3 n3 / n2 times. Who has one of a pair's often lacks another.
            share = np.exp(-_THINNING * self._thrice / twice)
            lots = mixed(self._lots[decoys.left] + self._lots[decoys.right]) / 2.0**64
            for turn in range(_DRAWS):
                counts = one_to_one(decoys.take((lots + turn / _DRAWS) % 1 <= share), 0).counts
                pairs += np.bincount(counts, minlength=self._keys + 1) / _DRAWS
        return Strangers(people=people, pairs=tuple(pairs.tolist()))

    def _reach(self, batch: int) -> NDArray[np.int16]:
        reach = np.zeros(self._batches[batch].rows, np.int16)
        compiled(_within_reach)(self.usable(batch, early=True), self._keys, reach)
        return reach


def _first_usable(usable: Bits, first: int, words: Codes, sent: Codes, places: Integers) -> None:
    """For the rows from the ``first`` on. No branch depends on a bit, which would be slow."""
    own, at = np.zeros(len(usable) + 1, np.uint64), np.zeros(len(usable) + 1, np.int16)
    for row in range(len(sent)):
        count, byte, bit = 0, (first + row) >> 3, 7 - ((first + row) & 7)
        for place in range(len(usable)):
            own[count], at[count] = words[place, row], place
            count += usable[place, byte] >> bit & 1
        for key in range(min(count, sent.shape[1])):
            sent[row, key], places[row, key] = own[key], at[key]


def _within_reach(marks: Bits, keys: int, reach: Integers) -> None:
    """For each row, the number of places up to which it has no more than so many marks."""
    counts = np.zeros(len(reach), np.int16)
    for place in range(len(marks)):
        for row in range(len(reach)):
            counts[row] += marks[place, row >> 3] >> 7 - (row & 7) & 1
            reach[row] += counts[row] <= keys
