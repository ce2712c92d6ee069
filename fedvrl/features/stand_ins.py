"""Finding the numbers that a file writes for "unknown", and stopping for those in a label."""

import re

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.errors import InputError
from fedvrl.study import Study
from fedvrl.study.toml import toml_key
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.parsing import cells, dates

_MOST_CODES = 5
_FEW = 5
_MANY_VALUES = 15
_LIKE_A_CODE = re.compile(
    r"-?(9{2,}\d?(\.9+\d?)?|9\d|9\.9+|8{3,}|7{3,}|3276[78]|65535|214748364[78])"
)


def stand_ins(values: Floats, *, is_date: bool = False) -> list[float]:
    """Repeated values that lie apart from all others: 999999999, -9 among counts, 1900-01-01."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    found: list[float] = []
    for _ in range(_MOST_CODES):
        codes = _far_out(distinct, counts, is_date) or _far_out(
            distinct[::-1], counts[::-1], is_date
        )
        codes = codes or (_epoch if is_date else _negative)(distinct, counts)
        if not codes:
            break
        rest = ~np.isin(distinct, codes)
        found, distinct, counts = found + codes, distinct[rest], counts[rest]
    return sorted(found)


def _far_out(distinct: Floats, counts: Int64s, is_date: bool) -> list[float]:
    """The last few values, if a wide gap parts them from the rest.

    Those that look like codes need less of a gap. Zero is an ordinary value, however common.
    """
    for size in range(1, min(_MOST_CODES, len(distinct) - _FEW) + 1):
        codes, rest, times = distinct[-size:], distinct[:-size], counts[-size:]
        # The spread is judged from the middle, since the far end may hold codes too.
        middle = rest[np.searchsorted(np.cumsum(counts[:-size]), counts[:-size].sum() / 2)]
        gap, spread = abs(codes[0] - rest[-1]), abs(rest[-1] - middle)
        spread = max(spread, np.subtract(*np.quantile(rest, [0.75, 0.25])))
        if all(_looks_like_a_code(code, is_date) for code in codes):
            common = times.max() >= max(_FEW, 2 * counts[:-size][-3:].max())
            if (gap > 4 * spread and times.sum() > 1) or (gap > spread / 2 and common):
                return [float(code) for code in codes]
        elif size == 1 and codes[0] and times[0] >= _FEW and gap > 10 * spread:
            return [float(codes[0])]
    return []


def _looks_like_a_code(value: float, is_date: bool) -> bool:
    if is_date:
        return abs(value) > 3e6 or dates.iso(value).endswith(("-01-01", "-12-30", "-12-31"))
    return bool(_LIKE_A_CODE.fullmatch(cells.number_text(float(value))))


def _negative(distinct: Floats, counts: Int64s) -> list[float]:
    """A few whole numbers below zero that are no tail: they stand apart, or are too common."""
    size = int((distinct < 0).sum())
    codes, rest = distinct[:size], distinct[size:]
    if not 0 < size <= 2 * _MOST_CODES or len(rest) < 2 or (codes % 1).any():
        return []
    apart = rest[0] - codes[-1] > 3 * np.median(np.diff(rest[: _FEW + 1]))
    common = counts[:size].max() > _FEW + 3 * counts[size + 1 :][:_FEW].mean()
    if len(rest) < _MANY_VALUES:  # a rating scale may be lopsided, or mirrored about 0
        apart, common = apart and not np.array_equal(-codes[::-1], rest), False
    return codes.tolist() if np.median(counts[:size]) >= _FEW and (apart or common) else []


def _epoch(days: Floats, counts: Int64s) -> list[float]:
    """1970-01-01, which many systems write for no date, may lie among real ones."""
    often = counts[days == 0].sum() > _FEW * counts[days != 0].max(initial=0)
    return [0.0] if often and len(days) > _MANY_VALUES else []


def spelled(code: float, is_date: bool) -> str:
    """A stand-in as a value of ``missing``."""
    return dates.iso(code) if is_date and abs(code) < 3e6 else cells.number_text(code)


def require_real_labels(labels: Floats, study: Study) -> None:
    """Refuse a numeric label that has a code for "unknown", unless its bounds say that is real."""
    declared = study.column(study.label)
    low, high = (declared and declared.bounds) or (np.inf, -np.inf)
    codes = [
        spelled(code, False)
        for code in stand_ins(labels)
        if (code < 0 or _looks_like_a_code(code, False)) and not low <= code <= high
    ]
    if codes:
        key = toml_key(study.label)
        raise InputError(
            f"The label {quote(study.label)} is {' or '.join(codes)} in some rows, unlike its "
            'other values: a likely stand-in for "unknown", which every method would take for '
            f"real. Under [columns], give {key} = {{ missing = [{', '.join(codes)}] }}; or, if "
            f"it is real, {key} = {{ bounds = [LOW, HIGH] }} that include it.",
            code="wild-value",
        )
