"""The calendar of an as-of join, which counts in whole months.

A row of the lead's may use a partner's rows from earlier calendar months, and none from its own.
A month is 12 * year + month - 1.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Floats, Int64s
from fedvrl.records import Record
from fedvrl.tables.io.sheet import counted

NO_MONTH = -1

_YEAR_1970 = 1970 * 12
_EARLIEST, _LATEST = -25_202, 47_116
"""1901-01-01 and 2098-12-31."""


def real_days(days: Floats) -> Floats:
    """With NaN for what exports write for no date: 1900-01-01, 1970-01-01, 9999-12-31 and such."""
    return np.where((days >= _EARLIEST) & (days <= _LATEST) & (days != 0), days, np.nan)


def month_of(days: Floats) -> Int64s:
    """From days since 1970. NaN gives ``NO_MONTH``."""
    whole = np.floor(np.nan_to_num(days)).astype(np.int64).astype("datetime64[D]")
    months = whole.astype("datetime64[M]").astype(np.int64) + _YEAR_1970
    return np.where(np.isnan(days), NO_MONTH, months)


def first_day(months: Int64s) -> Floats:
    """As days since 1970."""
    days = (months - _YEAR_1970).astype("datetime64[M]").astype("datetime64[D]")
    return days.astype(np.float64)


def spelled(month: int) -> str:
    return f"{month // 12}-{month % 12 + 1:02}"


class Calendar(Record):
    """The months that a partner has ``filled`` with any row, in order, and its ``window``.

    It follows from the partner's own file. Nothing of the lead's has a say in it.
    """

    filled: tuple[int, ...] = Field(min_length=1)
    window: int | None = None

    @property
    def snapshots(self) -> Int64s:
        """The months in which rows enter the window or leave it. In the others nothing changes."""
        entering = np.array(self.filled) + 1
        return np.union1d(entering, entering + (self.window or 0))

    def snapshot_for(self, months: Int64s) -> Int64s:
        """The snapshot that holds in each of the lead's months; ``NO_MONTH`` before the first."""
        snapshots = np.append(NO_MONTH, self.snapshots)
        return snapshots[np.searchsorted(snapshots[1:], months, "right")]

    def validity(self, months: Int64s) -> pd.DataFrame:
        """For these months' snapshots: the first date that each serves, and the next one's."""
        starts = pd.Series(pd.to_datetime(first_day(self.snapshots), unit="D"), self.snapshots)
        dates = pd.DataFrame({"valid_from": starts, "valid_until": starts.shift(-1)})
        return dates.loc[months].reset_index(drop=True)

    def cautions(self, months: Int64s, lead: str, partner: str) -> Iterator[str]:
        """For the lead, about its rows of these ``months`` that the partner's do not cover."""
        months, filled = months[months != NO_MONTH], np.array(self.filled)
        step = int(np.median(np.diff(filled))) if len(filled) > 1 else 1
        seen = np.searchsorted(filled, months)
        if self.window:
            seen -= np.searchsorted(filled, months - self.window)
            partial = (seen > 0) & (seen < self.window // step)
            effect = (
                f"a window of {self.window} months that they fill only in part, so counts and "
                "sums come out lower"
            )
        else:
            partial = months > filled[-1] + step
            effect = "a later date, and the latest months are missing from what is joined"
        found = []
        if without := int(np.sum(seen == 0)):
            where = "in the window" if self.window else "from an earlier month"
            found.append(f"{counted(without, 'row')} cannot be linked, for lack of any {where}")
        if short := int(partial.sum()):
            found.append(f"{counted(short, 'row')} {'has' if short == 1 else 'have'} {effect}")
        if found:
            yield (
                f"{partner}'s rows run from {spelled(filled[0])} to {spelled(filled[-1])}. At "
                f"{lead}, {'; and '.join(found)}. Have {partner} export the months that are "
                "missing, or leave such rows out."
            )
