"""What a model remembers of a party's table, so that scoring notices a changed export."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.special import chdtrc, xlogy

from fedvrl.arrays import Int64s
from fedvrl.records import Record
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.columns import Form
from fedvrl.tables.party import PartyTable

_QUANTILES = [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]
_MOST_LEVELS = 12
_LEAST_OF_A_LEVEL = 10
_SAMPLE = 20_000
_FAR = 0.5
"""A population stability index: twice the usual mark of a major shift."""
_CHANCE = 1e-4
_MORE_ROWS = 0.2
_FEW_ROWS = 20


class ColumnProfile(Record):
    """How many cells lay in each bin of ``cuts``, or else in each of ``levels`` and in none.

    The levels of an identifier are shapes, such as "a 999", and ``commonest`` is the share of the
    rows that had its commonest value.
    """

    cuts: tuple[float, ...] | None = None
    levels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    blank: int = 0
    commonest: float = 1

    @classmethod
    def of(cls, column: "pd.Series[Any]") -> Self:
        if cells.holds_numbers(column):
            cuts = column.quantile(_QUANTILES, interpolation="lower").dropna()
            bare = cls(cuts=tuple(cuts.unique().tolist()))
        else:
            tally = column.value_counts().sort_index().nlargest(_MOST_LEVELS)
            bare = cls(levels=tuple(tally.index[tally >= _LEAST_OF_A_LEVEL]))
        counts = tuple(bare._tally(column).tolist())
        return bare.model_copy(update={"counts": counts, "blank": len(column) - sum(counts)})

    def _tally(self, column: "pd.Series[Any]") -> Int64s:
        known = column.dropna()
        if self.cuts is None:
            places = pd.Index(self.levels, dtype="str").get_indexer(pd.Index(known))
            return np.bincount(places % (len(self.levels) + 1), minlength=len(self.levels) + 1)
        # A cut has a bin of its own, as a value that many rows have must.
        places = np.searchsorted(self.cuts, known) + np.searchsorted(self.cuts, known, "right")
        return np.bincount(places, minlength=2 * len(self.cuts) + 1)

    def went_blank(self, column: "pd.Series[Any]") -> str | None:
        then = np.array([self.blank, sum(self.counts)])
        now = np.array([len(column) - column.count(), column.count()])
        before, after = then[0] / max(1, then.sum()), now[0] / max(1, now.sum())
        if after > before + min(_MORE_ROWS, 0.99 * (1 - before)) and _beyond_chance(then, now):
            return f"is blank in {after:.0%} of the rows, against {before:.0%} in training"
        return None

    def shifted(self, column: "pd.Series[Any]") -> bool:
        if cells.holds_numbers(column) != (self.cuts is not None):
            return bool(column.count())
        then, now = np.array(self.counts), self._tally(column)
        then, now = then[then + now > 0], now[then + now > 0]
        if not (then.any() and now.any()):
            return False
        p, q = (np.maximum(counts / counts.sum(), 0.005) for counts in (then, now))
        return bool((p - q) @ np.log(p / q) > _FAR) and _beyond_chance(then, now)


class TableProfile(Record):
    """It holds quantiles and levels, so it stays with its party.

    ``merged`` says that the party's rows became one a person, and ``counted`` that they were
    counted. A table that was read for differential privacy leaves nothing here of its rows.
    """

    merged: bool
    counted: bool = False
    forms: dict[str, Form] = {}
    features: dict[str, ColumnProfile] = {}
    identifiers: dict[str, ColumnProfile] = {}

    @classmethod
    def of(cls, table: PartyTable, *, private: bool = False) -> Self:
        """From the rows that trained. For a ``private`` model, no column is profiled."""
        counted = PERSON_ROWS in table.features
        forms = {} if table.per_cell else dict(table.forms)
        if private or table.per_cell:
            return cls(merged=table.merged, counted=counted, forms=forms)
        return cls(
            merged=table.merged,
            counted=counted,
            forms=forms,
            features={str(name): ColumnProfile.of(c) for name, c in table.features.items()},
            identifiers={
                str(name): ColumnProfile.of(_shapes(c)).model_copy(update={"commonest": _top(c)})
                for name, c in table.identifiers.items()
            },
        )

    def changes(self, table: PartyTable) -> Iterator[str]:
        """A sentence for each column of these rows that has gone blank or shifted far."""
        for name, then in self.features.items():
            if name not in table.features:
                continue
            column = table.features[name]
            if blank := then.went_blank(column):
                yield f"{quote(name)} {blank}. The scores lack what it would add: check the export."
            elif then.shifted(column):
                yield (
                    f"{quote(name)} has shifted far from training{_direction(then, table, name)}. "
                    "Check its units and codes. If the people have changed, train again."
                )
        for name, then in self.identifiers.items():
            if name not in table.identifiers:
                continue
            shapes, top = _shapes(table.identifiers[name]), _top(table.identifiers[name])
            found = then.went_blank(shapes)
            if top > then.commonest + _MORE_ROWS and top * len(table) >= _FEW_ROWS:
                found = f"has one value in {top:.0%} of the rows, unlike in training"
            elif not found and then.shifted(shapes):
                found = "is written otherwise than in training"
            if found:
                yield f"the identifier {quote(name)} {found}. Fewer may link: check the export."


def blank_columns(table: PartyTable) -> Iterator[str]:
    """A sentence for each column that is all blank. It needs no profile."""
    for name, column in (*table.features.items(), *table.identifiers.replace("", None).items()):
        if len(column) > 1 and not column.count():
            yield f"{quote(name)} is blank in every row. Check the export."


def _beyond_chance(then: Int64s, now: Int64s) -> bool:
    """The G-test of two samples' counts."""
    seen = np.array([then, now], dtype=np.float64)
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
    statistic = 2 * (xlogy(seen, seen) - xlogy(seen, expected)).sum()
    return bool(chdtrc(len(then) - 1, statistic) < _CHANCE)


def _direction(then: ColumnProfile, table: PartyTable, name: str) -> str:
    """Which way it went. No value is given, for this may be logged."""
    if not then.cuts or not cells.holds_numbers(table.features[name]):
        return ""
    middle = table.features[name].median()
    way = "above" if middle > then.cuts[-1] else "below" if middle < then.cuts[0] else None
    return f": most of its values are {way} nearly all of those" if way else ""


def _shapes(column: "pd.Series[str]") -> "pd.Series[str]":
    """A 9 for each digit, an a for a run of words, and a space for marks. A blank is NA."""
    text = cells.written(column.iloc[:: 1 + len(column) // _SAMPLE])
    for pattern, shape in ((r"\pL(\PN*\pL)?", "a"), (r"\pN", "9"), (r"[^a9]+", " ")):
        text = pc.replace_substring_regex(text, pattern, shape)
    return cells.series(cells.present(pc.utf8_trim(text, " ")))


def _top(column: "pd.Series[str]") -> float:
    return float(
        column[column != ""].value_counts().to_numpy().max(initial=0) / max(1, len(column))
    )
