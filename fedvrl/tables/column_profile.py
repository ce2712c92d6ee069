"""What a model remembers of one column: counts in bins, and a few rounded numbers."""

import math
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.records import Record
from fedvrl.tables.parsing import cells

CHANCE = 1e-4
GROUP = 10
"""A level, or a number that is not rounded, is kept only if so many rows have it."""
RENAMED = (
    "A level of {column} at {party} seems to be renamed: one that the model knows is gone, and "
    "blanks or an unknown value have come."
)

_QUANTILES = [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]
_MOST_LEVELS = 12
_NOT_BY_CHANCE = 3
"""A level that so many rows should have is absent from one batch in twenty."""
_SAMPLE = 20_000
_YEARS_OF_USE = 10 * 365
_NONE = np.zeros(0)
_UP_TO = np.less, np.less_equal


class ColumnProfile(Record):
    """How many cells lay in each bin of ``cuts``, or else in each of ``levels`` and in none.

    The levels of an identifier are shapes, such as "a 999", and ``commonest`` is the share of the
    rows that had its commonest value. ``rarer`` has the rows of a feature's further levels.

    Earlier releases kept none of the rest. A number beyond ``limits`` is far outside training,
    unless it is one of the ``stand_ins``. ``sizes`` are quantiles of the absolute values of the
    ``nonzero`` numbers, at ``size_shares``. ``counts_up`` says that they were consecutive whole
    numbers, as years and serial numbers are.
    """

    cuts: tuple[float, ...] | None = None
    levels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    blank: int = 0
    commonest: float = 1
    rarer: dict[str, int] = {}
    limits: tuple[float, float] | None = None
    stand_ins: tuple[float, ...] = ()
    sizes: tuple[float, ...] = ()
    nonzero: int = 0
    counts_up: bool = False

    @classmethod
    def of(
        cls,
        column: "pd.Series[Any]",
        rarer: int = 0,
        stand_ins: Floats = _NONE,
        *,
        dates: bool = False,
    ) -> Self:
        if cells.holds_numbers(column):
            bare = cls._of_numbers(np.sort(column.dropna().to_numpy(np.float64)), stand_ins, dates)
        else:
            tally = column.value_counts().sort_index().nlargest(_MOST_LEVELS + rarer)
            tally = tally[tally >= GROUP]
            rest = {str(level): int(rows) for level, rows in tally.iloc[_MOST_LEVELS:].items()}
            bare = cls(levels=tuple(tally.index[:_MOST_LEVELS]), rarer=rest)
        *counts, blank = bare.tally(column).tolist()
        return bare.model_copy(update={"counts": tuple(counts), "blank": blank})

    @classmethod
    def of_identifier(cls, column: "pd.Series[str]") -> Self:
        return cls.of(shapes(column)).model_copy(update={"commonest": top_share(column)})

    @classmethod
    def _of_numbers(cls, ordered: Floats, stand_ins: Floats, dates: bool) -> Self:
        real = ordered[~np.isin(ordered, stand_ins)]
        cuts = ordered[(np.array(_QUANTILES) * (len(ordered) - 1)).astype(int)[: len(ordered) * 7]]
        if not len(real):
            return cls(cuts=tuple(np.unique(cuts).tolist()))
        grain = _grain(float(np.ptp(np.quantile(real, [0.1, 0.9]))) / 100)
        holders = np.searchsorted(ordered, cuts, "right") - np.searchsorted(ordered, cuts)
        cuts = np.where(holders < GROUP, [_rounded(cut, grain) for cut in cuts], cuts)
        sizes = np.abs(real[real != 0])
        ladder = np.quantile(sizes, size_shares(len(sizes))) if len(sizes) >= 4 * GROUP else _NONE
        steps = np.diff(np.unique(real))
        return cls(
            cuts=tuple(np.unique(cuts).tolist()),
            limits=_limits(real, _YEARS_OF_USE * dates),
            stand_ins=tuple(stand_ins.tolist()),
            sizes=tuple(float(f"{size:.3g}") for size in ladder),
            nonzero=len(sizes),
            counts_up=bool((real % 1 == 0).all() and 2 * np.sum(steps == 1) >= len(steps)),
        )

    @property
    def rows(self) -> int:
        return sum(self.counts) + self.blank

    @property
    def unlisted(self) -> int:
        """The rows whose level was too rare to be kept."""
        return self.counts[-1] - sum(self.rarer.values())

    def is_like(self, column: "pd.Series[Any]") -> bool:
        """Whether both hold numbers, or both text."""
        return cells.holds_numbers(column) == (self.cuts is not None)

    def bins(self, column: "pd.Series[Any]") -> Int64s:
        """Each cell's place in ``counts``. A blank one's is after those."""
        if not self.is_like(column):
            return np.full(len(column), self._bins)
        if self.cuts is None:
            places = {level: place for place, level in enumerate(self.levels)}
            codes, values = _distinct(column)
            return np.array([*(places.get(v, len(places)) for v in values), self._bins])[codes]
        numbers, cuts = column.to_numpy(np.float64), np.array(self.cuts)
        # A cut has a bin of its own, as a value that many rows have must.
        found = cuts.searchsorted(numbers) + cuts.searchsorted(numbers, "right")
        return np.where(np.isnan(numbers), self._bins, found)

    @property
    def _bins(self) -> int:
        return 1 + (len(self.levels) if self.cuts is None else 2 * len(self.cuts))

    def tally(self, column: "pd.Series[Any]") -> Int64s:
        """The cells in each bin, and last the blank ones."""
        if self.cuts is None or not self.is_like(column):
            return np.bincount(self.bins(column), minlength=self._bins + 1)
        numbers = column.to_numpy(np.float64)
        below = (np.count_nonzero(of(numbers, cut)) for cut in self.cuts for of in _UP_TO)
        return np.diff([0, *below, np.count_nonzero(~np.isnan(numbers)), len(numbers)])

    def g_test(self, tally: Int64s) -> tuple[float, int]:
        """The G statistic of these counts against training's, and its degrees of freedom."""
        seen = np.array([[*self.counts, self.blank], tally], np.float64)
        expected = seen.sum(axis=1)[:, None] * seen.sum(axis=0) / max(1, seen.sum())
        some = seen > 0
        statistic = 2 * float(seen[some] @ np.log(seen[some] / expected[some]))
        return max(0, statistic), max(1, int(some.any(axis=0).sum()) - 1)

    def drift(self, tally: Sequence[int] | Int64s) -> float:
        """The population stability index against training, less what chance gives so few rows."""
        counts = np.array([[*self.counts, self.blank], tally])
        counts = counts[:, counts.any(axis=0)]
        p, q = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
        by_chance = (len(p) - 1) * (1 / counts.sum(axis=1)).sum()
        return max(0.0, float((p - q) @ np.log(p / q) - by_chance))

    def distance(self, tally: Int64s) -> float:
        """From 0 to 1: Kolmogorov and Smirnov's for numbers, and total variation for levels."""
        apart = tally / max(1, tally.sum()) - np.array([*self.counts, self.blank]) / self.rows
        return float(np.abs(apart).sum() / 2 if self.cuts is None else np.abs(apart.cumsum()).max())

    def outside(self, column: "pd.Series[Any]") -> Bools:
        """The numbers that are far outside training's range, or the levels that no row had.

        So is a blank, if many rows had none.
        """
        unseen_blank = not self.blank and self.rows >= GROUP**2
        if self.limits and self.is_like(column):
            numbers = column.to_numpy(np.float64)
            far = (numbers < self.limits[0]) | (numbers > self.limits[1])
            far |= np.isnan(numbers) & unseen_blank
            return np.asarray(far & ~np.isin(numbers, self.stand_ins) if far.any() else far)
        if not (self.levels and self.is_like(column)) or self.unlisted:
            return np.zeros(len(column), bool)
        codes, values = _distinct(column)
        return np.array(
            [*(v not in self.levels and v not in self.rarer for v in values), unseen_blank]
        )[codes]

    def lost_and_gained(self, column: "pd.Series[Any]") -> tuple[float, int]:
        """The rows that the largest vanished level would have, and the rows of any new values.

        Values are new if more rows have one, or any unlisted one, than training explains. So are
        about as many more blanks as the vanished level had rows.
        """
        if not (self.levels and self.is_like(column)):
            return 0, 0
        then = dict(zip(self.levels, self.counts, strict=False)) | self.rarer
        codes, values = _distinct(column)
        *counts, blank = np.bincount(codes, minlength=len(values) + 1).tolist()
        now = dict(zip(values, counts, strict=True))
        strange = [rows for level, rows in now.items() if level not in then]
        lost = max((rows for level, rows in then.items() if level not in now), default=0)
        most, gained = min(self.unlisted, *then.values()), 0
        for rows, before in (max(strange, default=0), most), (sum(strange), self.unlisted):
            share = min(1, (before + 1) / sum(self.counts))
            if rows >= _NOT_BY_CHANCE and bdtrc(rows - 1, sum(counts), share) < CHANCE:
                gained = rows
        scale = len(column) / self.rows
        if_filtered = (self.blank + 1) / (self.rows - lost + 1)
        chance = bdtrc(blank - 1, len(column), if_filtered)
        if chance < CHANCE and blank / scale - self.blank < 2 * lost and now:
            gained = gained or round(blank - self.blank * scale)
        return lost * scale, gained

    def seems_renamed(self, column: "pd.Series[Any]") -> bool:
        """Then a level's rows would silently get another level's score."""
        lost, gained = self.lost_and_gained(column)
        return min(lost, gained) >= _NOT_BY_CHANCE and gained > lost / 5


