"""A ``[columns]`` section made up from a table, to stand in for what is publicly known."""

import math

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.study import Column

_TAIL = 0.005
_BLOCK_BINS = 4
_MOST_CATEGORIES = 50


def assumed_public(column: pd.Series, *, shared: bool) -> Column | None:
    """Round bounds that hold 99% of a column, with cuts if it is shared; or its categories."""
    known = column.dropna()
    if known.empty:
        return Column(bounds=(0, 1))
    if known.dtype.kind == "M":
        days = known.to_numpy(dtype="datetime64[s]").astype(np.float64) / 86400
        return _numeric(days, shared).model_copy(update={"dates": True})
    if not pd.api.types.is_numeric_dtype(known):
        common = known.value_counts().index[:_MOST_CATEGORIES]
        return Column(categories=tuple(sorted(map(str, common))))
    return _numeric(known.to_numpy(dtype=np.float64), shared)


def _numeric(values: Floats, shared: bool) -> Column:
    low, high = _round_bounds(values)
    if not shared:
        return Column(bounds=(low, high))
    distinct = np.unique(values)
    if len(distinct) > _BLOCK_BINS:
        distinct = np.quantile(values, np.arange(1, _BLOCK_BINS) / _BLOCK_BINS, method="lower")
    cuts = sorted({cut for cut in distinct.tolist() if low <= cut < min(high, values.max())})
    return Column(bounds=(low, high), cuts=tuple(cuts) or None)


def _round_bounds(values: Floats) -> tuple[float, float]:
    low = float(np.quantile(values, _TAIL, method="lower"))
    high = float(np.quantile(values, 1 - _TAIL, method="higher"))
    if low == high:
        low, high = float(values.min()), float(values.max())
    if low == high:
        return low, low + max(1.0, abs(low))
    digits = 1 - math.floor(math.log10(high - low))
    unit = 10.0**-digits
    return (
        round(math.floor(low / unit + 1e-9) * unit, digits),
        round(math.ceil(high / unit - 1e-9) * unit, digits),
    )
