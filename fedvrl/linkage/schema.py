"""Agreeing on how to encode the identifiers, with no schema from the user and no value sent.

Each party describes its columns, and the coordinator settles each one's kind and share of the bits.
How a column is compared also depends on the others, and on ``[linkage]``: a code beside a name may
have a typo, and a code alone must be equal.
"""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import mode
from typing import get_args

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.errors import PublicInputError
from fedvrl.linkage import day_counts, kinds, spelling
from fedvrl.linkage.encodings import BITS
from fedvrl.linkage.identifiers import CleanCells, Identifier, Kind, Profile, Script, combinations
from fedvrl.study.sections import Linkage
from fedvrl.tables.parsing import normalise

_CONTACTS = {"phone", "email"}
_DETAILS = {"case": "letter case", "punctuation": "punctuation", "zeros": "leading zeros"}

FILL = 0.4
"""Positions set for a complete row, as a share of the filter's length."""

_ENOUGH_INFORMATION = 8
_PERSONAL_SHARE = 0.5
_IN_WORDS = ("name", "text", "organisation", "address")
_OUTRANKING: tuple[Kind, ...] = ("date", "email", "phone", "organisation", "address")
"""One party may write these so that they pass for plain codes or text. If any sees one, it is."""


def describe(frame: pd.DataFrame, linkage: Linkage, people: Int64s | None) -> list[Profile]:
    """A profile of each identifier. It counts people, not rows, and leaves placeholders out."""
    names = linkage.identifiers
    columns = [CleanCells.of(frame[name]) for name in names]
    profiles = [
        _profile(kinds.ColumnSample.of(frame[name], cells), linkage.kinds.get(name))
        for name, cells in zip(names, columns, strict=True)
    ]
    if not (names and len(frame)):
        return profiles
    suspects = kinds.find_placeholders(columns, [p.kind or "text" for p in profiles], people)
    who = combinations([cells.index for cells in columns] if people is None else [people])
    keys = _key_columns(linkage, {name: p.kind for name, p in zip(names, profiles, strict=True)})
    for place, (name, cells, found) in enumerate(zip(names, columns, suspects, strict=True)):
        counts = kinds.people_with(cells.index, who, len(cells.values))
        real = (cells.lengths > 0) & ~found.placeholder
        update: dict[str, object] = {
            "information": round(kinds.collision_entropy(counts[real])),
            "size": round(np.log2(who.max() + 1)),
        }
        if name in keys and (profiles[place].kind == "code" or not _in_words(cells.values)):
            update["used"], update["needed"] = spelling.details(
                cells.without(found.placeholder).values
            )
        profiles[place] = profiles[place].model_copy(update=update)
    return profiles


def _in_words(values: Sequence[str]) -> bool:
    return 2 * sum(" " in value for value in values) > len(values)


def agree(
    linkage: Linkage, profiles: Mapping[str, Sequence[Profile]]
) -> tuple[tuple[Identifier, ...], list[str]]:
    """The identifiers as all will encode them, and warnings."""
    identifiers, warnings = agree_on_columns(linkage.identifiers, profiles)
    found = {identifier.kind for identifier in identifiers}
    alone = len(identifiers) == 1
    # A number or an address that is nearly another is somebody else's, unless a name backs it up.
    whole = found <= {"code", *_CONTACTS} and (alone or bool(found & _CONTACTS))
    usable = {identifier.column for identifier in identifiers}
    lists = [columns for columns in linkage.any_of if usable.issuperset(columns)]
    if linkage.any_of and not lists:
        return (), warnings
    keys = _key_columns(linkage, {identifier.column: identifier.kind for identifier in identifiers})
    ruled = []
    for identifier in identifiers:
        column = identifier.column
        seen = {party: of[linkage.identifiers.index(column)] for party, of in profiles.items()}
        update = {
            "whole": whole and linkage.threshold == "auto",
            "free_text": alone and found <= {"text", "organisation", "address"},
            "must_agree": column in linkage.must_agree,
            "lists": tuple(place for place, columns in enumerate(lists) if column in columns),
        }
        identifier = identifier.model_copy(update=update)
        ruled.append(_as_key(identifier, seen, warnings) if column in keys else identifier)
        lost = [lost_digits(f'"{column}" at {party}') for party, p in seen.items() if p.rounded]
        if lost and alone:
            raise PublicInputError(lost[0])
        warnings += lost
    return tuple(ruled), warnings


