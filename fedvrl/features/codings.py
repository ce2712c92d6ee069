"""The three ways in which one column becomes integer terms, and how each is fitted to a column.

No fitted level, bin or flag covers fewer than ``min_group`` rows, and none looks at the label.
"""

from abc import abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import model_validator

from fedvrl.arrays import Floats, Integers
from fedvrl.features.knots import choose_knots, gaps
from fedvrl.features.terms import Term
from fedvrl.records import Record
from fedvrl.study import Column, Study
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.cells import Text
from fedvrl.tables.parsing.dates import iso
from fedvrl.tables.parsing.forms import Form
from fedvrl.tables.parsing.stand_ins import numbers_of

FULL_SCALE = 2**15 - 1
Encoded = NDArray[np.int16]

MAX_LEVELS = 60
Cutter = Callable[[Floats, int], tuple[float, ...]]
"""From a column's known values and ``min_group`` to its cuts."""

BINS = 8
_ROWS_A_BIN = 30
_IN_CACHE = 1 << 16


class _Coding(Record):
    column: str
    stand_ins: tuple[str, ...] = ()


class _OfNumbers(_Coding):
    """Each ``marked`` stand-in has a term of its own, after the rest. The others are missing."""

    dates: bool = False
    marked: tuple[str, ...] = ()
    form: Form | None = None

    def _marked_labels(self) -> list[str]:
        return [f"{self.column} = {stand_in}" for stand_in in self.marked]

    def _written(self, value: float) -> str:
        return iso(value) if self.dates else f"{value:.10g}"

    def _apart(self, values: Floats) -> tuple[Floats, Integers]:
        """The values with NaN for any stand-in, and each one's place in ``marked``, or -1."""
        places = np.full(len(values), -1, dtype=np.int16)
        for stand_in, number in zip(self.stand_ins, numbers_of(self.stand_ins), strict=True):
            if stand_in in self.marked:
                places[values == number] = self.marked.index(stand_in)
            values = np.where(values == number, np.nan, values)
        return values, places


class Scaled(_OfNumbers):
    """A number clipped to [low, high] and mapped to +-32767, or to 0 and 1 if ``two_valued``.

    A missing cell takes the value ``fill``, and sets a term of its own if ``flag_missing``.
    With low = high only that flag is left. ``knots`` make it a linear spline: each piece between
    them has a term, which is the number clipped to that piece.
    """

    kind: Literal["scaled"] = "scaled"
    low: float
    high: float
    fill: float
    two_valued: bool = False
    flag_missing: bool = False
    knots: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.low <= self.fill <= self.high:
            raise ValueError("needs low <= fill <= high")
        if self.knots and (self.two_valued or any(a >= b for a, b in self._pieces())):
            raise ValueError("needs increasing knots between low and high")
        return self

    def _pieces(self) -> list[tuple[float, float]]:
        varies = self.knots or self.low < self.high
        return list(pairwise((self.low, *self.knots, self.high))) if varies else []

    def terms(self) -> list[Term]:
        flag = Term(column=self.column, kind="indicator", bound=1)
        value = (
            flag if self.two_valued else Term(column=self.column, kind="numeric", bound=FULL_SCALE)
        )
        return [value] * len(self._pieces()) + [flag] * (self.flag_missing + len(self.marked))

    def labels(self) -> list[str]:
        flags = [f"{self.column} is missing"] * self.flag_missing + self._marked_labels()
        spans = (f" from {self._written(a)} to {self._written(b)}" for a, b in self._pieces())
        return [self.column + span * bool(self.knots) for span in spans] + flags

    def units(self) -> list[tuple[float, float]]:
        flags = [(1.0, 0.0)] * (self.flag_missing + len(self.marked))
        return [self._unit(*piece) for piece in self._pieces()] + flags

    def _unit(self, low: float, high: float) -> tuple[float, float]:
        if self.two_valued:
            return high - low, low
        return (high - low) / (2 * FULL_SCALE), (low + high) / 2

    def encode(self, values: Floats, out: Encoded) -> None:
        values, places = self._apart(values)
        missing, first = np.isnan(values), out.shape[1] - len(self.marked)
        for at, piece in enumerate(self._pieces()):
            scale, offset = self._unit(*piece)
            clipped = np.clip(np.where(missing, self.fill, values), *piece)
            out[:, at] = np.clip(np.rint((clipped - offset) / scale), -FULL_SCALE, FULL_SCALE)
        if self.flag_missing:
            out[:, first - 1] = missing & (places < 0)
        out[:, first:] = places[:, None] == np.arange(len(self.marked))


