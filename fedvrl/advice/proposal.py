"""A first study, proposed from the parties' files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fedvrl.advice import heuristics
from fedvrl.advice.matching import Seen, match_columns, same_people, spelled_alike
from fedvrl.errors import InputError, did_you_mean
from fedvrl.names import find, fold, skeleton
from fedvrl.study.definition import MAX_PARTIES, check_party_name
from fedvrl.tables.io.reading import read_sheet
from fedvrl.tables.io.sheet import Sheet, listing, quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.labels import Labels, read_labels, suggest_positive

_CERTAIN_LEAK = 0.995
_MOST_SHARED_VALUES = 120
_LEAK_ROWS = 50_000
_SEXES = (
    {"f", "female", "w", "woman", "weiblich", "femme", "mujer", "v", "vrouw"},
    {"m", "male", "man", "männlich", "homme", "hombre"},
)
_EXPORT_STAMP = r"(?:[_-](?:export|extract|final|copy|v\d+|\d{4}(?:[_-]?\d\d){0,2}))+$"


@dataclass
class PartyProposal:
    """``ignore`` gives the reason for leaving a column out, and ``doubts`` one for a kept one."""

    name: str
    path: Path
    sheet: Sheet
    columns: list[Seen] = field(default_factory=list)
    labels: Labels | None = None
    id: str | None = None
    truth: str | None = None
    rename: dict[str, str] = field(default_factory=dict)
    recode: dict[str, dict[str, str]] = field(default_factory=dict)
    ignore: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    features: list[Seen] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)


@dataclass
class Proposal:
    """The lead is the first of ``parties``. ``notes`` may quote cells; nothing else does."""

    label: str
    positive: str | None
    parties: list[PartyProposal]
    identifiers: list[str] = field(default_factory=list)
    exact: bool = False
    shared: dict[str, Seen] = field(default_factory=dict)
    unshared: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def propose(paths: Sequence[Path], label: str, positive: str | None = None) -> Proposal:
    """Guess each column's role from its name and its values."""
    if not 2 <= len(paths) <= MAX_PARTIES:
        raise InputError(
            f"Give one file for each party, 2 to {MAX_PARTIES} of them. "
            "To try fedvrl on a single table, use `fedvrl split`."
        )
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same file is given twice. Give one file for each party.")
    parties = [
        PartyProposal(name, path, read_sheet(path, party=name, expected=[label]))
        for name, path in zip(_party_names(paths), paths, strict=True)
    ]
    proposal = _with_labels(parties, label, positive)
    for party in parties:
        _look_at_columns(party, proposal.label)
    _join_names(parties)
    placed = _place_common_columns(proposal)
    for party in parties:
        _place_own_columns(party, placed)
        proposal.notes += party.sheet.notes
    return proposal


def _party_names(paths: Sequence[Path]) -> list[str]:
    stems = [path.name.partition(".")[0] for path in paths]
    if len(set(map(fold, stems))) == 1:
        stems = [path.resolve().parent.name for path in paths]
    stems = [re.sub(r"[^\w-]+", "_", fold(stem)).strip("_-") for stem in stems]
    if len(set(bare := [re.sub(_EXPORT_STAMP, "", stem) for stem in stems])) == len(stems):
        stems = bare
    names: list[str] = []
    for number, stem in enumerate(stems, 1):
        name = stem[:36]
        try:
            check_party_name(name)
        except InputError:
            name = f"party{number}"
        names.append(f"{name}_{number}" if name in names else name)
    return names


def _with_labels(parties: list[PartyProposal], label: str, positive: str | None) -> Proposal:
    headers = {party.name: find(label, party.sheet.frame.columns) for party in parties}
    holders = [party for party in parties if headers[party.name]]
    if not holders:
        known = [header for party in parties for header in party.sheet.frame.columns]
        hint = did_you_mean(label, known) or f" Their columns are {listing(known, 20)}."
        raise InputError(f"None of the files has a column {quote(label)}.{hint}")
    lead, label = holders[0], headers[holders[0].name] or label
    proposal = Proposal(label, positive, [lead, *(party for party in parties if party is not lead)])
    if positive is None and (rarer := suggest_positive(lead.sheet, label)):
        proposal.positive = rarer
        proposal.notes.append(f"The rarer label, {quote(rarer)}, is taken for the positive one.")
    for party in holders:
        try:
            party.labels = read_labels(party.sheet, headers[party.name] or "", proposal.positive)
        except InputError as error:
            if party is lead:
                raise
            proposal.notes.append(f"{party.name} is given no labels. {error}")
    return proposal