def asks_only_for_agreed_hashes(identifiers: Sequence[Identifier], linkage: Linkage) -> bool:
    """Whether these ask for no hash of a column, or of a list, beyond what the study names."""
    lists: dict[int, set[str]] = {}
    for identifier in identifiers:
        for place in identifier.lists:
            lists.setdefault(place, set()).add(identifier.column)
    return all(columns in map(set, linkage.any_of) for columns in lists.values()) and all(
        identifier.column in linkage.must_agree
        for identifier in identifiers
        if identifier.must_agree
    )


def lost_digits(column: str, which: str = "its numbers") -> str:
    return (
        f"{column} has lost digits: a spreadsheet or floating point rounded {which}, as in "
        "1.23457E+11, so they no longer tell people apart and are not linked on. Export the "
        "column again from its source, as text."
    )


def _key_columns(linkage: Linkage, found: Mapping[str, str | None]) -> set[str]:
    """The columns that identify somebody with no name or date beside them."""
    keys: set[str] = set()
    for listed in linkage.any_of or [linkage.identifiers]:
        columns = [name for name in listed if found.get(name)]
        if all(found[name] in ("code", *_CONTACTS) for name in columns):
            keys.update(name for name in columns if found[name] == "code")
        elif len(columns) == 1 and linkage.exact and columns[0] not in linkage.kinds:
            keys.update(name for name in columns if found[name] in ("name", "text"))
    return keys


def _as_key(identifier: Identifier, seen: Mapping[str, Profile], warnings: list[str]) -> Identifier:
    """Keep a detail that some party needs, if all of them write it."""
    needs = {detail: party for party, profile in seen.items() for detail in profile.needed}
    if not needs and identifier.kind != "code":
        return identifier
    kept = []
    for detail, party in sorted(needs.items()):
        start = f'Some values of "{identifier.column}" at {party} differ only in {_DETAILS[detail]}'
        if lacking := [name for name, profile in seen.items() if detail not in profile.used]:
            warnings.append(
                f"{start}, which {lacking[0]}'s do not show, so those are not linked on. Have both "
                "export the column as its source writes it."
            )
        else:
            kept.append(detail)
            warnings.append(
                f"{start}, so the linkage keeps that. If they mean the same, have {party} write "
                "them one way."
            )
    return identifier.model_copy(update={"kept": tuple(kept), "free_text": False})


def describe_column(column: "pd.Series[str]", kind: Kind | None = None) -> Profile:
    """A party's account of one column. It does not depend on the order of the rows."""
    return _profile(kinds.ColumnSample.of(column), kind)


@lru_cache(maxsize=64)
def _profile(sample: kinds.ColumnSample, kind: Kind | None) -> Profile:
    """Once for a set of rows, in any order. A file's training rows may show less than it does."""
    if not sample.values:
        return Profile(kind=None)
    kind = kind or kinds.kind_of_sample(sample)
    is_number = kind in ("code", "phone")
    return Profile(
        kind=kind,
        information=sample.information,
        script=_script(sample.values) if kind in _IN_WORDS else None,
        orders=tuple(sample.as_dates) if sample.days else (),
        century=2 * sum(len(parts.year) == 2 for parts in sample.days) <= len(sample.days),
        country=spelling.calling_code(sample.values[:200]) if kind == "phone" else None,
        rounded=is_number and 2 * sum(spelling.restored(sample.values)[1]) > len(sample.values),
    )


def agree_on_columns(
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
            several=max(profile.several for profile in seen.values()),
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
    epochs = day_counts.agree(identifier.column, seen, warnings)
    century = all(profile.century for profile in seen.values())
    return identifier.model_copy(
        update={"orders": orders, "century": century, "day_month": not doubtful, "epochs": epochs}
    )
