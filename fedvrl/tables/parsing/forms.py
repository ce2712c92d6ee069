"""What a model remembers of how a column was written, so that new rows are read alike."""

from dataclasses import dataclass
from typing import Literal

from fedvrl.study.sections import Column
from fedvrl.tables.parsing import dates, numbers
from fedvrl.tables.parsing.lists import OfList

READING = 2
"""The version of the rules of reading. A stored model's rows are read by those of its training."""


@dataclass(frozen=True)
class Form:
    """What a column held, and how it was written, as far as its cells or the layout showed.

    ``first_year`` starts the century of its two-digit years, and ``apart`` has its levels that
    differ only in zeros or look missing. A feature that was made from a column of lists or codes
    says how in ``of_list``. ``measure`` is the unit after each number, such as kg.
    """

    kind: Literal["number", "date", "category"]
    decimal: numbers.Mark | None = None
    order: dates.Order | None = None
    reading: int = 1
    percent: numbers.Percent | None = None
    first_year: int | None = None
    apart: tuple[str, ...] = ()
    of_list: OfList | None = None
    measure: str | None = None

    @classmethod
    def declared(cls, column: Column) -> "Form":
        """What the bounds of a numeric column settle, whatever its cells hold."""
        ends = column.bounds or column.cuts or (0,)
        if column.dates:
            return cls("date", reading=READING, first_year=dates.century_around(ends[0], ends[-1]))
        small = max(map(abs, ends)) <= 2
        return cls("number", reading=READING, percent="fractions" if small else "points")
