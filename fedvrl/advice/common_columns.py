"""Placing the columns that every file has: identifiers, shared columns and a common ID."""

from fedvrl.advice import heuristics
from fedvrl.advice.matching import match_columns, same_people, spelled_alike
from fedvrl.advice.proposal import PartyProposal, Proposal
from fedvrl.advice.seen import Seen
from fedvrl.names import find, skeleton
from fedvrl.tables.parsing import cells

_MOST_SHARED_VALUES = 120
_SEXES = (
    {"f", "female", "w", "woman", "weiblich", "femme", "mujer", "v", "vrouw"},
    {"m", "male", "man", "männlich", "homme", "hombre"},
)


def join_names(parties: list[PartyProposal]) -> None:
    """If a file has only full names, the others' given names and surnames count as one column."""
    named = [{column.meaning: column for column in party.columns} for party in parties]
    split = [{"given_name", "surname"} <= set(columns) for columns in named]
    whole = [columns.get("name") for columns, two in zip(named, split, strict=True) if not two]
    if not whole or not all(name and name.words >= 1.5 for name in whole):
        return
    for party, columns in zip(parties, named, strict=True):
        if "name" not in columns:
            parts = columns["given_name"], columns["surname"]
            values = cells.series(cells.joined(cells.written(part.values) for part in parts))
            name = Seen("name", values, values, parts=(parts[0].header, parts[1].header))
            party.columns = [
                name if c is parts[0] else c for c in party.columns if c is not parts[1]
            ]


def place_common_columns(proposal: Proposal) -> set[Seen]:
    """Identifiers, shared columns and a common ID: the columns that every file has."""
    lead, *partners = proposal.parties
    matches = [match_columns(lead.columns, partner.columns) for partner in partners]
    common = [
        [a, *(match.pairs[a] for match in matches)]
        for a in lead.columns
        if a.distinct > 1 and all(a in match.pairs for match in matches)
    ]
    codes = [group for group in common if all(column.is_key for column in group)]
    evidence = [group for group in common if group not in codes]
    key = next((group for group in codes if _names_people(group, evidence)), None)
    placed: set[Seen] = set()
    for group in common:
        if group is key or (group in codes and any(column.is_id for column in group)):
            continue
        if not any(c.meaning for c in group) and any(m.differs(group[0]) for m in matches):
            proposal.unshared.append(group[0].header)
            continue
        if _identifies(group):
            proposal.identifiers.append(_agree_on_name(proposal, group))
        elif _can_be_shared(group):
            name = _agree_on_name(proposal, group)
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
            proposal.identifiers.append(_agree_on_name(proposal, key))
        placed.update(key)
    return placed


def _names_people(group: list[Seen], evidence: list[list[Seen]]) -> bool:
    return all(
        same_people(group[0], group[i], [(other[0], other[i]) for other in evidence])
        for i in range(1, len(group))
    )


def _identifies(group: list[Seen]) -> bool:
    if any(column.meaning in heuristics.PERSONAL for column in group):
        return True
    first = group[0]
    if first.is_date:
        return all(heuristics.distance(first.values, other.values) < 0.1 for other in group[1:])
    return all(c.is_varied_text and len(c.vocabulary & first.vocabulary) > 5 for c in group)


def _can_be_shared(group: list[Seen]) -> bool:
    """A namesake is the same fact about a person if it is coarse, and spread much alike."""
    first = group[0]
    if first.meaning in ("sex", "age"):
        return True
    limit = 0.15 if first.is_numeric else 0.5
    alike = all(heuristics.distance(first.values, other.values) < limit for other in group[1:])
    return alike and 1 < first.distinct <= _MOST_SHARED_VALUES


def _sex_codes(ours: Seen, theirs: Seen) -> dict[str, str]:
    """Their words for the sexes as ours. Only dictionary words are taken, and no number guessed."""
    if "sex" not in (ours.meaning, theirs.meaning):
        return {}
    codes: dict[str, str] = {}
    if any({"h", "m"} <= column.vocabulary for column in (ours, theirs)):
        return {}  # beside hombre, m is mujer
    for words in _SEXES:
        if len(own := words & ours.vocabulary) == 1:
            codes |= dict.fromkeys(sorted(words & theirs.vocabulary - own), *own)
    return codes


def _agree_on_name(proposal: Proposal, group: list[Seen]) -> str:
    """The usual name if a party uses it, else the plainest that is free in every file."""
    headers = [column.header for column in group]
    if len(set(map(skeleton, headers))) == 1 and not any(column.parts for column in group):
        return headers[0]
    meanings = {column.meaning for column in group}
    options = sorted(
        headers,
        key=lambda h: (h not in meanings, not heuristics.meaning(h), h[-1].isdigit(), len(h)),
    )
    others = [c.header for party in proposal.parties for c in party.columns if c not in group]
    name = next((o for o in options if not find(o, others)), f"{options[0]} (common)")
    for party, column in zip(proposal.parties, group, strict=True):
        for header in column.parts or [column.header]:
            if not find(name, [header]):
                party.rename[header] = name
    return name
