"""What an identifier column holds: its kind, and the placeholders among its values.

The values decide, and the header is a hint. No feature or label is read.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.linkage import dates, spelling
from fedvrl.linkage.identifiers import FORMAT, CleanCells, Format, Kind, combinations
from fedvrl.tables.parsing import normalise
from fedvrl.tables.parsing.cells import matches

_SAMPLE = 1000
_SMALL_SAMPLE = 200
_NAME = re.compile(r"name|n[oa]a?m|apellido|given|first|last|family|maiden|имя|фамил|姓|名")
_PLACE = re.compile(r"street|city|town|place|county|countr|state|suburb|addr|area|region|compan")
_DATE = re.compile(r"(?<!candi)(?<!man)date|dob|birth|born|geb|naiss|naci|nasc|fecha|datum|дата|日")
_PHONE = re.compile(r"phone|mobil|^tel|^cell|msisdn|handy|celular|movil|телефон|電話|电话")
_DIALLED = re.compile(r"[\d\W]{7}")
_ORGANISATION = re.compile(r"compan|organi[sz]ation|employer|business|firm|supplier|vendor")
_ADDRESS = re.compile(r"addr|adres|street|strasse|direccion")

NEVER_REAL = re.compile(
    r"(unknown|unk|not ?(known|given|provided|available|applicable|stated|supplied)|missing|none"
    r"|no ?(e?mail|name|phone|address)|noreply|redacted|withheld|refused|anonymous|dummy|tbc|tbd"
    r"|unbekannt|inconnue?|desconocid[oa]|onbekend|sconosciuto|x{3,})(@.*)?"
    r"|0{8,}|1{8,}|2{8,}|3{8,}|4{8,}|5{8,}|6{8,}|7{8,}|8{8,}|9{8,}"
    r"|123456789[0]?|987654321[0]?|99991231"
    # MD5, SHA-1 and SHA-256 of nothing
    r"|(d41d8cd98f00b204|da39a3ee5e6b4b0d|e3b0c44298fc1c14)[0-9a-f]+"
)
_SELDOM_REAL = re.compile(
    r"0|(.)\1{2,}|1234(5(6(78?)?)?)?|test(@.*)?|(0001|1753|1800|1900|1901|1970)0101|1899123[01]"
)
_LEAST_VALUES = 20
LEAST_PEOPLE = 10
_FAR_ABOVE = 4
_REPEATS_ARE_USUAL = 0.2
_LARGE_CUSTOMER = 10
"""Where many people have several rows, one may well have far more than the others."""

_SERIAL_DIGITS = 7
_FEW = 3
"""One or two of a placeholder's neighbours may be placeholders too, as 999998 is beside 999999."""


def collision_entropy(counts: Integers) -> float:
    """-log2 of the chance that two rows agree, from how many rows have each value."""
    sizes = counts.astype(float)
    return float(np.log2(max(1, sizes.sum()) ** 2 / (1 + np.sum(sizes * (sizes - 1)))))


@dataclass(frozen=True)
class ColumnSample:
    """Some of a column's distinct ``values``, chosen without regard to the order of its rows."""

    header: str
    values: tuple[str, ...]
    information: int

    @classmethod
    def of(cls, column: "pd.Series[str]", cells: CleanCells | None = None) -> "ColumnSample":
        """The column's ``cells`` may be at hand."""
        cells = cells or CleanCells.of(column)
        filled = (distinct := np.array(cells.values, object)) != ""
        spread = np.argsort(pd.util.hash_array(distinct[filled], categorize=False))
        values = tuple(filter(normalise.text, distinct[filled][spread[:_SAMPLE]].tolist()))
        information = round(collision_entropy(cells.counts[filled]))
        return cls(normalise.text(str(column.name)), values, information)

    @cached_property
    def as_dates(self) -> dict[dates.Order, list[dates.DateParts | None]]:
        return dates.likely_readings(self.values)

    @cached_property
    def days(self) -> list[dates.DateParts]:
        """The values that read as dates."""
        read = next(iter(self.as_dates.values()))
        return [parts for parts in read if parts and parts.plausible]

    def share(self, test: Callable[[str], object]) -> float:
        return float(np.mean([bool(test(value)) for value in self.values[:_SMALL_SAMPLE]]))


def is_named_a_date(header: str) -> bool:
    return bool(_DATE.search(normalise.text(header)))


def kind_of(column: "pd.Series[str]") -> Kind | None:
    """None for a column of blanks."""
    sample = ColumnSample.of(column)
    return kind_of_sample(sample) if sample.values else None


