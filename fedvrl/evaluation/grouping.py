"""Cutting the held-out rows into the groups that results are reported by.

No set of fewer than ``least`` people may have a figure: neither a group, nor what is left when
some groups of one column are taken from some of another, or from everybody.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.study import Study
from fedvrl.tables.parsing import cells

Groups = dict[str, dict[str, Bools]]
"""For each column, the rows of each of its groups. Every row is in one."""

MOST_GROUPS = 16
OTHER, BLANK = "(other)", "(blank)"

NEARLY_NONE = 0.05
"""No figure may show that under this share of a group is linked, or is not."""

_POOL = -1


def cut_into_groups(
    study: Study,
    columns: pd.DataFrame | None,
    sample: LabelledRows,
    least: int,
    linked: Bools | None = None,
) -> Groups:
    """Levels are pooled, the smallest first, until all is safe. A lone group is left out.

    A joint model scores a group that is not ``linked`` as the lead's own does, which would show.
    So where the links are known, such a group is pooled too. A pool with one large level in it is
    named after that level, or a few blanks would leave no group called "female".
    """
    found, earlier, people = Groups(), list[Int64s](), person_shares(sample)
    for column, values in () if columns is None else columns.items():
        declared = study.column(str(column))
        codes, names = _levels(values, declared.cuts if declared else None)
        large = np.bincount(levels := codes.copy(), people) >= least - 1e-6
        while len(np.unique(codes)) > 1 and len(
            unsafe := _to_pool(codes, people, least, linked, earlier)
        ):
            sizes = np.bincount(codes + 1, people)[unsafe + 1]
            codes[
                np.isin(codes, unsafe[sizes < least - 1e-6]) | (codes == unsafe[sizes.argmin()])
            ] = _POOL
        if len(kept := np.unique(codes)) > 1:
            earlier.append(codes)
            ordered = np.roll(kept, -int(kept[0] == _POOL))
            pooled = [names[code] for code in np.unique(levels[codes == _POOL]) if large[code]]
            pool = f"{pooled[0]} + {OTHER}" if len(pooled) == 1 and pooled != [OTHER] else OTHER
            pool += "*" * (pool in (names[code] for code in kept if code != _POOL))
            found[str(column)] = {[*names, pool][code]: codes == code for code in ordered}
    return found


def person_shares(sample: LabelledRows) -> Floats:
    """Each row's share of its person, so that a sum over some rows is at most their people."""
    _, person, rows = np.unique(sample.people, return_inverse=True, return_counts=True)
    return np.asarray(1 / rows[person], np.float64)


def _to_pool(
    codes: Int64s, people: Floats, least: int, linked: Bools | None, earlier: Sequence[Int64s]
) -> Int64s:
    """Levels of which one must join the pool, or none if the groups are safe as they are."""
    levels, place = np.unique(codes, return_inverse=True)
    sizes, named = np.bincount(place, people), levels != _POOL
    unsafe = sizes < least - 1e-6
    if linked is not None:
        unsafe |= np.bincount(place, people * linked) < NEARLY_NONE * sizes
    if (unsafe & named).any():
        return np.asarray(levels[unsafe & named])
    if unsafe.any() or len(levels) > MOST_GROUPS:
        return np.asarray(levels[named])
    for other in earlier:
        table = pd.crosstab(place, other, people, aggfunc="sum").fillna(0).to_numpy()
        if (side := _nearly_alike(table, least)) is not None:
            return np.asarray(levels[named if named.all() else side != side[0]])
    return levels[:0]


def _nearly_alike(table: Floats, least: int) -> Bools | None:
    """Some of the table's rows whose people differ by a few from those of some of its columns."""
    sides = (np.arange(1, 2 ** (len(table) - 1))[:, None] >> np.arange(len(table))) & 1
    inside = sides @ table
    apart = np.minimum(inside, table.sum(axis=0) - inside).sum(axis=1)
    few = np.flatnonzero((apart > 1e-6) & (apart < least - 1e-6))
    return sides[few[0]] > 0 if len(few) else None


def _levels(column: "pd.Series[Any]", cuts: Sequence[float] | None) -> tuple[Int64s, list[str]]:
    """Each row's level, and the levels' names. Many numbers are cut at about their quartiles."""
    if not cells.holds_numbers(column):
        codes, texts = pd.factorize(column, sort=True)
        names = list(map(str, texts))
    elif not cuts and column.nunique() <= MOST_GROUPS:
        codes, numbers = pd.factorize(column, sort=True)
        names = [cells.number_text(float(number)) for number in numbers]
    else:
        edges = list(cuts or _quartiles(column.dropna().to_numpy()))
        codes = np.where(column.isna(), -1, np.searchsorted(edges, column, "right"))
        said = list(map(cells.number_text, edges))
        between = (f"{low} to under {high}" for low, high in pairwise(said))
        names = [f"under {said[0]}", *between, f"{said[-1]} and over"]
    return np.where(codes < 0, len(names), codes), [*names, BLANK + "*" * (BLANK in names)]


def _quartiles(values: Floats) -> list[float]:
    """Rounded, so that none is a person's own value."""
    edges = np.quantile(values, [0.25, 0.5, 0.75])
    if edges[0] == edges[2]:  # most people have one value, such as zero
        edges = np.array([edges[0], np.median(values[values != edges[0]])])
    digits = -math.floor(math.log10(np.ptp(edges) / 4 or 1))
    return sorted({round(float(edge), digits) for edge in edges})
