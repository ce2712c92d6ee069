"""Identifiers in one spelling, so that only real differences are left to compare."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Int64s

_LETTERS = {"æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ð": "d", "þ": "th", "ł": "l", "ħ": "h"} | {
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    "\N{ARABIC TATWEEL}": "",
    "\N{MODIFIER LETTER APOSTROPHE}": "",
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
}
_LAST_OPTIONAL_MARK = 0x06FF  # accents and Hebrew and Arabic points; later marks are vowels
_KATAKANA = range(0x30A1, 0x30F7)
_KATAKANA_TO_HIRAGANA = -0x60
_WHOLE_FLOAT = re.compile(r"\s*(\d+)\.0\s*")


class _Folding(dict[int, str]):
    """A table for ``str.translate`` that fills itself in. What is no letter or digit is a gap."""

    def __missing__(self, point: int) -> str:
        char = chr(point)
        category = unicodedata.category(char)
        if char in _LETTERS:
            folded = _LETTERS[char]
        elif category == "Nd":
            folded = str(unicodedata.digit(char))
        elif category[0] == "M":
            folded = "" if point <= _LAST_OPTIONAL_MARK else char
        elif point in _KATAKANA:
            folded = chr(point + _KATAKANA_TO_HIRAGANA)
        else:
            folded = char if category[0] in "LN" else " "
        self[point] = folded
        return folded


_FOLDING = _Folding()


def words(value: str) -> list[str]:
    """The runs of letters and digits, in lower case, without accents, digits in ASCII."""
    return unicodedata.normalize("NFKD", value).casefold().translate(_FOLDING).split()


def text(value: str) -> str:
    """``O'Brien-Núñez`` and ``OBRIEN NUNEZ`` both become ``obriennunez``."""
    return value.lower() if value.isascii() and value.isalnum() else "".join(words(value))


def phrase(value: str) -> str:
    """As ``text``, but with a space where the value has any: ``F3H-982 Cable`` is two words."""
    return " ".join(filter(None, map(text, value.split())))


def code(value: str) -> str:
    """As ``text``, less what a spreadsheet drops or adds: leading zeros, and a final ``.0``."""
    whole = _WHOLE_FLOAT.fullmatch(value) if "." in value else None
    folded = text(whole[1] if whole else value)
    return folded.lstrip("0") or folded[:1]


@dataclass(frozen=True)
class CleanCells:
    """A column as its distinct values: row ``i`` holds ``values[index[i]]``. A blank is ``""``."""

    values: list[str]
    index: Int64s

    @classmethod
    def of(cls, column: "pd.Series[str]") -> Self:
        index, values = pd.factorize(column.fillna(""))
        return cls(values.tolist(), index.astype(np.int64, copy=False))

    def respelled(self, values: list[str]) -> Self:
        """The column with each of its values replaced. Those that become equal are merged."""
        index, distinct = pd.factorize(np.array(values, dtype=object))
        return type(self)(distinct.tolist(), index[self.index])

    def without(self, values: Bools) -> Self:
        """The column with the marked ones of its values blank."""
        if not values.any():
            return self
        return self.respelled(np.where(values, "", np.array(self.values, object)).tolist())

    def take(self, rows: Int64s) -> Self:
        """The column of these rows. Row -1 is a blank."""
        index, used = pd.factorize(np.where(rows < 0, len(self.values), self.index[rows]))
        values = np.array([*self.values, ""], object)[used].tolist()
        taken = type(self)(values, index.astype(np.int64, copy=False))
        return taken.respelled(values) if values.count("") > 1 else taken

    @property
    def filled(self) -> Bools:
        """Which rows are not blank."""
        blank = self.values.index("") if "" in self.values else -1
        return np.asarray(self.index != blank)

    @property
    def counts(self) -> Int64s:
        return np.bincount(self.index, minlength=len(self.values))

    @property
    def lengths(self) -> Int64s:
        return np.fromiter(map(len, self.values), np.int64, len(self.values))


def combinations(numbers: Sequence[Int64s]) -> Int64s:
    """For columns of numbers from 0 up: a number for each row, equal where all of them are."""
    combined = np.zeros(len(numbers[0]), np.int64)
    for column in numbers:
        combined = pd.factorize(combined * (column.max(initial=0) + 1) + column)[0]
    return combined.astype(np.int64, copy=False)
