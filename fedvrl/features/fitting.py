"""Choosing one column's coding. No level, bin or flag covers fewer than ``min_group`` rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fedvrl.arrays import Floats
from fedvrl.features.codings import Binned, Levels, Scaled
from fedvrl.study import Column, Study
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.stand_ins import numbers_of

MAX_LEVELS = 60

Coding = Scaled | Binned | Levels
Cutter = Callable[[Floats, int], tuple[float, ...]]
"""From a column's known values and ``min_group`` to its cuts."""


def fit_numbers(name: str, values: Floats, study: Study, cutter: Cutter | None) -> Scaled | Binned:
    """Bins if there is a ``cutter``, and else a scale. Stand-ins have no say in either."""
    declared, missing, least = study.column(name), study.missing(name), study.privacy.min_group
    marked = []
    for stand_in, number in zip(missing, numbers_of(missing), strict=True):
        if (values == number).sum() >= least:
            marked.append(stand_in)
            values = values[values != number]
        values = np.where(values == number, np.nan, values)
    coding = (
        _fit_bins(name, values, declared, least, cutter)
        if cutter
        else _fit_scale(name, values, declared, least)
    )
    return coding.model_copy(update={"stand_ins": missing, "marked": tuple(marked)})


def _fit_scale(name: str, values: Floats, declared: Column | None, least: int) -> Scaled:
    known = np.sort(values[~np.isnan(values)])
    flag = least <= len(known) <= len(values) - least
    if declared and declared.bounds:
        low, high = declared.bounds
    elif len(known) >= 2 * least:
        low, high = float(known[least - 1]), float(known[-least])
    else:
        low = high = 0.0
    known = np.clip(known, low, high)
    two_valued = not declared and bool(((known == low) | (known == high)).all())
    # The median is a value that many rows are near, so filled cells do not stand out.
    fill = float(known[len(known) // 2]) if len(known) else (low + high) / 2
    return Scaled(
        column=name, low=low, high=high, fill=fill, two_valued=two_valued, flag_missing=flag
    )


def _fit_bins(
    name: str, values: Floats, declared: Column | None, least: int, cutter: Cutter
) -> Binned:
    known = values[~np.isnan(values)]
    if len(known) < least:
        return Binned(column=name, cuts=(), missing=0)
    if declared and declared.bounds:
        known = np.clip(known, *declared.bounds)
    cuts = cutter(known, least)
    if len(values) - len(known) >= least:
        return Binned(column=name, cuts=cuts, missing=len(cuts) + 1)
    return Binned(column=name, cuts=cuts, missing=int(np.searchsorted(cuts, np.median(known))))


def fit_levels(name: str, text: cells.Text, study: Study, most: int | None = None) -> Levels:
    """The ``most`` commonest levels: by default all that are declared, or else ``MAX_LEVELS``."""
    declared, missing, least = study.column(name), study.missing(name), study.privacy.min_group
    tally = pc.value_counts(text)
    tally = tally.filter(pc.greater_equal(tally.field("counts"), least))
    counts: dict[str | None, int] = {row["values"]: row["counts"] for row in tally.to_pylist()}
    if declared:
        allowed = {None, *map(cells.canonical, (*(declared.categories or ()), *missing))}
        counts = {level: count for level, count in counts.items() if level in allowed}
    kept = sorted(counts, key=lambda level: (-counts[level], level is None, level))
    kept = kept[: most or (None if declared else MAX_LEVELS)]
    pooled = len(text) - sum(counts[level] for level in kept)
    if 0 < pooled < least and kept:
        kept.pop()
    levels = tuple(sorted(kept, key=lambda level: (level is None, level)))
    other = len(levels) if pooled or not kept else levels.index(kept[0])
    return Levels(column=name, levels=levels, other=other, stand_ins=missing)


def public_coding(name: str, column: Column, study: Study) -> Coding:
    """From ``[columns]`` alone. A stand-in counts as missing."""
    known: dict[str, Any] = {
        "column": name,
        "dates": column.dates,
        "stand_ins": study.missing(name),
    }
    if column.categories:
        levels = tuple(dict.fromkeys(map(cells.canonical, column.categories)))
        return Levels(column=name, levels=levels, other=len(levels))
    if column.bounds is None or (column.cuts and study.basis == "binned"):
        cuts = column.cuts or ()
        return Binned(cuts=cuts, missing=len(cuts) + 1, **known)
    low, high = column.bounds
    return Scaled(low=low, high=high, fill=(low + high) / 2, flag_missing=True, **known)
