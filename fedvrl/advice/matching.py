"""Finding the columns that two files have in common, by name and by what they hold."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.advice import signs
from fedvrl.tables import cells
from fedvrl.tables.names import skeleton

_MOST_VALUES = 20_000
_FEW_LEVELS = 60


@dataclass(eq=False)
class Seen:
    """One column of one file, typed."""

    header: str
    values: "pd.Series[Any]"
    is_date: bool = False

    @cached_property
    def meaning(self) -> str | None:
        return signs.meaning(self.header)

    @cached_property
    def distinct(self) -> int:
        return self.values.nunique()

    @cached_property
    def is_id(self) -> bool:
        """Whether it holds codes that name rows. Names and sentences are not codes."""
        if self.is_date or self.meaning in signs.PERSONAL:
            return False
        if not signs.looks_like_an_id(self.header, self.values):
            return False
        if self.is_numeric or signs.named_like_an_id(self.header):
            return True
        return bool(self.values.dropna().head(1000).str.fullmatch(r"\S*\d\S*").mean() > 0.9)

    @property
    def is_numeric(self) -> bool:
        return cells.holds_numbers(self.values)

    @property
    def is_varied_text(self) -> bool:
        many = self.distinct > min(_FEW_LEVELS, max(10, self.values.count() / 2))
        return many and not self.is_numeric

    @cached_property
    def vocabulary(self) -> set[Any]:
        """The distinct values, or for varied text their words."""
        values = self.values.dropna().drop_duplicates()
        if self.is_varied_text and not self.is_id:
            return set(values.sort_values().head(_MOST_VALUES).str.findall(r"\w\w+").explode())
        return set(values)


def match_columns(ours: list[Seen], theirs: list[Seen]) -> dict[Seen, Seen]:
    """For each of our columns that has one, its counterpart. The likeliest pairs are made first."""
    by_name = {skeleton(column.header): column for column in theirs}
    pairs = {a: b for a in ours if (b := by_name.pop(skeleton(a.header), None))}
    ours, theirs = (
        [a for a in ours if a not in pairs],
        [b for b in theirs if b not in pairs.values()],
    )
    candidates = [(a, b) for a in filter(_telling, ours) for b in filter(_telling, theirs)]
    scored = [(_likeness(a, b), a, b) for a, b in candidates]
    for score, a, b in sorted(scored, key=lambda item: -item[0]):
        if score >= 0.5 and a not in pairs and b not in pairs.values():
            pairs[a] = b
    return pairs


def _telling(column: Seen) -> bool:
    """Measurements look too much alike to be matched by their values."""
    return bool(column.meaning) or column.is_id or column.is_date or not column.is_numeric


def _likeness(a: Seen, b: Seen) -> float:
    if a.meaning and b.meaning:
        return 2.0 if a.meaning == b.meaning else 0.0
    if a.is_numeric != b.is_numeric or a.is_date != b.is_date or a.is_id != b.is_id:
        return 0.0
    common = len(a.vocabulary & b.vocabulary)
    overlap = common / max(1, min(len(a.vocabulary), len(b.vocabulary)))
    spelling = SequenceMatcher(None, skeleton(a.header), skeleton(b.header)).ratio()
    if a.is_id:
        return 0.5 + overlap if overlap > 0.05 else 0.0
    if a.is_date:
        alike = (
            "date_of_birth" in (a.meaning, b.meaning) and signs.distance(a.values, b.values) < 0.15
        )
        return 0.6 if alike else 0.0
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
    left, right = (
        pd.DataFrame({"code": side.values, "row": np.arange(len(side.values))})
        .dropna()
        .drop_duplicates("code")
        for side in (a, b)
    )
    if a.is_numeric != b.is_numeric:
        return False
    joined = left.merge(right, on="code").head(2000)
    if len(joined) < 5:
        return False
    rows, partners = joined["row_x"].to_numpy(), joined["row_y"].to_numpy()
    if not others:
        return not a.is_numeric or float(np.ptp(left["code"].to_numpy())) > 1.5 * len(left)
    shuffled = np.random.default_rng(0).permutation(partners)
    for ours, theirs in others:
        found, chance = (_agreement(ours, rows, theirs, other) for other in (partners, shuffled))
        if found - chance > 0.4 * (1 - chance) and chance < 0.9:
            return True
    return False


def _agreement(a: Seen, rows: Any, b: Seen, partners: Any) -> float:
    """The share of pairs whose values begin alike."""
    ours, theirs = (
        cells.series(cells.written(side.values.iloc[at])).str[:8]
        for side, at in ((a, rows), (b, partners))
    )
    return float((ours == theirs).mean())
