"""Codes that look like numbers, such as those of diagnoses, places and industries."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.cells import Text

_NAMED = re.compile(
    r"(?i)(^|[\W_]|(?<=[a-z])(?=(?-i:[A-Z])))"
    r"(codes?|cd|zip(code)?|postcode|plz|fips|icd(o|cm)?|dx|diag(nosis)?|drg|cpt|naics|nace|sic|mcc)"
    r"[\W_]?\d{0,2}$"
)
_LETTER_FIRST = r"^[A-Za-z]{1,2}\d[\dA-Za-z.]*$"
_ODD = r"^\d+[A-Za-z]\d*$|^\d{2,}-\d{2,}$|^[A-Z][\dA-Z]{1,3} \d[\dA-Z]{2}$"
_AMOUNT = r"^\d+[kKmMgh]$"
_LEADING_ZERO = r"^0\d+(\.\d+)?$"
_LEAST_ROWS = 5
_FEW = 60
_SYSTEMATIC = 0.8


def sample(header: str, column: "pd.Series[Any]") -> Text | None:
    """Some of the cells, or None if neither they nor the header can show codes."""
    long = column.dtype.kind in "iu" and bool((column > 2**53).any())
    if not (long or _NAMED.search(header) or cells.holds_text(column)):
        return None
    text = cells.sample(column)
    return text if cells.matches(text, r"^\d").any() else None


def has_letters(text: Text) -> bool:
    """Whether more cells than typing errors would explain are like E950.

    Among whole numbers of one length, so are 1E5, 0001F and 10001-1234.
    """
    lettered, odd = cells.matches(text, _LETTER_FIRST), cells.matches(text, _ODD)
    if lettered.any() and len(pc.unique(text)) > _FEW:  # among amounts, M1 is a mark for missing
        widths = np.array(pc.utf8_length(pc.replace_substring_regex(text, r"\.\d+$", "")))
        lettered &= np.abs(widths - np.median(widths)) <= 1
    if odd.any() and (whole := cells.matches(text, r"^\d+$")).any():
        lengths = np.bincount(np.array(pc.utf8_length(text))[whole])
        short_measure = lengths.argmax() <= 3 and len(pc.unique(text.filter(whole))) > _FEW
        if lengths.max() > 0.9 * whole.sum() > len(text) / 2 and not short_measure:
            lettered |= odd & ~cells.matches(text, _AMOUNT)
    if lettered.sum() < _LEAST_ROWS:
        return False
    recur = len(pc.unique(text.filter(lettered))) <= lettered.sum() / 2
    return bool(recur or lettered.mean() > 0.02 or 10 * len(pc.unique(text)) < len(text))


def has_few(header: str, column: "pd.Series[Any]", text: Text) -> bool:
    """Whether numbers are codes by their header, length or zeros, and few enough to be levels.

    Padded numbers with few gaps, such as months, stay numbers. 0389 beside 389 never does.
    """
    if cells.matches(text, _LEADING_ZERO).any() and spelled_apart(cells.written(column)):
        return True
    counts = np.sort(np.array(pc.value_counts(text).field("counts")))
    if len(counts) <= 2 or counts[-_FEW:].sum() < 0.9 * len(text):
        return False
    if _NAMED.search(header) or cells.matches(text, r"^\d{16,}$").any() or spelled_apart(text):
        return True
    if not cells.matches(text, _LEADING_ZERO).any():
        return False
    values = pd.to_numeric(cells.series(text), errors="coerce")
    return bool(values.max() - values.min() > 20 * len(counts))


def words_apart(text: Text) -> tuple[str, ...]:
    """Marks for missing that are levels here, since the column has another way to write a blank.

    They are None beside Mild, - beside +, and NA beside EU.
    """
    tally = pc.value_counts(pc.fill_null(text, "")).to_pylist()
    common = {row["values"] for row in tally if row["counts"] >= _LEAST_ROWS}
    blanks = {value for value in common if value.lower() in cells.MISSING}
    levels, words = common - blanks, {"none", "nil"}
    words |= {"-"} if "+" in levels else set()
    words |= {"na"} if {len(v) if v.isupper() else 0 for v in levels} == {2} else set()
    found = {value.lower() for value in blanks}
    return tuple(sorted(found & words)) if len(found - words) == 1 else ()


def common_ones(header: str, column: "pd.Series[Any]") -> list[str]:
    """Of codes that are too many to be levels, those that one row in fifty has."""
    text = sample(header, column)
    if not (text and (_NAMED.search(header) or cells.matches(text, _LEADING_ZERO).any())):
        return []
    many = len(pc.unique(text)) > _FEW and cells.matches(text, r"^[\d.]+$").mean() > 0.9
    if not many or has_letters(text) or has_few(header, column, text):
        return []
    counts = cells.series(cells.categories(column)).value_counts().sort_index().nlargest(_FEW // 2)
    return list(counts.index[counts >= max(4 * _LEAST_ROWS, len(column) / 50)])


def spelled_apart(text: Text) -> tuple[str, ...]:
    """The levels for codes that are equal as numbers, such as 250.0 and 250.00, or 0389 and 389.

    Where nearly every code has several spellings, two tools wrote the column, and they are one.
    """
    tally = pc.value_counts(text)
    common = tally.field("values").filter(pc.greater_equal(tally.field("counts"), _LEAST_ROWS))
    spellings: dict[str, list[str]] = {}
    for value in common.filter(cells.matches(common, r"^\d+(\.\d*)?$")).to_pylist():
        spellings.setdefault(cells.canonical(value), []).append(value)
    several = [values for values in spellings.values() if len(values) > 1]
    if len(several) > 1 and len(several) >= _SYSTEMATIC * len(spellings):
        return ()
    return tuple(sorted(cells.literal(value) for values in several for value in values))
