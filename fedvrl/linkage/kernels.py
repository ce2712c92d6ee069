"""The compiled inner loops. They release the GIL, so threads run them on all cores."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto.cores import compiled
from fedvrl.linkage.encodings import WORDS, Codes

TILE = 128
"""Targets compared at a time: 16 KiB, which stays in the first-level cache."""

WINDOW = 32
"""In a sorted order, a row is compared with this many around it."""

REACH = WINDOW // 2
"""A new row is compared with this many: as many of the other file as a window holds in training."""

STRETCH = 4096 + 8
"""Rows of a sorted order taken at a time. A power of two would crowd one set of the cache."""

Indices = NDArray[np.int32]
Singles = NDArray[np.float32]

_F = TypeVar("_F", bound=Callable[..., Any])


def _compiled(function: _F) -> _F:
    # The kernels allocate nothing. Without _nrt, threads would fight over reference counts.
    return compiled(function, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)


def _ctpop(_context: Any, _word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _c, builder, _s, words: builder.ctpop(words[0])


_popcount: Callable[[np.uint64], int] = intrinsic(_ctpop)


@_compiled
def _offer(index: Indices, dice: Singles, row: int, candidate: int, similarity: np.float32) -> None:
    """Put a candidate that beats the last of a row's list into it, unless it is there."""
    place = index.shape[1] - 1
    for rank in range(place):
        if index[row, rank] == candidate:
            return
    while place > 0 and dice[row, place - 1] < similarity:
        index[row, place], dice[row, place] = index[row, place - 1], dice[row, place - 1]
        place -= 1
    index[row, place], dice[row, place] = candidate, similarity


@_compiled
def scan(
    queries: Codes,
    sizes: Singles,
    tiles: Codes,
    tile_sizes: Singles,
    own: int,
    index: Indices,
    dice: Singles,
    scratch: Singles,
) -> None:
    """Offer every target to every query. Query ``i`` is itself target ``own + i``, and skips it.

    ``tiles`` is (tiles, WORDS * TILE), word by word, so that one vector instruction serves
    several targets. ``sizes`` count the bits that are set.
    """
    last = index.shape[1] - 1
    for t in range(len(tiles)):
        for row in range(len(queries)):
            floor, size, hits = dice[row, last], sizes[row], 0
            for j in range(TILE):
                common = 0
                for word in range(WORDS):
                    common += _popcount(queries[row, word] & tiles[t, word * TILE + j])
                similarity = np.float32(np.int32(2 * common)) / (size + tile_sizes[t, j])
                scratch[j] = similarity
                hits += similarity > floor
            if hits:
                for j in range(TILE):
                    if scratch[j] > dice[row, last] and t * TILE + j != own + row:
                        _offer(index, dice, row, t * TILE + j, scratch[j])


@_compiled
def sample_bits(filters: Codes, words: Int64s, shifts: Codes, keys: Codes) -> None:
    """``keys[p, i]`` gains filter ``i``'s bits at the positions of pass ``p``, on its right."""
    for row in range(len(filters)):
        for p in range(len(words)):
            key = np.uint64(0)
            for j in range(words.shape[1]):
                bit = (filters[row, np.uint64(words[p, j])] >> shifts[p, j]) & np.uint64(1)
                key = (key << np.uint64(1)) | bit
            keys[p, row] = key


@_compiled
def gather(filters: Codes, columns: Codes, sizes: Singles) -> None:
    """Size the filters, and lay them out word by word in ``columns``: flat (WORDS, STRETCH)."""
    for i in range(len(filters)):
        size = 0
        for word in range(WORDS):
            columns[word * STRETCH + i] = filters[i, word]
            size += _popcount(filters[i, word])
        sizes[i] = size


