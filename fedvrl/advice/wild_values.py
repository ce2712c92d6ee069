"""Values that would mislead a linear model: stand-ins, mixed units and heavy tails.

These only give advice. No value is ever read differently because of them.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fedvrl.arrays import Floats, Int64s
from fedvrl.study import Study
from fedvrl.study.toml import toml_key
from fedvrl.tables.io.sheet import counted, listing, quote
from fedvrl.tables.parsing import cells, dates
from fedvrl.tables.parsing.stand_ins import numbers_of
from fedvrl.tables.party import PartyTable

_MOST_CODES = 5
_FEW = 5
_MANY_VALUES = 15
_ENOUGH_ROWS = 200
_SAMPLE = 50_000
_LIKE_A_CODE = re.compile(
    r"-?(9{2,}\d?(\.9+\d?)?|9\d|9\.9+|8{3,}|7{3,}|3276[78]|65535|214748364[78])"
)
_LEAST_LINEAR = 0.25
"""The share of its ranks' variance that a column must explain. A normal one explains 0.95."""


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


def other_units(values: Floats) -> tuple[int, float] | None:
    """How many values seem to be in another unit than the rest, and their ratio to those.

    Their logarithms then form two heaps of about one width, with hardly any value between.
    """
    logs = np.sort(np.log10(np.abs(values[np.abs(values) > 0])))
    least, stray = max(_FEW, len(logs) // 1000), 1 + len(logs) // 2000
    if len(logs) < _ENOUGH_ROWS // 4:
        return None
    gaps = (logs[stray:] - logs[:-stray])[least - 1 : len(logs) - stray - least + 1]
    start = least - 1 + int(gaps.argmax())
    cut = start + 1 + int(np.diff(logs[start : start + stray + 1]).argmax())
    few, most = sorted([logs[:cut], logs[cut:]], key=len)
    if gaps.max() < 0.25 or min(len(np.unique(few)), len(np.unique(most))) < _FEW:
        return None
    step = float(np.median(few) - np.median(most))
    if step < 0 and len(few) < max(3 * _FEW, len(logs) / 100):  # any column has a few near zero
        return None
    narrow, wide = sorted(np.subtract(*np.quantile(heap, [0.9, 0.1])) for heap in (few, most))
    return (len(few), 10**step) if abs(step) > max(0.9, 1.2 * wide) and wide < 3 * narrow else None


def heavy_tail(values: Floats, least: int, bounds: tuple[float, float] | None = None) -> bool:
    """Whether a few large values, clipped as the model clips them, squeeze the rest together."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < max(_ENOUGH_ROWS, 2 * least):
        return False
    known = np.clip(known, *(bounds or (known[least - 1], known[-least])))
    known = known[:: 1 + len(known) // _SAMPLE]
    if len(np.unique(known)) < _MANY_VALUES:
        return False
    return bool(
        np.corrcoef(known / np.abs(known).max(), rankdata(known))[0, 1] ** 2 < _LEAST_LINEAR
    )


def spelled(code: float, is_date: bool) -> str:
    """A stand-in as a value of ``missing``."""
    return dates.iso(code) if is_date and abs(code) < 3e6 else cells.number_text(code)


def known_values(study: Study, name: str, column: "pd.Series[Any]") -> "pd.Series[Any]":
    """A typed column with its declared stand-ins blank."""
    missing = study.missing(name)
    codes = numbers_of(missing) if cells.holds_numbers(column) else map(cells.canonical, missing)
    return column.mask(column.isin(list(codes))) if missing else column


def warnings(study: Study, table: PartyTable) -> Iterator[str]:
    """Each column with wild values, what they do to which method, and the remedy."""
    columns = {str(name): column for name, column in table.file_features.items()}
    if study.task == "regression" and table.labels is not None:
        columns[study.label] = pd.Series(table.labels)
    tails = []
    for name, column in (columns | {str(n): c for n, c in table.features.items()}).items():
        if not cells.holds_numbers(column):
            continue
        in_file = known_values(study, name, columns.get(name, column.iloc[:0])).to_numpy()
        declared = study.column(name)
        if found := _in_one_column(study, name, in_file, name in table.dates):
            yield f"{table.name}: {quote(name)} {found}"
        elif study.basis == "linear" and name in table.features:
            values = known_values(study, name, column).to_numpy()
            if heavy_tail(values, study.privacy.min_group, declared.bounds if declared else None):
                tails.append(name)
    if tails:
        yield (
            f"{table.name}: {listing(tails, 12)} {'has' if len(tails) == 1 else 'have'} a heavy "
            "tail. A few large values set the scale, so local, linked and rados, which are linear, "
            "can hardly tell the other rows apart. Trees can. Remove basis under [study]."
        )


def _in_one_column(study: Study, name: str, values: Floats, is_date: bool) -> str | None:
    harm = (
        "Every method is trained and judged on that"
        if name == study.label
        else "local, linked and rados are linear, so this can hide the column's worth from them; "
        "trees suffer little"
        if study.basis == "linear"
        else "The models set those rows apart from the rest, if they are min_group or more"
    )
    if codes := stand_ins(values, is_date=is_date):
        found = [spelled(code, is_date) for code in codes]
        return (
            f"is {' or '.join(found)} in {counted(int(np.isin(values, codes).sum()), 'row')}, "
            f'unlike its other values: a likely stand-in for "unknown". {harm}. If so, give '
            f"{toml_key(name)} = {{ missing = [{', '.join(found)}] }} under [columns]."
        )
    if not is_date and (units := other_units(values)):
        rows, ratio = units
        times, way = float(f"{max(ratio, 1 / ratio):.1g}"), "large" if ratio > 1 else "small"
        return (
            f"may mix units: in {counted(rows, 'row')} it is about {times:,.0f} times as {way} "
            f"as in the rest. {harm}. Convert those rows."
        )
    return None