def kind_of_sample(sample: ColumnSample) -> Kind:
    if sample.share(spelling.is_email) > 0.5:
        return "email"
    plain = "code" if sample.share(spelling.SCIENTIFIC.fullmatch) > 0.1 else plain_kind(sample)
    if plain == "date":
        return plain
    hinted = _PHONE.search(sample.header) and sample.share(_DIALLED.match) > 0.7
    if plain == "code" and (hinted or spelling.look_like_phones(sample.values)):
        return "phone"
    if sample.share(lambda value: len(value.split()) > 1) < 0.3:
        return "code" if sample.share(_is_token) > 0.5 else plain
    if sample.share(spelling.has_legal_form) > (0 if _ORGANISATION.search(sample.header) else 0.3):
        return "organisation"
    numbered = sample.share(re.compile(r"\d").search) > 0.5
    if sample.share(spelling.names_a_street) > (0.25 if numbered else 0.6) or (
        numbered and _ADDRESS.search(sample.header) and sample.share(_has_a_word) > 0.5
    ):
        return "address"
    if plain == "code":
        return "text" if sample.share(_has_a_word) > 0.5 else plain
    is_name = sample.information >= 8 and _are_full_names(sample.values)
    return "name" if is_name and not _PLACE.search(sample.header) else plain


def plain_kind(sample: ColumnSample) -> Kind:
    """A date, a code, a name or text, before the finer kinds are tried."""
    values = sample.values
    # Serial numbers can pass for dates, so without a hint they need a century and many years.
    years = {parts.year for parts in sample.days if "1800" <= parts.year <= "2099"}
    spelled_out = not any(value.isdigit() for value in values)
    evident = len(sample.days) > 0.6 * len(values) and (spelled_out or len(years) > 3)
    if evident or (len(sample.days) > 0.15 * len(values) and _DATE.search(sample.header)):
        return "date"
    split = [normalise.words(value) for value in values]
    letters = "".join(word for words in split for word in words)
    digits = sum(map(str.isdigit, letters)) / len(letters)
    if digits > 0.3:
        return "code"
    single_words = np.mean([len(words) for words in split]) < 1.3 and sample.information >= 5
    is_name = digits < 0.05 and (_NAME.search(sample.header) or single_words)
    return "name" if is_name and not _PLACE.search(sample.header) else "text"


def _is_token(value: str) -> bool:
    """Digits among letters, or capitals where no name has them."""
    return bool(re.search(r"\d|[a-z][A-Z]{2}|[A-Z]{2}[a-z]|^[a-z]+[A-Z]", value))


def _has_a_word(value: str) -> bool:
    return any(word.isalpha() and len(word) > 3 for word in value.split())


def _are_full_names(values: Sequence[str]) -> bool:
    """Two or three words of letters. Unlike places and firms, people have no word in common."""
    split = [normalise.phrase(value).split() for value in values]
    short = np.mean([2 <= len(words) <= 3 and "".join(words).isalpha() for words in split])
    commonest = pd.Series([word for words in split for word in words]).value_counts().iloc[0]
    return bool(short > 0.8 and commonest <= 2 + 0.08 * len(values))


@dataclass(frozen=True)
class SuspectValues:
    """Marks on the values of one column.

    A ``placeholder`` is no value at all. One that is ``common`` may be real, as a city or Nguyen
    is, so it is encoded as the other parties encode it; but it tells nobody apart.
    """

    placeholder: Bools
    common: Bools


@dataclass(frozen=True)
class Suspects:
    """The values that were marked in a sample of a column, by which its batches are marked."""

    placeholders: frozenset[str]
    common: frozenset[str]

    @classmethod
    def of(cls, cells: CleanCells, found: SuspectValues) -> Self:
        marked = found.placeholder, found.common
        return cls(*(frozenset(cells.values[at] for at in np.flatnonzero(m)) for m in marked))

    def among(self, cells: CleanCells) -> SuspectValues:
        placeholder, common = (
            np.fromiter(map(known.__contains__, cells.values), bool, len(cells.values))
            if known
            else np.zeros(len(cells.values), bool)
            for known in (self.placeholders, self.common)
        )
        placeholder |= listed_placeholders(cells).placeholder
        return SuspectValues(placeholder, common & ~placeholder)


