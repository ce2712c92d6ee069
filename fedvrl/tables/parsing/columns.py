"""Giving a column its type: numbers, dates or categories."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedvrl.arrays import Bools, Floats
from fedvrl.errors import PublicInputError
from fedvrl.study.sections import Column
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing import cells, codes, dates, epochs, numbers, settled, stand_ins
from fedvrl.tables.parsing.conventions import MOSTLY, Conventions, DistinctValues, spread
from fedvrl.tables.parsing.forms import READING, Form

_MANY_VALUES = 12
_STRAYS = 0.05
_MEASURED = r"^[-<>]?\p{Sc}?[\d.,]+\pZ?(?P<unit>(?:[\pL°][\pL/²³]*?)?)s?$"


@dataclass
class ColumnReader:
    """Reads the columns of one sheet, and writes what it assumed in the sheet's notes.

    ``trained`` has the form that a column had in training, and ``forms`` gets the one found here.
    ``spans`` has the days between which a column of dates is known to lie, and ``sizes`` how
    large a column's numbers were in training.
    """

    sheet: Sheet
    trained: Mapping[str, Form] = field(default_factory=dict)
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    forms: dict[str, Form] = field(default_factory=dict, init=False)
    _declared: dict[str, Form] = field(default_factory=dict, init=False)

    @property
    def date_columns(self) -> set[str]:
        return {name for name, form in self.forms.items() if form.kind == "date"}

    def pinned(self, names: Iterable[str]) -> dict[str, str | int]:
        """The settings that a ``per_cell`` read needs, to read the file and these columns alike."""
        forms, layout = [self.forms[n] for n in names if n in self.forms], self.sheet.layout
        pinned = dict(self.sheet.pinned)
        if not layout.decimal and {form.decimal for form in forms} - {None} == {","}:
            pinned["decimal"] = ","
        if not layout.dates and {form.order for form in forms} - {None} == {"month-first"}:
            pinned["dates"] = "month-first"
        return pinned

    @cached_property
    def _conventions(self) -> Conventions:
        return Conventions(self.sheet, self.trained)

    def _found(self, name: str, **facts: Any) -> None:
        self.forms[name] = replace(self.forms.get(name, Form("number", reading=READING)), **facts)

    def _as_released(self, name: str) -> bool:
        return self.sheet.released or (name in self.trained and self.trained[name].reading == 1)

    def typed(
        self,
        name: str,
        declared: Column | None = None,
        missing: Sequence[str] = (),
        *,
        own: bool = False,
    ) -> "pd.Series[Any]":
        """The column as float64 with NaN, or as canonical text with NA.

        The stand-ins in ``missing`` have no say in its type. Among numbers they are numbers.
        No other party must read a column alike that is the party's ``own``, so there a header
        or leading zeros may show that numbers are codes.
        """
        column, values, apart = self.sheet.frame[name], None, tuple[str, ...]()
        if declared is None and (form := self.trained.get(name)):
            apart = form.apart
            if form.kind != "category":
                values = self.numeric(name, missing, is_date=form.kind == "date")
        elif declared is None:
            guess = not (self.sheet.released or self.sheet.per_cell)
            some = codes.sample(name, column) if guess else None
            if not (
                some and (codes.has_letters(some) or (own and codes.has_few(name, column, some)))
            ):
                values = self._apart_from_stand_ins(name, missing, self.inferred)
            if values is None and guess and own:
                text = cells.written(column)
                apart = codes.words_apart(text) + (codes.spelled_apart(text) if some else ())
            elif some and not own and values is not None and cells.matches(some, r"^0\d+$").any():
                self.sheet.note(
                    f"{quote(name)} has leading zeros and is read as numbers. If they are codes, "
                    "declare its categories under [columns], or ignore it."
                )
        elif declared.numeric:
            self._declared[name] = Form.declared(declared)
            values = self.numeric(name, missing, is_date=declared.dates)
        if values is None:
            self.forms[name] = Form("category", reading=READING, apart=apart)
            listed = (declared and declared.categories) or ()
            keep = [*missing, *apart, *(listed if self.sheet.released else cells.levels(listed))]
            return cells.series(cells.categories(column, keep))
        return pd.Series(values)

    def numeric(self, name: str, missing: Sequence[str] = (), *, is_date: bool = False) -> Floats:
        """The column as numbers, whatever it looks like. Other cells are missing, with a note."""
        read = self._each_alone if self.sheet.unrelated else self._together
        values = self._apart_from_stand_ins(name, missing, lambda name: read(name, is_date))
        assert values is not None
        return values

    def _together(self, name: str, is_date: bool) -> Floats:
        values = self._numbers(name, "any")
        assert values is not None
        if not is_date:
            return values
        written_out = self.forms[name].kind == "date"
        self._found(name, kind="date")
        days, values = self._from_digits(name, values)
        if not written_out and name in self.spans and not self._as_released(name):
            values = self._counts_as_days(name, values)
        return np.where(np.isnan(days), values, days)

    def _each_alone(self, name: str, is_date: bool) -> Floats:
        """Each cell as it is read in a table of only its row."""
        frame, layout = self.sheet.frame, self.sheet.layout
        held = frame[name].tolist()
        values, rest = settled.plain(held, is_date=is_date)
        self.forms[name] = Form("date" if is_date else "number", reading=READING)
        if not rest.any():
            return values
        form = self.trained.get(name, self.forms[name])
        form = replace(
            form, decimal=layout.decimal or form.decimal, order=layout.dates or form.order
        )
        as_trained = layout.model_copy(update={"decimal": form.decimal, "dates": form.order})
        sure = rest & [settled.by_form(cell, form, is_date=is_date) for cell in held]
        groups = [([row], layout) for row in np.flatnonzero(rest & ~sure).tolist()]
        if sure.any():
            groups.append((np.flatnonzero(sure).tolist(), as_trained))
        for rows, own in groups:
            reader = replace(self, sheet=replace(self.sheet, frame=frame.take(rows), layout=own))
            reader._declared = self._declared
            values[rows] = reader._together(name, is_date)
        return values

    def known(self, name: str, missing: Sequence[str], *, is_date: bool = False) -> Floats:
        """As ``numeric``, with NaN for a stand-in."""
        values = self.numeric(name, missing, is_date=is_date)
        return np.where(np.isin(values, stand_ins.numbers_of(missing)), np.nan, values)

    def _apart_from_stand_ins(
        self, name: str, missing: Sequence[str], read: Callable[[str], Floats | None]
    ) -> Floats | None:
        """Read the column with its stand-ins blank, and then put their numbers in."""
        if not missing:
            return read(name)
        frame = self.sheet.frame
        places = stand_ins.places(frame[name], missing)
        self.sheet.frame = frame.copy(deep=False)
        self.sheet.frame[name] = frame[name].mask(places >= 0)
        try:
            values = read(name)
        finally:
            self.sheet.frame = frame
        if values is None:
            return None
        if not self._as_released(name):
            values = stand_ins.with_whole_days(values, missing)
        return np.where(places >= 0, stand_ins.numbers_of(missing)[places], values)

    def inferred(self, name: str) -> Floats | None:
        """The column as numbers if that is what it holds, else None."""
        values = self._numbers(name, "most")
        if values is not None and np.fmax.reduce(values, initial=0) > 18e6:
            days, rest = self._from_digits(name, values)
            if np.isnan(rest).all() and len(np.unique(days)) > _MANY_VALUES:
                self._found(name, kind="date")
                return days
        return values

    def _from_digits(self, name: str, values: Floats) -> tuple[Floats, Floats]:
        """Numbers such as 20240131 as days, and the other numbers. Among such dates 0 is blank."""
        days = dates.from_digits(values)
        if not self._as_released(name):
            days[values == 99991231] = dates.LAST_DAY
            if not self.sheet.per_cell and np.isfinite(days).any():
                values = np.where(values == 0, np.nan, values)
        return days, np.where(np.isnan(days), values, np.nan)

    def only_numbers(self, name: str) -> Floats | None:
        """The column as numbers if every cell is a number or missing, else None."""
        return self._numbers(name, "all")

    def _numbers(self, name: str, need: Literal["any", "most", "all"]) -> Floats | None:
        column, mark = self.sheet.frame[name], self.sheet.layout.decimal
        self._found(name, decimal=mark, order=self.sheet.layout.dates)
        typed = shown = np.zeros(len(column), dtype=bool)
        if cells.holds_numbers(column):
            held = numbers.finite(column.to_numpy(dtype=np.float64, na_value=np.nan))
            return self._in_one_unit(name, held, typed, shown)
        text = cells.present(cells.written(column))
        if column.dtype == object:  # a stored 1.234 among text is no 1234: write it as 1.2340
            each = column.tolist()
            shown = np.array([isinstance(cell, numbers.Shown) for cell in each], dtype=bool)
            stored = np.array([not isinstance(cell, str) for cell in each], dtype=bool)
            text = pc.if_else(stored, pc.replace_substring_regex(text, r"(\.\d{3})$", r"\10"), text)
        # The fast path takes a few more spellings, but only if all other cells allow it.
        values = None if self.sheet.per_cell else numbers.plain_numbers(text, mark)
        if values is not None:
            self._found(name, decimal=mark or numbers.mark_in(spread(text)))
        elif (values := self._parsed(name, text, need)) is None:
            return None
        else:
            typed = cells.flags(pc.match_substring(text, "%"))
        return self._in_one_unit(name, values, typed, shown)

    def _in_one_unit(self, name: str, values: Floats, typed: Bools, shown: Bools) -> Floats:
        """With the percentages in the unit of training, of the plain cells, or of the bounds."""
        if self._as_released(name):
            return values
        known = self.trained.get(name) or self._declared.get(name)
        unit = known.percent if known else None
        if unit is None and name in self.sizes and (typed | shown).any():
            unit = numbers.percent_of(values, typed, shown, self.sizes[name])
        if name not in self.trained and not self.sheet.per_cell:
            mixed = numbers.percent_of(values, typed, shown) if (typed | shown).any() else None
            unit = mixed or unit or numbers.usual_percent(values, typed, shown)
            if mixed and (typed.any() or mixed == "points"):
                self.sheet.note(
                    f"{quote(name)} mixes percentages with plain numbers. To fit those, 12% is "
                    f"read as {12 if mixed == 'points' else 0.12}."
                )
        self._found(name, percent=unit)
        return numbers.in_unit(values, typed, shown, unit)

    def _parsed(
        self, name: str, text: cells.Text, need: Literal["any", "most", "all"]
    ) -> Floats | None:
        """The general path, which reads each distinct value once."""
        released = self._as_released(name)
        text = text if released else cells.present(text, marks=True)
        some = spread(text) if released else pc.unique(spread(text))
        if need != "any" and 2 * cells.matches(some, r"\d").sum() <= len(some):
            return None
        distinct, places = cells.numbered(text)
        if not (released or need == "all"):
            distinct = self._without_measure(name, distinct)
        counts = np.bincount(places, minlength=len(distinct) + 1)[:-1]
        as_numbers = numbers.NumberReadings.of(distinct, durations=need != "all")
        if need == "all" and not as_numbers.readable.all():
            return None
        as_dates = self._dates(name, pc.if_else(as_numbers.readable, None, distinct))
        steps, readable = np.zeros(len(distinct)), as_numbers.readable | as_dates.readable
        if not (released or readable.all()) and (need == "any" or readable.sum() > _MANY_VALUES):
            limits, steps = numbers.without_limits(pc.if_else(readable, None, distinct))
            as_numbers = numbers.NumberReadings.of(pc.coalesce(limits, distinct), durations=True)
            readable |= as_numbers.readable
        found = DistinctValues(name, distinct, places, self.sheet.frame.index)
        if not (need == "any" or readable.all() or _mostly(readable, counts, released)):
            if counts[readable].sum() > MOSTLY * counts.sum():
                self.sheet.note(
                    f"{found.example(~readable)} is no number, so its column is read as "
                    "categories. For numbers, declare its bounds under [columns]."
                )
            return None
        mark = self.sheet.layout.decimal or self._conventions.mark(found, as_numbers)
        self._found(name, decimal=mark)
        values = as_numbers.values(mark or ".")
        most = np.where(values == 0, np.inf, np.abs(values) / 2)  # <1e-5 is still above zero
        values = values + np.clip(steps, -most, most)
        self._check_cells(found, readable, values, counts)
        values = np.append(values, np.nan).take(places)
        if not as_dates.readable.any():
            return values
        order = self.sheet.layout.dates or self._conventions.order(found, as_dates)
        self._found(name, order=order)
        days = np.append(as_dates.values(order or "day-first"), np.nan).take(places)
        return self._dates_or_numbers(name, days, values)

    def _without_measure(self, name: str, distinct: cells.Text) -> cells.Text:
        """Cells such as 72 kg as 72, if the column has many and no other unit."""
        measure = self.trained[name].measure if name in self.trained else None
        if not (name in self.trained or self.sheet.per_cell):
            some = distinct.filter(cells.matches(distinct, "[1-9]"))
            found = pc.struct_field(pc.extract_regex(some, _MEASURED), "unit").drop_null()
            if len(found) > max(_MANY_VALUES, 0.9 * len(some)) and len(pc.unique(found)) == 1:
                measure = found[0].as_py()
            measure = measure if measure and not measure.isupper() else None  # 12A is a code
        self._found(name, measure=measure)
        if measure is None:
            return distinct
        return pc.replace_substring_regex(distinct, rf"\pZ?{measure}s?$", "")

    def _dates(self, name: str, text: cells.Text) -> dates.DateReadings:
        """With two-digit years in the century of training, of the bounds, or of the column."""
        released = self._as_released(name)
        readings = dates.DateReadings.of(text, released=released)
        if released or not readings.short_years:
            return readings
        known = self.trained.get(name) or self._declared.get(name)
        first = known.first_year if known else None
        if first is None and name in self.spans:
            first = dates.century_around(*self.spans[name])
        alone = known or self.sheet.per_cell
        first = first or dates.first_short_year(name, () if alone else readings.short_years)
        self._found(name, first_year=first)
        if name not in self.trained:
            years = f"{first} to {first + 99}"
            self.sheet.note(f"the two-digit years of {quote(name)} are read as {years}.")
        return readings if first == dates.FIRST_SHORT_YEAR else dates.DateReadings.of(text, first)

    def _dates_or_numbers(self, name: str, days: Floats, plain: Floats) -> Floats:
        """A column with dates in it. Its numbers are dates too, unless the dates are the strays."""
        released, known = self._as_released(name), self.trained.get(name)
        dated, numbered = int(np.isfinite(days).sum()), int(np.isfinite(plain).sum())
        digits, counts = self._from_digits(name, plain)
        if not (released or self.sheet.per_cell):
            few = dated + np.isfinite(digits).sum() < _STRAYS * numbered
            if known and known.kind == "number" and not few:
                raise PublicInputError(
                    f"{quote(name)} holds dates, and held plain numbers in training. Export it as "
                    "it was then, or train again."
                )
            if few and (known.kind == "number" if known else name not in self.spans):
                serials = days - epochs.EPOCHS["excel"].start  # what a date's format hides
                fit = (np.nanmin(plain) <= serials) & (serials <= np.nanmax(plain))
                self.sheet.note(
                    f"{quote(name)} has {counted(dated, 'date')} among its numbers, read as a "
                    "spreadsheet's day numbers where those are in range, and else as missing."
                )
                return np.where(fit, serials, plain)
        self._found(name, kind="date")
        if numbered and not released and (name in self.spans or not self.sheet.per_cell):
            days = np.fmin(days, digits)
            plain = self._counts_as_days(name, counts, days)
        return np.where(np.isnan(days), plain, days)

    def _counts_as_days(self, name: str, values: Floats, days: Floats | None = None) -> Floats:
        """Numbers in a column of dates, by the epoch that puts them among its other ``days``.

        Failing enough of those, its span decides. A few that fit no epoch are missing.
        """
        span, counts = self.spans.get(name), values[np.isfinite(values)]
        if self.sheet.per_cell:
            return epochs.each_within(values, *span) if span else values
        if not len(counts):
            return values
        if np.isfinite(dates.from_periods(counts)).mean() > MOSTLY:
            return dates.from_periods(values)
        known = np.zeros(0) if days is None else days[np.isfinite(days)]
        if span is None or len(known) > _MANY_VALUES:
            span = tuple(np.quantile(known, [0.01, 0.99]).tolist())
        assert span is not None
        fits = epochs.fitting(
            counts, *span, later=epochs.YEARS_IN_USE if name in self.trained else 0
        )
        only_bounds = name in self._declared and not len(known)
        if len(fits) == 1 or only_bounds:
            epoch = epochs.EPOCHS[fits[0] if fits else "unix-days"]
            if epoch.start or epoch.per_day > 1 or not only_bounds:
                self.sheet.note(f"the plain numbers of {quote(name)} are read as {epoch.words}.")
            return epoch.days(values)
        if len(counts) >= _STRAYS * len(known):
            raise PublicInputError(
                f"{quote(name)} is a column of dates, and nothing settles from which day its "
                "plain numbers count. Export them as dates, such as 2024-01-31."
            )
        self.sheet.note(
            f"{counted(len(counts), 'number')} among the dates of {quote(name)} read as missing."
        )
        return np.full(len(values), np.nan)

    def _check_cells(
        self, found: DistinctValues, readable: Bools, values: Floats, counts: Any
    ) -> None:
        if not readable.all():
            self.sheet.note(
                f"{counted(counts[~readable].sum(), 'cell')} with no number or date read as "
                f"missing, such as {found.example(~readable)}. If the column holds categories, "
                "declare them under [columns]."
            )
        if not numbers.are_one_currency(found.distinct.filter(np.abs(values) > 0)):
            problem = f"{quote(found.name)} mixes currencies. Convert its amounts to one of them."
            if not (self.sheet.per_cell or self._as_released(found.name)):
                raise PublicInputError(problem)
            self.sheet.note(problem)


def _mostly(readable: Bools, counts: Any, released: bool) -> bool:
    """Numbers with some words among them, as against a few codes such as 1, 2, 3 and 4+."""
    found, words = readable.sum(), (~readable).sum()
    share = counts[readable].sum() / counts.sum()
    few_words = share > 0.5 and words <= 2 if released else found > 6 * words
    return bool(found > _MANY_VALUES and (share >= MOSTLY or few_words))