class _OneHot(_Coding):
    @abstractmethod
    def labels(self) -> list[str]:
        """A name for each term."""

    @abstractmethod
    def codes(self, values: Any) -> Integers:
        """The term that each cell sets."""

    def encode(self, values: Any, out: Encoded) -> None:
        out[np.arange(len(out)), self.codes(values)] = 1

    def terms(self) -> list[Term]:
        return [Term(column=self.column, kind="level", bound=1)] * len(self.labels())

    def units(self) -> list[tuple[float, float]]:
        return [(1.0, 0.0)] * len(self.labels())


class Binned(_OneHot, _OfNumbers):
    """A term for each bin (a, b]. A missing cell sets term ``missing``: a bin, or one more."""

    kind: Literal["binned"] = "binned"
    cuts: tuple[float, ...]
    missing: int

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if list(self.cuts) != sorted(self.cuts) or not 0 <= self.missing <= len(self.cuts) + 1:
            raise ValueError("needs increasing cuts, and a term for missing cells")
        return self

    def labels(self) -> list[str]:
        name = self.column
        cuts = [self._written(cut) for cut in self.cuts]
        bins = [f"{name} is present"]
        if cuts:
            inner = [f"{cuts[i]} < {name} <= {cuts[i + 1]}" for i in range(len(cuts) - 1)]
            bins = [f"{name} <= {cuts[0]}", *inner, f"{name} > {cuts[-1]}"]
        return bins + [f"{name} is missing"] * (self.missing == len(bins)) + self._marked_labels()

    def codes(self, values: Floats) -> Integers:
        values, places = self._apart(values)
        index = np.where(np.isnan(values), self.missing, _bins(self.cuts, values))
        return np.where(places < 0, index, max(len(self.cuts), self.missing) + 1 + places)


def _bins(cuts: tuple[float, ...], values: Floats) -> Integers:
    """For many values and few cuts, comparing with every cut is faster than a binary search."""
    if len(values) < 4096 or len(cuts) > 64:
        return np.searchsorted(cuts, values)
    bins = np.zeros(len(values), np.int8)
    for start in range(0, len(values), _IN_CACHE):
        some, own = values[start : start + _IN_CACHE], bins[start : start + _IN_CACHE]
        for cut in cuts:
            own += (some > cut).view(np.int8)
    return bins.astype(np.int16)


class Levels(_OneHot):
    """A term for each of ``levels``, None being the missing cell.

    Any other value sets term ``other``: one of the levels, or one more.
    """

    kind: Literal["levels"] = "levels"
    levels: tuple[str | None, ...]
    other: int

    @model_validator(mode="after")
    def _other_is_a_term(self) -> Self:
        if not 0 <= self.other <= len(self.levels):
            raise ValueError("needs a term for other values")
        return self

    def labels(self) -> list[str]:
        name = self.column
        named = [f"{name} is missing" if v is None else f"{name} = {v}" for v in self.levels]
        return named + [f"{name} is another value"] * (self.other == len(named))

    def strangers(self, text: Text) -> int:
        """How many cells hold an unknown value that, for want of a pool, passes for a level."""
        if self.other == len(self.levels):
            return 0
        known = pc.is_in(text.drop_null(), pa.array(self.levels, pa.large_string()))
        return len(known) - int(pc.sum(known).as_py() or 0)

    def codes(self, values: Text) -> Integers:
        index = pc.index_in(values, pa.array(self.levels, pa.large_string()), skip_nulls=False)
        return np.array(pc.fill_null(index, self.other))


Coding = Scaled | Binned | Levels


def fit_numbers(name: str, values: Floats, study: Study, cutter: Cutter | None) -> Scaled | Binned:
    """Bins if there is a ``cutter``, and else a scale. Stand-ins have no say in either."""
    declared, missing, least = study.column(name), study.missing(name), study.privacy.min_group
    marked = []
    for stand_in, number in zip(missing, numbers_of(missing), strict=True):
        if (values == number).sum() >= least:
            marked.append(stand_in)
            values = values[values != number]
        values = np.where(values == number, np.nan, values)
    coding = (
        _fit_bins(name, values, declared, least, cutter)
        if cutter
        else _fit_scale(name, values, declared, least, bends=study.basis == "auto")
    )
    return coding.model_copy(update={"stand_ins": missing, "marked": tuple(marked)})


