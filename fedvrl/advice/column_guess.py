"""What a column seems to be, judged by its header and its values; and how alike two are."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedvrl.linkage.kinds import kind_of
from fedvrl.tables.parsing import cells, normalise

UNRELATED = 0.2
"""Two columns whose ``agreement`` is under this are not the same fact."""
_ENOUGH_ROWS = 20

_MEANINGS = {
    "given_name": r"(given|first|fore|christian|f)names?|first|vorname|prenom|nombre|voornaam",
    "surname": r"(sur|last|family|l)name|last|(nach|familien)name|nom(defamille)?|apellidos?"
    r"|achternaam|cognome|sobrenome",
    "middle_name": r"middle(names?|initial)",
    "name": r"(full|legal)?name|naam|nome|nomcomplet|nombrecompleto",
    "date_of_birth": r"dob|(dateof)?birth(date|day|dt)?|born|geb(urts|oorte)?dat(um)?"
    r"|datedenaissance|fecha(de)?nacimiento|data(di|de)?nasc(ita|imento)",
    "postcode": r"(post|postal|zip|pin)code|zip|plz|postleitzahl|cod(e|igo)postal",
    "address": r"(street|home|postal)?addr(ess)?(line)?1?|street|strasse|adress?e?|anschrift"
    r"|direccion|indirizzo",
    "email": r"e?mail(add?r(esse?)?)?|courriel|correo(electronico)?",
    "phone": r"(tele|mobile|cell)?phone(no|number)?|mobile(no|number)?|tel"
    r"|telefon[eo]?|telefoo?nnummer|telefoon",
    "national_id": r"ssn|nino|(socsec|socialsecurity|passport)(id|no|number)?|nationalid",
    "sex": r"sex[eo]?|gender|geschlecht|genero|geslacht|sesso",
    "age": r"age(years|inyears)?|alter|edad|idade|leeftijd",
    "city": r"city|town|suburb|(wohn)?ort|ville|ciudad|woonplaats",
}
PERSONAL = frozenset({*_MEANINGS, "organisation"}) - {"sex", "age", "city"}
_OWNER = (
    r"(customer|cust|client|patient|pat|pt|member|mbr|policyholder|holder|applicant|person|user"
    r"|employee|emp|student)?"
)
_SHORT = {"nm": "name", "dt": "date", "cd": "code", "nbr": "number", "num": "number"}
_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "no", "nr", "ref", "index", "entity", "fips"}
_ID_ENDINGS = r"(row|record|account|customer|client|patient|member|policy|case|code)(id|number|num)"
_NO_DECISION = (
    r"\b(since|joined|clos\w*|end\w*|expir\w*|matur\w*|due|default\w*|churn\w*|cancel\w*|outcome"
    r"|paid|last|updated?|modified|export\w*|extract\w*|discharg\w*|death|died)\b"
)

_MOST_VALUES = 20_000
_FEW_LEVELS = 60
KINDS_OF = {
    "given_name": ("name",),
    "surname": ("name",),
    "date_of_birth": ("date",),
    "postcode": ("code", "text"),
    "national_id": ("code",),
}
"""What a column must hold for the ending of its header to be believed."""


def header_meaning(header: str) -> str | None:
    """What a header commonly stands for, under the name that studies give it."""
    letters = normalise.text("".join(_SHORT.get(word, word) for word in header_words(header)))
    found = (k for k, p in _MEANINGS.items() if re.fullmatch(f"{_OWNER}({p})(code)?", letters))
    return next(found, None)


def ending_meaning(header: str) -> str | None:
    """What the last words of a header stand for, as in ``subscriber_last_name``."""
    parts = header_words(header)
    return next(
        filter(None, (header_meaning(" ".join(parts[at:])) for at in range(1, len(parts)))), None
    )


def header_words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def named_like_an_id(header: str) -> bool:
    parts = header_words(header) or [""]
    ending = re.search(f"{_ID_ENDINGS}$", "".join(parts))
    return parts[-1] in _ID_WORDS or parts[0] == "id" or bool(ending)


def says_no_decision(header: str) -> bool:
    """Whether a date is named as one of the outcome's, of the export's, or of long before."""
    return bool(re.search(_NO_DECISION, " ".join(header_words(header))))


def uniqueness(column: "pd.Series[Any]") -> float:
    """Distinct values for each cell that is not missing."""
    return column.nunique() / max(1, column.count())


def looks_like_an_id(header: str, column: "pd.Series[Any]") -> bool:
    """Whether a typed column names rows: nearly all different, and text, a serial or so called."""
    if column.count() < _ENOUGH_ROWS:
        return named_like_an_id(header) and uniqueness(column) == 1
    if not cells.holds_numbers(column):
        return uniqueness(column) > (0.5 if named_like_an_id(header) else 0.9)
    values = column.dropna().to_numpy()
    if (values % 1 != 0).any():
        return False
    if named_like_an_id(header):
        return uniqueness(column) > 0.5
    if uniqueness(column) < 0.99:
        return False
    # A measurement with so few possible values would repeat some by chance.
    return bool(np.ptp(values) < len(values) ** 2 / 50 and uniqueness(column) == 1) or bool(
        (np.diff(values) > 0).all()
    )


def bare_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """A typed column as text, without the marks and leading zeros that two copies may differ in."""
    text = cells.written(column)
    if not cells.holds_numbers(column):
        text = pc.replace_substring_regex(text, r"^[0\pZ\pP]+|[\pZ\pP]", "")
    return cells.series(text)


def agreement(a: "pd.Series[Any]", b: "pd.Series[Any]") -> float:
    """How far two typed columns agree row by row: 1 if always, 0 by chance, NaN if unknown.

    Cohen's kappa, where text need only begin alike. For numbers, the cube of their rank
    correlation if that is higher: ages taken a year apart are the same fact.
    """
    a, b = a.reset_index(drop=True), b.reset_index(drop=True)
    known = a.notna() & b.notna()
    a, b = a[known], b[known]
    if len(a) < _ENOUGH_ROWS or min(a.nunique(), b.nunique()) < 2:
        return np.nan
    ours, theirs = (bare_text(side).str[:8] for side in (a, b))
    chance = ours.value_counts(normalize=True).mul(theirs.value_counts(normalize=True)).sum()
    kappa = float(((ours == theirs).mean() - chance) / (1 - chance)) if chance < 1 else np.nan
    if cells.holds_numbers(a) and cells.holds_numbers(b):
        return float(np.fmax(kappa, a.rank().corr(b.rank()) ** 3))
    return kappa


def distance(a: "pd.Series[Any]", b: "pd.Series[Any]") -> float:
    """From 0 to 1, how differently two typed columns are distributed, missing cells aside.

    Kolmogorov-Smirnov for numbers and total variation for categories; 1 for one of each.
    """
    a, b = a.dropna(), b.dropna()
    if cells.holds_numbers(a) != cells.holds_numbers(b) or a.empty or b.empty:
        return 1.0
    gap = a.value_counts(normalize=True).sub(b.value_counts(normalize=True), fill_value=0)
    if cells.holds_numbers(a):
        return float(gap.sort_index().cumsum().abs().max())
    return float(gap.abs().sum() / 2)


@dataclass(eq=False)
class ColumnGuess:
    """One column of one file, typed, with guesses at what it holds.

    With ``parts``, it is the columns of those headers joined into a full name.
    """

    header: str
    values: "pd.Series[Any]"
    text: "pd.Series[str]"
    is_date: bool = False
    parts: tuple[str, ...] = ()

    @cached_property
    def meaning(self) -> str | None:
        """By its header if that is a usual one, and else by its values."""
        named = header_meaning(self.header)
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
            return None if named_like_an_id(self.header) else self.kind
        ending = ending_meaning(self.header)
        if ending and self.kind in KINDS_OF.get(ending, ()):
            return ending
        full = self.kind == "name" and self.words >= 1.5
        return (
            "name" if full and kind_of(self.text.head(_MOST_VALUES).rename("")) == "name" else None
        )

    @cached_property
    def codes(self) -> "pd.Series[str]":
        return bare_text(self.values)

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
        if self.is_date or self.meaning in PERSONAL:
            return False
        looks = looks_like_an_id(self.header, self.values)
        return looks and (self.is_numeric or self._holds_codes())

    @cached_property
    def is_key(self) -> bool:
        """Whether it holds codes that may name people, who may have many rows each."""
        if self.is_id or self.is_date or self.meaning in PERSONAL:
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
        if (named := named_like_an_id(self.header)) or self.is_numeric:
            return named
        return bool(self.values.dropna().head(1000).str.fullmatch(r"\S*\d\S*").mean() > 0.9)

    def joined_with(self, surname: "ColumnGuess") -> "ColumnGuess":
        values = cells.series(cells.joined(cells.written(c.values) for c in (self, surname)))
        return ColumnGuess("name", values, values, parts=(self.header, surname.header))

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
