"""Finding the columns that two files have in common, by name and by what they hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.advice import heuristics
from fedvrl.advice.seen import Seen
from fedvrl.arrays import Int64s
from fedvrl.names import skeleton
from fedvrl.tables.parsing import cells

_FEW_CODES = 4
_MOST_KEYS = 4
_LEAST_PEOPLE, _MOST_PEOPLE = 30, 500


@dataclass
class ColumnMatching:
    """``pairs`` gives our columns their counterparts.

    ``rows`` are some of our rows and of theirs that seem to be the same people; maybe none.
    """

    pairs: dict[Seen, Seen]
    rows: tuple[Int64s, Int64s]

    def agreement(self, a: Seen, b: Seen) -> float:
        return heuristics.agreement(a.values.iloc[self.rows[0]], b.values.iloc[self.rows[1]])

    def differs(self, a: Seen) -> bool:
        """Whether our column and its counterpart say different things of the same people."""
        return self.agreement(a, self.pairs[a]) < heuristics.UNRELATED


def match_columns(ours: list[Seen], theirs: list[Seen]) -> ColumnMatching:
    """By name, then by the values that they hold, then by what they say of the same people."""
    by_name = {skeleton(column.header): column for column in theirs}
    pairs = {a: b for a in ours if (b := by_name.pop(skeleton(a.header), None))}
    named = set(pairs)
    left, right = (list(filter(_telling, side)) for side in _unpaired(ours, theirs, pairs))
    _pair_off([(_likeness(a, b), a, b) for a in left for b in right], pairs)
    found = ColumnMatching(pairs, _common_rows(pairs))
    for a, b in list(pairs.items()):
        usual = heuristics.meaning(a.header) and heuristics.meaning(b.header)
        # A name or a number may be written in another order or form, and so seem to differ.
        sure = a.meaning == b.meaning and (usual or a.meaning in ("name", "email"))
        guessed = a not in named and not sure and "phone" not in (a.meaning, b.meaning)
        if guessed and found.differs(a):
            del pairs[a]
    if len(found.rows[0]):
        _pair_off(list(_equal_in_rows(*_unpaired(ours, theirs, pairs), found)), pairs)
    return found


def _unpaired(
    ours: list[Seen], theirs: list[Seen], pairs: dict[Seen, Seen]
) -> tuple[list[Seen], list[Seen]]:
    taken = {*pairs, *pairs.values()}
    return [a for a in ours if a not in taken], [b for b in theirs if b not in taken]


def _pair_off(scored: list[tuple[float, Seen, Seen]], pairs: dict[Seen, Seen]) -> None:
    """The likeliest pairs are made first."""
    for score, a, b in sorted(scored, key=lambda item: -item[0]):
        if score >= 0.5 and a not in pairs and b not in pairs.values():
            pairs[a] = b


def _common_rows(pairs: dict[Seen, Seen]) -> tuple[Int64s, Int64s]:
    """Rows that alone in their files share as many as possible of the identifying columns."""
    keys = [
        a for a in pairs if not a.is_key and (a.meaning in heuristics.PERSONAL or a.is_varied_text)
    ]
    keys = sorted(keys, key=lambda a: -a.distinct)[:_MOST_KEYS]
    # Rows that are equal in several such columns are one person's, and no namesakes.
    sides = (keys, [pairs[a] for a in keys]) if len(keys) > 2 else ()
    again = [whole.index[whole.duplicated()].tolist() for whole in map(_key, sides)] or [[], []]
    for size in range(len(keys), 0, -1):
        for chosen in combinations(keys, size):
            if size == 1 and (chosen[0].is_date or heuristics.uniqueness(chosen[0].values) < 0.9):
                continue
            ours, theirs = (
                _key(chosen).drop(again[0]),
                _key([pairs[a] for a in chosen]).drop(again[1]),
            )
            rows = equal_rows(ours.drop_duplicates(keep=False), theirs.drop_duplicates(keep=False))
            # Strangers in two files are namesakes about as often as strangers in one.
            by_chance = min(
                2 * one.duplicated().mean() * len(other)
                for one, other in ((ours, theirs), (theirs, ours))
            )
            if len(rows[0]) >= max(_LEAST_PEOPLE, 3 * by_chance):
                return _sample(rows)
    return np.zeros(0, np.int64), np.zeros(0, np.int64)


def _key(columns: Sequence[Seen]) -> "pd.Series[Any]":
    codes = pd.DataFrame({at: column.codes for at, column in enumerate(columns)})
    return pd.util.hash_pandas_object(codes.dropna(), index=False)


def equal_rows(ours: "pd.Series[Any]", theirs: "pd.Series[Any]") -> tuple[Int64s, Int64s]:
    """For each key that both have, its first row on either side."""
    ours, theirs = ours.drop_duplicates(), theirs.drop_duplicates()
    found = pd.Index(theirs).get_indexer(pd.Index(ours))
    return ours.index.to_numpy()[found >= 0], theirs.index.to_numpy()[found[found >= 0]]


def _sample(rows: tuple[Int64s, Int64s]) -> tuple[Int64s, Int64s]:
    step = 1 + len(rows[0]) // _MOST_PEOPLE
    return rows[0][::step], rows[1][::step]


def _equal_in_rows(
    ours: list[Seen], theirs: list[Seen], found: ColumnMatching
) -> Iterator[tuple[float, Seen, Seen]]:
    """Columns that are mostly equal for the same people, whatever they are called."""

    def hashed(column: Seen, rows: Int64s) -> Any:
        return pd.util.hash_array(heuristics.squeezed(column.values.iloc[rows]).to_numpy(object))

    theirs = [b for b in theirs if b.distinct > _FEW_CODES]
    others = np.array([hashed(b, found.rows[1]) for b in theirs])
    for a in ours:
        if theirs and a.distinct > _FEW_CODES:
            equal = (others == hashed(a, found.rows[0])).mean(axis=1)
            b = theirs[int(equal.argmax())]
            if equal.max() > 0.7 and (score := found.agreement(a, b)) > 0.7:
                yield score, a, b


def _telling(column: Seen) -> bool:
    """Measurements look too much alike to be matched by their values."""
    return (
        bool(column.meaning or column.kind)
        or column.is_key
        or column.is_date
        or not column.is_numeric
    )


def _likeness(a: Seen, b: Seen) -> float:
    if a.meaning and b.meaning:
        if a.meaning != b.meaning:
            return 0.0
        usual = sum(bool(heuristics.meaning(column.header)) for column in (a, b))
        return 2 + usual + len(a.vocabulary & b.vocabulary) / max(1, len(a.vocabulary))
    if "phone" in (a.meaning, b.meaning):
        return float(len(a.endings & b.endings) > 0.05 * min(len(a.endings), len(b.endings)))
    if len({(c.is_key, c.is_date, c.is_numeric or c.is_key) for c in (a, b)}) > 1:
        return 0.0
    common = len(a.vocabulary & b.vocabulary)
    overlap = common / max(1, min(len(a.vocabulary), len(b.vocabulary)))
    spelling = SequenceMatcher(None, skeleton(a.header), skeleton(b.header)).ratio()
    if a.is_key:
        return 0.5 + overlap if overlap > 0.05 else 0.0
    if a.is_date:
        born = "date_of_birth" in (a.meaning, b.meaning)
        return 0.6 if born and heuristics.distance(a.values, b.values) < 0.15 else 0.0
    if a.is_numeric:
        return 0.0
    if a.is_varied_text and b.is_varied_text:
        return overlap + 0.2 + 0.1 * spelling
    same_levels = common / max(1, len(a.vocabulary | b.vocabulary)) > 0.8
    # Any two yes/no columns have the same levels, so few levels need a like name too.
    return 0.5 + 0.1 * spelling if same_levels and (common > 5 or spelling > 0.8) else 0.0


def same_people(a: Seen, b: Seen, others: list[tuple[Seen, Seen]]) -> bool:
    """Whether equal codes in two ID columns mean the same person, and are not two row counts.

    Rows with equal codes must agree in the ``others``, the columns in common, well above chance.
    """
    rows, partners = _sample(equal_rows(_key([a]), _key([b])))
    if len(rows) < 5:
        return False
    found = [heuristics.agreement(x.values.iloc[rows], y.values.iloc[partners]) for x, y in others]
    if not np.isnan(found).all():
        return bool(np.nanmax(found) > 0.4)
    return not a.is_numeric or float(a.values.max() - a.values.min()) > 1.5 * a.distinct


def spelled_alike(a: Seen, b: Seen) -> bool:
    """Whether the codes that two ID columns have in common are written in the same way."""
    ours, theirs = (set(cells.categories(side.text).to_pylist()) for side in (a, b))
    return len(ours & theirs) >= 0.99 * len(a.vocabulary & b.vocabulary)
