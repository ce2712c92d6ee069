"""The columns that name rows and people: the id, the truth, ``person`` and the identifiers."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Int64s
from fedvrl.errors import PublicInputError
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing import cells, dates, normalise, stand_ins
from fedvrl.tables.parsing.cells import Text

_ENOUGH = 20
_ZONES = 6
_SCIENTIFIC = r"^\d[.,](\d+[eE]\+(1[5-9]|[2-9]\d)|\d{1,5}[eE]\+1\d|\d\dE\+\d\d)$"
"""With fewer digits than the number had."""

_STAMP = r"^(\d{4}-\d\d-\d\d)[T ](\d\d:(?:00|15|30|45))(?::00(?:\.0+)?)? ?(?:Z|UTC|\+00:?0{0,2})?$"


def identifier(sheet: Sheet, headers: Sequence[str], missing: Sequence[str]) -> Text:
    """The cells under ``headers`` as one text, with "" for a blank or a stand-in."""
    parts = [_present(sheet, header, missing) for header in headers]
    if not (sheet.released or sheet.per_cell):
        parts = list(map(_each_local_day if sheet.unrelated else _local_days, parts))
    whole = cells.joined(parts)
    return pc.fill_null(stand_ins.blanked(whole, missing if len(headers) > 1 else ()), "")


def _present(sheet: Sheet, header: str, missing: Sequence[str]) -> Text:
    column = sheet.frame[header]
    text = stand_ins.blanked(
        cells.present(cells.written(column), names=True, marks=not sheet.released), missing
    )
    if sheet.released:
        return text
    rounded = _rounded(column, text, by_others=not (sheet.per_cell or sheet.unrelated))
    if not rounded.any():
        return text
    # As a spreadsheet shows it, which is how all else knows a number that has lost digits.
    shown = [f"{float(value):.2E}" for value in text.filter(rounded).to_pylist()]
    return pc.replace_with_mask(text, pa.array(rounded), pa.array(shown, text.type))


def _rounded(column: "pd.Series[Any]", text: Text, *, by_others: bool) -> Bools:
    """Whole numbers too long for the floating point in which they are kept, or once were.

    Those that were are known ``by_others``: all of them are exact in it, and use its last bit.
    """
    if column.dtype.kind == "f":
        limit = 2.0 ** (24 if getattr(column.dtype, "itemsize", 8) == 4 else 53)
        sizes = np.abs(column.to_numpy(np.float64, na_value=np.nan))
        return np.asarray((sizes > limit) & cells.flags(text.is_valid()))
    if by_others and (long := cells.flags(pc.greater(pc.binary_length(text), 15))).sum() >= _ENOUGH:
        long &= cells.matches(text, r"^(\d{17,38}|9[1-9]\d{14})(\.0*)?$")
        some = {Decimal(value) for value in text.filter(long)[:500].to_pylist()}
        exact = [float(value) for value in some if Decimal(float(value)) == value]
        odd = sum(value / math.ulp(value) % 2 for value in exact)
        if len(exact) >= max(_ENOUGH, 0.95 * len(some)) and odd > len(exact) / 4:
            return long
    return np.zeros(len(text), dtype=bool)


def _local_days(text: Text) -> Text:
    """Dates whose local midnight was saved in UTC, as 23:00 of the day before, on their own day.

    They show it by having only a few times of day, all on the quarter hour.
    """
    timed = cells.flags(pc.match_substring(text, ":"))
    if not (timed.any() and cells.matches(text, r"\d[T ](1[1-9]|2\d):").any()):
        return text
    if cells.matches(text, r":\d\d ?-\d\d").any():  # or the reverse: UTC's midnight in local time
        instants = dates.DateReadings.of(text).day_first
        if (
            whole := timed & (np.abs(instants - np.rint(instants)) < 1e-9)
        ).sum() > 0.9 * timed.sum():
            spelled = pa.array(map(dates.iso, np.rint(instants[whole])), text.type)
            return pc.replace_with_mask(text, pa.array(whole), spelled)
    stamps = cells.series(text).str.extract(_STAMP)
    clocks = stamps[1].dropna()
    evening = (stamps[1] >= ("11:00" if {"11:00", "12:00"} <= set(clocks) else "13:00")).to_numpy()
    if len(clocks) < 0.9 * timed.sum() or clocks.nunique() > _ZONES or not evening.any():
        return text
    days = pd.to_datetime(stamps[0][evening], format="%Y-%m-%d", errors="coerce")
    later = (days + pd.Timedelta(days=1).as_unit("s")).to_numpy("datetime64[D]").astype(str)
    later = np.where(days.isna(), stamps[0][evening], later)
    return pc.replace_with_mask(text, pa.array(evening), pa.array(later, text.type))


def _each_local_day(text: Text) -> Text:
    values = text.to_pylist()
    timed = {value for value in values if value and ":" in value}
    days = {value: _local_days(pa.array([value], text.type))[0].as_py() for value in timed}
    return pa.array([days.get(value, value) for value in values], text.type) if days else text


def people(sheet: Sheet, header: str, missing: Sequence[str]) -> Int64s:
    """One number for each value of ``person``, as written. A blank is a person of its own.

    In a batch the number is a hash, and a blank has 0.
    """
    text = _present(sheet, header, missing)
    if _note_rounded(sheet, header, text) and not (sheet.per_cell or sheet.released):
        raise PublicInputError(
            f"{quote(header)} has lost digits, as in 1.23E+15, so person would merge strangers. "
            "Export the column again from its source, as text."
        )
    if sheet.partial:  # the other batches must give a person the same number
        hashes = pd.util.hash_array(np.array(text.fill_null(""), object), categorize=False)
        return np.asarray(hashes.view(np.int64) * cells.flags(text.is_valid()))
    numbers = pd.factorize(cells.series(text))[0].astype(np.int64)
    if blank := int((numbers < 0).sum()):
        numbers[numbers < 0] = numbers.max() + 1 + np.arange(blank)
        sheet.note(f"{counted(blank, 'row')} with no {quote(header)} taken for a person each.")
    return numbers


def ids(sheet: Sheet, header: str | None) -> NDArray[Any]:
    """As the file spells them, or else the rows' numbers."""
    if header is None:
        text = cells.written(pd.Series(sheet.before + np.arange(1, len(sheet.frame) + 1)))
    else:
        text = pc.fill_null(cells.written(sheet.frame[header]), "")
        if not sheet.partial and (repeats := len(text) - len(pc.unique(text))):
            sheet.note(
                f"the id {quote(header)} repeats an earlier one in {counted(repeats, 'row')}."
            )
        _note_rounded(sheet, header, text)
    return np.array(text, dtype=object)


