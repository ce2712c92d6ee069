"""Finding the columns that every file has, by name and by what they hold.

They are proposed as the identifiers, the shared columns and a common ID.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.advice.column_guess import (
    PERSONAL,
    UNRELATED,
    ColumnGuess,
    agreement,
    bare_text,
    distance,
    header_meaning,
    uniqueness,
)
from fedvrl.advice.proposal import Described, PartyProposal, PartyReading, Proposal
from fedvrl.arrays import Int64s
from fedvrl.names import find, skeleton
from fedvrl.tables.parsing import cells

_FEW_CODES = 4
_MOST_KEYS = 4
_LEAST_PEOPLE, _MOST_PEOPLE = 30, 500

MOST_SHARED_VALUES = 120
SEX_CODINGS = {
    "English initials": ("f", "m"),
    "English adjectives": ("female", "male"),
    "English nouns": ("woman", "man"),
    "German initials": ("w", "m"),
    "German": ("weiblich", "männlich"),
    "French": ("femme", "homme"),
    "Spanish": ("mujer", "hombre"),
    "Dutch initials": ("v", "m"),
    "Dutch": ("vrouw", "man"),
}


@dataclass
class ColumnMatching:
    """``pairs`` gives our columns their counterparts.

    ``rows`` are some of our rows and of theirs that seem to be the same people; maybe none.
    """

    pairs: dict[ColumnGuess, ColumnGuess]
    rows: tuple[Int64s, Int64s]

    def agreement(self, a: ColumnGuess, b: ColumnGuess) -> float:
        return agreement(a.values.iloc[self.rows[0]], b.values.iloc[self.rows[1]])

    def differs(self, a: ColumnGuess) -> bool:
        """Whether our column and its counterpart say different things of the same people."""
        return self.agreement(a, self.pairs[a]) < UNRELATED


def match_columns(ours: list[ColumnGuess], theirs: list[ColumnGuess]) -> ColumnMatching:
    """By name, then by the values that they hold, then by what they say of the same people."""
    by_name = {skeleton(column.header): column for column in theirs}
    pairs = {a: b for a in ours if (b := by_name.pop(skeleton(a.header), None))}
    named = set(pairs)
    left, right = (
        list(filter(_can_match_by_values, side)) for side in _unpaired(ours, theirs, pairs)
    )
    _pair_off([(_likeness(a, b), a, b) for a in left for b in right], pairs)
    found = ColumnMatching(pairs, _common_rows(pairs))
    for a, b in list(pairs.items()):
        usual = header_meaning(a.header) and header_meaning(b.header)
        # A name or a number may be written in another order or form, and so seem to differ.
        sure = a.meaning == b.meaning and (usual or a.meaning in ("name", "email"))
        guessed = a not in named and not sure and "phone" not in (a.meaning, b.meaning)
        if guessed and found.differs(a):
            del pairs[a]
    if len(found.rows[0]):
        _pair_off(list(_equal_in_rows(*_unpaired(ours, theirs, pairs), found)), pairs)
    return found


def _unpaired(
    ours: list[ColumnGuess], theirs: list[ColumnGuess], pairs: dict[ColumnGuess, ColumnGuess]
) -> tuple[list[ColumnGuess], list[ColumnGuess]]:
    taken = {*pairs, *pairs.values()}
    return [a for a in ours if a not in taken], [b for b in theirs if b not in taken]


def _pair_off(
    scored: list[tuple[float, ColumnGuess, ColumnGuess]], pairs: dict[ColumnGuess, ColumnGuess]
) -> None:
    """The likeliest pairs are made first."""
    for score, a, b in sorted(scored, key=lambda item: -item[0]):
        if score >= 0.5 and a not in pairs and b not in pairs.values():
            pairs[a] = b


def _common_rows(pairs: dict[ColumnGuess, ColumnGuess]) -> tuple[Int64s, Int64s]:
    """Rows that alone in their files share as many as possible of the identifying columns."""
    keys = [a for a in pairs if not a.is_key and (a.meaning in PERSONAL or a.is_varied_text)]
    keys = sorted(keys, key=lambda a: -a.distinct)[:_MOST_KEYS]
    # Rows that are equal in several such columns are one person's, and no namesakes.
    sides = (keys, [pairs[a] for a in keys]) if len(keys) > 2 else ()
    again = [whole.index[whole.duplicated()].tolist() for whole in map(_key, sides)] or [[], []]
    for size in range(len(keys), 0, -1):
        for chosen in combinations(keys, size):
            if size == 1 and (chosen[0].is_date or uniqueness(chosen[0].values) < 0.9):
                continue
            ours, theirs = (
                _key(chosen).drop(again[0]),
                _key([pairs[a] for a in chosen]).drop(again[1]),
            )
            rows = equal_rows(ours.drop_duplicates(keep=False), theirs.drop_duplicates(keep=False))
            # Strangers in two files are namesakes about as often as strangers in one.
            by_chance = min(
                2 * one.duplicated().mean() * len(other)
                for one, other in ((ours, theirs), (theirs, ours))
            )
            if len(rows[0]) >= max(_LEAST_PEOPLE, 3 * by_chance):
                return _sample(rows)
    return np.zeros(0, np.int64), np.zeros(0, np.int64)


def _key(columns: Sequence[ColumnGuess]) -> "pd.Series[Any]":
    codes = pd.DataFrame({at: column.codes for at, column in enumerate(columns)})
    return pd.util.hash_pandas_object(codes.dropna(), index=False)


def equal_rows(ours: "pd.Series[Any]", theirs: "pd.Series[Any]") -> tuple[Int64s, Int64s]:
    """For each key that both have, its first row on either side."""
    ours, theirs = ours.drop_duplicates(), theirs.drop_duplicates()
    found = pd.Index(theirs).get_indexer(pd.Index(ours))
    return ours.index.to_numpy()[found >= 0], theirs.index.to_numpy()[found[found >= 0]]


def _sample(rows: tuple[Int64s, Int64s]) -> tuple[Int64s, Int64s]:
    step = 1 + len(rows[0]) // _MOST_PEOPLE
    return rows[0][::step], rows[1][::step]


def _equal_in_rows(
    ours: list[ColumnGuess], theirs: list[ColumnGuess], found: ColumnMatching
) -> Iterator[tuple[float, ColumnGuess, ColumnGuess]]:
    """Columns that are mostly equal for the same people, whatever they are called."""

    def hashed(column: ColumnGuess, rows: Int64s) -> Any:
        return pd.util.hash_array(bare_text(column.values.iloc[rows]).to_numpy(object))

    theirs = [b for b in theirs if b.distinct > _FEW_CODES]
    others = np.array([hashed(b, found.rows[1]) for b in theirs])
    for a in ours:
        if theirs and a.distinct > _FEW_CODES:
            equal = (others == hashed(a, found.rows[0])).mean(axis=1)
            b = theirs[int(equal.argmax())]
            if equal.max() > 0.7 and (score := found.agreement(a, b)) > 0.7:
                yield score, a, b


def _can_match_by_values(column: ColumnGuess) -> bool:
    """Measurements look too much alike to be matched by their values."""
    return (
        bool(column.meaning or column.kind)
        or column.is_key
        or column.is_date
        or not column.is_numeric
    )


def _likeness(a: ColumnGuess, b: ColumnGuess) -> float:
    if a.meaning and b.meaning:
        if a.meaning != b.meaning:
            return 0.0
        usual = sum(bool(header_meaning(column.header)) for column in (a, b))
        return 2 + usual + len(a.vocabulary & b.vocabulary) / max(1, len(a.vocabulary))
    if "phone" in (a.meaning, b.meaning):
        return float(len(a.endings & b.endings) > 0.05 * min(len(a.endings), len(b.endings)))
    if len({(c.is_key, c.is_date, c.is_numeric or c.is_key) for c in (a, b)}) > 1:
        return 0.0
    common = len(a.vocabulary & b.vocabulary)
    overlap = common / max(1, min(len(a.vocabulary), len(b.vocabulary)))
    spelling = SequenceMatcher(None, skeleton(a.header), skeleton(b.header)).ratio()
    if a.is_key:
        return 0.5 + overlap if overlap > 0.05 else 0.0
    if a.is_date:
        born = "date_of_birth" in (a.meaning, b.meaning)
        return 0.6 if born and distance(a.values, b.values) < 0.15 else 0.0
    if a.is_numeric:
        return 0.0
    if a.is_varied_text and b.is_varied_text:
        return overlap + 0.2 + 0.1 * spelling
    same_levels = common / max(1, len(a.vocabulary | b.vocabulary)) > 0.8
    # Any two yes/no columns have the same levels, so few levels need a like name too.
    return 0.5 + 0.1 * spelling if same_levels and (common > 5 or spelling > 0.8) else 0.0


def _names_people(ids: list[ColumnGuess], others: list[list[ColumnGuess]], partner: int) -> bool:
    """Whether equal ``ids`` at the lead and a partner mean one person, and are not two row counts.

    Rows with equal codes must agree in the ``others``, the columns in common, well above chance.
    """
    ours = ids[0]
    rows, theirs = _sample(equal_rows(_key([ours]), _key([ids[partner]])))
    if len(rows) < 5:
        return False
    found = [agreement(o[0].values.iloc[rows], o[partner].values.iloc[theirs]) for o in others]
    if not np.isnan(found).all():
        return bool(np.nanmax(found) > 0.4)
    return not ours.is_numeric or float(ours.values.max() - ours.values.min()) > 1.5 * ours.distinct


def spelled_alike(a: ColumnGuess, b: ColumnGuess) -> bool:
    """Whether the codes that two ID columns have in common are written in the same way."""
    ours, theirs = (set(cells.categories(side.text).to_pylist()) for side in (a, b))
    return len(ours & theirs) >= 0.99 * len(a.vocabulary & b.vocabulary)


def join_names(parties: Sequence[PartyProposal[Any]]) -> None:
    """If a file has only full names, the others' given names and surnames count as one column."""
    named = [{column.meaning: column for column in party.columns} for party in parties]
    split = [{"given_name", "surname"} <= set(columns) for columns in named]
    whole = [columns.get("name") for columns, two in zip(named, split, strict=True) if not two]
    if not whole or not all(name and name.words >= 1.5 for name in whole):
        return
    for party, columns in zip(parties, named, strict=True):
        if "name" not in columns:
            parts = columns["given_name"], columns["surname"]
            name = parts[0].joined_with(parts[1])
            party.columns = [
                name if c is parts[0] else c for c in party.columns if c is not parts[1]
            ]


