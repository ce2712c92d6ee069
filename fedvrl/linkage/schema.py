"""From column names to an agreed encoding, with no schema from the user and no value sent."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np
import pandas as pd

from fedvrl.linkage import dates, normalise
from fedvrl.linkage.encodings import BITS
from fedvrl.linkage.normalise import CleanCells
from fedvrl.linkage.settings import Identifier, Kind, Profile, Script

FILL = 0.4
"""Positions set for a complete row, as a share of the filter's length."""

_SAMPLE = 1000
_ENOUGH_INFORMATION = 8
_PERSONAL_SHARE = 0.5
_NAME = re.compile(r"name|n[oa]a?m|apellido|given|first|last|family|maiden|имя|фамил|姓|名")
_PLACE = re.compile(r"street|city|town|place|county|countr|state|suburb|addr|area|region|compan")
_DATE = re.compile(r"(?<!candi)(?<!man)date|dob|birth|born|geb|naiss|naci|nasc|fecha|datum|дата|日")


def describe(column: "pd.Series[str]", kind: Kind | None = None) -> Profile:
    """A party's account of one column. It does not depend on the order of the rows."""
    counts = column[column != ""].value_counts(sort=False)
    spread = np.argsort(pd.util.hash_array(counts.index.to_numpy(object), categorize=False))
    sample = [value for value in counts.index[spread[:_SAMPLE]] if normalise.text(value)]
    if not sample:
        return Profile(kind=None)
    sizes = counts.to_numpy(float)
    information = round(np.log2(sizes.sum() ** 2 / (1 + sizes @ (sizes - 1))))
    orders = dates.likely_orders(sample)
    read = [
        parts for value in sample if (parts := dates.parts(value, orders[0])) and parts.plausible
    ]
    header = normalise.text(str(column.name))
    if kind is None:
        # Serial numbers can pass for dates, so without a hint they need a century and many years.
        years = {parts.year for parts in read if "1800" <= parts.year <= "2099"}
        spelled_out = not any(value.isdigit() for value in sample)
        evident = len(read) > 0.6 * len(sample) and (spelled_out or len(years) > 3)
        is_date = evident or (len(read) > 0.15 * len(sample) and _DATE.search(header))
        kind = "date" if is_date else _kind_of_text(header, sample, information)
    return Profile(
        kind=kind,
        information=information,
        script=_script(sample) if kind in ("name", "text") else None,
        orders=orders if read else (),
        century=2 * sum(len(parts.year) == 2 for parts in read) <= len(read),
    )


def agree(
    columns: Sequence[str], profiles: Mapping[str, Sequence[Profile]]
) -> tuple[tuple[Identifier, ...], list[str]]:
    """The encoding that all will use, from each party's profiles of ``columns``; and warnings."""
    usable: dict[str, dict[str, Profile]] = {}
    warnings = []
    for place, column in enumerate(columns):
        seen = {party: described[place] for party, described in profiles.items()}
        if empty := [party for party, profile in seen.items() if profile.kind is None]:
            warnings.append(
                f'"{column}" is blank in every row of {empty[0]}, and is not linked on.'
            )
        else:
            usable[column] = seen
    kinds = {column: _common_kind(seen) for column, seen in usable.items()}
    budgets = _budgets(
        list(kinds.values()),
        [min(p.information for p in seen.values()) for seen in usable.values()],
    )
    identifiers = []
    for (column, seen), bits in zip(usable.items(), budgets, strict=True):
        identifier = Identifier(column=column, kind=kinds[column], bits=bits)
        if identifier.kind == "date":
            identifier = _with_date_layout(identifier, seen, warnings)
        scripts = {party: profile.script for party, profile in seen.items() if profile.script}
        if len(set(scripts.values())) > 1:
            warnings.append(
                f'"{column}" is written in different scripts '
                f"({', '.join(f'{party}: {script}' for party, script in scripts.items())}), "
                "which never match. Transliterate one party's column to the other's script."
            )
        identifiers.append(identifier)
    return tuple(identifiers), warnings


def standardise(column: "pd.Series[str]", identifier: Identifier, party: str) -> CleanCells:
    """A party's column in the agreed spelling."""
    cells = CleanCells.of(column)
    if identifier.kind == "date":
        order = identifier.orders.get(party, "ymd")
        century, day_month = identifier.century, identifier.day_month
        return cells.respelled(
            dates.canonical(cells.values, order, century=century, day_month=day_month)
        )
    spell = normalise.code if identifier.kind == "code" else normalise.text
    return cells.respelled([spell(value) for value in cells.values])


def _kind_of_text(header: str, sample: Sequence[str], information: int) -> Kind:
    split = [normalise.words(value) for value in sample]
    letters = "".join(word for words in split for word in words)
    digits = sum(map(str.isdigit, letters)) / len(letters)
    if digits > 0.3:
        return "code"
    single_words = np.mean([len(words) for words in split]) < 1.3 and information >= 5
    is_name = digits < 0.05 and (_NAME.search(header) or single_words)
    return "name" if is_name and not _PLACE.search(header) else "text"


def _script(sample: Sequence[str]) -> Script | None:
    """The script of nearly all the letters, if there is one."""
    letters = Counter(char for value in sample for char in normalise.text(value) if char.isalpha())
    scripts: Counter[str] = Counter()
    for char, count in letters.items():
        scripts[unicodedata.name(char, "").partition(" ")[0].lower()] += count
    if not scripts or max(scripts.values()) < 0.9 * scripts.total():
        return None
    known: tuple[Script, ...] = get_args(Script)
    return next((script for script in known if script == scripts.most_common(1)[0][0]), "other")


def _common_kind(seen: Mapping[str, Profile]) -> Kind:
    kinds = {profile.kind for profile in seen.values()}
    if "date" in kinds:
        return "date"
    if kinds == {"code"}:
        return "code"
    return "name" if "name" in kinds and "code" not in kinds else "text"


def _budgets(kinds: Sequence[Kind], information: Sequence[int]) -> list[int]:
    """Equal shares, but less for a column that tells few people apart.

    Names and dates together get at least half: the rest is mostly an address, which a whole
    household has in common however many columns it fills.
    """
    weights = np.clip(information, 1, _ENOUGH_INFORMATION).astype(float)
    personal = np.isin(kinds, ("name", "date"))
    if personal.sum() >= 2 and not personal.all():
        least = _PERSONAL_SHARE / (1 - _PERSONAL_SHARE) * weights[~personal].sum()
        weights[personal] *= max(1, least / weights[personal].sum())
    return [max(1, round(FILL * BITS * weight / weights.sum())) for weight in weights.tolist()]


def _with_date_layout(
    identifier: Identifier, seen: Mapping[str, Profile], warnings: list[str]
) -> Identifier:
    doubtful = [party for party, profile in seen.items() if len(profile.orders) > 1]
    for party in doubtful:
        warnings.append(
            f'In "{identifier.column}" at {party}, the day and the month cannot be told apart, '
            "so the linkage accepts them in either order. Write the dates year first, as "
            "1990-04-03, to make full use of them."
        )
    # A year between two other small numbers is rarer than a year at the end.
    orders = {
        party: next((o for o in profile.orders if o != "ymd" or party not in doubtful), "ymd")
        for party, profile in seen.items()
    }
    century = all(profile.century for profile in seen.values())
    return identifier.model_copy(
        update={"orders": orders, "century": century, "day_month": not doubtful}
    )
