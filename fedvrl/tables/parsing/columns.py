"""Giving a column its type: numbers, dates or categories.

Cells that can be read in two ways, such as 1.234 and 01/02/2024, are settled once for a column.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl.arrays import Bools, Floats
from fedvrl.errors import InputError
from fedvrl.study.sections import Column
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing import cells, dates, numbers, stand_ins
from fedvrl.tables.parsing.cells import Text

_SAMPLE = 2000
_MOSTLY = 0.9

_MANY_VALUES = 12
_DATE_NAME = re.compile(r"date|dob|birth|born|opened|closed|since|_(on|at)$", re.IGNORECASE)


@dataclass(frozen=True)
class Form:
    """What a column held, and how it was written, as far as its cells or the layout showed."""

    kind: Literal["number", "date", "category"]
    decimal: numbers.Mark | None = None
    order: dates.Order | None = None


@dataclass(frozen=True)
class _DistinctValues:
    """A column's distinct values, and the way back to their rows."""

    name: str
    distinct: Text
    codes: Any
    rows: "pd.Index[Any]"

    def example(self, among: Bools) -> str:
        first = int(among.argmax())
        row = self.rows[int((self.codes == first).argmax())]
        return f"{quote(self.distinct[first].as_py())} (column {quote(self.name)}, row {row})"


