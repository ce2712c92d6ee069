"""Values that stand for "unknown", found by how they behave: one value on many people.

A list knows only some of them, and none that was hashed. So a column's counts are compared with
its own tail, which tells the commonest surname, or the customer with the most loans, from a value
that no such tail would produce. Only identifiers are read, never a feature or the label.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.identifiers import CleanCells, Kind, combinations
from fedvrl.linkage.kinds import information

_NEVER_REAL = re.compile(
    r"(unknown|unk|not ?(known|given|provided|available|applicable|stated|supplied)|missing|none"
    r"|no ?(e?mail|name|phone|address)|noreply|redacted|withheld|refused|anonymous|dummy|tbc|tbd"
    r"|unbekannt|inconnue?|desconocid[oa]|onbekend|sconosciuto|x{3,})(@.*)?"
    r"|(\d)\5{7,}|123456789[0]?|987654321[0]?|99991231"
    # MD5, SHA-1 and SHA-256 of nothing
    r"|(d41d8cd98f00b204|da39a3ee5e6b4b0d|e3b0c44298fc1c14)[0-9a-f]+"
)
_SELDOM_REAL = re.compile(
    r"0|(.)\1{2,}|1234(5(6(78?)?)?)?|test(@.*)?|(0001|1753|1800|1900|1901|1970)0101|1899123[01]"
)
_LEAST_VALUES = 20
_LEAST_PEOPLE = 10
_FAR_ABOVE = 4
_REPEATS_ARE_USUAL = 0.2
_LARGE_CUSTOMER = 10
"""Where many people have several rows, one may well have far more than the others."""

_SERIAL_DIGITS = 7


@dataclass(frozen=True)
class Suspects:
    """Marks on the values of one column.

    A ``placeholder`` is no value at all. One that is ``common`` may be real, as a city or Nguyen
    is, so it is encoded as the other parties encode it; but it tells nobody apart.
    """

    placeholder: Bools
    common: Bools


def find(
    columns: Sequence[CleanCells], kinds: Sequence[Kind], people: Int64s | None
) -> list[Suspects]:
    """Unless ``people`` says who is who, rows are different people if they differ anywhere."""
    alike = combinations([cells.index for cells in columns])
    # The same identifiers throughout are one person's, unless nobody else has so many rows.
    repeats = people_with(alike, np.arange(len(alike)) if people is None else people)
    filled = np.sum([cells.filled for cells in columns], axis=0)
    repeats[alike[filled < min(2, len(columns))]] = 0
    usual = np.sum(repeats > 1) > _REPEATS_ARE_USUAL * np.sum(repeats > 0)
    nobody = (repeats > _most_expected(repeats, _LARGE_CUSTOMER if usual else _FAR_ABOVE))[alike]
    found = []
    for cells, kind in zip(columns, kinds, strict=True):
        real = cells.lengths > 0
        counts = people_with(cells.index, alike if people is None else people, len(real)) * real
        common = counts > _most_expected(counts, _FAR_ABOVE)
        personal = kind in ("date", "phone", "email") or (
            kind == "code" and 2 ** information(counts[~common]) >= counts.sum()
        )
        rows = cells.counts
        placeholder = (common & personal) | (2 * np.bincount(cells.index, nobody, len(real)) > rows)
        placeholder |= np.fromiter(map(_NEVER_REAL.fullmatch, map(str.lower, cells.values)), bool)
        if "0" in cells.values and np.median(cells.lengths) > _SERIAL_DIGITS:
            placeholder[cells.values.index("0")] = True  # a code of zeros, once they are dropped
        seen = rows if len(columns) == 1 and people is None else counts
        for place in np.flatnonzero(seen > max(2, 2 * np.median(seen[real]) if real.any() else 0)):
            if _SELDOM_REAL.fullmatch(cells.values[place]):
                placeholder[place] |= personal or seen[place] > _most_expected(seen, 1)
        found.append(Suspects(placeholder & real, common & ~placeholder))
    return found


def people_with(values: Int64s, people: Int64s, size: int = 0) -> Int64s:
    """How many people have each value."""
    if np.bincount(people).max(initial=0) > 1:
        pairs = combinations([values, people])
        once = np.zeros(pairs.max() + 1, np.int64)
        once[pairs] = values
        values = once
    return np.bincount(values, minlength=size)


def _most_expected(counts: Int64s, times: float) -> float:
    """``times`` the count of the commonest value, if the counts went on by Zipf's law.

    The law is fitted to two ranks that lie below any placeholders.
    """
    ranked = np.sort(counts[counts > 0])[::-1]
    if len(ranked) < _LEAST_VALUES:
        return np.inf
    high = max(5, len(ranked) // 100)
    low = min(10 * high, len(ranked) // 2)
    slope = np.log(ranked[high] / ranked[low]) / np.log(low / high)
    return max(_LEAST_PEOPLE - 1, times * float(ranked[high] * high**slope))