def _fit_scale(
    name: str, values: Floats, declared: Column | None, least: int, *, bends: bool
) -> Scaled:
    known = np.sort(values[~np.isnan(values)])
    flag = least <= len(known) <= len(values) - least
    if declared and declared.bounds:
        low, high = declared.bounds
    elif len(known) >= 2 * least:
        low, high = float(known[least - 1]), float(known[-least])
    else:
        low = high = 0.0
    known = np.clip(known, low, high)
    knots = choose_knots(known, least) if bends else ()
    two_valued = not declared and bool(((known == low) | (known == high)).all())
    # The median is a value that many rows are near, so filled cells do not stand out.
    fill = float(known[len(known) // 2]) if len(known) else (low + high) / 2
    return Scaled(
        column=name,
        low=low,
        high=high,
        fill=fill,
        two_valued=two_valued,
        flag_missing=flag,
        knots=knots,
    )


def _fit_bins(
    name: str, values: Floats, declared: Column | None, least: int, cutter: Cutter
) -> Binned:
    known = values[~np.isnan(values)]
    if len(known) < least:
        return Binned(column=name, cuts=(), missing=0)
    if declared and declared.bounds:
        known = np.clip(known, *declared.bounds)
    cuts = cutter(known, least)
    if len(values) - len(known) >= least:
        return Binned(column=name, cuts=cuts, missing=len(cuts) + 1)
    return Binned(column=name, cuts=cuts, missing=int(np.searchsorted(cuts, np.median(known))))


def fit_levels(name: str, text: cells.Text, study: Study, most: int | None = None) -> Levels:
    """The ``most`` commonest levels: by default all that are declared, or else ``MAX_LEVELS``."""
    declared, missing, least = study.column(name), study.missing(name), study.privacy.min_group
    tally = pc.value_counts(text)
    tally = tally.filter(pc.greater_equal(tally.field("counts"), least))
    counts: dict[str | None, int] = {row["values"]: row["counts"] for row in tally.to_pylist()}
    if declared:
        allowed = {None, *cells.levels(declared.categories or ()), *map(cells.canonical, missing)}
        counts = {level: count for level, count in counts.items() if level in allowed}
    kept = sorted(counts, key=lambda level: (-counts[level], level is None, level))
    kept = kept[: most or (None if declared else MAX_LEVELS)]
    pooled = len(text) - sum(counts[level] for level in kept)
    if 0 < pooled < least and kept:
        kept.pop()
    levels = tuple(sorted(kept, key=lambda level: (level is None, level)))
    other = len(levels) if pooled or not kept else levels.index(kept[0])
    return Levels(column=name, levels=levels, other=other, stand_ins=missing)


def public_coding(name: str, column: Column, study: Study) -> Coding:
    """From ``[columns]`` alone. A stand-in counts as missing."""
    known: dict[str, Any] = {
        "column": name,
        "dates": column.dates,
        "stand_ins": study.missing(name),
        "form": Form.declared(column),
    }
    if column.categories:
        levels = tuple(dict.fromkeys(cells.levels(column.categories)))
        return Levels(column=name, levels=levels, other=len(levels))
    if column.bounds is None or (column.cuts and study.basis == "binned"):
        cuts = column.cuts or ()
        return Binned(cuts=cuts, missing=len(cuts) + 1, **known)
    low, high = column.bounds
    return Scaled(low=low, high=high, fill=(low + high) / 2, flag_missing=True, **known)


def choose_cuts(values: Floats, min_group: int, bins: int = BINS) -> tuple[float, ...]:
    """Cuts for at most ``bins`` bins, each with ``min_group`` values or more; (a, b] is a bin.

    Any wide gap is cut first. Then each step makes the split that adds the most entropy to the
    bins' shares. Without ties that gives quantiles. A value that fills much of the column gets a
    bin of its own, and the bins that quantiles would waste on it go to the rest.
    """
    distinct, counts = np.unique(values, return_counts=True)
    below = np.concatenate([[0], np.cumsum(counts)]).astype(np.float64)
    least = max(min_group, len(values) // 200)
    apart = np.searchsorted(below, gaps(np.sort(values), min_group))
    edges = [0, *apart.tolist(), len(distinct)]

    def best_split(start: int, stop: int) -> tuple[float, int]:
        left = below[start + 1 : stop] - below[start]
        right = below[stop] - below[start + 1 : stop]
        total = below[stop] - below[start]
        gain = left * np.log(total / left) + right * np.log(total / right)
        gain[np.minimum(left, right) < least] = 0
        return (float(gain.max()), start + 1 + int(gain.argmax())) if len(gain) else (0.0, start)

    for _ in range(min(bins, max(2, len(values) // _ROWS_A_BIN)) - 1 - len(apart)):
        gain, edge = max(map(best_split, edges[:-1], edges[1:]))
        if gain <= 0:
            break
        edges = sorted([*edges, edge])
    return tuple(float(distinct[edge - 1]) for edge in edges[1:-1])
