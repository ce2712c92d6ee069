"""Settling, once for a column, cells that can be read in two ways, such as 1.234 and 01/02/2024."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fedvrl.arrays import Bools
from fedvrl.errors import InputError
from fedvrl.tables.io.sheet import Sheet, quote
from fedvrl.tables.parsing import cells, dates, numbers
from fedvrl.tables.parsing.cells import Text
from fedvrl.tables.parsing.forms import Form

_SAMPLE = 2000
MOSTLY = 0.9


@dataclass(frozen=True)
class DistinctValues:
    """A column's distinct values, and the way back to their rows."""

    name: str
    distinct: Text
    codes: Any
    rows: "pd.Index[Any]"

    def example(self, among: Bools) -> str:
        first = int(among.argmax())
        row = self.rows[int((self.codes == first).argmax())]
        return f"{quote(self.distinct[first].as_py())} (column {quote(self.name)}, row {row})"


def spread(text: Text) -> Text:
    """Cells from all through the column, none of them missing."""
    text = text.drop_null()
    return text[:: max(1, len(text) // _SAMPLE)]


@dataclass
class Conventions:
    """A column's decimal mark and date order, or None where it needs none and shows none.

    Its own cells decide, else its form when a model was ``trained``, else the rest of the file.
    If nothing does, it is refused. A ``per_cell`` sheet takes the defaults, and is never refused.
    """

    sheet: Sheet
    trained: Mapping[str, Form]

    def mark(self, found: DistinctValues, readings: numbers.NumberReadings) -> numbers.Mark | None:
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

    def order(self, found: DistinctValues, readings: dates.DateReadings) -> dates.Order | None:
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
        samples = (spread(cells.present(cells.written(column))) for column in columns)
        return [text for text in samples if len(text)]

    @cached_property
    def _marks_of_file(self) -> set[numbers.Mark]:
        readings = map(numbers.NumberReadings.of, self._samples)
        return {mark for r in readings if r.readable.mean() > MOSTLY for mark in r.marks()}

    @cached_property
    def _orders_of_file(self) -> set[dates.Order]:
        readings = map(dates.DateReadings.of, self._samples)
        return {order for r in readings if r.readable.mean() > 0.5 for order in r.orders()}
