"""What one column of a file seems to be, judged by its header and its values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.advice import heuristics
from fedvrl.linkage.kinds import kind_of
from fedvrl.tables.parsing import cells

_MOST_VALUES = 20_000
_FEW_LEVELS = 60
_KINDS = {
    "given_name": ("name",),
    "surname": ("name",),
    "date_of_birth": ("date",),
    "postcode": ("code", "text"),
    "national_id": ("code",),
}
"""What a column must hold for the ending of its header to be believed."""


@dataclass(eq=False)
class Seen:
    """One column of one file, typed; or the columns headed ``parts``, joined into a full name."""

    header: str
    values: "pd.Series[Any]"
    text: "pd.Series[str]"
    is_date: bool = False
    parts: tuple[str, ...] = ()

    @cached_property
    def meaning(self) -> str | None:
        """By its header if that is a usual one, and else by its values."""
        named = heuristics.meaning(self.header)
        if named == "name" or not named or self.kind == "email":
            return self._meaning_of_values() or named
        return named

    @cached_property
    def kind(self) -> str | None:
        """What the linkage would take it for, if it has values enough to tell people apart."""
        if self.distinct <= self._few or (self.is_numeric and not self._long_numbers()):
            return None
        return kind_of(self.text.head(_MOST_VALUES).rename(self.header))

    def _long_numbers(self) -> bool:
        values = self.values.dropna()
        return self.is_date or bool((values % 1 == 0).all() and values.median() >= 100)

    def _meaning_of_values(self) -> str | None:
        if self.kind in ("email", "address", "organisation"):
            return self.kind
        if self.kind == "phone":
            return None if heuristics.named_like_an_id(self.header) else self.kind
        ending = heuristics.ending_meaning(self.header)
        if ending and self.kind in _KINDS.get(ending, ()):
            return ending
        full = self.kind == "name" and self.words >= 1.5
        return (
            "name" if full and kind_of(self.text.head(_MOST_VALUES).rename("")) == "name" else None
        )

    @cached_property
    def codes(self) -> "pd.Series[str]":
        return heuristics.squeezed(self.values)

    @cached_property
    def endings(self) -> set[str]:
        """The last digits of its long numbers, which a phone number has in any form."""
        digits = self.text.head(_MOST_VALUES).str.replace(r"\D", "", regex=True)
        return set(digits[digits.str.len() >= 8].str[-8:])

    @cached_property
    def words(self) -> float:
        """The mean number of words in a cell."""
        text = cells.series(cells.written(self.values.dropna().head(1000)))
        return float(text.str.count(r"\S+").sum() / max(1, len(text)))

    @cached_property
    def distinct(self) -> int:
        return self.values.nunique()

    @cached_property
    def is_id(self) -> bool:
        """Whether it holds codes that name rows. Names and sentences are not codes."""
        if self.is_date or self.meaning in heuristics.PERSONAL:
            return False
        looks = heuristics.looks_like_an_id(self.header, self.values)
        return looks and (self.is_numeric or self._holds_codes())

    @cached_property
    def is_key(self) -> bool:
        """Whether it holds codes that may name people, who may have many rows each."""
        if self.is_id or self.is_date or self.meaning in heuristics.PERSONAL:
            return self.is_id
        many = self.distinct >= max(100, len(self.values) / 100)
        return many and (self._holds_codes() or (self.is_numeric and self._of_one_length()))

    def _of_one_length(self) -> bool:
        """Whole numbers of seven digits or more, nearly all of one length, are no amounts."""
        values = self.values[self.values >= 1e6]
        lengths = np.floor(np.log10(values[values % 1 == 0]))
        return bool(
            np.bincount(lengths.astype(int), minlength=1).max() > 0.85 * self.values.count()
        )

    def _holds_codes(self) -> bool:
        if (named := heuristics.named_like_an_id(self.header)) or self.is_numeric:
            return named
        return bool(self.values.dropna().head(1000).str.fullmatch(r"\S*\d\S*").mean() > 0.9)

    @property
    def is_numeric(self) -> bool:
        return cells.holds_numbers(self.values)

    @property
    def is_varied_text(self) -> bool:
        return self.distinct > self._few and not self.is_numeric

    @cached_property
    def _few(self) -> float:
        return min(_FEW_LEVELS, max(10, self.values.count() / 2))

    @cached_property
    def vocabulary(self) -> set[Any]:
        """The distinct values, or for varied text their words."""
        if self.is_key:
            return set(self.codes.dropna())
        values = self.values.dropna().drop_duplicates()
        if self.is_varied_text:
            return set(values.sort_values().head(_MOST_VALUES).str.findall(r"\w\w+").explode())
        return set(values)
