"""The columns that name rows and people: the id, the truth, ``person`` and the identifiers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing import cells, dates, normalise, stand_ins
from fedvrl.tables.parsing.cells import Text


def identifier(sheet: Sheet, headers: Sequence[str], missing: Sequence[str]) -> Text:
    """The cells under ``headers`` as one text, with "" for a blank or a stand-in."""
    whole = cells.joined(_present(sheet, header, missing) for header in headers)
    return pc.fill_null(stand_ins.blanked(whole, missing if len(headers) > 1 else ()), "")


def _present(sheet: Sheet, header: str, missing: Sequence[str]) -> Text:
    return stand_ins.blanked(cells.present(cells.written(sheet.frame[header]), names=True), missing)


def people(sheet: Sheet, header: str, missing: Sequence[str]) -> Int64s:
    """One number for each value of ``person``, as written. A blank is a person of its own."""
    text = _present(sheet, header, missing)
    _note_rounded(sheet, header, text)
    numbers = pd.factorize(cells.series(text))[0].astype(np.int64)
    if blank := int((numbers < 0).sum()):
        numbers[numbers < 0] = numbers.max() + 1 + np.arange(blank)
        sheet.note(f"{counted(blank, 'row')} with no {quote(header)} taken for a person each.")
    return numbers


def ids(sheet: Sheet, header: str | None) -> NDArray[Any]:
    """As the file spells them, or else the rows' numbers."""
    if header is None:
        text = cells.written(pd.Series(np.arange(1, len(sheet.frame) + 1)))
    else:
        text = pc.fill_null(cells.written(sheet.frame[header]), "")
        if repeats := len(text) - len(pc.unique(text)):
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
    """Canonical text, in which a blank equals no other."""
    key = code(sheet, header)
    _note_rounded(sheet, header, key)
    truth = np.array(key, dtype=object)
    blank = np.flatnonzero(cells.flags(key.is_null()))
    truth[blank] = [f"Unknown {party} {row}" for row in blank]  # canonical text has no capital
    if len(blank):
        sheet.note(f"the truth {quote(header)} is blank in {counted(len(blank), 'row')}.")
    return truth


def _note_rounded(sheet: Sheet, header: str, text: Text) -> None:
    if cells.matches(text, r"^\d[.,]\d+[eE]\+\d\d$").any():
        sheet.note(
            f"{quote(header)} has codes that a spreadsheet rounded, as in 1.23E+15. "
            "Their digits are lost: export the column again as text."
        )


def spelling_free(values: Text) -> Text:
    """Identifiers without what saving may change: case, marks, zeros, the order in a date."""
    text = np.array([normalise.code(value) for value in values.to_pylist()], dtype=object)
    readings = dates.DateReadings.of(values)
    for row in np.flatnonzero(readings.readable):
        day = np.fmin(readings.day_first[row], readings.month_first[row])
        year, *rest = dates.iso(day).split("-")
        text[row] = " ".join([year[-2:], *sorted(rest)])
    return cells.written(pd.Series(text, dtype="str"))
