"""Cells as text: trimmed, recognised as missing, and put in one spelling for comparing.

Every function here treats each cell on its own, and does its work once for each distinct value.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl.arrays import Bools, Int64s

Text: TypeAlias = Any
"""A pyarrow array of strings, in which null is a missing cell."""

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "null", "nil", "none", "missing", "nat", "<na>"}
    | {"?", ".", "..", "...", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "\\n"}
    | {"(null)", "<null>", "[null]", "(blank)", "(empty)", "(na)", "inf", "-inf"}
    | {"#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
)
MARKS = frozenset(
    {f".{letter}" for letter in "_abcdefghijklmnopqrstuvwxyz"}
    | {"na_real_", "na_integer_", "na_character_", "undefined", "$null$", "sysmis", "\\0", "*", ":"}
    | {f"{a}{word}{b}" for a, b in ("()", "<>", "[]") for word in ("missing", "none", "nil", "n/a")}
    | {"#spill!", "#calc!", "#error!", "#n/a n/a", "#nv", "#n/d", "#n/b", "#wert!", "#valeur!"}
    | {"1.#qnan", "-1.#qnan", "1.#ind", "-1.#ind", "n/d", "n.d.", "k.a.", "**", "***", "[na]"}
)
"""Other tools' marks for missing, such as Stata's .a. Among categories each is a level."""

_SAMPLE = 2000
_TEXT = pd.StringDtype(na_value=np.nan)
_PERSONAL_NAMES = ("Na", "Nan", "Nat", "Nil", "Null")
_PADDING = " \t\r\n\x00\x1a\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)", re.ASCII)


def holds_numbers(column: "pd.Series[Any]") -> bool:
    """Whether the column is stored as numbers, so that there is nothing to parse."""
    return column.dtype.kind in "iuf"


def holds_text(column: "pd.Series[Any]") -> bool:
    """Whether the column is not stored as numbers, times or truth values."""
    return column.dtype.kind in "OSU"


def written(column: "pd.Series[Any]") -> Text:
    """The cells as their file spells them, without padding or a spreadsheet's marks for text."""
    if isinstance(column.dtype, pd.StringDtype) or column.dtype.kind in "iu":
        text = pa.array(column, from_pandas=True).cast(pa.large_string())
        if isinstance(text, pa.ChunkedArray):
            text = text.combine_chunks()
    elif column.dtype == object:
        text = pa.array([spell(cell) for cell in column.tolist()], pa.large_string())
    else:
        codes, values = pd.factorize(column)
        text = _spelled(values).take(pa.array(codes, mask=codes < 0))
    text = pc.utf8_trim(text, _PADDING)
    if pc.any(pc.or_(pc.starts_with(text, "'"), pc.starts_with(text, '="'))).as_py():
        text = pc.replace_substring_regex(text, r"""(?s)^'([-=+@].*|\d+)$|^="(.*)"$""", r"\1\2")
    return text


def _spelled(values: Any) -> Text:
    """``spell`` of a typed column's distinct values."""
    cells = values.to_numpy() if values.dtype.kind == "f" else values
    if isinstance(values, pd.DatetimeIndex):
        utc = values.tz_convert(None) if values.tz else values
        inside = (utc.year > 1) & (utc.year < 9999)
        if values.tz:  # at the ends of the calendar, a local time may lie beyond it
            cells = utc.to_numpy(object)
            cells[inside] = values[inside].to_numpy(object)
        elif inside.all() and values.is_normalized:
            return pa.array(values.to_numpy("datetime64[D]")).cast(pa.large_string())
    return pa.array([spell(cell) for cell in cells], pa.large_string())


def spell(cell: Any) -> str | None:
    """A typed cell as text: whole numbers without a point, dates as ISO 8601."""
    if isinstance(cell, str):
        return cell
    if cell is None or (pd.api.types.is_scalar(cell) and pd.isna(cell)):
        return None
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, Decimal) and cell.is_finite():
        digits = f"{cell:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(cell, float | np.floating | Decimal):
        return number_text(float(str(cell)))
    if isinstance(cell, pd.Timestamp) and not 1 <= cell.year <= 9999:
        return "0001-01-01" if cell.year < 1 else "9999-12-31"
    if isinstance(cell, datetime) and cell.time() == time(0):
        return cell.date().isoformat()
    if isinstance(cell, date):
        return cell.isoformat()
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def number_text(number: float) -> str:
    """The one spelling of a number that is used as a code."""
    return str(int(number)) if number.is_integer() else repr(number)


def present(
    text: Text, keep: Iterable[str] = (), *, names: bool = False, marks: bool = False
) -> Text:
    """``text`` with the spellings of a missing value made null, except those in ``keep``.

    Among ``names``, Nan and Null with a capital are people. With ``marks``, the ``MARKS`` go too.
    """
    missing = pc.is_in(pc.ascii_lower(text), _spellings(frozenset(keep), marks))
    if not pc.any(missing).as_py():
        return text
    if names:
        missing = pc.and_not(missing, pc.is_in(text, pa.array(_PERSONAL_NAMES, pa.large_string())))
    return pc.if_else(missing, None, text)