def code(sheet: Sheet, header: str, missing: Sequence[str] = ()) -> Text:
    """A code in one spelling, whatever a spreadsheet did to its zeros and separators."""
    text = _present(sheet, header, missing)
    marked = pc.match_substring_regex(text, r"^[1-9]\d{0,2}([., \x{a0}\x{202f}]\d{3})+$|^\d+,00?$")
    if pc.any(marked).as_py():
        text = pc.if_else(marked, pc.replace_substring_regex(text, r",00?$|\D", ""), text)
    return cells.canonical_text(text)


def truth(sheet: Sheet, header: str, party: str) -> NDArray[Any]:
    """Canonical text, which has no capital. So a blank equals no other."""
    key = code(sheet, header)
    _note_rounded(sheet, header, key)
    truth = np.array(key, dtype=object)
    blank = np.flatnonzero(cells.flags(key.is_null()))
    truth[blank] = [f"Unknown {party} {row}" for row in sheet.before + blank]
    if len(blank):
        sheet.note(f"the truth {quote(header)} is blank in {counted(len(blank), 'row')}.")
    return truth


def _note_rounded(sheet: Sheet, header: str, text: Text) -> bool:
    signed = text.filter(pc.greater(pc.find_substring(text, "+"), 3))
    if found := bool(cells.matches(signed, _SCIENTIFIC).any()):
        sheet.note(
            f"{quote(header)} has codes that were rounded, as in 1.23E+15. "
            "Their digits are lost: export the column again as text."
        )
    return found


def spelling_free(values: Text) -> Text:
    """Identifiers without what saving may change: case, marks, zeros, the order in a date."""
    text = np.array([normalise.code(value) for value in values.to_pylist()], dtype=object)
    readings = dates.DateReadings.of(values)
    for row in np.flatnonzero(readings.readable):
        day = np.fmin(readings.day_first[row], readings.month_first[row])
        year, *rest = dates.iso(day).split("-")
        text[row] = " ".join([year[-2:], *sorted(rest)])
    return cells.written(pd.Series(text, dtype="str"))