def place_common_columns(proposal: Proposal[PartyReading]) -> set[ColumnGuess]:
    """Identifiers, shared columns and a common ID: the columns that every file has."""
    lead, *partners = proposal.parties
    matches = [match_columns(lead.columns, partner.columns) for partner in partners]
    common = [
        [a, *(match.pairs[a] for match in matches)]
        for a in lead.columns
        if a.distinct > 1 and all(a in match.pairs for match in matches)
    ]
    if proposal.label:  # to link on a partner's time would join each row to its own month
        common = [g for g in common if not any(map(PartyReading.tells_rows_apart, partners, g[1:]))]
    codes = [group for group in common if all(column.is_key for column in group)]
    evidence = [group for group in common if group not in codes]
    places = range(1, len(proposal.parties))
    key = next((ids for ids in codes if all(_names_people(ids, evidence, p) for p in places)), None)
    placed: set[ColumnGuess] = set()
    for group in common:
        if group is key or (group in codes and any(column.is_id for column in group)):
            continue
        if not any(c.meaning for c in group) and any(m.differs(group[0]) for m in matches):
            proposal.unshared.append(group[0].header)
            continue
        if _identifies(group):
            proposal.identifiers.append(agree_on_name(proposal, group))
        elif _can_be_shared(group):
            name = agree_on_name(proposal, group)
            proposal.shared[name] = group[0]
            for party, column in zip(partners, group[1:], strict=True):
                if codes_of_lead := _sex_codes(group[0], column):
                    party.recode[name] = codes_of_lead
        else:
            proposal.unshared.append(group[0].header)
            continue
        placed.update(group)
    if key:
        # A placeholder, or codes that differ only in case, would make strangers one person.
        unique = any(column.distinct == column.values.count() for column in key)
        is_truth = unique and all(spelled_alike(key[0], c) for c in key[1:])
        for party, column in zip(proposal.parties, key, strict=True):
            party.truth = column.header if is_truth else None
        if not (is_truth and proposal.identifiers):
            proposal.exact = not proposal.identifiers
            proposal.identifiers.append(agree_on_name(proposal, key))
        placed.update(key)
    return placed


