"""Cells that hold several values: a list of Parquet, JSON, SQL or R, or delimited text."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.tables.parsing import cells

BRACKETED = r"""^\[.*\]$|^\{[^:]*\}$|^c?\(["'].*\)$"""
_ITEM = re.compile(r'"([^"]*)"|\'([^\']*)\'|([^,;\s][^,;]*)')
_DELIMITED = r"[;|]|\w(, ?|\r?\n)\pL|^\d+(, ?\d{1,2}){2,}$"
_MOST_ITEMS = 30
_LEAST_ROWS = 10


def as_json(cell: Any) -> Any:
    """A stored list as text, and an empty one as a blank. Any other cell stays."""
    if not isinstance(cell, list | tuple | set | np.ndarray):
        return cell
    found = [text for text in map(cells.spell, cell) if text]
    return json.dumps(found, ensure_ascii=False) if found else None


def items(value: str, delimiters: str = r"[;|,\n]") -> list[str]:
    """The values in a cell, in their order, without blanks."""
    if not re.match(f"(?s){BRACKETED}", value):
        found = re.split(delimiters, value)
    else:
        inner = value.removeprefix("c")[1:-1]
        if re.fullmatch(r"[\d\s.eE+-]+", inner) and not re.search(r"^[+0]\d", inner):
            inner = ",".join(inner.split())  # as NumPy prints numbers
        found = ["".join(groups) for groups in _ITEM.findall(inner)]
        if "\\" in value:
            with suppress(ValueError):
                found = [str(item) for item in json.loads(value)]
    return [item for item in map(str.strip, found) if item.lower() not in cells.MISSING]


@dataclass(frozen=True)
class OfList:
    """A feature made from the lists in ``column``: whether one has ``item``, or a statistic."""

    column: str
    statistic: Literal["has", "count", "mean", "min", "max"]
    item: str = ""


def plan(name: str, column: "pd.Series[Any]") -> dict[str, OfList]:
    """The features that stand for a column of lists; none for any other column.

    Their names may be told to other parties, so they number the items.
    """
    if not cells.holds_text(column):
        return {}
    text = cells.sample(column)
    bracketed = cells.matches(text, BRACKETED)
    if bracketed.sum() + cells.matches(text, _DELIMITED).sum() < min(10, len(text) / 2 + 1):
        return {}
    places, split = _split(column)
    rows = np.bincount(places[places >= 0], minlength=len(split)).tolist()
    holders: Counter[str] = Counter()
    for found, count in zip(split, rows, strict=True):
        holders.update(dict.fromkeys(found, count))
    lengths, recur = set(map(len, split)), 1.5 * len(holders) <= len(split)
    if not ((recur and len(lengths) > 1) or (bracketed.any() and len(split) > 2 * _MOST_ITEMS)):
        return {}  # so few that each is a level, or always a pair such as a town and its county
    made = {f"{name}_count": OfList(name, "count")}
    if len(holders) > _MOST_ITEMS and np.isfinite(_numbers(list(holders))).all():
        return made | {f"{name}_{s}": OfList(name, s) for s in ("mean", "min", "max")}
    common = sorted((-n, item) for item, n in holders.items() if n >= _LEAST_ROWS)[:_MOST_ITEMS]
    return made | having(name, [item for _, item in common])


def having(name: str, wanted: Sequence[str]) -> dict[str, OfList]:
    return {f"{name}_item_{n}": OfList(name, "has", item) for n, item in enumerate(wanted, 1)}


def features(column: "pd.Series[Any]", wanted: Sequence[OfList]) -> list[Floats]:
    """One array for each of ``wanted``. A blank is an empty list."""
    places, split = _split(column)
    split.append([])
    flat = pd.Series([item for found in split for item in found], dtype="str")
    owners = np.repeat(np.arange(len(split)), list(map(len, split)))

    def of(feature: OfList) -> Floats:
        if feature.statistic in ("has", "count"):
            counted = owners[(flat == feature.item) | (feature.statistic == "count")]
            counts = np.bincount(counted, minlength=len(split)).astype(np.float64)
            return counts if feature.statistic == "count" else np.minimum(counts, 1)
        found = pd.Series(_numbers(flat)).groupby(owners).agg(feature.statistic)
        return found.reindex(range(len(split))).to_numpy(np.float64)

    return [of(feature)[places] for feature in wanted]


def _split(column: "pd.Series[Any]") -> tuple[Any, list[list[str]]]:
    """Each row's place among the distinct cells, or -1; and their items in one spelling."""
    column = column.map(as_json) if column.dtype == object else column
    places, values = pd.factorize(cells.series(cells.present(cells.written(column))))
    return places, [list(map(cells.canonical, items(value))) for value in values.tolist()]


def _numbers(found: Any) -> Floats:
    return np.asarray(pd.to_numeric(found, errors="coerce"), np.float64)
