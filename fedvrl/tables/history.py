"""Noticing that a partner's rows run over time, where the study does not say so.

Such rows can come from after the lead's outcome, and their counts and sums grow with the export.
"""

import threading
from collections import Counter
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
_lock = threading.Lock()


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
        return cls.of_counts(column := str(further.idxmax()), day_counts(times[column]))

    @classmethod
    def of_counts(cls, column: str, counts: Mapping[float, int]) -> Self:
        days, rows = np.array(sorted(counts.items())).T
        months, last = month_of(days), days[-1]
        if (days == first_day(months)).all():
            last = first_day(months + (1 if (months % 12).any() else 12)).max() - 1
        first = days[np.searchsorted(rows.cumsum(), _STRAYS * (rows.sum() - 1), "right")]
        return cls(column=column, first=first, last=last)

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
        self.require_as_long(party, counts := day_counts(days), len(people) / (people.max() + 1))
        return ~(days < self.since(counts))

    def since(self, counts: Mapping[float, int]) -> float:
        """The day from which rows count, in an export that has so many on each day."""
        if not counts:
            return -np.inf
        now, span, slack = self._beside(counts)
        return now.last - span - slack if now.last - now.first > _LONGER * span + slack else -np.inf

    def require_as_long(self, party: str, counts: Mapping[float, int], rows: float) -> None:
        """Of an export with so many ``rows`` a person."""
        if not counts or rows >= _SHORTER * self.rows:
            return
        now, span, slack = self._beside(counts)
        if now.last - now.first < _SHORTER * span - slack:
            raise PublicInputError(
                f"By {quote(now.column)}, {party}'s rows cover a shorter time than in training, "
                "so its counts and sums would come out too low. Export as long a time as then, "
                f"and move any until under [parties.{party}] on; or train again."
            )

    def _beside(self, counts: Mapping[float, int]) -> tuple[History, float, float]:
        """The export's history, the length of training's, and by how much lengths may differ."""
        then, steps = self.history, np.diff(sorted(counts))
        slack = steps.min() / 2 if len(steps) else 0  # months differ in length
        return History.of_counts(then.column, counts), then.last - then.first, slack


class TotalledInBatches(Totalled):
    """Judges a batch by the days of all the file's rows, which are noted before any is merged."""

    counts: Counter[float] = Field(default_factory=Counter)

    def note(self, times: Mapping[str, Floats]) -> None:
        own = day_counts(times.get(self.history.column, np.zeros(0)))
        with _lock:
            self.counts.update(own)

    def rows_alike(self, party: str, days: Floats, people: Int64s) -> Bools:
        return ~(days < self.since(self.counts))

    def checked(self, party: str, rows: float) -> list[str]:
        """Once all are merged, with so many ``rows`` a person: a note of any that were left out."""
        self.require_as_long(party, self.counts, rows)
        since = self.since(self.counts)
        early = sum(count for day, count in self.counts.items() if day < since)
        return [
            f"{party}: counts and sums leave out about {early:,} of the earliest rows, so that "
            "they run over as long a time as in training."
        ] * bool(early)


def day_counts(days: Floats) -> Counter[float]:
    distinct, counts = np.unique(np.floor(days[~np.isnan(days)]), return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
