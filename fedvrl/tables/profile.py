"""What a model remembers of a party's table, so that scoring notices a changed export."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.special import bdtrc, chdtrc, xlogy

from fedvrl.arrays import Int64s
from fedvrl.errors import ChangedData, PublicInputError
from fedvrl.names import find
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables.history import Totalled
from fedvrl.tables.io.sheet import counted, quote
from fedvrl.tables.parsing import cells, epochs, lists
from fedvrl.tables.parsing.forms import READING, Form
from fedvrl.tables.party import PartyTable

_QUANTILES = [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]
_MOST_LEVELS = 12
_RARER_LEVELS = 100
_LEAST_OF_A_LEVEL = 10
_NOT_BY_CHANCE = 3
"""A level that so many rows should have is absent from one batch in twenty."""
_SAMPLE = 20_000
_FAR = 0.5
"""A population stability index: twice the usual mark of a major shift."""
_CHANCE = 1e-4
_MORE_ROWS = 0.2
_FEW_ROWS = 20
_FAR_DAYS = 50_000
_AGE = 25 * 365


class ColumnProfile(Record):
    """How many cells lay in each bin of ``cuts``, or else in each of ``levels`` and in none.

    The levels of an identifier are shapes, such as "a 999", and ``commonest`` is the share of the
    rows that had its commonest value. ``rarer`` has the rows of a feature's further levels.
    """

    cuts: tuple[float, ...] | None = None
    levels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    blank: int = 0
    commonest: float = 1
    rarer: dict[str, int] = {}

    @classmethod
    def of(cls, column: "pd.Series[Any]", rarer: int = 0) -> Self:
        if cells.holds_numbers(column):
            cuts = column.quantile(_QUANTILES, interpolation="lower").dropna()
            bare = cls(cuts=tuple(cuts.unique().tolist()))
        else:
            tally = column.value_counts().sort_index().nlargest(_MOST_LEVELS + rarer)
            tally = tally[tally >= _LEAST_OF_A_LEVEL]
            rest = {str(level): int(rows) for level, rows in tally.iloc[_MOST_LEVELS:].items()}
            bare = cls(levels=tuple(tally.index[:_MOST_LEVELS]), rarer=rest)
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

    def tally(self, column: "pd.Series[Any]") -> Int64s:
        """The cells in each bin, and last the blank ones."""
        alike = cells.holds_numbers(column) == (self.cuts is not None)
        counts = self._tally(column if alike else column.iloc[:0])
        return np.append(counts, len(column) - counts.sum())

    def drift(self, tally: Sequence[int]) -> float:
        """The population stability index against training, less what chance gives so few rows."""
        counts = np.array([[*self.counts, self.blank], tally])
        counts = counts[:, counts.any(axis=0)]
        p, q = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
        by_chance = (len(p) - 1) * (1 / counts.sum(axis=1)).sum()
        return max(0.0, float((p - q) @ np.log(p / q) - by_chance))

    def went_blank(self, column: "pd.Series[Any]") -> str | None:
        then = np.array([self.blank, sum(self.counts)])
        now = np.array([len(column) - column.count(), column.count()])
        before, after = then[0] / max(1, then.sum()), now[0] / max(1, now.sum())
        if after > before + min(_MORE_ROWS, 0.99 * (1 - before)) and _beyond_chance(then, now):
            return f"is blank in {after:.0%} of the rows, against {before:.0%} in training"
        return None

    def lost_and_gained(self, column: "pd.Series[Any]") -> tuple[float, int]:
        """The rows that the largest vanished level would have, and the rows of any new values.

        Values are new if more rows have one, or any unlisted one, than training explains. So are
        about as many more blanks as the vanished level had rows.
        """
        if self.cuts is not None or cells.holds_numbers(column) or not self.levels:
            return 0, 0
        then = dict(zip(self.levels, self.counts, strict=False)) | self.rarer
        total, now = sum(self.counts), column.value_counts()
        unlisted, strange = total - sum(then.values()), now[~now.index.isin(then)]
        lost = max((rows for level, rows in then.items() if level not in now), default=0)
        most = min(unlisted, *then.values())
        gained = 0
        for rows, before in (strange.max() if len(strange) else 0, most), (strange.sum(), unlisted):
            chance = bdtrc(int(rows) - 1, int(now.sum()), min(1, (before + 1) / total))
            if rows >= _NOT_BY_CHANCE and chance < _CHANCE:
                gained = int(rows)
        scale, blank = len(column) / (total + self.blank), int(column.isna().sum())
        if_filtered = (self.blank + 1) / (total - lost + self.blank + 1)
        chance = bdtrc(blank - 1, len(column), if_filtered)
        if chance < _CHANCE and blank / scale - self.blank < 2 * lost and len(now):
            gained = gained or round(blank - self.blank * scale)
        return lost * scale, gained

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
    ``reading`` is the version of the rules by which it was read.

    A table that was joined as of dates has its ``last_month``, and a partner's its ``window``.
    Otherwise ``totalled`` has any time that a partner's counts and sums ran over.
    """

    reading: int = 1
    merged: bool
    counted: bool = False
    forms: dict[str, Form] = {}
    features: dict[str, ColumnProfile] = {}
    identifiers: dict[str, ColumnProfile] = {}
    last_month: int | None = None
    window: int | None = None
    totalled: Totalled | None = None

    @classmethod
    def of(cls, table: PartyTable, *, private: bool = False) -> Self:
        """From the rows that trained. For a ``private`` model, no column is profiled."""
        counted = PERSON_ROWS in table.features
        forms = {} if table.per_cell else dict(table.forms)
        if private or table.per_cell:
            return cls(reading=READING, merged=table.merged, counted=counted, forms=forms)
        return cls(
            reading=READING,
            merged=table.merged,
            counted=counted,
            forms=forms,
            last_month=None if table.months is None else int(table.months.max()),
            window=table.calendar.window if table.calendar else None,
            totalled=table.totalled,
            features={
                str(name): ColumnProfile.of(c, _RARER_LEVELS) for name, c in table.features.items()
            },
            identifiers={
                str(name): ColumnProfile.of(_shapes(c)).model_copy(update={"commonest": _top(c)})
                for name, c in table.identifiers.items()
            },
        )

    @property
    def spans(self) -> dict[str, tuple[float, float]]:
        """The days between which most of each column's dates lay, far dates aside."""
        dated = {name for name, form in self.forms.items() if form.kind == "date"}
        near = {
            name: [cut for cut in column.cuts or () if abs(cut) < _FAR_DAYS]
            for name, column in self.features.items()
        }
        return {name: (cuts[0], cuts[-1]) for name, cuts in near.items() if cuts and name in dated}

    @property
    def sizes(self) -> dict[str, float]:
        """Roughly how far from zero each column's numbers were."""
        cuts = {name: np.abs(column.cuts or ()) for name, column in self.features.items()}
        return {name: float(np.median(c[c > 0])) for name, c in cuts.items() if c.any()}

    def of_joined(self, frame: pd.DataFrame, party: str) -> pd.DataFrame:
        """A user's own rows, with the lists' features made, counts as days, and levels checked."""
        headers = {str(header): at for at, header in enumerate(frame.columns)}

        def column(name: str) -> "pd.Series[Any] | None":
            found = find(name, headers)
            return None if found is None else frame.iloc[:, headers[found]]

        levels, made = {}, {}
        for name, form in self.forms.items():
            if form.of_list and (listed := column(form.of_list.column)) is not None:
                made[name] = lists.features(listed, [form.of_list])[0]
            elif form.kind == "category" and (raw := column(name)) is not None:
                keep = self.features[name].levels if name in self.features else ()
                levels[name] = cells.series(cells.categories(raw, [*keep, *form.apart]))
        for name, span in self.spans.items() if self.reading > 1 else ():
            if (raw := column(name)) is not None and cells.holds_numbers(raw) and raw.count():
                counts = raw.to_numpy(np.float64, na_value=np.nan)
                fits = epochs.fitting(counts[np.isfinite(counts)], *span, later=epochs.YEARS_IN_USE)
                far = not span[0] - _AGE < np.nanmedian(counts) < span[1] + _AGE
                if far and len(fits) == 1:  # else they are days since 1970, as in a party's table
                    made[str(find(name, headers))] = epochs.EPOCHS[fits[0]].days(counts)
        self.require_levels(pd.DataFrame(levels), party)
        return frame.assign(**made) if made else frame

    def require_timing(self, study: Study, party: str) -> None:
        """Stop if the study would give the model's columns another meaning than in training."""
        spec, dated = study.parties[party], self.last_month is not None
        key = "as_of under [study]" if party == study.lead else f"time under [parties.{party}]"
        if dated != bool(study.as_of if party == study.lead else spec.time):
            then = f"with {key}" if dated else f"without {key}"
        elif self.window != spec.window:
            then = f"with window = {self.window}" if self.window else "with no window"
            then += f" under [parties.{party}]"
        else:
            return
        raise PublicInputError(
            f"The model was trained {then}, and the study differs. Set it back, or train again."
        )

    def later_totals(self, study: Study, table: PartyTable) -> Iterator[str]:
        """At the lead: with no window, counts and sums grow past any that the model has seen."""
        if table.name != study.lead or table.months is None or self.last_month is None:
            return
        later = int(np.sum(table.months > self.last_month))
        for name in study.timed if later else ():
            if not study.parties[name].window:
                yield (
                    f"{counted(later, 'row')} dated after all of training's. There, {name}'s "
                    "counts and sums run over more months than the model has seen, which can shift "
                    f"the scores. Set a window under [parties.{name}], and train again."
                )

    def require_levels(self, frame: pd.DataFrame, party: str, study: Study | None = None) -> None:
        """Stop if a level seems renamed: its rows would silently get another level's score.

        A private model has no counts, so there the declared categories stand for its levels.
        """
        for name, column in frame.items():
            then = self.features.get(str(name))
            declared = study.column(str(name)) if study else None
            if then:
                lost, gained = then.lost_and_gained(column)
                renamed = min(lost, gained) >= _NOT_BY_CHANCE and gained > lost / 5
                remedy = "or train again"
            elif declared and declared.categories and self.reading > 1:
                levels, now = set(cells.levels(declared.categories)), column.value_counts()
                strange = now[~now.index.isin([*levels, *map(cells.canonical, declared.missing)])]
                many = max(_LEAST_OF_A_LEVEL, len(column) / 100)
                renamed = bool(levels - set(now.index)) and bool((strange >= many).any())
                remedy = "or if it was so in training, list the value as missing under [columns]"
            else:
                continue
            if renamed:
                raise ChangedData(
                    f"A level of {quote(name)} at {party} seems to be renamed: one that the "
                    "model knows is gone, and blanks or an unknown value have come. Write the "
                    f"column as in training, {remedy}."
                )

    def changes(self, table: PartyTable) -> Iterator[str]:
        """A sentence for each column of these rows that has gone blank or shifted far."""
        for name, then in self.features.items():
            if name not in table.features:
                continue
            column = table.features[name]
            if blank := then.went_blank(column):
                yield f"{quote(name)} {blank}. The scores lack what it would add: check the export."
            elif (found_levels := then.lost_and_gained(column))[1]:
                yield (
                    f"{quote(name)} has a value that training lacked in "
                    f"{counted(found_levels[1], 'row')}, of which the model knows nothing. "
                    "Check the export, or train again."
                )
            elif then.shifted(column):
                yield (
                    f"{quote(name)} has shifted far from training{_direction(then, table, name)}. "
                    "Check its units and codes. If the people have changed, train again."
                )
            elif found_levels[0] > _FEW_ROWS:
                yield (
                    f"{quote(name)} no longer has one of its levels. If its rows now have "
                    "another, train again."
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
