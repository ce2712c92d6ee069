"""Which rows have match keys in common."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.encodings import Codes, nearly_sorted
from fedvrl.linkage.word_filter import WordFilter
from fedvrl.machine import means
from fedvrl.workers import in_threads, worker_count

_FEW_WORDS, _WORDS_A_BLOCK = 1 << 18, 8
_BYTES_A_WORD = 12


class Shared(NamedTuple):
    """Row ``left[i]`` has ``counts[i]`` keys in common with row ``right[i]``."""

    left: Int64s
    right: Int64s
    counts: Int64s

    @classmethod
    def of(cls, left: Int64s, right: Int64s) -> "Shared":
        """From a pair of rows for each key."""
        pairs, counts = np.unique(left << 32 | right, return_counts=True)
        return cls(pairs >> 32, pairs & 0xFFFFFFFF, counts)

    def take(self, chosen: Bools | Int64s) -> "Shared":
        return Shared(self.left[chosen], self.right[chosen], self.counts[chosen])


class Repeats(NamedTuple):
    """Which words occur ``again``, and how many different ones occur ``thrice``.

    ``twice`` is (2, words): the flat places of each that occurs just twice, the earlier first.
    """

    again: Bools
    twice: Int64s
    thrice: int


def repeats(words: Codes) -> Repeats:
    """Zeros are passed over. Of many words, only those that a filter suspects are sorted."""
    flat, again = words.ravel(), np.zeros(words.size, np.bool_)
    if flat.size > _FEW_WORDS:
        later = flat[WordFilter(flat.size // _WORDS_A_BLOCK).add(flat)]
        (suspects := WordFilter(len(later))).add(later)  # small enough for the cache
        places = np.flatnonzero(suspects.holds(flat))
    else:
        places = np.flatnonzero(flat)
    order, tied = nearly_sorted(flat[places])
    places = places[order[tied]]
    order = np.argsort(own := flat[places])
    places, own = places[order], own[order]
    starts = np.flatnonzero(np.append(True, own[1:] != own[:-1]))
    sizes = np.diff(starts, append=len(places))
    again[places[np.repeat(sizes > 1, sizes)]] = True
    one, other = places[starts[sizes == 2]], places[starts[sizes == 2] + 1]
    twice = np.array([np.minimum(one, other), np.maximum(one, other)])
    return Repeats(again.reshape(words.shape), twice, int(np.sum(sizes == 3)))


@dataclass(frozen=True)
class RepeatsAcross:
    """As ``Repeats``, among blocks of these ``sizes``. Places count through all the blocks."""

    sizes: Sequence[int]
    again: Sequence[NDArray[np.uint8]]
    twice: Int64s
    thrice: int

    def again_in(self, block: int) -> Bools:
        return np.unpackbits(self.again[block], count=self.sizes[block]).view(np.bool_)


def repeats_across(
    block: Callable[[int], Codes], sizes: Sequence[int], *, parallel: bool = True
) -> RepeatsAcross:
    """If the words do not all fit in memory, each ``block`` is asked for several times.

    A caller that keeps all the workers busy itself must not ask for it in ``parallel``.
    """
    starts = np.cumsum([0, *sizes])
    filled = int(starts[-1]) * _BYTES_A_WORD * worker_count() / means().for_one_step
    shares = 1 if filled <= 1 else math.ceil(2 * filled)  # a share needs its places too
    again = [np.zeros(-(-size // 8), np.uint8) for size in sizes]

    def within(share: int) -> tuple[list[NDArray[np.uint8]], Int64s, int]:
        words, places, ends = _share(block, starts, share, shares)
        found, marks = repeats(words), []
        for at, own in enumerate(np.split(found.again, ends[1:-1])):
            if places is not None:
                chosen, own = places[ends[at] : ends[at + 1]][own], np.zeros(sizes[at], np.bool_)
                own[chosen] = True
            marks.append(np.packbits(own))
        blocks = np.searchsorted(ends, found.twice, "right") - 1
        twice = found.twice if places is None else starts[blocks] + places[found.twice]
        return marks, twice, found.thrice

    twice, thrice = list[Int64s](), 0
    for marks, own, more in (in_threads if shares > 1 and parallel else map)(within, range(shares)):
        again = [*map(np.bitwise_or, again, marks)]
        twice.append(own)
        thrice += more
    return RepeatsAcross(sizes, again, np.hstack(twice), thrice)


def _share(
    block: Callable[[int], Codes], starts: Int64s, share: int, shares: int
) -> tuple[Codes, NDArray[np.uint32] | None, Int64s]:
    """The words of one share, each one's place in its block, and where each block's words start."""
    count = len(starts) - 1
    if shares == count == 1:
        return block(0).ravel(), None, starts
    if shares == 1:
        words = np.empty(starts[-1], np.uint64)
        for at, room in enumerate(np.split(words, starts[1:-1])):
            room[:] = block(at).ravel()
        return words, None, starts

    low, high = ((n << 16) // shares for n in (share, share + 1))

    def chosen(at: int) -> tuple[Codes, NDArray[np.uint32]]:
        flat = block(at).ravel()
        middles = flat.view(np.uint16)[1::4] - np.uint16(low)  # bits that say little to a filter
        places = np.flatnonzero(middles < high - low)
        places = places[flat[places] > 0]
        return flat[places], places.astype(np.uint32)

    own, places = zip(*map(chosen, range(count)), strict=True)
    return np.concatenate(own), np.concatenate(places), np.cumsum([0, *map(len, own)])


def shared_keys(left: Codes, right: Codes) -> Shared:
    """For two files of one width, within neither of which a key repeats."""
    ours, theirs = repeats(np.concatenate([left, right])).twice // left.shape[1]
    across = (ours < len(left)) & (theirs >= len(left))
    return Shared.of(ours[across], theirs[across] - len(left))


def one_to_one(pairs: Shared, offset: int) -> Shared:
    """Pair the rows greedily, the most keys first. A tie pairs neither, so no order matters.

    The rows on the right are numbered from ``offset``, which is 0 for pairs within one file.
    """
    pairs = pairs.take(np.argsort(-pairs.counts, kind="stable"))
    ends = np.stack([pairs.left, pairs.right + offset])
    taken, kept = np.zeros(ends.max(initial=0) + 1, np.bool_), []
    for level in np.split(np.arange(ends.shape[1]), np.flatnonzero(np.diff(pairs.counts)) + 1):
        free = level[~taken[ends[:, level]].any(axis=0)]
        rows, index, offers = np.unique(ends[:, free], return_inverse=True, return_counts=True)
        kept.append(free[(offers[index].reshape(2, -1) == 1).all(axis=0)])
        taken[rows] = True
    return pairs.take(np.concatenate(kept))


def sole_best(pairs: Shared) -> Shared:
    """For each row on the left, the pair with the most keys, unless two have as many."""
    most = np.zeros(pairs.left.max(initial=0) + 1, np.int64)
    np.maximum.at(most, pairs.left, pairs.counts)
    best = pairs.take(pairs.counts == most[pairs.left])
    return best.take(np.bincount(best.left, minlength=len(most))[best.left] == 1)
