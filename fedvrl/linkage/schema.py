"""From column names to an agreed encoding, with no schema from the user and no value sent."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import mode
from typing import get_args

import numpy as np
import pandas as pd

from fedvrl.linkage import dates, kinds, spelling
from fedvrl.linkage.encodings import BITS
from fedvrl.linkage.identifiers import FORMAT, CleanCells, Format, Identifier, Kind, Profile, Script
from fedvrl.tables.parsing import normalise

FILL = 0.4
"""Positions set for a complete row, as a share of the filter's length."""

_ENOUGH_INFORMATION = 8
_PERSONAL_SHARE = 0.5
_IN_WORDS = ("name", "text", "organisation", "address")
_OUTRANKING: tuple[Kind, ...] = ("date", "email", "phone", "organisation", "address")
"""One party may write these so that they pass for plain codes or text. If any sees one, it is."""


def describe(
    column: "pd.Series[str]", kind: Kind | None = None, format: Format = FORMAT
) -> Profile:
    """A party's account of one column. It does not depend on the order of the rows."""
    return _profile(kinds.ColumnSample.of(column), kind, format)


@lru_cache(maxsize=64)
def _profile(sample: kinds.ColumnSample, kind: Kind | None, format: Format) -> Profile:
    """Once for a set of rows, in any order. A file's training rows may show less than it does."""
    if not sample.values:
        return Profile(kind=None)
    kind = kind or (kinds.plain_kind if format == 1 else kinds.kind_of_sample)(sample)
    is_number = format > 1 and kind in ("code", "phone")
    return Profile(
        kind=kind,
        information=sample.information,
        script=_script(sample.values) if kind in _IN_WORDS else None,
        orders=tuple(sample.as_dates) if sample.days else (),
        century=2 * sum(len(parts.year) == 2 for parts in sample.days) <= len(sample.days),
        country=spelling.calling_code(sample.values[:200]) if kind == "phone" else None,
        rounded=is_number and 2 * sum(spelling.restored(sample.values)[1]) > len(sample.values),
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
    agreed = {column: _common_kind(seen) for column, seen in usable.items()}
    least = {column: min(p.information for p in seen.values()) for column, seen in usable.items()}
    budgets = _budgets(list(agreed.values()), list(least.values()))
    identifiers = []
    for (column, seen), bits in zip(usable.items(), budgets, strict=True):
        identifier = Identifier(
            column=column,
            kind=agreed[column],
            bits=bits,
            information=least[column],
            size=max(profile.size for profile in seen.values()),
            country=mode([p.country for p in seen.values() if p.country] or [None]),
        )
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


def standardise(
    column: "pd.Series[str]", identifier: Identifier, party: str, format: Format = FORMAT
) -> CleanCells:
    """A party's column in the agreed spelling."""
    cells = CleanCells.of(column)
    values, spell = cells.values, normalise.text
    match identifier.kind:
        case "date":
            order = identifier.orders.get(party, "ymd")
            century, day_month = identifier.century, identifier.day_month
            return cells.respelled(
                dates.canonical(values, order, century=century, day_month=day_month)
            )
        case "phone":
            return cells.respelled(spelling.spell_phones(values, identifier.country))
        case "code" if format == 1:
            spell = normalise.code
        case kind if kind == "code" or identifier.kept is not None:
            return cells.respelled(spelling.spell_codes(values, identifier.kept))
        case "email":
            spell = spelling.spell_email
        case "organisation":
            spell = spelling.spell_organisation
        case "address":
            spell = spelling.spell_address
        case _ if identifier.free_text:
            spell = normalise.phrase
    return cells.respelled([spell(value) for value in values])


def _script(sample: Sequence[str]) -> Script | None:
    """The script of nearly all the letters, if there is one."""
    letters = Counter(filter(str.isalpha, normalise.text(" ".join(sample))))
    scripts: Counter[str] = Counter()
    for char, count in letters.items():
        scripts[unicodedata.name(char, "").partition(" ")[0].lower()] += count
    if not scripts or max(scripts.values()) < 0.9 * scripts.total():
        return None
    known: tuple[Script, ...] = get_args(Script)
    return next((script for script in known if script == scripts.most_common(1)[0][0]), "other")


def _common_kind(seen: Mapping[str, Profile]) -> Kind:
    found = {profile.kind for profile in seen.values()}
    if special := [kind for kind in _OUTRANKING if kind in found]:
        return special[0]
    if found == {"code"}:
        return "code"
    return "name" if "name" in found and "code" not in found else "text"


def _budgets(agreed: Sequence[Kind], information: Sequence[int]) -> list[int]:
    """Equal shares, but less for a column that tells few people apart.

    Names and dates together get at least half: the rest is mostly an address, which a whole
    household has in common however many columns it fills.
    """
    weights = np.clip(information, 1, _ENOUGH_INFORMATION).astype(float)
    personal = np.isin(agreed, ("name", "date"))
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
