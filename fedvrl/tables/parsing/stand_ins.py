"""Cells that the study lists under ``missing``: codes such as -9 that stand in for "unknown"."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl.arrays import Floats, Int64s
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.cells import Text
from fedvrl.tables.parsing.dates import LAST_DAY, DateReadings
from fedvrl.tables.parsing.numbers import NumberReadings

_WORD = -1e30
_ENDS_OF_THE_CALENDAR = (-719162, LAST_DAY)


def numbers_of(missing: Sequence[str]) -> Floats:
    """What each stand-in is in a numeric column. A word gets a number that no cell will hold."""
    return _numbers_of(tuple(missing)).copy() if missing else np.zeros(0)


@lru_cache
def _numbers_of(missing: tuple[str, ...]) -> Floats:
    text = pa.array(missing, pa.large_string())
    values = NumberReadings.of(text).values(".")
    values = np.where(np.isnan(values), DateReadings.of(text).values("day-first"), values)
    return np.where(np.isnan(values), _WORD * np.arange(1, len(missing) + 1), values)


@lru_cache
def _days_of(missing: tuple[str, ...]) -> tuple[float, ...]:
    listed = DateReadings.of(pa.array(missing, pa.large_string()))
    return tuple(listed.day_first[listed.readable])


def with_whole_days(days: Floats, missing: Sequence[str]) -> Floats:
    """Any time on a stand-in's day is that stand-in, and at the calendar's ends in any zone."""
    for day in _days_of(tuple(missing)):
        slack = day in _ENDS_OF_THE_CALENDAR
        days = np.where((day - slack <= days) & (days < day + 1 + slack), day, days)
    return days


def places(column: "pd.Series[Any]", missing: Sequence[str]) -> Int64s:
    """Each cell's place in ``missing``, or -1. Letter case and a number's zeros do not matter."""
    if cells.holds_numbers(column):
        found = pc.index_in(
            pa.array(column.to_numpy(float, na_value=np.nan)), pa.array(numbers_of(missing))
        )
    else:
        listed = pa.array(map(cells.canonical, missing), pa.large_string())
        found = pc.index_in(cells.canonical_text(cells.written(column)), listed)
    return np.array(pc.fill_null(found, -1), dtype=np.int64)


def blanked(text: Text, missing: Sequence[str]) -> Text:
    """``text`` without its stand-ins, in any spelling of a date or grouping of a long code."""
    if not missing:
        return text

    def bare(values: Text) -> Text:
        return pc.replace_substring_regex(values, r"^(\d{2,})\D?(\d{2,})\D?(\d{3,})$", r"\1\2\3")

    def is_listed(values: Text) -> Any:
        found = places(cells.series(values), missing) >= 0
        found |= places(cells.series(bare(values)), bare(listed).to_pylist()) >= 0
        if len(days):
            readings = DateReadings.of(values)
            found |= np.isin(readings.day_first, days) | np.isin(readings.month_first, days)
        return found

    listed = pa.array(missing, pa.large_string())
    days = _days_of(tuple(missing))
    return pc.if_else(pc.fill_null(cells.on_distinct(text, is_listed), False), None, text)
