"""Numbers as people write them: either decimal mark, thousands, currencies, percent, durations."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl.arrays import Bools, Floats
from fedvrl.tables.parsing.cells import Text, matches

Mark = Literal[".", ","]
Percent = Literal["points", "fractions"]
"""Whether a column holds 12% as 12 or as 0.12."""

_SIGNS = {"EUR": "€", "GBP": "£", "JPY": "¥", "CNY": "¥", "INR": "₹", "PLN": "zł", "CZK": "Kč"}
_SIGNS |= dict.fromkeys(("USD", "AUD", "CAD", "NZD", "SGD", "HKD", "MXN", "BRL"), "$")
_SIGNS |= dict.fromkeys(("SEK", "NOK", "DKK"), "kr") | {"Rs": "₹"}

_UNIT = (
    r"[A-Z]{0,2}\p{Sc}|%|\b(?:USD|EUR|GBP|CHF|JPY|CNY|AUD|CAD|NZD|INR|SEK|NOK|DKK|PLN|CZK|BRL|ZAR"
    r"|MXN|SGD|HKD|kr\b\.?|Rs\b\.?)|zł|Kč"
)
_SPACE = r"[ \x{a0}\x{2009}\x{202f}]"
_DURATION = (
    r"^(?:(?P<days>-?\d{1,6}) days?,? ?\+?)?"
    r"(?:(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?$"
)
_LIMIT = (
    r"(?i)^(?:(?P<below><|\x{ff1c}|under|below|less than)|(?P<above>>|\x{ff1e}|over|above|"
    r"(?:more|greater) than)|[<>]=|=[<>]|[\x{2264}-\x{2267}\x{2a7d}\x{2a7e}~]|at (?:least|most)|"
    r"up to)? *(?P<number>[^<>=]*?\d[^<>=]*?)"
    r"(?: ?\+| (?:or|and) (?:more|less|fewer|over|under|above|below|older|younger|up))?$"
)
_UNDETECTED = r"(?i)^(< ?(l?lo[dq]|m?dl)|blq|bql|bdl|not detected|undetectable)$"
_IN_A_DAY = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86400}
_HEAD = 500


def _grammar(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}|(?: \d{{3}})+)"
    digits = rf"(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"^[+-]?{digits}(?:[eE][+-]?\d{{1,3}})?$"


@dataclass(frozen=True)
class NumberReadings:
    """Each cell's value if the decimal mark is a point, and if it is a comma; NaN for none."""

    point: Floats
    comma: Floats
    bare: Text

    @classmethod
    def of(cls, text: Text, *, durations: bool = False) -> Self:
        bare = _bare(text)
        point, comma = _read(bare, ".", ","), _read(bare, ",", ".")
        if durations and (unread := np.isnan(point) & np.isnan(comma)).any():
            point[unread] = comma[unread] = _days(text.filter(pa.array(unread)))
        return cls(point, comma, bare)

    @property
    def readable(self) -> Bools:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def ambiguous(self) -> Bools:
        """Cells such as 1.234, which the two marks read differently."""
        return np.abs(self.point - self.comma) > 0

    def marks(self, *, guess: bool = True) -> set[Mark]:
        """The decimal marks that these cells prove to be in use, or else suggest."""
        found: set[Mark] = set()
        if (np.isnan(self.comma) & self.readable).any():
            found.add(".")
        if (np.isnan(self.point) & self.readable).any():
            found.add(",")
        if guess and not found and matches(self.bare, r"^[+-]?[1-9]\d{0,2}$").any():
            # Whoever writes 75 and not 75.000 would not write 1.230 for 1.23: it is 1230.
            if matches(self.bare, r"^[+-]?\d+\.\d\d0$").any():
                found.add(",")
            if matches(self.bare, r"^[+-]?\d+,\d\d0$").any():
                found.add(".")
        return found

    def values(self, mark: Mark) -> Floats:
        """The numbers, with ``mark`` deciding the cells that can be read both ways."""
        first, second = (self.point, self.comma) if mark == "." else (self.comma, self.point)
        return np.where(np.isnan(first), second, first)


def without_limits(text: Text) -> tuple[Text, Floats]:
    """Cells such as <20, >=80 and 80+ as their limits; and the step from each to its value.

    A value that is strictly beyond its limit lies half a last digit past it: 19.5, or 0.005 for
    <0.01. So it keeps its rank, and differs from a value at the limit. <LOD is 0.
    """
    text = pc.replace_substring_regex(text, _UNDETECTED, "0")
    parts = pc.extract_regex(text, _LIMIT)
    number = pc.struct_field(parts, "number")
    above, below = (matches(pc.struct_field(parts, side), ".") for side in ("above", "below"))
    decimals = pc.struct_field(pc.extract_regex(number, r"[.,](?P<d>\d+)\D*$"), "d")
    steps = 0.5 * 0.1 ** np.array(pc.fill_null(pc.utf8_length(decimals), 0))
    return pc.coalesce(number, text), steps * (1.0 * above - below)


