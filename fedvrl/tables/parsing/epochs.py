"""Dates that a tool saved as a count of days or seconds since its own epoch."""

from typing import Literal, NamedTuple

import numpy as np

from fedvrl.arrays import Bools, Floats

Name = Literal[
    "unix-days",
    "excel",
    "sas-days",
    "excel-1904",
    "unix-seconds",
    "sas-seconds",
    "spss",
    "unix-ms",
    "stata-ms",
    "unix-us",
    "unix-ns",
    "ordinal",
    "julian",
]


class Epoch(NamedTuple):
    """``start`` is in days since 1970."""

    start: int
    per_day: float
    words: str

    def days(self, counts: Floats) -> Floats:
        return self.start + counts / self.per_day

    def within(self, counts: Floats, low: float, high: float) -> Bools:
        """Counts of a longer unit would all fall in the first weeks, which are left out."""
        days = self.days(counts)
        apart = (np.abs(days - self.start) > 60) | (self.per_day == 1)
        return np.asarray((low <= days) & (days <= high) & apart)


EPOCHS: dict[Name, Epoch] = {
    "unix-days": Epoch(0, 1, "days since 1970"),
    "excel": Epoch(-25569, 1, "a spreadsheet's day numbers"),
    "sas-days": Epoch(-3653, 1, "days since 1960, as in SAS and Stata"),
    "excel-1904": Epoch(-24107, 1, "days since 1904, as in Excel for Mac"),
    "unix-seconds": Epoch(0, 864e2, "seconds since 1970"),
    "sas-seconds": Epoch(-3653, 864e2, "seconds since 1960, as in SAS"),
    "spss": Epoch(-141428, 864e2, "seconds since 1582, as in SPSS"),
    "unix-ms": Epoch(0, 864e5, "milliseconds since 1970"),
    "stata-ms": Epoch(-3653, 864e5, "milliseconds since 1960, as in Stata"),
    "unix-us": Epoch(0, 864e8, "microseconds since 1970"),
    "unix-ns": Epoch(0, 864e11, "nanoseconds since 1970"),
    "ordinal": Epoch(-719163, 1, "days since the year 1"),
    "julian": Epoch(-2440588, 1, "Julian day numbers"),
}
"""Of those that fit as well as each other, the earlier is the commoner."""

_MOST = 0.8
_CLEARLY = 0.05
_YEAR = 365
YEARS_IN_USE = 5 * _YEAR
"""How much later than those of its training a model's dates are expected to be."""


def fitting(counts: Floats, low: float, high: float, later: float = _YEAR) -> list[Name]:
    """The epochs that put the counts among the days from ``low`` to ``high``, or somewhat later.

    More than one means real doubt.
    """
    margin = max(_YEAR, (high - low) / 4)
    inside = {
        name: float(epoch.within(counts, low, high).mean())
        for name, epoch in EPOCHS.items()
        if epoch.within(counts, low - margin, high + max(margin, later)).mean() >= _MOST
    }
    chance = _CLEARLY if len(counts) >= 100 else 0.5
    best = [name for name, share in inside.items() if share >= max(inside.values()) - chance]
    return [name for name in best if name != "excel-1904" or "excel" not in best]


def each_within(counts: Floats, low: float, high: float) -> Floats:
    """Each count by the first epoch that puts it in the range, whatever the others hold."""
    fits = [epoch.within(counts, low, high) for epoch in EPOCHS.values()]
    return np.select(fits, [epoch.days(counts) for epoch in EPOCHS.values()], counts)
