"""Which kind of identifier a column holds. Its values decide, and its header is a hint."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fedvrl.arrays import Integers
from fedvrl.linkage import codes, dates, phrases
from fedvrl.linkage.identifiers import Kind
from fedvrl.tables.parsing import normalise

_SAMPLE = 1000
_GLANCE = 200
_NAME = re.compile(r"name|n[oa]a?m|apellido|given|first|last|family|maiden|имя|фамил|姓|名")
_PLACE = re.compile(r"street|city|town|place|county|countr|state|suburb|addr|area|region|compan")
_DATE = re.compile(r"(?<!candi)(?<!man)date|dob|birth|born|geb|naiss|naci|nasc|fecha|datum|дата|日")
_PHONE = re.compile(r"phone|mobil|^tel|^cell|msisdn|handy|celular|movil|телефон|電話|电话")
_DIALLED = re.compile(r"[\d\W]{7}")
_ORGANISATION = re.compile(r"compan|organi[sz]ation|employer|business|firm|supplier|vendor")
_ADDRESS = re.compile(r"addr|adres|street|strasse|direccion")


def information(counts: Integers) -> int:
    """-log2 of the chance that two rows agree, from how many rows have each value."""
    sizes = counts.astype(float)
    return round(float(np.log2(max(1, sizes.sum()) ** 2 / (1 + sizes @ (sizes - 1)))))


@dataclass(frozen=True)
class ColumnSample:
    """Some of a column's distinct ``values``, chosen without regard to the order of its rows."""

    header: str
    values: tuple[str, ...]
    information: int

    @classmethod
    def of(cls, column: "pd.Series[str]") -> "ColumnSample":
        counts = column[column != ""].value_counts(sort=False)
        spread = np.argsort(pd.util.hash_array(counts.index.to_numpy(object), categorize=False))
        values = tuple(filter(normalise.text, counts.index[spread[:_SAMPLE]].tolist()))
        return cls(
            normalise.text(str(column.name)), values, information(np.asarray(counts, np.int64))
        )

    @cached_property
    def as_dates(self) -> dict[dates.Order, list[dates.DateParts | None]]:
        return dates.likely_readings(self.values)

    @cached_property
    def days(self) -> list[dates.DateParts]:
        """The values that read as dates."""
        read = next(iter(self.as_dates.values()))
        return [parts for parts in read if parts and parts.plausible]

    def share(self, test: Callable[[str], object]) -> float:
        return float(np.mean([bool(test(value)) for value in self.values[:_GLANCE]]))


def kind_of(column: "pd.Series[str]") -> Kind | None:
    """None for a column of blanks."""
    sample = ColumnSample.of(column.fillna(""))
    return kind_of_sample(sample) if sample.values else None


def kind_of_sample(sample: ColumnSample) -> Kind:
    if sample.share(phrases.is_email) > 0.5:
        return "email"
    plain = "code" if sample.share(codes.SCIENTIFIC.fullmatch) > 0.1 else plain_kind(sample)
    if plain == "date":
        return plain
    hinted = _PHONE.search(sample.header) and sample.share(_DIALLED.match) > 0.7
    if plain == "code" and (hinted or codes.look_like_phones(sample.values)):
        return "phone"
    if sample.share(lambda value: len(value.split()) > 1) < 0.3:
        return "code" if sample.share(_is_token) > 0.5 else plain
    if sample.share(phrases.has_legal_form) > (0 if _ORGANISATION.search(sample.header) else 0.3):
        return "organisation"
    numbered = sample.share(re.compile(r"\d").search) > 0.5
    if sample.share(phrases.names_a_street) > (0.25 if numbered else 0.6) or (
        numbered and _ADDRESS.search(sample.header) and sample.share(_has_a_word) > 0.5
    ):
        return "address"
    if plain == "code":
        return "text" if sample.share(_has_a_word) > 0.5 else plain
    is_name = sample.information >= 8 and _are_full_names(sample.values)
    return "name" if is_name and not _PLACE.search(sample.header) else plain


def plain_kind(sample: ColumnSample) -> Kind:
    """A date, a code, a name or text: the kinds of format 1."""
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
