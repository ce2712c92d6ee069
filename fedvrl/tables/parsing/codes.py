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
_LETTER_LATER = r"^\d+[A-Za-z]\d+$|^\d+[A-JLN-Za-jln-z]$"  # 5k and 2m are amounts
_LEADING_ZERO = r"^0\d+(\.\d+)?$"
_LEAST_ROWS = 5
_FEW = 60
_SYSTEMATIC = 0.8


def sample(header: str, column: "pd.Series[Any]") -> Text | None:
    """Some of the cells, or None if neither they nor the header can show codes."""
    if not (_NAMED.search(header) or cells.holds_text(column)):
        return None
    text = cells.sample(column)
    return text if cells.matches(text, r"^\d").any() else None


def has_letters(text: Text) -> bool:
    """Whether more cells than typing errors would explain are like E950, or like 1E5 beside 120."""
    lettered, later = cells.matches(text, _LETTER_FIRST), cells.matches(text, _LETTER_LATER)
    if later.any() and (whole := cells.matches(text, r"^\d+$")).any():
        lengths = np.array(pc.utf8_length(text))
        usual = np.bincount(lengths[whole]).argmax()
        if (lengths[whole] == usual).mean() > 0.9 and not cells.matches(text, r"\.").any():
            lettered |= later & (np.abs(lengths - usual) <= 1)
    if lettered.sum() < _LEAST_ROWS:
        return False
    return bool(lettered.mean() > 0.02 or 10 * len(pc.unique(text)) < len(text))


def has_few(header: str, column: "pd.Series[Any]", text: Text) -> bool:
    """Whether numbers are codes by their header or their zeros, and few enough to be levels.

    Padded numbers with few gaps, such as months, stay numbers. 0389 beside 389 never does.
    """
    if cells.matches(text, _LEADING_ZERO).any() and spelled_apart(cells.written(column)):
        return True
    counts = np.sort(np.array(pc.value_counts(text).field("counts")))
    if len(counts) <= 2 or counts[-_FEW:].sum() < 0.9 * len(text):
        return False
    if _NAMED.search(header) or spelled_apart(text):
        return True
    if not cells.matches(text, _LEADING_ZERO).any():
        return False
    values = pd.to_numeric(cells.series(text), errors="coerce")
    return bool(values.max() - values.min() > 20 * len(counts))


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