@_compiled
def slide(
    columns: Codes,
    rows: Int64s,
    sizes: Singles,
    split: int,
    index: Indices,
    dice: Singles,
    floors: Singles,
    scratch: Singles,
) -> None:
    """Offer each of ``rows``, but for half a window at either end, the window around it.

    ``columns`` (from ``gather``), ``sizes`` and ``floors`` (the last similarity of each list) are
    in the order of ``rows``. Row ``r`` has list ``2r`` for candidates below ``split``, and list
    ``2r + 1`` for the rest.
    """
    last = index.shape[1] - 1
    for first in range(len(rows) - WINDOW):
        i = first + WINDOW // 2
        size, below, above, hits = sizes[i], floors[i, 0], floors[i, 1], 0
        for step in range(len(scratch)):
            j, common = np.uint64(first + step), 0
            for word in range(WORDS):
                at = np.uint64(word * STRETCH)
                common += _popcount(columns[at + np.uint64(i)] & columns[at + j])
            similarity = np.float32(np.int32(2 * common)) / (size + sizes[j])
            scratch[step] = similarity
            hits += similarity > (above if rows[j] >= split else below)
        if hits > 1 or scratch[WINDOW // 2] <= (above if rows[i] >= split else below):
            for step in range(WINDOW):
                other = rows[first + step]
                side = np.int64(other >= split)
                if scratch[step] > floors[i, side] and other != rows[i]:
                    _offer(index, dice, 2 * rows[i] + side, other, scratch[step])
                    floors[i, side] = dice[2 * rows[i] + side, last]


@_compiled
def probe(
    queries: Codes,
    rows: Int64s,
    floors: Singles,
    starts: Int64s,
    targets: Codes,
    others: Int64s,
    index: Indices,
    dice: Singles,
) -> None:
    """Offer query ``i`` the ``REACH`` targets from ``starts[i]`` on.

    ``rows`` and ``others`` give the numbers that the queries and the targets have in the lists.
    ``floors`` are the last similarities of the queries' lists.
    """
    for i in range(len(rows)):
        query, floor = queries[i], floors[i]
        for place in range(starts[i], min(starts[i] + REACH, len(targets))):
            target, both = targets[np.uint64(place)], 0
            for word in range(WORDS):  # one sum holds the two counts
                both += _popcount(query[word] & target[word]) << 32
                both += _popcount(query[word] | target[word])
            common = both >> 32
            similarity = np.float32(2 * common) / np.float32(common + (both & 0xFFFFFFFF))
            if similarity > floor:
                _offer(index, dice, rows[i], others[place], similarity)
                floor = dice[rows[i], index.shape[1] - 1]


@_compiled
def compare(ours: Codes, theirs: Codes, left: Int64s, right: Int64s, dice: Floats) -> None:
    """The Dice similarity of each ``ours[left[i]]`` and ``theirs[right[i]]``."""
    for i in range(len(left)):
        common, either = 0, 0
        for word in range(WORDS):
            common += _popcount(ours[left[i], word] & theirs[right[i], word])
            either += _popcount(ours[left[i], word] | theirs[right[i], word])
        dice[i] = 2 * common / max(1, common + either)


@_compiled
def claim(left: Int64s, right: Int64s, taken: Bools, kept: Bools) -> None:
    """Keep each pair, in order, whose two rows are still free."""
    for i in range(len(left)):
        if not taken[left[i]] and not taken[right[i]]:
            taken[left[i]] = taken[right[i]] = kept[i] = True


@_compiled
def set_bits(
    owners: Int64s, starts: Int64s, counts: Int64s, positions: NDArray[np.uint16], filters: Codes
) -> None:
    """Token ``i`` sets ``counts[i]`` of the ``positions`` from ``starts[i]`` in ``owners[i]``."""
    for i in range(len(owners)):
        for j in range(starts[i], starts[i] + counts[i]):
            position = np.uint64(positions[j])
            filters[owners[i], position >> np.uint64(6)] |= np.uint64(1) << (
                position & np.uint64(63)
            )


@_compiled
def rarest_first(
    starts: Int64s,
    tokens: Indices,
    sizes: Singles,
    target_starts: Int64s,
    target_tokens: Indices,
    target_sizes: Singles,
    posting_starts: Int64s,
    postings: Indices,
    weights: Singles,
    budget: int,
    own: int,
    index: Indices,
    cosines: Singles,
    shortlist: Indices,
    promise: Singles,
    sums: Singles,
    seen: Indices,
    marks: Singles,
) -> None:
    """Each query's nearest targets by weighted cosine. Query ``i`` skips target ``own + i``.

    Query ``i`` has ``tokens[starts[i]:starts[i + 1]]``, the rarest first, and ``postings`` lists
    the targets that have each token. They are read until ``budget`` is spent, and the most
    promising targets are then compared in full. ``sums`` and ``marks`` are zero before and after.
    """
    last = shortlist.shape[1] - 1
    for row in range(len(sizes)):
        spent, count = 0, 0
        for token in tokens[starts[row] : starts[row + 1]]:
            marks[token] = weights[token]
            first = posting_starts[token]
            end = min(posting_starts[token + 1], first + budget - spent)
            spent += end - first
            for target in postings[first:end]:
                if sums[target] == 0:
                    seen[count] = target
                    count += 1
                sums[target] += weights[token]
        for rank in range(last + 1):
            shortlist[0, rank], promise[0, rank] = -1, 0
        for target in seen[:count]:
            partial, sums[target] = sums[target] / target_sizes[target], 0
            if partial > promise[0, last] and target != own + row:
                _offer(shortlist, promise, 0, target, partial)
        for target in shortlist[0]:
            if target >= 0:
                common = 0.0
                for token in target_tokens[target_starts[target] : target_starts[target + 1]]:
                    common += marks[token]
                cosine = np.float32(round(common / sizes[row] / target_sizes[target], 5))
                if cosine > cosines[row, index.shape[1] - 1]:
                    _offer(index, cosines, row, target, cosine)
        for token in tokens[starts[row] : starts[row + 1]]:
            marks[token] = 0
