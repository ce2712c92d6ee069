"""A party finds the people who are in its own file twice, before anything leaves it.

The coordinator judges how alike strangers can be from pairs within a file, so it must be told
which of those are not strangers. Only the party can say, because it sees the columns apart: a
duplicate is close in every column, where a relative is equal in some and unlike in others.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaincc

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.linkage import search
from fedvrl.linkage.bloom import EncodedColumn
from fedvrl.linkage.encodings import Codes, byte_order

_CANDIDATES = 3
_PASSES = 24
_LEAST_DICE = 0.5
_STRANGERS = 20_000
_PAIRS_AT_ONCE = 1 << 16
_CLOSE = 0.05
"""Two values are close if at most this share of strangers' values are as alike."""

_FALSE_SHARE = 0.1
"""The share of the duplicates found that may be strangers."""


def find_people(columns: list[EncodedColumn], filters: Codes) -> Int64s:
    """A number for each row, the same for rows of one person. Row order plays no part."""
    order = byte_order(filters)
    left, right = (order[rows] for rows in _candidates(filters[order]))
    if len(left):
        strangers = order[np.random.default_rng(0).integers(0, len(order), (2, _STRANGERS))]
        strangers = strangers[:, strangers[0] != strangers[1]]
        judged = [_judge(column, left, right, strangers) for column in columns]
        evidence, unlike = (np.column_stack(part) for part in zip(*judged, strict=True))
        same = _duplicates(evidence, unlike, len(filters))
        left, right = left[same], right[same]
    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(len(filters),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _candidates(filters: Codes) -> tuple[Int64s, Int64s]:
    if search.needs_blocking(len(filters), 4 * len(filters)):
        both = search.pooled(filters, len(filters), blocked=True, passes=_PASSES)
        found = search.Neighbours(both.index[:, 0], both.dice[:, 0])
    else:
        found = search.nearest(filters)
    left, rank = np.nonzero(found.dice[:, :_CANDIDATES] >= _LEAST_DICE)
    right = found.index[left, rank]
    return np.divmod(np.unique(np.minimum(left, right) << 32 | np.maximum(left, right)), 1 << 32)


def _judge(
    column: EncodedColumn, left: Int64s, right: Int64s, strangers: Int64s
) -> tuple[Floats, Bools]:
    """For each pair: -log of the chance that strangers are as alike, and whether it disagrees.

    A blank is no evidence either way.
    """
    cells = column.cells
    ours, theirs = cells.index[left], cells.index[right]
    filled = cells.lengths > 0
    by_chance = _dice(column.filters, *cells.index[strangers])
    by_chance = np.sort(by_chance[filled[cells.index[strangers]].all(axis=0)])
    as_alike = len(by_chance) - np.searchsorted(by_chance, _dice(column.filters, ours, theirs))
    chance = (as_alike + 1) / (len(by_chance) + 1)
    compared = filled[ours] & filled[theirs]
    close = compared & ((chance <= _CLOSE) | (ours == theirs))
    counts = cells.counts
    commonness = (np.maximum(counts[ours], counts[theirs]) - 1).clip(1) / len(cells.index)
    chance = np.where(ours == theirs, commonness, np.maximum(chance, commonness))
    return np.where(close, -np.log(chance), 0.0), compared & ~close


def _duplicates(evidence: Floats, unlike: Bools, rows: int) -> Bools:
    """Pairs too alike for strangers that disagree nowhere, or only as seldom as mistakes would.

    The columns' evidence is combined by Fisher's method, and cut off by the rule of Benjamini and
    Hochberg over all pairs of rows. Where many pairs disagree in the same columns, they are
    relatives.
    """
    agreements, disagreements = (evidence > 0).sum(axis=1), unlike.sum(axis=1)
    chance = gammaincc(np.maximum(1, agreements + disagreements), evidence.sum(axis=1))
    expected = chance * rows * (rows - 1) / 2
    ranked = np.sort(expected)
    passing = ranked[ranked <= _FALSE_SHARE * np.arange(1, len(ranked) + 1)]
    ample = expected <= passing.max(initial=-1)
    _, pattern, counts = np.unique(unlike[ample], axis=0, return_inverse=True, return_counts=True)
    seldom = np.zeros_like(ample)
    seldom[ample] = counts[pattern] <= 0.5 * np.sum(ample & (disagreements == 0))
    return np.asarray(ample & (disagreements == 0) | seldom & (disagreements <= agreements))


def _dice(filters: Codes, left: Int64s, right: Int64s) -> Floats:
    sizes = np.bitwise_count(filters).sum(axis=1)
    common = np.empty(len(left))
    for start in range(0, len(left), _PAIRS_AT_ONCE):
        chunk = slice(start, start + _PAIRS_AT_ONCE)
        common[chunk] = np.bitwise_count(filters[left[chunk]] & filters[right[chunk]]).sum(axis=1)
    return np.asarray(2 * common / np.maximum(1, sizes[left] + sizes[right]))