@lru_cache
def _spellings(kept: frozenset[str], marks: bool) -> Text:
    listed = MISSING | MARKS if marks else MISSING
    return pa.array(sorted(listed - kept | {""}), pa.large_string())


def sample(column: "pd.Series[Any]") -> Text:
    """Cells from all through the column as they are written, none of them missing."""
    return present(written(column.iloc[:: 1 + len(column) // _SAMPLE])).drop_null()


def literal(value: str) -> str:
    """The level of a code whose zeros count. The quotes keep ``canonical`` from dropping them."""
    return f'"{value}"'


def canonical(value: str) -> str:
    """A category in one spelling: folded, and 007, 7 and 7.0 all as 7."""
    value = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if _PLAIN_NUMBER.fullmatch(value):
        whole, _, fraction = value.lstrip("+-").partition(".")
        digits = f"{whole.lstrip('0') or 0}.{fraction.rstrip('0')}".rstrip(".")
        return f"-{digits}" if value[0] == "-" and digits != "0" else digits
    return value


def levels(declared: Iterable[str]) -> list[str]:
    """Declared categories as ``canonical`` levels. Two spellings of a number stay two."""
    spelled = {value: canonical(value) for value in declared}
    codes = Counter(level for value, level in spelled.items() if re.fullmatch(r"[\d.]+", value))
    return [literal(value) if codes[level] > 1 else level for value, level in spelled.items()]


def canonical_text(text: Text) -> Text:
    """``canonical`` of every cell."""

    def convert(values: Text) -> Text:
        lowered = pc.ascii_lower(values)
        # Most values need no more than lowering, and are spared the trip through Python.
        settled = pc.match_substring_regex(lowered, r"^([1-9]\d*|[a-z][!-~]*( [!-~]+)*)$")
        rest = pc.invert(settled)
        changed = [canonical(value) for value in values.filter(rest).to_pylist()]
        return pc.replace_with_mask(lowered, rest, pa.array(changed, pa.large_string()))

    return on_distinct(text, convert)


def categories(column: "pd.Series[Any]", keep: Iterable[str] = ()) -> Text:
    """A column of any type as canonical text.

    ``keep`` lists levels that only look missing, and those that are ``literal``.
    """
    keep = list(map(canonical, keep))
    text = present(written(column), keep)
    if exact := [level[1:-1] for level in keep if re.fullmatch(r'"[\d.]+"', level)]:
        quoted = pc.replace_substring_regex(text, "^(.+)$", literal(r"\1"))
        text = pc.if_else(pc.is_in(text, pa.array(exact, pa.large_string())), quoted, text)
    return canonical_text(text)


def recoded(column: "pd.Series[Any]", codes: Mapping[str, str]) -> Text:
    """The cells as written, with each key of ``codes``, in any spelling, replaced by its value."""
    new = {canonical(old): code for old, code in codes.items()}

    def convert(values: Text) -> Text:
        return pa.array([new.get(canonical(v), v) for v in values.to_pylist()], pa.large_string())

    return on_distinct(written(column), convert)


def joined(texts: Iterable[Text]) -> Text:
    """Each row's cells with a space between them. A missing cell is blank."""
    parts = [pc.fill_null(text, "") for text in texts]
    if len(parts) == 1:
        return parts[0]
    space = pa.scalar(" ", pa.large_string())
    return pc.ascii_trim(pc.binary_join_element_wise(*parts, space), " ")


def on_distinct(text: Text, convert: Callable[[Text], Any]) -> Any:
    """Apply ``convert`` to the distinct values, and spread its result over the rows."""
    encoded = pc.dictionary_encode(text)
    return pa.array(convert(encoded.dictionary)).take(encoded.indices)


def numbered(text: Text) -> tuple[Text, Int64s]:
    """The distinct values, and each cell's place among them: one past the last for a blank."""
    encoded = pc.dictionary_encode(text)
    places = pc.fill_null(encoded.indices, len(encoded.dictionary))
    return encoded.dictionary, np.array(places, np.int64)


def matches(text: Text, pattern: str) -> Bools:
    """Which cells hold the RE2 ``pattern``. A missing cell does not."""
    return flags(pc.match_substring_regex(text, pattern))


def flags(mask: Any) -> Bools:
    """A pyarrow mask as NumPy's, with null as false."""
    return np.array(pc.fill_null(mask, False), dtype=bool)


def series(text: Text) -> "pd.Series[str]":
    """Text as a pandas column, without a copy."""
    return pd.Series(pd.array(text, dtype=_TEXT), copy=False)
