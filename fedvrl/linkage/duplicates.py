"""The search for people who are in one file twice. It runs at the party, before anything is sent.

Only the party can tell, because it sees the columns apart: a duplicate is close in every column,
where a relative is equal in some and unlike in others. There are two standards of proof. *Sure*
duplicates are merged into one person. *Probable* ones stay apart, and are marked so that the
coordinator, which judges from pairs within a file how alike strangers get, leaves them out.

Each record is compared with its three nearest. The columns' chances that strangers are as close are
combined by Fisher's method, and cut at a false discovery rate (Benjamini and Hochberg).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import gammaincc

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.linkage import bloom
from fedvrl.linkage.bloom import EncodedColumn
from fedvrl.linkage.cleaning import Cleaned
from fedvrl.linkage.encodings import Codes, byte_order
from fedvrl.linkage.identifiers import CleanCells
from fedvrl.linkage.patterns import groups

_PASSES = 24
TRIAL_ROWS = 15_000
_LEAST_PARTS = 4
_LEAST_IN_TRIAL = 3
_CANDIDATES = 3
_LEAST_DICE = 0.5
_STRANGERS = 20_000
_CLOSE = 0.05
"""Two values are close if at most this share of strangers' values are as alike."""

_FALSE_IF_PROBABLE, _FALSE_IF_SURE = 0.1, 0.02
"""The share of the duplicates found that may be strangers: the false discovery rate."""

_WORTH_MERGING = 0.001
_LOCAL_KEY = bytes(32)  # for filters that never leave the party
_STILL_MISSED = 0.2
_TYPO = 0.5
_EQUAL_IF_SAME = 0.7
_TYPO_IF_SAME = 0.15
_UNLIKE_IF_SAME = 0.08
_ODDS = 20


@dataclass(frozen=True)
class Candidates:
    """Pairs among ``rows`` rows. The other arrays are (pairs, columns).

    ``evidence`` is -log of the chance that strangers are as close, and ``unlike`` marks the values
    that are not close. They and ``dice`` are 0 for a blank, which is ``equal`` only to a blank.
    """

    rows: int
    left: Int64s
    right: Int64s
    evidence: Floats
    unlike: Bools
    dice: Floats
    equal: Bools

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

    def likely_same(self, found: int) -> Bools:
        """The pairs that are far likelier one person than two, where so many were ``found``.

        These are the odds of Fellegi and Sunter. They take a prior, and so a file known to have
        duplicates, but then need less evidence than ``passes_fdr``.
        """
        prior = _STILL_MISSED * found / (self.rows * (self.rows - 1) / 2)
        if_same = np.where(self.dice == 1, _EQUAL_IF_SAME, _TYPO_IF_SAME)
        ratios = np.where(self.dice >= _TYPO, if_same * np.exp(self.evidence), 1)
        ratios[self.unlike] = _UNLIKE_IF_SAME
        return np.asarray(prior * ratios.prod(axis=1) > _ODDS)

    def passes_fdr(self, false_share: float) -> Bools:
        """The pairs that are too alike for strangers.

        The columns' evidence is combined by Fisher's method, and cut off by the rule of Benjamini
        and Hochberg over all pairs of rows.
        """
        compared = np.maximum(1, self.agreements + self.disagreements)
        expected = gammaincc(compared, self.evidence.sum(axis=1)) * self.rows * (self.rows - 1) / 2
        ranked = np.sort(expected)
        passing = ranked[ranked <= false_share * np.arange(1, len(ranked) + 1)]
        return np.asarray(expected <= passing.max(initial=-1))

    def differ_by_mistake(self, alike: Bools, found: int = 0) -> Bools:
        """Of the ``alike`` pairs, those that disagree nowhere, or only as seldom as mistakes would.

        Where many pairs disagree in the same columns, they are relatives.
        """
        clean = alike & (self.disagreements == 0)
        _, pattern, counts = np.unique(
            self.unlike[alike], axis=0, return_inverse=True, return_counts=True
        )
        seldom = np.zeros_like(alike)
        seldom[alike] = counts[pattern] <= 0.5 * (found + clean.sum())
        return np.asarray(clean | seldom & (self.disagreements <= self.agreements))


