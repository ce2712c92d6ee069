"""The identifiers taken together: what a party says of its file, and the rules that all agree on.

``schema`` deals with one column at a time. How a column is compared also depends on the others,
and on ``[linkage]``: a code beside a name may have a typo, and a code alone must be equal.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.errors import PublicInputError
from fedvrl.linkage import kinds, schema, spelling
from fedvrl.linkage.identifiers import CleanCells, Identifier, Profile, combinations
from fedvrl.study.sections import Linkage

_CONTACTS = {"phone", "email"}
_DETAILS = {"case": "letter case", "punctuation": "punctuation", "zeros": "leading zeros"}


def describe(frame: pd.DataFrame, linkage: Linkage, people: Int64s | None) -> list[Profile]:
    """A profile of each identifier. It counts people, not rows, and leaves placeholders out."""
    names = linkage.identifiers
    profiles = [schema.describe(frame[name], linkage.kinds.get(name)) for name in names]
    if not (names and len(frame)):
        return profiles
    columns = [CleanCells.of(frame[name]) for name in names]
    suspects = kinds.find_placeholders(columns, [p.kind or "text" for p in profiles], people)
    who = combinations([cells.index for cells in columns] if people is None else [people])
    keys = _keys(linkage, {name: p.kind for name, p in zip(names, profiles, strict=True)})
    for place, (name, cells, found) in enumerate(zip(names, columns, suspects, strict=True)):
        counts = kinds.people_with(cells.index, who, len(cells.values))
        update: dict[str, object] = {
            "information": kinds.information(counts[(cells.lengths > 0) & ~found.placeholder]),
            "size": round(np.log2(who.max() + 1)),
        }
        in_words = 2 * sum(" " in value for value in cells.values) > len(cells.values)
        if name in keys and (profiles[place].kind == "code" or not in_words):
            update["used"], update["needed"] = spelling.details(
                cells.without(found.placeholder).values
            )
        profiles[place] = profiles[place].model_copy(update=update)
    return profiles


def agree(
    linkage: Linkage, profiles: Mapping[str, Sequence[Profile]]
) -> tuple[tuple[Identifier, ...], list[str]]:
    """The identifiers as all will encode them, and warnings."""
    identifiers, warnings = schema.agree(linkage.identifiers, profiles)
    found = {identifier.kind for identifier in identifiers}
    alone = len(identifiers) == 1
    # A number or an address that is nearly another is somebody else's, unless a name backs it up.
    whole = found <= {"code", *_CONTACTS} and (alone or bool(found & _CONTACTS))
    usable = {identifier.column for identifier in identifiers}
    lists = [columns for columns in linkage.any_of if usable.issuperset(columns)]
    if linkage.any_of and not lists:
        return (), warnings
    keys = _keys(linkage, {identifier.column: identifier.kind for identifier in identifiers})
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


def within(identifiers: Sequence[Identifier], linkage: Linkage) -> bool:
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
        f"{column} has lost digits: a spreadsheet rounded {which}, as in "
        "1.23457E+11, so they no longer tell people apart and are not linked on. Export the "
        "column again from its source, as text."
    )


def _keys(linkage: Linkage, found: Mapping[str, str | None]) -> set[str]:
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