def find_placeholders(
    columns: Sequence[CleanCells],
    kinds: Sequence[Kind],
    people: Int64s | None,
    format: Format = FORMAT,
) -> list[SuspectValues]:
    """Find the values that stand for "unknown" by how they behave: one value on many people.

    A list knows only some of them, and none that was hashed. So a column's counts are compared with
    its own tail, which tells the commonest surname, or the customer with the most loans, from a
    value that no such tail would produce. Unless ``people`` says who is who, rows are different
    people if they differ anywhere.
    """
    alike = combinations([cells.index for cells in columns])
    # The same identifiers throughout are one person's, unless nobody else has so many rows.
    repeats = people_with(alike, np.arange(len(alike)) if people is None else people)
    filled = np.sum([cells.filled for cells in columns], axis=0)
    repeats[alike[filled < min(2, len(columns))]] = 0
    nobody = (repeats > most_rows(np.bincount(repeats)))[alike]
    found = []
    for cells, kind in zip(columns, kinds, strict=True):
        real = cells.lengths > 0
        counts = people_with(cells.index, alike if people is None else people, len(real)) * real
        common = counts > most_expected(np.bincount(counts))
        personal = kind in ("date", "phone", "email") or (
            kind == "code" and 2 ** round(collision_entropy(counts[~common])) >= counts.sum()
        )
        rows = cells.counts
        placeholder = (common & personal) | (2 * np.bincount(cells.index, nobody, len(real)) > rows)
        placeholder |= listed_placeholders(cells).placeholder
        if "0" in cells.values and np.median(cells.lengths) > _SERIAL_DIGITS:
            placeholder[cells.values.index("0")] = True  # a code of zeros, once they are dropped
        seen = rows if len(columns) == 1 and people is None else counts
        for place in np.flatnonzero(seen > max(2, 2 * np.median(seen[real]) if real.any() else 0)):
            if _SELDOM_REAL.fullmatch(cells.values[place]):
                usual = _reached_nearby(cells, int(place), seen) if personal and format > 2 else 0
                placeholder[place] |= personal and seen[place] > 2 * usual
                placeholder[place] |= seen[place] > most_expected(np.bincount(seen), 1)
        found.append(SuspectValues(placeholder & real, common & ~placeholder))
    return found


def _reached_nearby(cells: CleanCells, place: int, counts: Int64s) -> int:
    """The count that a few of the values reach which differ from one in its last two characters.

    Chance gives a real value there about as much. Many are born on each day of January 1970, and
    nobody in January 1900; the column's median, which typos pull down, shows neither.
    """
    stem, width = cells.values[place][:-2], len(cells.values[place])
    nearby = [at for at, v in enumerate(cells.values) if v.startswith(stem) and len(v) == width]
    others = sorted(counts[at] for at in nearby if at != place)
    return int(others[-_FEW]) if len(others) >= _FEW else 0


def listed_placeholders(cells: CleanCells) -> SuspectValues:
    """Those that a value shows by itself."""
    if len(cells.values) > _SAMPLE:  # Arrow matches far faster, once it has compiled the pattern
        found = matches(pa.array(cells.values, pa.string()), rf"(?i)^(?:{NEVER_REAL.pattern})$")
    else:
        found = np.fromiter(map(NEVER_REAL.fullmatch, map(str.lower, cells.values)), bool)
    return SuspectValues(found, np.zeros_like(found))


def people_with(values: Int64s, people: Int64s, size: int = 0) -> Int64s:
    """How many people have each value."""
    if np.bincount(people).max(initial=0) > 1:
        pairs = combinations([values, people])
        once = np.zeros(pairs.max() + 1, np.int64)
        once[pairs] = values
        values = once
    return np.bincount(values, minlength=size)


def most_rows(tally: Int64s) -> float:
    """That one person may have. ``tally[n]`` is the number of different records with n rows."""
    usual = tally[2:].sum() > _REPEATS_ARE_USUAL * tally[1:].sum()
    return most_expected(tally, _LARGE_CUSTOMER if usual else _FAR_ABOVE)


def most_expected(tally: Int64s, times: float = _FAR_ABOVE) -> float:
    """``times`` the count of the commonest value, if the counts went on by Zipf's law.

    ``tally[n]`` values have the count n. The law is fitted to two ranks below any placeholders.
    """
    if (values := int(tally[1:].sum())) < _LEAST_VALUES:
        return np.inf
    high = max(5, values // 100)
    low = min(10 * high, values // 2)
    at_high, at_low = len(tally) - 1 - np.searchsorted(tally[::-1].cumsum(), [high, low], "right")
    slope = np.log(at_high / at_low) / np.log(low / high)
    return max(LEAST_PEOPLE - 1, times * float(at_high * high**slope))