def _sample(text: Text) -> Text:
    """Cells from all through the column, none of them missing."""
    text = text.drop_null()
    return text[:: max(1, len(text) // _SAMPLE)]


@dataclass
class _Conventions:
    """A column's decimal mark and date order, or None where it needs none and shows none.

    Its own cells decide, else its form when a model was ``trained``, else the rest of the file.
    If nothing does, it is refused. A ``per_cell`` sheet takes the defaults, and is never refused.
    """

    sheet: Sheet
    trained: Mapping[str, Form]

    def mark(self, found: _DistinctValues, readings: numbers.NumberReadings) -> numbers.Mark | None:
        marks, form = readings.marks(guess=False), self.trained.get(found.name)
        if not readings.ambiguous.any():
            return marks.pop() if len(marks) == 1 else None
        if len(marks) != 1 and form and form.decimal:
            return form.decimal
        example = found.example(readings.ambiguous)
        marks = readings.marks() or self._marks_of_file
        marks = marks or {form.decimal for form in self.trained.values() if form.decimal}
        remedy = self.sheet.setting('decimal = ","')
        if self.sheet.per_cell:
            if marks != {"."}:
                self.sheet.note(f"{example} is read with a decimal point. If wrong, {remedy}.")
            return "."
        if len(marks) == 1:
            return next(iter(marks))
        commas = cells.matches(found.distinct, ",").any()
        separator = self.sheet.separator
        if marks or separator == ";" or (commas and separator not in (",", None)):
            raise self._unsettled(example, "a decimal point or comma", 'decimal = "," or "."')
        if commas:
            self.sheet.note(f"the comma of {example} is read as thousands. If wrong, {remedy}.")
        return "."

    def order(self, found: _DistinctValues, readings: dates.DateReadings) -> dates.Order | None:
        orders, form = readings.orders(guess=False), self.trained.get(found.name)
        if not readings.ambiguous.any():
            return orders.pop() if len(orders) == 1 else None
        if len(orders) != 1 and form and form.order:
            return form.order
        example = found.example(readings.ambiguous)
        orders = readings.orders() or self._orders_of_file
        orders = orders or {form.order for form in self.trained.values() if form.order}
        remedy = self.sheet.setting('dates = "month-first"')
        if self.sheet.per_cell:
            if orders != {"day-first"}:
                self.sheet.note(f"{example} is read with the day first. If wrong, {remedy}.")
            return "day-first"
        if len(orders) == 1:
            return next(iter(orders))
        choice = 'dates = "day-first" or "month-first"'
        raise self._unsettled(example, "the day or the month first", choice)

    def _unsettled(self, example: str, readings: str, choice: str) -> InputError:
        return InputError(
            f"{self.sheet.name}: {example} can be read with {readings}, and nothing settles which. "
            "Write dates as 2024-01-31 and numbers without thousands marks, or "
            f"{self.sheet.setting(choice)}."
        )

    @cached_property
    def _samples(self) -> list[Text]:
        columns = (column for _, column in self.sheet.frame.items() if column.dtype.kind == "O")
        samples = (_sample(cells.present(cells.written(column))) for column in columns)
        return [text for text in samples if len(text)]

    @cached_property
    def _marks_of_file(self) -> set[numbers.Mark]:
        readings = map(numbers.NumberReadings.of, self._samples)
        return {mark for r in readings if r.readable.mean() > _MOSTLY for mark in r.marks()}

    @cached_property
    def _orders_of_file(self) -> set[dates.Order]:
        readings = map(dates.DateReadings.of, self._samples)
        return {order for r in readings if r.readable.mean() > 0.5 for order in r.orders()}


@dataclass
class ColumnReader:
    """Reads the columns of one sheet, and writes what it assumed in the sheet's notes.

    ``trained`` has the form that a column had in training, and ``forms`` gets the one found here.
    """

    sheet: Sheet
    trained: Mapping[str, Form] = field(default_factory=dict)
    forms: dict[str, Form] = field(default_factory=dict, init=False)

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
    def _conventions(self) -> _Conventions:
        return _Conventions(self.sheet, self.trained)

    def _found(self, name: str, **facts: Any) -> None:
        self.forms[name] = replace(self.forms.get(name, Form("number")), **facts)

    def typed(
        self, name: str, declared: Column | None = None, missing: Sequence[str] = ()
    ) -> "pd.Series[Any]":
        """The column as float64 with NaN, or as canonical text with NA.

        The stand-ins in ``missing`` have no say in its type. Among numbers they are numbers.
        """
        values, keep = None, [*missing, *((declared and declared.categories) or ())]
        if declared is None and (form := self.trained.get(name)):
            if form.kind != "category":
                values = self.numeric(name, missing, is_date=form.kind == "date")
        elif declared is None:
            values = self._apart_from_stand_ins(name, missing, self.inferred)
            if values is not None and self.forms[name].kind != "date":
                self._note_codes(name)
                self._note_serials(name, values)
        elif declared.numeric:
            values = self.numeric(name, missing, is_date=declared.dates)
            if declared.dates:
                self._note_day_numbers(name)
        if values is None:
            self.forms[name] = Form("category")
            return cells.series(cells.categories(self.sheet.frame[name], keep))
        return pd.Series(values)

    def numeric(self, name: str, missing: Sequence[str] = (), *, is_date: bool = False) -> Floats:
        """The column as numbers, whatever it looks like. Other cells are missing, with a note."""

        def read(name: str) -> Floats | None:
            values = self._numbers(name, "any")
            if is_date and values is not None:
                self._found(name, kind="date")
                days = dates.from_digits(values)
                return np.where(np.isnan(days), values, days)
            return values

        values = self._apart_from_stand_ins(name, missing, read)
        assert values is not None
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
        codes = stand_ins.numbers_of(missing)[places]
        return None if values is None else np.where(places >= 0, codes, values)

    def inferred(self, name: str) -> Floats | None:
        """The column as numbers if that is what it holds, else None."""
        values = self._numbers(name, "most")
        if values is not None and 18e6 < np.fmax.reduce(values, initial=0) < 21e6:
            days = dates.from_digits(values)
            if (np.isnan(days) == np.isnan(values)).all() and len(np.unique(days)) > _MANY_VALUES:
                self._found(name, kind="date")
                return days
        return values

    def only_numbers(self, name: str) -> Floats | None:
        """The column as numbers if every cell is a number or missing, else None."""
        return self._numbers(name, "all")

    def _numbers(self, name: str, need: Literal["any", "most", "all"]) -> Floats | None:
        column, mark = self.sheet.frame[name], self.sheet.layout.decimal
        self._found(name, decimal=mark, order=self.sheet.layout.dates)
        if cells.holds_numbers(column):
            return numbers.finite(column.to_numpy(dtype=np.float64, na_value=np.nan))
        text = cells.present(cells.written(column))
        if column.dtype == object:  # a stored 1.234 among text is no 1234: write it as 1.2340
            stored = pa.array([not isinstance(cell, str) for cell in column], pa.bool_())
            text = pc.if_else(stored, pc.replace_substring_regex(text, r"(\.\d{3})$", r"\10"), text)
        # The fast path takes a few more spellings, but only if all other cells allow it.
        values = None if self.sheet.per_cell else numbers.plain_numbers(text, mark)
        if values is not None:
            self._found(name, decimal=mark or numbers.mark_in(_sample(text)))
            return values
        if need != "any" and 2 * cells.matches(some := _sample(text), r"\d").sum() <= len(some):
            return None
        encoded = pc.dictionary_encode(text)
        distinct = encoded.dictionary
        codes = np.array(pc.fill_null(encoded.indices, len(distinct)))
        counts = np.bincount(codes, minlength=len(distinct) + 1)[:-1]
        as_numbers = numbers.NumberReadings.of(distinct, durations=need != "all")
        if need == "all" and not as_numbers.readable.all():
            return None
        as_dates = dates.DateReadings.of(pc.if_else(as_numbers.readable, None, distinct))
        readable = as_numbers.readable | as_dates.readable
        found = _DistinctValues(name, distinct, codes, self.sheet.frame.index)
        if not (need == "any" or readable.all() or _mostly(readable, counts)):
            if counts[readable].sum() > _MOSTLY * counts.sum():
                self.sheet.note(
                    f"{found.example(~readable)} is no number, so its column is read as "
                    "categories. For numbers, declare its bounds under [columns]."
                )
            return None
        mark = mark or self._conventions.mark(found, as_numbers)
        self._found(name, decimal=mark)
        values = as_numbers.values(mark or ".")
        if as_dates.readable.any():
            order = self.sheet.layout.dates or self._conventions.order(found, as_dates)
            self._found(name, kind="date", order=order)
            values = np.where(as_dates.readable, as_dates.values(order or "day-first"), values)
        self._note_doubts(found, as_numbers, as_dates, counts)
        return np.append(values, np.nan).take(codes)

    def _note_codes(self, name: str) -> None:
        head = self.sheet.frame[name].iloc[:_SAMPLE]
        if not cells.holds_numbers(head) and cells.matches(cells.written(head), r"^0\d+$").any():
            self.sheet.note(
                f"{quote(name)} has leading zeros and is read as numbers. If they are codes, "
                "declare its categories under [columns], or ignore it."
            )

    def _note_serials(self, name: str, values: Floats) -> None:
        known = values[~np.isnan(values)]
        if _DATE_NAME.search(name) and len(known) and 10_000 < known.min() <= known.max() < 60_000:
            self.sheet.note(
                f"{quote(name)} seems to hold a spreadsheet's day numbers, and is read as numbers. "
                "Rows to score must hold the same. To have dates, format the column and save again."
            )

    def _note_day_numbers(self, name: str) -> None:
        head = cells.written(self.sheet.frame[name].iloc[:_SAMPLE])
        if cells.matches(head, r"^(2[5-9]|[3-5]\d)\d{3}([.,]\d+)?$").any():
            self.sheet.note(
                f"{quote(name)} is declared as dates, so its plain numbers count as days since "
                "1970. If they are a spreadsheet's day numbers, format the column and save again."
            )

    def _note_doubts(
        self,
        found: _DistinctValues,
        as_numbers: numbers.NumberReadings,
        as_dates: dates.DateReadings,
        counts: Any,
    ) -> None:
        note, name = self.sheet.note, quote(found.name)
        if (stray := ~(as_numbers.readable | as_dates.readable)).any():
            note(
                f"{counted(counts[stray].sum(), 'cell')} with no number or date read as missing, "
                f"such as {found.example(stray)}. If the column holds categories, declare them "
                "under [columns]."
            )
        if as_numbers.readable.any() and as_dates.readable.any():
            note(f"{name} mixes dates with numbers, such as {found.example(as_numbers.readable)}.")
        units = numbers.units(found.distinct.filter(np.abs(as_numbers.values(".")) > 0))
        if len(units - {""}) > 1 or units == {"", "%"}:
            signs = ", ".join(sorted(unit or "none" for unit in units))
            note(f"{name} mixes units ({signs}). The signs are dropped and nothing is converted.")
        if as_dates.short_years:
            first = dates.FIRST_SHORT_YEAR
            note(f"the two-digit years of {name} are read as {first} to {first + 99}.")


def _mostly(readable: Bools, counts: Any) -> bool:
    """Numbers with some words among them, as against a few codes such as 1, 2, 3 and 4+."""
    if readable.sum() <= _MANY_VALUES:
        return False
    share = counts[readable].sum() / counts.sum()
    return bool(share >= _MOSTLY or (share > 0.5 and (~readable).sum() <= 2))