def _look_at_columns(party: PartyProposal, label: str) -> None:
    reader, frame = ColumnReader(party.sheet), party.sheet.frame
    layout_notes, label_header = list(party.sheet.notes), find(label, frame.columns)
    for header in frame.columns:
        if header == label_header:
            continue
        try:
            values = reader.typed(header)
        except InputError as error:  # it matters only if the column ends up a feature
            values = cells.series(cells.categories(frame[header]))
            party.unsettled.add(header)
            layout_notes.append(str(error))
        party.columns.append(Seen(header, values, header in reader.date_columns))
    party.sheet.notes[:] = layout_notes
    meanings = {column.meaning: column for column in party.columns}
    name = meanings.get("name")
    if name and name.words < 1.5 and "given_name" in meanings and "surname" not in meanings:
        name.meaning = "surname"


def _join_names(parties: list[PartyProposal]) -> None:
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
            name = Seen("name", values, parts=(parts[0].header, parts[1].header))
            party.columns = [
                name if c is parts[0] else c for c in party.columns if c is not parts[1]
            ]


def _place_common_columns(proposal: Proposal) -> set[Seen]:
    """Identifiers, shared columns and a common ID: the columns that every file has."""
    lead, *partners = proposal.parties
    matches = [match_columns(lead.columns, partner.columns) for partner in partners]
    common = [
        [a, *(match.pairs[a] for match in matches)]
        for a in lead.columns
        if a.distinct > 1 and all(a in match.pairs for match in matches)
    ]
    codes = [group for group in common if all(column.is_id for column in group)]
    placed: set[Seen] = set()
    for group in common:
        if group in codes:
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
    evidence = [group for group in common if group not in codes]
    for group in codes:
        if all(
            same_people(group[0], group[i], [(other[0], other[i]) for other in evidence])
            for i in range(1, len(group))
        ):
            is_truth = all(spelled_alike(group[0], other) for other in group[1:])
            for party, column in zip(proposal.parties, group, strict=True):
                party.truth = column.header if is_truth else None
            if not (is_truth and proposal.identifiers):
                proposal.exact = not proposal.identifiers
                proposal.identifiers.append(_agree_on_name(proposal, group))
            placed.update(group)
            break
    return placed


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


def _place_own_columns(party: PartyProposal, placed: set[Seen]) -> None:
    ids = [c for c in party.columns if c.is_id and c.distinct == len(c.values)]
    ids.sort(key=lambda c: (c.header == party.truth, not heuristics.named_like_an_id(c.header)))
    party.id = ids[0].header if ids else None
    for column in party.columns:
        header = column.header
        if column in placed or header == party.id:
            continue
        if column.is_id:
            party.ignore[header] = "an ID"
        elif column.meaning in heuristics.PERSONAL - {"date_of_birth"}:
            party.ignore[header] = "identifies people, and not every party has it"
        elif column.distinct <= 1 and column.values.count() in (0, len(column.values)):
            party.ignore[header] = "the same in every row"
        elif header in party.unsettled:
            party.features.append(column)
        elif column.is_varied_text and heuristics.uniqueness(column.values) > 0.5:
            party.ignore[header] = "free text or names"
        elif party.labels is None:
            party.features.append(column)
        else:
            _place_by_leak(party, column, party.labels)


def _place_by_leak(party: PartyProposal, column: Seen, labels: Labels) -> None:
    rows = np.flatnonzero(labels.signs)
    rows = rows[:: 1 + len(rows) // _LEAK_ROWS]
    values: pd.Series[float] = column.values.iloc[rows]
    alone, one_sided = heuristics.leak(values, labels.signs[rows])
    if alone >= _CERTAIN_LEAK:
        party.ignore[column.header] = f"gives the label away: AUC {alone:.3f} on its own"
        return
    party.features.append(column)
    if alone >= heuristics.LEAK_AUC or one_sided:
        party.doubts[column.header] = f"may give the label away: AUC {alone:.3f} on its own"
