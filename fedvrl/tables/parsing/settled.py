"""Cells of a column of numbers or dates whose reading no other row can change."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.tables.parsing.forms import Form

_NUMBER = re.compile(r"-?[0-9]{1,15}(\.([0-9]{1,2}|[0-9]{4,20}))?")
_DAY = re.compile(r"[12][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])")
_FIRST_DAY = date(1970, 1, 1).toordinal()
_GROUPED = r"[$€£]?-?[0-9]{1,3}([.,][0-9]{3})*([.,][0-9]+)?"
_EITHER_MARK = r"\D*[0-9]{1,3}[.,][0-9]{3}"


def plain(cells: Sequence[object], *, is_date: bool) -> tuple[Floats, Bools]:
    """The values of blanks, and of bare numbers or ISO dates; and which cells are something else.

    It gives what the full parser gives, without that parser's fixed cost for each column.
    """
    values = [_day(cell) if is_date else _number(cell) for cell in cells]
    rest = [v is None and not _is_blank(c) for v, c in zip(values, cells, strict=True)]
    return np.array(values, np.float64), np.array(rest, np.bool_)


def by_form(cell: object, form: Form, *, is_date: bool) -> bool:
    """Whether the decimal mark or the order of dates in ``form`` leaves it only one reading."""
    if is_date:
        pattern = r"\d{4}-\d\d-\d\d[T ].*" + r"|\d\d?[-/.]\d\d?[-/.]\d{4}( .*)?" * bool(form.order)
    else:
        pattern = _GROUPED if form.decimal else f"(?!{_EITHER_MARK}$){_GROUPED}"
    return isinstance(cell, str) and bool(re.fullmatch(pattern, cell))


def _is_blank(cell: object) -> bool:
    return (
        cell is None or (type(cell) is float and cell != cell) or (type(cell) is str and not cell)
    )


def _number(cell: object) -> float | None:
    if isinstance(cell, str):
        return float(cell) if _NUMBER.fullmatch(cell) else None
    if type(cell) is int or type(cell) is float:  # a truth value is none, nor is a percentage
        return float(cell) if abs(cell) < 1e15 else None
    return None


def _day(cell: object) -> float | None:
    if not (isinstance(cell, str) and _DAY.fullmatch(cell)):
        return None
    try:
        return date.fromisoformat(cell).toordinal() - _FIRST_DAY
    except ValueError:
        return None