def probable_duplicates(encoded: Sequence[EncodedColumn]) -> Int64s:
    """A number for each row, the same for rows that are probably one person's."""
    columns = [column.cells for column in encoded]
    return _search(
        columns,
        np.ones(len(columns[0].index), bool),
        lambda rows: [
            replace(c, cells=replace(c.cells, index=c.cells.index[rows])) for c in encoded
        ],
        lambda pairs: pairs.differ_by_mistake(pairs.passes_fdr(_FALSE_IF_PROBABLE)),
        least_share=0,
    )


def sure_duplicates(records: Cleaned, found: int) -> Int64s:
    """Likewise for records that surely are. That is likelier the more were ``found`` before.

    Relatives differ in a name and a date, so two of those are never taken for mistakes.
    """
    columns, identifiers = records.columns, records.identifiers
    kinds = np.array([identifier.kind for identifier in identifiers])

    def sure(pairs: Candidates) -> Bools:
        alike = pairs.passes_fdr(_FALSE_IF_SURE) | pairs.likely_same(found)
        same = pairs.differ_by_mistake(alike & ~pairs.equal.all(axis=1), found)
        same &= pairs.agreements > np.maximum(1, pairs.disagreements)
        same &= pairs.beyond_a_typo[:, np.isin(kinds, ("name", "date"))].sum(axis=1) <= 1
        same &= pairs.equal[:, [identifier.must_agree for identifier in identifiers]].all(axis=1)
        return same

    return _search(
        columns,
        records.identifiable,
        lambda rows: bloom.encode_columns([c.take(rows) for c in columns], identifiers, _LOCAL_KEY),
        sure,
        least_share=None if found else _WORTH_MERGING,
        names=np.flatnonzero(kinds == "name").tolist(),
    )


def _search(
    columns: Sequence[CleanCells],
    among: Bools,
    encode: Callable[[Int64s], list[EncodedColumn]],
    accept: Callable[[Candidates], Bools],
    least_share: float | None,
    names: Sequence[int] = (),
) -> Int64s:
    """Number the groups that the accepted pairs connect.

    A large file is searched only if over ``least_share`` of a trial part are duplicates.
    """

    def pairs_of(rows: Int64s) -> tuple[Int64s, Int64s]:
        if len(rows) < 2:
            return rows[:0], rows[:0]
        pairs = _candidates(encode(rows), names)
        same = accept(pairs)
        return rows[pairs.left[same]], rows[pairs.right[same]]

    if least_share is not None and (trial := _trial_rows(columns)) is not None:
        found = len(pairs_of(trial[among[trial]])[0])
        if not are_worth_merging(found, len(trial), least_share):
            return np.arange(len(among))
    return groups(*pairs_of(np.flatnonzero(among)), len(among))


def are_worth_merging(found: int, tried: int, least_share: float = _WORTH_MERGING) -> bool:
    return found >= _LEAST_IN_TRIAL and found > least_share * tried


def _trial_rows(columns: Sequence[CleanCells]) -> Int64s | None:
    """Of a large file, a part that shows whether it is worth searching for duplicates.

    The part has all the rows with some of the values of the most varied column. So unlike a
    sample of rows, it has about the same share of duplicates as the whole.
    """
    cells = max(columns, key=lambda cells: len(cells.values))
    parts = len(cells.index) // TRIAL_ROWS
    if parts < _LEAST_PARTS:
        return None
    chosen = pd.util.hash_array(np.array(cells.values, object), categorize=False) % parts == 0
    rows = np.flatnonzero(chosen[cells.index] & cells.filled)
    return rows if len(rows) > TRIAL_ROWS / 2 else None


def _candidates(columns: list[EncodedColumn], names: Sequence[int]) -> Candidates:
    """Each row with its nearest few.

    The first two columns of ``names`` may have been swapped. Row order plays no part.
    """
    filters = bloom.combine(columns)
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
    equal = np.column_stack([c.cells.index[left] == c.cells.index[right] for c in columns])
    return Candidates(len(filters), left, right, evidence, unlike, dice, equal)


def _nearest(filters: Codes) -> tuple[Int64s, Int64s]:
    from fedvrl.linkage import search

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
    from fedvrl.linkage import kernels

    dice = np.empty(len(left))
    kernels.compare(one.filters, other.filters, left, right, dice)
    return dice
