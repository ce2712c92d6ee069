"""Signs that a column is not an ordinary feature: it names rows or people, or tells the label."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedvrl.arrays import Floats, Integers
from fedvrl.evaluation.metrics import auc
from fedvrl.features.binning import choose_cuts
from fedvrl.linkage import normalise
from fedvrl.study.values import TaskName
from fedvrl.tables.parsing import cells

LEAK_AUC = 0.98
UNRELATED = 0.2
"""Two columns whose ``agreement`` is under this are not the same fact."""
_ENOUGH_ROWS = 20
_MOST_CLASSES = 5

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


def meaning(header: str) -> str | None:
    """What a header commonly stands for, under the name that studies give it."""
    letters = normalise.text("".join(_SHORT.get(word, word) for word in words(header)))
    found = (k for k, p in _MEANINGS.items() if re.fullmatch(f"{_OWNER}({p})(code)?", letters))
    return next(found, None)


def ending_meaning(header: str) -> str | None:
    """What the last words of a header stand for, as in ``subscriber_last_name``."""
    parts = words(header)
    return next(filter(None, (meaning(" ".join(parts[at:])) for at in range(1, len(parts)))), None)


def words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def named_like_an_id(header: str) -> bool:
    parts = words(header) or [""]
    ending = re.search(f"{_ID_ENDINGS}$", "".join(parts))
    return parts[-1] in _ID_WORDS or parts[0] == "id" or bool(ending)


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


def leak(column: "pd.Series[Any]", labels: Any, task: TaskName) -> tuple[float, bool]:
    """The AUC of this column alone, and whether one value marks much of the rarer class only.

    A number is cut at its quartiles, and each class is set against the rest; the AUC is the mean.
    """
    if task == "binary":
        return _leak(column, labels)
    if task == "regression":
        sides = (
            [labels > cut for cut in np.quantile(labels, [0.25, 0.5, 0.75])] if len(labels) else []
        )
    else:
        sides = [
            labels == label for label in pd.Series(labels).value_counts().index[:_MOST_CLASSES]
        ]
    sides = [side for side in sides if min(side.sum(), (~side).sum()) >= _ENOUGH_ROWS]
    return float(np.mean([_leak(column, 2 * side - 1)[0] for side in sides] or 0.5)), False


def _leak(column: "pd.Series[Any]", labels: Integers) -> tuple[float, bool]:
    """Each half of the rows is scored with the other half's label rates by level or bin, so that
    many levels do not pass for a leak.
    """
    positive = labels > 0
    if min(positive.sum(), (~positive).sum()) < _ENOUGH_ROWS:
        return 0.5, False
    best = 0.5
    if cells.holds_numbers(column):
        values = column.to_numpy()
        known = ~np.isnan(values)
        if not known.any():
            return 0.5, False
        best += abs(auc(labels, np.where(known, values, np.nanmedian(values))) - 0.5)
        cuts = choose_cuts(values[known], 5, bins=24)
        codes = np.where(known, np.searchsorted(cuts, values), len(cuts) + 1)
    else:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
    half = np.random.default_rng(0).random(len(codes)) < 0.5
    scores = np.where(half, _rates(codes, positive, ~half), _rates(codes, positive, half))
    rare = positive if positive.mean() < 0.5 else ~positive
    sizes, hits = np.bincount(codes), np.bincount(codes, rare)
    marked = hits[(hits == sizes) & (sizes >= 5)].sum()
    return max(best, auc(labels, scores)), bool(marked >= max(50, 0.6 * rare.sum()))


def _rates(codes: Integers, positive: Any, rows: Any) -> Floats:
    size = codes.max() + 1
    hits = np.bincount(codes[rows], positive[rows], size) + positive.mean()
    rates: Floats = (hits / (np.bincount(codes[rows], minlength=size) + 1))[codes]
    return rates


def squeezed(column: "pd.Series[Any]") -> "pd.Series[str]":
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
    ours, theirs = (squeezed(side).str[:8] for side in (a, b))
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
