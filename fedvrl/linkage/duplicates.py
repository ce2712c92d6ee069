"""A party finds the people who are in its own file twice, before anything leaves it.

The coordinator judges how alike strangers can be from pairs within a file, so it must be told
which of those are not strangers. Only the party can say, because it sees the columns apart: a
duplicate is close in every column, where a relative is equal in some and unlike in others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaincc

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.linkage import kernels, search
from fedvrl.linkage.bloom import EncodedColumn
from fedvrl.linkage.encodings import Codes, byte_order
from fedvrl.linkage.identifiers import CleanCells

_PASSES = 24
_TRIAL_ROWS = 15_000
_LEAST_PARTS = 4
_SOME = 3
_CANDIDATES = 3
_LEAST_DICE = 0.5
_STRANGERS = 20_000
_CLOSE = 0.05
"""Two values are close if at most this share of strangers' values are as alike."""

_FALSE_SHARE = 0.1
"""The share of the probable duplicates that may be strangers."""

_STILL_MISSED = 0.2
_TYPO = 0.5
_EQUAL_IF_SAME = 0.7
_TYPO_IF_SAME = 0.15
_UNLIKE_IF_SAME = 0.08
_ODDS = 20


@dataclass(frozen=True)
class Candidates:
    """Pairs among ``rows`` rows. The other arrays are (pairs, columns), and 0 for a blank.

    ``evidence`` is -log of the chance that strangers are as close, and ``unlike`` marks the values
    that are not close.
    """

    rows: int
    left: Int64s
    right: Int64s
    evidence: Floats
    unlike: Bools
    dice: Floats

    @property
    def agreements(self) -> Int64s:
        return np.asarray((self.evidence > 0).sum(axis=1))

    @property
    def disagreements(self) -> Int64s:
        return np.asarray(self.unlike.sum(axis=1))

    @property
    def beyond_a_typo(self) -> Bools:
        """``unlike``, and the values that are close only as one stranger's in twenty is."""
        return np.asarray(self.unlike | (self.evidence > 0) & (self.dice < _TYPO))

    def likely(self, found: int) -> Bools:
        """The pairs that are far likelier one person than two, where so many were ``found``.

        These are the odds of Fellegi and Sunter. They take a prior, and so a file known to have
        duplicates, but then need less evidence than ``ample``.
        """
        prior = _STILL_MISSED * found / (self.rows * (self.rows - 1) / 2)
        if_same = np.where(self.dice == 1, _EQUAL_IF_SAME, _TYPO_IF_SAME)
        ratios = np.where(self.dice >= _TYPO, if_same * np.exp(self.evidence), 1)
        ratios[self.unlike] = _UNLIKE_IF_SAME
        return np.asarray(prior * ratios.prod(axis=1) > _ODDS)

    def ample(self, false_share: float) -> Bools:
        """The pairs that are too alike for strangers.

        The columns' evidence is combined by Fisher's method, and cut off by the rule of Benjamini
        and Hochberg over all pairs of rows.
        """
        compared = np.maximum(1, self.agreements + self.disagreements)
        expected = gammaincc(compared, self.evidence.sum(axis=1)) * self.rows * (self.rows - 1) / 2
        ranked = np.sort(expected)
        passing = ranked[ranked <= false_share * np.arange(1, len(ranked) + 1)]
        return np.asarray(expected <= passing.max(initial=-1))

    def mistaken(self, ample: Bools, found: int = 0) -> Bools:
        """Of the ``ample`` pairs, those that disagree nowhere, or only as seldom as mistakes would.

        Where many pairs disagree in the same columns, they are relatives.
        """
        clean = ample & (self.disagreements == 0)
        _, pattern, counts = np.unique(
            self.unlike[ample], axis=0, return_inverse=True, return_counts=True
        )
        seldom = np.zeros_like(ample)
        seldom[ample] = counts[pattern] <= 0.5 * (found + clean.sum())
        return np.asarray(clean | seldom & (self.disagreements <= self.agreements))


def find_duplicates(columns: list[EncodedColumn], filters: Codes) -> Int64s:
    """A number for each row, the same for rows that are probably one person's."""
    if (rows := trial_rows([column.cells for column in columns])) is not None:
        some = [replace(c, cells=replace(c.cells, index=c.cells.index[rows])) for c in columns]
        if len(_probable(some, filters[rows])[0]) < _SOME:
            return np.arange(len(filters))
    return groups(*_probable(columns, filters), len(filters))


