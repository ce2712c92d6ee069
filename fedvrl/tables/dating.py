"""Reading the dates of a party's rows: the one that the study names, and any others."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedvrl.arrays import Floats
from fedvrl.errors import InputError
from fedvrl.study import Study
from fedvrl.tables.io.sheet import counted, quote
from fedvrl.tables.months import first_day, month_of, real_days
from fedvrl.tables.parsing import cells, dates
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.conventions import MOSTLY

_SAMPLE = 200
_MONTHS_AFTER_THE_FIRST = {r"^\d{4}([.,]0*)?$": 11, r"(?i)q[1-4]": 2}
_OF_YEARS = re.compile(r"year|yr|jahr|ann[eé]e|a[nñ]n?o\b|jaar", re.IGNORECASE)


def read_days(reader: ColumnReader, header: str, missing: Sequence[str]) -> Floats:
    """A column of dates. 2024 and 202401 are a year and a month, and no other short number is."""
    sheet = reader.sheet
    days = reader.known(header, missing, is_date=True)
    plain = cells.matches(cells.written(sheet.frame[header]), r"^-?\d{1,7}([.,]\d*)?$")
    if sheet.per_cell or sheet.released or sheet.unrelated or (plain | np.isnan(days)).all():
        return np.where(plain, dates.from_periods(days), days)
    return days


def row_days(study: Study, party: str, reader: ColumnReader, header: str) -> Floats:
    """Each row's ``as_of`` or ``time``, with NaN and a note where it has none.

    A partner's row for a year or a quarter is not complete until the last month of that.
    """
    sheet, is_lead = reader.sheet, party == study.lead
    key, name = ("as_of", study.as_of) if is_lead else ("time", study.parties[party].time)
    assert name is not None
    if (declared := study.column(name)) and declared.dates and declared.bounds:
        reader.spans[header] = declared.bounds
    days = real_days(read_days(reader, header, study.missing(name)))
    if np.isnan(days).all() and not (sheet.per_cell or sheet.partial):
        raise InputError(
            f"{quote(header)} in {sheet.name} holds no dates, and {key} names it. Write it as "
            "2024-01-31 or 2024-01, or name another column."
        )
    if blank := int(np.isnan(days).sum()):
        fate = "cannot be linked to a partner with time" if is_lead else "left out"
        sheet.note(f"{counted(blank, 'row')} with no date in {quote(header)} {fate}.")
    text = pc.utf8_trim_whitespace(cells.written(sheet.frame[header]))
    for period, months in () if is_lead else _MONTHS_AFTER_THE_FIRST.items():
        whole = cells.matches(text, period) & ~np.isnan(days)
        days[whole] = first_day(month_of(days[whole]) + months)
    return days


def other_dates(
    reader: ColumnReader, headers: Mapping[str, str], typed: Mapping[str, "pd.Series[Any]"]
) -> dict[str, Floats]:
    """By name, the days of those ``headers`` that hold dates, birth dates aside.

    Some are ``typed`` already. It adds no note, and passes over a column that cannot be read.
    """
    sheet, found = reader.sheet, {}
    some = sheet.frame.iloc[:: 1 + len(sheet.frame) // _SAMPLE]
    trial, whole = (ColumnReader(replace(sheet, frame=f, notes=[])) for f in (some, sheet.frame))
    for name, header in headers.items():
        form, own = reader.forms.get(header), typed.get(header)
        if dates.is_of_birth(name):
            continue
        if form and form.kind == "number" and own is not None and _are_amounts(own.to_numpy()):
            continue
        if (form and form.kind == "date") or _may_be_dates(trial, header):
            whole.trained, whole.spans = reader.forms, reader.spans
            if (days := _days(whole, header)) is not None:
                found[name] = days
    return found


def _are_amounts(values: Floats) -> bool:
    """A quick way past most numbers: no year, month or day is written as they are."""
    some = values[:: 1 + len(values) // _SAMPLE]
    some = some[~np.isnan(some)]
    return bool(np.sum((some >= 1900) & (some % 1 == 0)) <= len(some) / 2)


def _may_be_dates(some: ColumnReader, header: str) -> bool:
    text = cells.present(cells.written(some.sheet.frame[header])).drop_null()
    if cells.matches(text, dates.HAS_A_YEAR).sum() <= len(text) / 2:
        return False
    days = _days(some, header)
    return days is not None and bool(np.isfinite(days).sum() > len(text) / 2)


def _days(reader: ColumnReader, header: str) -> Floats | None:
    """Which of the day and the month comes first is guessed, if nothing shows it."""
    try:
        values = reader.numeric(header)
    except InputError:
        if (layout := reader.sheet.layout).dates:
            return None
        guessed = replace(reader.sheet, layout=layout.model_copy(update={"dates": "day-first"}))
        return _days(ColumnReader(guessed), header)
    if header not in reader.date_columns:
        days = np.fmin(dates.from_periods(values), dates.from_digits(values))
        days[(values < 1e4) & (not _OF_YEARS.search(header))] = np.nan
        if np.isfinite(days).sum() <= MOSTLY * np.count_nonzero(np.nan_to_num(values)):
            return None
        values = days
    return days if np.isfinite(days := real_days(values)).any() else None
