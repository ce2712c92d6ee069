"""From the shared columns to the levels of the block tree, by rules that the lead chooses.

A rule holds a column's name and at most some round cuts. It never lists a category.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Floats
from fedvrl.rados.blocks import Split
from fedvrl.records import Record
from fedvrl.study import Study

_FEW_NUMBERS = 8  # a numeric column with no more values than this is taken value by value
_MANY_TEXTS = 64  # a text column with more is taken by ever longer prefixes
_BINS = (4, 8, 16, 32, 64)
_PREFIXES = (1, 2, 3, 4, None)


class Rule(Record):
    """One level of the block tree: a shared column's bins, its prefixes, or else its values."""

    column: str
    cuts: tuple[float, ...] | None = None
    prefix: int | None = Field(None, ge=1)


def choose_rules(shared: pd.DataFrame, study: Study, *, refine: bool) -> tuple[Rule, ...]:
    """One coarse rule a column, fewest values first; then, with ``refine``, finer ones in turn.

    Blocks stop splitting when they grow small, so the order decides which detail is given up.
    """
    ladders = [_ladder(str(name), shared[name], study) for name in shared.columns]
    ladders.sort(key=lambda ladder: len(apply_rule(shared, ladder[0]).values))
    depth = max(map(len, ladders), default=0) if refine else 1
    return tuple(ladder[step] for step in range(depth) for ladder in ladders if step < len(ladder))


def apply_rules(shared: pd.DataFrame, rules: Sequence[Rule]) -> list[Split]:
    return [apply_rule(shared, rule) for rule in rules]


def apply_rule(shared: pd.DataFrame, rule: Rule) -> Split:
    """A value equal to a cut falls in the lower bin. Missing is a value of its own.

    The result is the same whether a party's file made the column numeric or text.
    """
    column = shared[rule.column]
    if rule.cuts is not None:
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        return Split.of(np.where(np.isnan(numbers), -1, np.searchsorted(rule.cuts, numbers)))
    codes, distinct = pd.factorize(column)
    spelt = np.array([*(_spelling(value)[: rule.prefix] for value in distinct), ""], object)
    used, codes = np.unique(codes, return_inverse=True)
    values, merged = np.unique(spelt[used], return_inverse=True)
    return Split(merged[codes].astype(np.int64), tuple(values))


def _spelling(value: object) -> str:
    text = " ".join(str(value).casefold().split())
    try:
        return f"{float(text) + 0.0:.15g}"
    except ValueError:
        return text


def _ladder(name: str, column: pd.Series, study: Study) -> list[Rule]:
    declared, distinct = study.column(name), column.nunique()
    if declared is not None and declared.cuts is not None:
        return [Rule(column=name, cuts=declared.cuts)]
    if not pd.api.types.is_numeric_dtype(column):
        prefixes = _PREFIXES if distinct > _MANY_TEXTS else (None,)
        return [Rule(column=name, prefix=prefix) for prefix in prefixes]
    if distinct <= _FEW_NUMBERS:
        return [Rule(column=name)]
    values, group = np.sort(column.dropna().to_numpy(np.float64)), study.privacy.min_group
    bins = [n for n in _BINS if n * group <= len(values)] or [2]
    ladder = dict.fromkeys(_cuts(values, n, group) for n in bins)
    return [Rule(column=name, cuts=cuts) for cuts in ladder]


def _cuts(values: Floats, bins: int, group: int) -> tuple[float, ...]:
    """Quantiles of sorted ``values``, each rounded within its ``group`` nearest rows.

    The other parties get the cuts, and an exact quantile would be one person's value.
    """
    ranks = np.arange(1, bins) * len(values) // bins
    low = values[np.maximum(ranks - (group + 1) // 2, 0)]
    high = values[np.minimum(ranks + group // 2, len(values) - 1)]
    return tuple(sorted(set(map(_roundest, low.tolist(), high.tolist()))))


def _roundest(low: float, high: float) -> float:
    if low < high:
        first = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
        for digits in range(first, first + 18):
            if low <= (cut := round(low / 2 + high / 2, digits)) <= high:
                return cut + 0.0
    return low