def _identifies(group: list[ColumnGuess]) -> bool:
    if any(column.meaning in PERSONAL for column in group):
        return True
    first = group[0]
    if first.is_date:
        return all(distance(first.values, other.values) < 0.1 for other in group[1:])
    return all(c.is_varied_text and len(c.vocabulary & first.vocabulary) > 5 for c in group)


def _can_be_shared(group: list[ColumnGuess]) -> bool:
    """A namesake is the same fact about a person if it is coarse, and spread much alike."""
    first = group[0]
    if first.meaning in ("sex", "age"):
        return True
    limit = 0.15 if first.is_numeric else 0.5
    alike = all(distance(first.values, other.values) < limit for other in group[1:])
    return alike and 1 < first.distinct <= MOST_SHARED_VALUES


def _sex_codes(ours: ColumnGuess, theirs: ColumnGuess) -> dict[str, str]:
    """Their words for the sexes as ours. Only dictionary words are taken, and no number guessed."""
    if "sex" not in (ours.meaning, theirs.meaning):
        return {}
    codes: dict[str, str] = {}
    if any({"h", "m"} <= column.vocabulary for column in (ours, theirs)):
        return {}  # beside hombre, m is mujer
    for words in map(set, zip(*SEX_CODINGS.values(), strict=True)):
        if len(own := words & ours.vocabulary) == 1:
            codes |= dict.fromkeys(sorted(words & theirs.vocabulary - own), *own)
    return codes


def agree_on_name(proposal: Proposal[Any], group: Sequence[Described]) -> str:
    """The usual name if a party uses it, else the plainest that is free in every file."""
    headers = [column.header for column in group]
    if len(set(map(skeleton, headers))) == 1 and not any(column.parts for column in group):
        return headers[0]
    meanings = {column.meaning for column in group}
    options = sorted(
        headers,
        key=lambda h: (h not in meanings, not header_meaning(h), h[-1].isdigit(), len(h)),
    )
    others = [c.header for party in proposal.parties for c in party.columns if c not in group]
    name = next((o for o in options if not find(o, others)), f"{options[0]} (common)")
    for party, column in zip(proposal.parties, group, strict=True):
        for header in column.parts or [column.header]:
            if not find(name, [header]):
                party.rename[header] = name
    return name