def trial_rows(columns: Sequence[CleanCells]) -> Int64s | None:
    """Of a large file, a part that shows whether it is worth searching for duplicates.

    The part has all the rows with some of the values of the most varied column. So unlike a
    sample of rows, it has about the same share of duplicates as the whole.
    """
    cells = max(columns, key=lambda cells: len(cells.values))
    parts = len(cells.index) // _TRIAL_ROWS
    if parts < _LEAST_PARTS:
        return None
    chosen = pd.util.hash_array(np.array(cells.values, object), categorize=False) % parts == 0
    rows = np.flatnonzero(chosen[cells.index] & cells.filled)
    return rows if len(rows) > _TRIAL_ROWS / 2 else None


def _probable(columns: list[EncodedColumn], filters: Codes) -> tuple[Int64s, Int64s]:
    pairs = candidates(columns, filters)
    same = pairs.mistaken(pairs.ample(_FALSE_SHARE))
    return pairs.left[same], pairs.right[same]


def groups(left: Int64s, right: Int64s, rows: int) -> Int64s:
    """A number for each row, the same for rows that these pairs connect."""
    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def candidates(
    columns: list[EncodedColumn], filters: Codes, names: Sequence[int] = ()
) -> Candidates:
    """Each row with its nearest few.

    The first two columns of ``names`` may have been swapped. Row order plays no part.
    """
    order = byte_order(filters)
    left, right = (order[rows] for rows in _nearest(filters[order]))
    strangers = order[np.random.default_rng(0).integers(0, len(order), (2, _STRANGERS))]
    strangers = strangers[:, strangers[0] != strangers[1]] if len(left) else strangers[:, :0]
    judged = [_judge(column, column, left, right, strangers) for column in columns]
    evidence, unlike, dice = (np.column_stack(part) for part in zip(*judged, strict=True))
    if len(names) > 1:
        both, one, other = np.array(names[:2]), columns[names[0]], columns[names[1]]
        rows = np.flatnonzero(unlike[:, both].any(axis=1) & ~evidence[:, both].any(axis=1))
        crossed = [
            _judge(*sides, left[rows], right[rows], strangers)
            for sides in ((one, other), (other, one))
        ]
        close, apart, alike = (np.column_stack(part) for part in zip(*crossed, strict=True))
        swapped = close.any(axis=1) & ~apart.any(axis=1)
        cells = np.ix_(rows[swapped], both)
        evidence[cells], unlike[cells], dice[cells] = close[swapped], False, alike[swapped]
    return Candidates(len(filters), left, right, evidence, unlike, dice)


def _nearest(filters: Codes) -> tuple[Int64s, Int64s]:
    if search.needs_blocking(len(filters), 4 * len(filters)):
        both = search.pooled(filters, len(filters), blocked=True, passes=_PASSES)
        found = search.Neighbours(both.index[:, 0], both.dice[:, 0])
    else:
        found = search.nearest(filters)
    left, rank = np.nonzero(found.dice[:, :_CANDIDATES] >= _LEAST_DICE)
    right = found.index[left, rank].astype(np.int64)
    return np.divmod(np.unique(np.minimum(left, right) << 32 | np.maximum(left, right)), 1 << 32)


def _judge(
    one: EncodedColumn, other: EncodedColumn, left: Int64s, right: Int64s, strangers: Int64s
) -> tuple[Floats, Bools, Floats]:
    """Evidence, unlikeness and Dice of ``one`` at ``left`` and ``other`` at ``right``."""
    ours, theirs = one.cells.index[left], other.cells.index[right]
    our_filled, their_filled = one.cells.filled, other.cells.filled
    first, second = strangers[:, our_filled[strangers[0]] & their_filled[strangers[1]]]
    by_chance = np.sort(_dice(one, other, one.cells.index[first], other.cells.index[second]))
    dice = _dice(one, other, ours, theirs)
    chance = (len(by_chance) - np.searchsorted(by_chance, dice) + 1) / (len(by_chance) + 1)
    compared = our_filled[left] & their_filled[right]
    equal = ours == theirs if one is other else dice == 1
    close = compared & ((chance <= _CLOSE) | equal)
    holders = np.maximum(one.cells.counts[ours], other.cells.counts[theirs])
    commonness = (holders - 1).clip(1) / len(our_filled)
    chance = np.where(equal, commonness, np.maximum(chance, commonness))
    return np.where(close, -np.log(chance), 0.0), compared & ~close, dice


def _dice(one: EncodedColumn, other: EncodedColumn, left: Int64s, right: Int64s) -> Floats:
    dice = np.empty(len(left))
    kernels.compare(one.filters, other.filters, left, right, dice)
    return dice
