"""Which rows have match keys in common."""

from typing import NamedTuple

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage.encodings import Codes, nearly_sorted

_AT_ONCE = 1 << 21
_MOST_GROUPS = 64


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
    """Zeros are passed over. The words are sorted in groups, by their last bits."""
    flat, again = words.ravel(), np.zeros(words.size, np.bool_)
    groups = min(1 << (flat.size // _AT_ONCE).bit_length(), _MOST_GROUPS)
    group_of = flat.astype(np.uint8) & np.uint8(groups - 1)
    group_of |= (flat == 0) * np.uint8(groups)

    def within(group: int) -> tuple[Int64s, int]:
        places = np.flatnonzero(group_of == group)
        order, tied = nearly_sorted(flat[places])
        places = places[order[tied]]
        order = np.argsort(own := flat[places])
        places, own = places[order], own[order]
        starts = np.flatnonzero(np.append(True, own[1:] != own[:-1]))
        sizes = np.diff(starts, append=len(places))
        again[places[np.repeat(sizes > 1, sizes)]] = True
        one, other = places[starts[sizes == 2]], places[starts[sizes == 2] + 1]
        return np.array([np.minimum(one, other), np.maximum(one, other)]), int(np.sum(sizes == 3))

    twice, thrice = zip(*on_all_cores(within, range(groups)), strict=True)
    return Repeats(again.reshape(words.shape), np.hstack(twice), sum(thrice))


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
