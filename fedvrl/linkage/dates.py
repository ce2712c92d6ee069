"""Dates as eight digits, year first, however a party spells them.

Identifiers are full of typos, and the 45th of a month must still resemble the 15th. So dates are
cut up by the column's layout and never checked against a calendar, as a date parser would.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Literal, NamedTuple, get_args

from fedvrl.tables.parsing import normalise

Order = Literal["ymd", "dmy", "mdy"]
ORDERS: tuple[Order, ...] = get_args(Order)
UNKNOWN = "_"

_MONTH_STEMS = (
    "jan ene gen",
    "feb fev",
    "mar maer mrz maa mrt",
    "apr abr avr",
    "may mai mag mei",
    "jun juin giu",
    "jul juil lug",
    "aug ago aou",
    "sep set",
    "oct okt ott out",
    "nov",
    "dec dez dic des",
)
_MONTHS = {stem: f"{n:02}" for n, stems in enumerate(_MONTH_STEMS, 1) for stem in stems.split()}
_ISO = re.compile(r"([0-9]{4})-([0-9]{2})-([0-9]{2})")
_TIME = re.compile(r"[T\s,]+\d{1,2}:\d\d.*$|(?<=^\d{5})\.0$|(?<=^\d{8})\.0$")
_DIGIT = re.compile(r"[0-9]")
_PIECE = re.compile(r"[0-9]+|[a-z]+")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


class DateParts(NamedTuple):
    year: str
    month: str
    day: str

    @property
    def plausible(self) -> bool:
        return (
            "01" <= self.month <= "12"
            and "01" <= self.day <= "31"
            and (len(self.year) == 2 or "1000" <= self.year <= "2199")
        )


def parts(value: str, order: Order) -> DateParts | None:
    """Year, month and day, by ``order`` where the value does not settle it; None if no date."""
    if iso := _ISO.fullmatch(value):
        return DateParts(*iso.groups())
    if value.isascii() and not _DIGIT.search(value):
        return None
    pieces = _PIECE.findall(" ".join(normalise.words(_TIME.sub("", value.strip()))))
    numbers = [piece for piece in pieces if piece.isdigit()]
    months = [month for piece in pieces if (month := _month(piece))]
    if months and len(numbers) == 2:
        year_first = len(numbers[0]) > 2 or (order == "ymd" and len(numbers[1]) <= 2)
        year, day = numbers if year_first else numbers[::-1]
        return DateParts(year, months[-1], day.zfill(2))
    if len(pieces) == len(numbers) == 1 and 6 <= len(pieces[0]) <= 8:
        run = pieces[0].zfill(8) if len(pieces[0]) == 7 else pieces[0]
        numbers = (
            [run[:-4], run[-4:-2], run[-2:]] if order == "ymd" else [run[:2], run[2:4], run[4:]]
        )
    if len(numbers) != 3:
        return None
    first, second, third = (number.zfill(2) for number in numbers)
    if len(first) > 2 or (order == "ymd" and len(third) == 2):
        return DateParts(first, second, third)
    return DateParts(third, first, second) if order == "mdy" else DateParts(third, second, first)


def likely_readings(values: Sequence[str]) -> dict[Order, list[DateParts | None]]:
    """The values in each order that explains them about as well as the best does, the best first.

    Orders that read every value alike count as one. So more than one means real doubt.
    """
    if all(_ISO.fullmatch(v) or (v.isascii() and not _DIGIT.search(v)) for v in values):
        return {ORDERS[0]: [parts(value, ORDERS[0]) for value in values]}  # no order plays a part
    readings = {order: [parts(value, order) for value in values] for order in ORDERS}
    fits = {order: [bool(p and p.plausible) for p in read] for order, read in readings.items()}
    best = max(ORDERS, key=lambda order: sum(fits[order]))
    likely = [best]
    for order in ORDERS:
        lead = sum(fits[best]) - sum(fits[order])
        disputed = sum(
            fit and ours != theirs
            for fit, ours, theirs in zip(fits[best], readings[best], readings[order], strict=True)
        )
        # In a true order more than half of all dates have a day past the 12th. Typos give a few.
        if lead < 0.1 * disputed and all(readings[order] != readings[o] for o in likely):
            likely.append(order)
    return {order: readings[order] for order in likely}


def canonical(
    values: Iterable[str], order: Order, *, century: bool = True, day_month: bool = True
) -> list[str]:
    """``yyyymmdd``; or ``yymmdd`` without ``century``.

    Without ``day_month`` the smaller of the two comes first, whichever it is. A bare year keeps
    its place. Anything else that is no date keeps its letters and digits.
    """
    spelled = []
    for value in values:
        if century and day_month and _ISO.fullmatch(value):  # most are, and need no more
            spelled.append(value.replace("-", ""))
            continue
        read = parts(value, order)
        if read and not read.plausible and value.isdigit() and order != "ymd":
            compact = parts(value, "ymd")  # a stray in a column that is otherwise day first
            read = compact if compact and compact.plausible else read
        if read is None:
            bare = normalise.text(_TIME.sub("", value))
            read = _lone_number(bare)
            if read is None:
                spelled.append(bare if century or len(bare) != 8 else bare[2:])
                continue
        year, month, day = read
        if not day_month:
            month, day = sorted((month, day))
        spelled.append((year.rjust(4, UNKNOWN) if century else year[-2:]) + month + day)
    return spelled


def _month(word: str) -> str | None:
    return _MONTHS.get(word[:4]) or _MONTHS.get(word[:3])


def _lone_number(bare: str) -> DateParts | None:
    """A year, or a spreadsheet's count of days."""
    if not (bare.isascii() and bare.isdigit()) or len(bare) not in (4, 5):
        return None
    if len(bare) == 4:
        return DateParts(bare, 2 * UNKNOWN, 2 * UNKNOWN)
    return DateParts(*(_SPREADSHEET_EPOCH + timedelta(int(bare))).isoformat().split("-"))