def size_shares(count: int) -> Floats:
    """Where ``sizes`` lie among so many numbers. The quartiles are the middle three."""
    tail = min(0.25, GROUP / count)
    lower = np.array([tail, math.sqrt(tail / 4), 0.25])
    return np.concatenate([lower, [0.5], 1 - lower[::-1]])


def shapes(column: "pd.Series[str]") -> "pd.Series[str]":
    """A 9 for each digit, an a for a run of words, and a space for marks. A blank is NA."""
    some = cells.written(column.iloc[:: 1 + len(column) // _SAMPLE]).to_pylist()
    return pd.Series([_shape(cell or "") for cell in some], dtype="str")


def _shape(cell: str) -> str | None:
    return _MARKS.sub(" ", _DIGIT.sub("9", _WORDS.sub("a", cell))).strip() or None


_WORDS, _DIGIT, _MARKS = map(re.compile, (r"[^\W\d_](\D*[^\W\d_])?", r"\d", r"[^a9]+"))


def top_share(column: "pd.Series[str]") -> float:
    """The share of the rows that have the commonest value, blanks aside."""
    codes, values = _distinct(column.iloc[:: 1 + len(column) // _SAMPLE])
    counts = np.bincount(codes, minlength=len(values))
    most = max((int(n) for value, n in zip(values, counts, strict=False) if value), default=0)
    return most / max(1, len(codes))


def _distinct(column: "pd.Series[Any]") -> tuple[Int64s, list[str]]:
    """Each cell's place among the distinct values, where a blank's is after them; and those."""
    text = pa.array(column.array, from_pandas=True)
    encoded = pc.dictionary_encode(
        text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    )
    values = encoded.dictionary.to_pylist()
    codes = encoded.indices.to_numpy(zero_copy_only=False)
    return np.where(codes >= 0, codes, len(values)).astype(np.int64), values


def _limits(ordered: Floats, least_reach: float) -> tuple[float, float]:
    """As far again beyond the range as it is wide, and further for a long tail.

    The range leaves out the most extreme rows, so that the limits do not show anybody's value.
    """
    tail = min(GROUP, len(ordered) // 20)
    low, high = float(ordered[tail]), float(ordered[-1 - tail])
    width = max(high - low or float(np.ptp(ordered)) or abs(high) or 1, least_reach)
    below, above = (
        width * next((times for times in (1, 2, 4) if 1.5 * gap <= times * width), 8)
        for gap in (low - ordered[0], ordered[-1] - high)
    )
    floor = low - below
    if ordered[0] >= 0 and not least_reach:  # nothing negative, and perhaps nothing near zero
        floor = max(floor, low / 10 if ordered[0] > max(5, low / 5) else -width / 10)
    grain = _grain(min(width, abs(floor) or width) / 10)
    return _rounded(floor, grain), _rounded(high + above, _grain(width / 10))


def _grain(size: float) -> int:
    """The decimal place of the first digit of ``size``."""
    return -math.floor(math.log10(size)) if size > 0 else 2


def _rounded(number: float, grain: int) -> float:
    return round(float(number), grain) + 0.0