def plain_numbers(text: Text, mark: Mark | None) -> Floats | None:
    """The fast path: the values if all cells are bare numbers and their mark is beyond doubt."""
    head = text.drop_null()[:_HEAD]
    readings = NumberReadings.of(head)
    if not readings.readable.all():
        return None
    if mark is None:
        marks = readings.marks()
        if len(marks) != 1 and (_holds(text, ".") or _holds(text, ",")):
            return None
        mark = marks.pop() if marks else "."
    if mark == ",":
        if _holds(text, "."):
            return None
        head, text = (pc.replace_substring(cells, ",", ".") for cells in (head, text))
    try:
        _floats(head)  # a cast that fails is slow, so fail on a few cells where possible
        return _floats(text)
    except pa.ArrowInvalid:
        return None


def mark_in(plain: Text) -> Mark | None:
    """The decimal mark of cells that ``plain_numbers`` read, if any has one."""
    return "," if _holds(plain, ",") else "." if _holds(plain, ".") else None


class Shown(float):
    """A workbook's number in a percent format. It is the stored one: 0.12 for 12%."""


def percent_of(values: Floats, typed: Bools, shown: Bools, usual: float = 0) -> Percent | None:
    """The unit of the plain cells, beside those ``typed`` with a sign or ``shown`` with one.

    None if there are no percentages, or neither plain cells nor their ``usual`` size.
    """
    sizes, signed = np.abs(values) / np.where(typed, 100, 1), typed | shown
    plain, marked = sizes[~signed & (sizes > 0)], sizes[signed & (sizes > 0)]
    if not ((usual or len(plain)) and len(marked)):
        return None
    return "points" if (usual or np.median(plain)) > 10 * np.median(marked) else "fractions"


def usual_percent(values: Floats, typed: Bools, shown: Bools) -> Percent | None:
    """The unit of a column that has only one kind of cell."""
    if shown.any() or typed.any():
        return "fractions" if shown.any() else "points"
    sizes = np.abs(values)
    return "fractions" if 10 * np.sum(sizes > 1) < np.sum(sizes > 0) else None


def in_unit(values: Floats, typed: Bools, shown: Bools, unit: Percent | None) -> Floats:
    """With no ``unit``, each cell is the number that its file holds."""
    moved, factor = (shown, 100) if unit == "points" else (typed, 0.01)
    if unit is None or not moved.any():
        return values
    return np.where(moved, np.round(values * factor, 12), values)


def are_one_currency(text: Text) -> bool:
    """Whether the cells' signs and codes may all stand for one currency, as $, US$ and USD do."""
    found = pc.struct_field(pc.extract_regex(text, f"(?P<unit>{_UNIT})"), "unit").drop_null()
    units = {unit.rstrip(".") for unit in pc.unique(found).to_pylist()} - {"%"}
    signs = {
        _SIGNS.get(unit) or unit.lstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ") or unit for unit in units
    }
    return len(signs) <= 1 and sum(len(unit) == 3 and unit.isalpha() for unit in units) <= 1


def _holds(text: Text, character: str) -> bool:
    return bool(pc.any(pc.match_substring(text, character)).as_py())


def _bare(text: Text) -> Text:
    """Without units, with a leading minus for a negative, and a space for any neutral group."""
    if not matches(text, r"[^\d.,+-]|-$").any():
        return text
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in (
        (rf"^([(+\x{{2212}}-]?){_SPACE}*(?:{_UNIT}){_SPACE}*", r"\1"),
        (rf"{_SPACE}*(?:{_UNIT})(\)?)$", r"\1"),
        (r"^\((.*)\)$|^[\x{2212}\x{2013}](.*)$|^(.*\d)-$", r"-\1\2\3"),
        (rf"{_SPACE}|['\x{{2019}}]", " "),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _read(bare: Text, decimal: str, group: str) -> Floats:
    valid = matches(bare, _grammar(decimal, group))
    digits = bare.filter(pa.array(valid))
    for old, new in ((group, ""), (" ", ""), (decimal, ".")):
        digits = pc.replace_substring(digits, old, new)
    values = np.full(len(bare), np.nan)
    values[valid] = _floats(digits)
    return values


def _days(text: Text) -> Floats:
    """Durations and times of day, such as 3 days 04:30:00 or 17:45, in days."""
    valid = matches(text, _DURATION) & matches(text, r"\d")
    parts = pc.extract_regex(text.filter(pa.array(valid)), _DURATION)
    days = np.where(valid, 0.0, np.nan)
    for unit, count in _IN_A_DAY.items():
        digits = pc.replace_substring_regex(pc.struct_field(parts, unit), "^$", "0")
        days[valid] += _floats(digits) / count
    return days


def _floats(text: Text) -> Floats:
    return finite(text.cast(pa.float64()).to_numpy(zero_copy_only=False))


def finite(values: Floats) -> Floats:
    """A copy in which infinities, and numbers too large to square, are missing."""
    return np.where(np.abs(values) < 1e150, values, np.nan)
