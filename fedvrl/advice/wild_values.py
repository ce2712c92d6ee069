"""Values that would mislead a linear model: stand-ins, mixed units and heavy tails.

These only give advice. No value is ever read differently because of them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.features.stand_ins import spelled, stand_ins
from fedvrl.study import Study
from fedvrl.study.toml import toml_key
from fedvrl.tables.io.sheet import counted, listing, quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.stand_ins import numbers_of
from fedvrl.tables.party import PartyTable

_FEW = 5
_MANY_VALUES = 15
_ENOUGH_ROWS = 200
_SAMPLE = 50_000
_LEAST_LINEAR = 0.25
"""The share of its ranks' variance that a column must explain. A normal one explains 0.95."""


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
    ranks = pd.Series(known).rank()
    return bool(np.corrcoef(known / np.abs(known).max(), ranks)[0, 1] ** 2 < _LEAST_LINEAR)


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
