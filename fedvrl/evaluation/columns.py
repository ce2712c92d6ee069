"""Taking a partner's columns away from a model, as permutation importance does (Breiman 2001).

Each person's cell gives way to one drawn from the same column. All of it happens at the partner,
and the draw is a hash of the person, so a simulation and real nodes make the same one.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.tables.choosing import row_hashes
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable

ColumnSet = tuple[str, ...]

_ALIKE = 0.8  # the correlation from which two columns repeat each other
_MOST_BINS, _MOST_ROWS = 10, 20_000


def column_sets(features: pd.DataFrame) -> tuple[ColumnSet, ...]:
    """Each column by itself, and then each set of columns that repeat each other."""
    from scipy.sparse.csgraph import connected_components

    sample, names = features.iloc[:: 1 + len(features) // _MOST_ROWS], list(map(str, features))
    bins = int(np.clip(np.sqrt(len(sample) / 20), 2, _MOST_BINS))
    codes, alike = [_binned(sample[name], bins) for name in names], np.eye(len(names))
    for a, b in combinations(range(len(names)), 2):
        alike[a, b] = _maximal_correlation(codes[a], codes[b], bins) >= _ALIKE
    count, part = connected_components(alike, directed=False)
    sets = (tuple(n for n, p in zip(names, part, strict=True) if p == at) for at in range(count))
    return (*((name,) for name in names), *(each for each in sets if len(each) > 1))


def redrawn(
    table: PartyTable, columns: Sequence[str], seed: int, among: PartyTable | None = None
) -> pd.DataFrame:
    """For each of the table's rows, these ``columns`` of one random row, by default of its own."""
    own = table.features[list(columns)]
    who = pd.DataFrame({"id": table.ids}) if table.identifiers.empty else table.identifiers
    keys = pd.concat([who.add_prefix("identifier "), own], axis=1).add_prefix(f"{seed} ")
    pool = own if among is None else among.features[list(columns)]
    places = (row_hashes(keys) >> np.uint64(11)) / 2.0**53 * len(pool)
    donors = pool.sort_values(list(columns)).iloc[places.astype(np.int64)] if columns else own
    return donors.set_axis(own.index)


def with_columns(frame: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The frame with those of its columns that ``other`` has, row for row."""
    frame = frame.copy(deep=False)
    for name, column in other.items():
        frame[name] = column.array
    return frame


def _binned(column: "pd.Series[Any]", bins: int) -> Int64s:
    """By rank, or the commonest levels and the rest. A blank is -1."""
    if cells.holds_numbers(column):
        place = column.rank(pct=True) * bins
    else:
        levels = column.value_counts().index
        place = column.map(dict(zip(levels, range(len(levels)), strict=True))).astype(np.float64)
    return np.asarray(place.clip(upper=bins - 1).fillna(-1), np.int64)


def _maximal_correlation(a: Int64s, b: Int64s, bins: int) -> float:
    """The highest that any two functions of them have (Gebelein 1941), where both are filled."""
    counts = np.bincount((a * bins + b)[(a >= 0) & (b >= 0)], minlength=bins**2).reshape(bins, -1)
    if counts.sum() < 5 * bins**2:
        return 0.0
    scaled = counts / np.sqrt(np.outer(counts.sum(axis=1), counts.sum(axis=0)).clip(min=1))
    return float(np.linalg.svd(scaled, compute_uv=False)[1])
