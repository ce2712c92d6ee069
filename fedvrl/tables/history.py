"""Noticing that a partner's rows run over time, where the study does not say so.

Such rows can come from after the lead's outcome, and their counts and sums grow with the export.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.errors import PublicInputError
from fedvrl.records import Record
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.months import first_day, month_of

_REPEATED = 0.02
"""The share of a file's rows that must be a further date of somebody's."""
_STRAYS = 0.01
_LONGER, _SHORTER = 1.02, 0.9


class History(Record):
    """The date that tells a person's rows apart, with its ``first`` and ``last`` day.

    A few stray rows may be earlier. Rows all dated the 1st stand for whole months, or years.
    """

    column: str = Field(max_length=1000)
    first: float
    last: float

    @classmethod
    def of(cls, times: Mapping[str, Floats], people: Int64s) -> Self | None:
        """From whichever of ``times`` differs most among one person's rows, if any does."""
        if not times or pd.Index(people).is_unique:
            return None
        further = (pd.DataFrame(times).groupby(people).nunique() - 1).clip(0).sum()
        if further.max() <= _REPEATED * len(people):
            return None
        return cls.along(column := str(further.idxmax()), times[column])

    @classmethod
    def along(cls, column: str, days: Floats) -> Self:
        days = np.floor(days[~np.isnan(days)])
        months, last = month_of(days), days.max()
        if (days == first_day(months)).all():
            last = first_day(months + (1 if (months % 12).any() else 12)).max() - 1
        return cls(column=column, first=np.quantile(days, _STRAYS, method="lower"), last=last)

    def overtakes(self, days: Floats) -> bool:
        """Whether it runs past more than a few of these dates of the lead's."""
        return bool(np.sum(np.floor(days) <= self.last) > _STRAYS * np.sum(~np.isnan(days)))

    def share_within(self, days: Floats) -> float:
        return float(np.mean((self.first <= days) & (np.floor(days) <= self.last)))


class Totalled(Record):
    """What a model's counts and sums ran over: this ``history``, with so many ``rows`` a person."""

    history: History
    rows: float

    def rows_alike(self, party: str, days: Floats, people: Int64s) -> Bools:
        """In scoring: the latest rows, over as long a time as in training. A shorter is refused."""
        if np.isnan(days).all():
            return np.ones(len(days), np.bool_)
        then, now = self.history, History.along(self.history.column, days)
        span, steps = then.last - then.first, np.diff(np.unique(np.floor(days[~np.isnan(days)])))
        slack = steps.min() / 2 if len(steps) else 0  # months differ in length
        if now.last - now.first > _LONGER * span + slack:
            return ~(days < now.last - span - slack)
        fewer = len(people) < _SHORTER * self.rows * (people.max() + 1)
        if fewer and now.last - now.first < _SHORTER * span - slack:
            raise PublicInputError(
                f"By {quote(then.column)}, {party}'s rows cover a shorter time than in training, "
                "so its counts and sums would come out too low. Export as long a time as then, "
                f"and move any until under [parties.{party}] on; or train again."
            )
        return np.ones(len(days), np.bool_)
