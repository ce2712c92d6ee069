"""Dates as people write them, read as days since 1970-01-01.

A general parser guesses day and month for each cell by itself, and so misreads part of a column.
Here both readings are kept, and the order is settled once for the column.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl.arrays import Bools, Floats
from fedvrl.tables.parsing.cells import Text, flags, matches

Order = Literal["day-first", "month-first"]

HAS_A_YEAR = r"(^|[^\d.,])(19|20)\d\d|\d[-/.]\d+[-/.]\d|\pL{3}[-/. ]?\d\d"
FIRST_SHORT_YEAR = 1940
"""Unless its column shows otherwise, a year of two digits lies in the century from this one."""

LAST_DAY = 2932896
"""9999-12-31."""

_BORN = re.compile(r"dob|birth|born|geb(urt|oorte|_?dat)|naiss|nacim|nasc", re.IGNORECASE)

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:cut]: n + 1.0 for n, name in enumerate(_NAMES.split()) for cut in (3, None)}
_MONTHS["sept"] = 9.0
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "aest": 10, "aedt": 11}
_TIME = (
    r"(?:(?:t|,? +|:)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?$"
)
_WEEKDAY = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_YEAR, _DAY = r"(?P<y>\d{4}|\d\d)", r"(?P<d>\d{1,2})(?:st|nd|rd|th)?"
_NAMED, _GAP = r"(?P<m>[a-z]{3,9})", r"[-/., ]{0,2}"
_EITHER_ORDER = r"(?P<d>\d{1,2})[-/.] ?(?P<m>\d{1,2})[-/.] ?" + _YEAR
_ONE_ORDER = (
    r"(?P<y>\d{4})[-/.](?P<m>\d{1,2})[-/.](?P<d>\d{1,2})",
    r"(?P<y>(?:1[89]|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
    rf"{_DAY}(?: of)?{_GAP}{_NAMED}{_GAP}{_YEAR}",
    rf"{_NAMED}{_GAP}{_DAY}[-/., ]{{1,2}}{_YEAR}",
    rf"(?P<y>\d{{4}}){_GAP}{_NAMED}{_GAP}{_DAY}",
    r"(?P<y>(?:19|20)\d\d)-(?P<m>\d\d)(?P<d>)",
    rf"{_NAMED}[- ](?P<y>\d{{4}})(?P<d>)",
)
_RESPELLED = {
    r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]": r"\1-\2-\3",
    r"^(\w{3} \w{3}) +(\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$": r"\1 \2 \4 \3",  # C and Java
    r"(:\d\d|z)\[[\w/+-]+\]$": r"\1",  # the name of a zone, after its offset
    rf"^({'|'.join(_MONTHS)})-(\d\d)$": r"1-\1-\2",  # Excel's mmm-yy
    **{
        rf"^(\d{{4}})[- ]?q{q + 1}$|^q{q + 1}[- ](\d{{4}})$": rf"\1\2-{3 * q + 1}-1"
        for q in range(4)
    },
}
_ANY_FORM = re.sub(
    r"\?P<\w+>", "?:", f"{_WEEKDAY}(?:{'|'.join(_ONE_ORDER)}|{_EITHER_ORDER}){_TIME}"
)


@dataclass(frozen=True)
class DateReadings:
    """Each cell's value if the day comes first, and if the month does; NaN for none.

    ``short_years`` has the years that are written with two digits.
    """

    day_first: Floats
    month_first: Floats
    dotted: bool
    short_years: frozenset[int]

    @classmethod
    def of(cls, text: Text, first_year: int = FIRST_SHORT_YEAR, *, released: bool = False) -> Self:
        """As ``released``, the year 0001 is a short one too, and zones have no names."""
        if text.null_count == len(text):  # as in a column of numbers: compile no pattern
            return cls(np.full(len(text), np.nan), np.full(len(text), np.nan), False, frozenset())
        text, short_years = pc.ascii_lower(text), set()
        if not released and matches(text, "|".join(_RESPELLED)).any():
            for pattern, usual in _RESPELLED.items():
                text = pc.replace_substring_regex(text, pattern, usual)
        if not released and matches(text, r":\d\d [a-z]{3,4}$").any():
            for zone, hours in _ZONES.items():
                text = pc.replace_substring_regex(text, f" {zone}$", f" {hours:+03}")
        day_first, month_first = np.full((2, len(text)), np.nan)
        left = np.flatnonzero(matches(text, _ANY_FORM))
        for form in (*_ONE_ORDER, _EITHER_ORDER):
            if not len(left):
                break
            parts = pc.extract_regex(text.take(left), _WEEKDAY + form + _TIME)
            found = flags(parts.is_valid())
            rows, left, parts = left[found], left[~found], parts.filter(pa.array(found))
            year, month, day = _field(parts, "y"), _month(parts), _field(parts, "d", 1)
            short = year < 100 if released else matches(pc.struct_field(parts, "y"), "^..$")
            short_years |= set(np.unique(year[short]).astype(int).tolist())
            year = np.where(short, first_year + (year - first_year) % 100, year)
            clock = _clock(parts)
            day_first[rows] = month_first[rows] = _days(year, month, day) + clock
            if form is _EITHER_ORDER:
                month_first[rows] = _days(year, day, month) + clock
        return cls(
            day_first,
            month_first,
            dotted=bool(matches(text, r"^\d{1,2}\. ?\d{1,2}\.").any()),
            short_years=frozenset(short_years),
        )

    @property
    def readable(self) -> Bools:
        return ~(np.isnan(self.day_first) & np.isnan(self.month_first))

    @property
    def ambiguous(self) -> Bools:
        """Cells such as 01/02/2024."""
        return np.abs(self.day_first - self.month_first) > 0

    def orders(self, *, guess: bool = True) -> set[Order]:
        """The orders that these cells prove to be in use. A few typing errors are outvoted."""
        votes: dict[Order, int] = {
            "day-first": int((np.isnan(self.month_first) & self.readable).sum()),
            "month-first": int((np.isnan(self.day_first) & self.readable).sum()),
        }
        found = {order for order, count in votes.items() if count > max(votes.values()) / 20}
        return {"day-first"} if guess and self.dotted and not found else found

    def values(self, order: Order) -> Floats:
        """The days, with ``order`` deciding the cells that can be read both ways."""
        first, second = self.day_first, self.month_first
        if order == "month-first":
            first, second = second, first
        return np.where(np.isnan(first), second, first)


def is_of_birth(header: str) -> bool:
    return bool(_BORN.search(header))


def first_short_year(header: str, years: Collection[int] = ()) -> int:
    """Where the century of two-digit ``years`` starts. Nobody is born in the future.

    Years that run through the usual start are kept together, by cutting at their widest gap.
    """
    if is_of_birth(header):
        return date.today().year - 98
    ordered = np.array(sorted(years))
    if not (np.isin(ordered, (37, 38, 39)).any() and np.isin(ordered, (40, 41, 42)).any()):
        return FIRST_SHORT_YEAR
    gaps = np.diff(ordered, append=ordered[0] + 100)
    at = int(gaps.argmax())
    return FIRST_SHORT_YEAR if gaps[at] < 3 else 1900 + int(ordered[at] + gaps[at] // 2 + 1) % 100


def century_around(low: float, high: float) -> int:
    """The first year of the hundred that have these days in their middle."""
    return 1970 + round((low + high) / 2 / 365.25) - 50


def from_periods(numbers: Floats) -> Floats:
    """The first day of years and months such as 2024 and 202401; NaN for any other number."""
    whole = np.where(numbers % 1 == 0, numbers, np.nan)
    return np.fmin(from_digits(whole * 100 + 1), from_digits(whole * 1e4 + 101))


def from_digits(numbers: Floats) -> Floats:
    """Numbers such as 20240131 as days; NaN for any that is no such date."""
    digits = np.where((numbers >= 18e6) & (numbers < 21e6) & (numbers % 1 == 0), numbers, 0)
    return _days(digits // 10000, digits // 100 % 100, digits % 100)


def iso(day: float) -> str:
    """The date of a number of days, as 2024-01-31."""
    return str(np.datetime64(int(np.floor(day)), "D"))


def _field(parts: Text, name: str, default: float = 0) -> Floats:
    digits = pc.struct_field(parts, name)
    digits = pc.if_else(pc.match_substring_regex(digits, r"^\d"), digits, str(default))
    return np.array(digits.cast(pa.float64()), dtype=np.float64)


def _month(parts: Text) -> Floats:
    index = pc.index_in(pc.struct_field(parts, "m"), pa.array(_MONTHS, pa.large_string()))
    named = np.array(pc.fill_null(pa.array(_MONTHS.values()).take(index), 0.0), dtype=np.float64)
    return named + _field(parts, "m")


def _clock(parts: Text) -> Floats:
    """The time of day in days, moved to UTC where a zone is given."""
    half, hour = pc.struct_field(parts, "half"), _field(parts, "hour")
    hour = np.where(matches(half, "m"), hour % 12 + 12 * matches(half, "p"), hour)
    zone = _field(parts, "zh") + _field(parts, "zm") / 60
    hour -= np.where(matches(pc.struct_field(parts, "sign"), "-"), -zone, zone)
    return (3600 * hour + 60 * _field(parts, "minute") + _field(parts, "second")) / 86400


def _days(year: Floats, month: Floats, day: Floats) -> Floats:
    months = ((year - 1970) * 12 + month - 1).astype(np.int64)
    start, end = (
        (months + step).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for step in (0, 1)
    )
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(valid, start + day - 1, np.nan)
