"""Each Bloom filter's nearest neighbours by Dice similarity, 2|a and b| / (|a| + |b|).

Small files are compared in full. Large ones are blocked, by a method that needs only the filters:
sort them by a sample of their bits, compare those that land close together, and repeat.
Memory is a fixed multiple of the number of rows either way.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage import kernels
from fedvrl.linkage.encodings import BITS, WORDS, Codes
from fedvrl.linkage.kernels import REACH, STRETCH, TILE, WINDOW, Indices, Singles

NEIGHBOURS = 6
MAX_COMPARISONS = 1_000_000_000
"""Past this many, blocking is faster."""

PASSES = 128
_KEY_BITS = 36
_ROW_BITS = 64 - _KEY_BITS
_PASSES_AT_ONCE = 8
_QUERIES_AT_ONCE = 512
_ROWS_AT_ONCE = 4096
_ROW_MASK = (1 << _ROW_BITS) - 1


@dataclass(frozen=True)
class Neighbours:
    """``index[i, r]`` is row ``i``'s ``r``-th nearest. Past the last found it is -1, at dice 0."""

    index: Indices
    dice: Singles


def nearest(queries: Codes, targets: Codes | None = None) -> Neighbours:
    """Compare all pairs; with no ``targets``, of the queries. Earlier rows win ties."""
    among_themselves = targets is None
    queries = np.require(queries, requirements=["C", "W"])
    targets = queries if targets is None else targets
    padded = np.zeros((-(-len(targets) // TILE) * TILE, WORDS), np.uint64)
    padded[: len(targets)] = targets
    tiles = padded.reshape(-1, TILE, WORDS).transpose(0, 2, 1).reshape(-1, WORDS * TILE)
    sizes, tile_sizes = _sizes(queries), _sizes(padded).reshape(-1, TILE)
    index, dice = empty_lists(len(queries))

    def compare(rows: slice) -> None:
        own = rows.start if among_themselves else len(padded)
        scratch = np.empty(TILE, np.float32)
        kernels.scan(
            queries[rows], sizes[rows], tiles, tile_sizes, own, index[rows], dice[rows], scratch
        )

    in_chunks(compare, len(queries), _QUERIES_AT_ONCE)
    return Neighbours(index, dice)


def pooled(pool: Codes, split: int, *, blocked: bool, passes: int = PASSES) -> Neighbours:
    """Two files as one pool, the second from row ``split`` on.

    The lists are (rows, 2, NEIGHBOURS): each row's neighbours in the first file and in the second.
    """
    index, dice = empty_lists(2 * len(pool))
    found = Neighbours(index.reshape(-1, 2, NEIGHBOURS), dice.reshape(-1, 2, NEIGHBOURS))
    if blocked:
        _sorted_passes(pool, split, passes, index, dice)
        return found
    files = slice(0, split), slice(split, len(pool))
    with progress.step("Comparing encodings", 4) as advance:
        for rows in files:
            for side, others in enumerate(files):
                part = nearest(pool[rows], None if rows is others else pool[others])
                found.index[rows, side] = np.where(part.index < 0, -1, part.index + others.start)
                found.dice[rows, side] = part.dice
                advance(1)
    return found


def look_up(queries: Codes, targets: Codes) -> Neighbours:
    """``nearest``, blocked if the targets are many. No query affects another's neighbours.

    So it is the targets alone that decide on blocking and are sorted. A query is compared with
    those around the place where it would go.
    """
    if len(targets) ** 2 <= 4 * MAX_COMPARISONS:  # a pool has four pairs of files to compare
        return nearest(queries, targets)
    queries, targets = (np.require(c, requirements=["C", "W"]) for c in (queries, targets))
    index, dice = empty_lists(len(queries))

    with progress.step("Comparing encodings", PASSES) as advance:

        def compare_along(ours: Codes, theirs: Codes) -> None:
            rows, order = ((labels & _ROW_MASK).view(np.int64) for labels in (ours, theirs))
            places = np.searchsorted(theirs, ours >> _ROW_BITS << _ROW_BITS)
            starts = (places - REACH // 2).clip(0, max(0, len(order) - REACH))

            def compare(part: slice) -> None:
                # Copying first what will be read spares the kernel its waits for memory.
                own, first = rows[part], starts[part]
                fresh = np.diff(first, append=len(order)).clip(max=REACH)
                packed = np.cumsum(fresh) - fresh
                others = order[np.repeat(first - packed, fresh) + np.arange(fresh.sum())]
                asked, near = queries.take(own, axis=0), targets.take(others, axis=0)
                kernels.probe(asked, own, dice[own, -1], packed, near, others, index, dice)

            in_chunks(compare, len(rows), _ROWS_AT_ONCE)

        sortings = (_sortings(filters, PASSES) for filters in (queries, targets))
        for ours, theirs in zip(*sortings, strict=True):
            compare_along(ours, theirs)
            advance(1)
    return Neighbours(index, dice)


def needs_blocking(queries: int, targets: int) -> bool:
    return queries * targets > MAX_COMPARISONS


def greedy(left: Int64s, right: Int64s, rows: int) -> Bools:
    """Which pairs a one-to-one matching keeps, taking them in order. Both sides count as one."""
    kept = np.zeros(len(left), bool)
    kernels.claim(left, right, np.zeros(rows, bool), kept)
    return kept


def _sortings(filters: Codes, passes: int) -> Iterator[Codes]:
    """For each pass, a word for each row, sorted: a sample of its bits, and then its number."""
    # The key has already scattered the tokens, so a fixed choice of bits is a random one.
    rng = np.random.default_rng(0)
    bits = rng.permuted(np.tile(np.arange(BITS), (passes, 1)), axis=1)[:, :_KEY_BITS]

    def sort_by(chosen: Int64s) -> Codes:
        labels = np.empty((len(chosen), len(filters)), np.uint64)
        words, shifts = chosen >> 6, (chosen & 63).astype(np.uint64)

        def label(rows: slice) -> None:
            keys = np.empty((len(chosen), rows.stop - rows.start), np.uint64)
            kernels.sample_bits(filters[rows], words, shifts, keys)
            labels[:, rows] = keys << _ROW_BITS | np.arange(rows.start, rows.stop, dtype=np.uint64)

        in_chunks(label, len(filters), _ROWS_AT_ONCE)
        in_chunks(lambda one: labels[one].sort(), len(chosen), 1)
        return labels

    for first in range(0, passes, _PASSES_AT_ONCE):
        yield from sort_by(bits[first : first + _PASSES_AT_ONCE])


def _sorted_passes(pool: Codes, split: int, passes: int, index: Indices, dice: Singles) -> None:
    count = len(pool)
    floors = np.zeros(count, np.uint64)  # each holds two float32, so that one copy moves both

    with progress.step("Comparing encodings", passes) as advance:

        def compare_along(order: Int64s) -> None:
            padded = np.pad(order, WINDOW // 2, mode="edge")

            def compare(places: slice) -> None:
                rows = padded[places.start : places.stop + WINDOW]
                columns, scratch = (
                    np.empty(WORDS * STRETCH, np.uint64),
                    np.empty(WINDOW, np.float32),
                )
                sizes = np.empty(len(rows), np.float32)
                kernels.gather(pool.take(rows, axis=0), columns, sizes)
                lowest = floors.take(rows)
                pairs = lowest.view(np.float32).reshape(-1, 2)
                kernels.slide(columns, rows, sizes, split, index, dice, pairs, scratch)
                floors[order[places]] = lowest[WINDOW // 2 : -WINDOW // 2]

            in_chunks(compare, count, STRETCH - WINDOW)

        for labels in _sortings(pool, passes):
            compare_along((labels & _ROW_MASK).view(np.int64))
            advance(1)


def in_chunks(work: Callable[[slice], None], count: int, size: int) -> None:
    """Do ``work`` on each slice of ``size`` out of ``count``, on all cores."""
    list(on_all_cores(work, (slice(at, min(at + size, count)) for at in range(0, count, size))))


def _sizes(filters: Codes) -> Singles:
    return np.asarray(np.bitwise_count(filters).sum(axis=1, dtype=np.uint16), np.float32)


def empty_lists(count: int) -> tuple[Indices, Singles]:
    return np.full((count, NEIGHBOURS), -1, np.int32), np.zeros((count, NEIGHBOURS), np.float32)
