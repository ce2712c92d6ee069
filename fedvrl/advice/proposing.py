"""A first study, proposed from the parties' files."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedvrl.advice.column_guess import (
    PERSONAL,
    ColumnGuess,
    header_words,
    named_like_an_id,
    uniqueness,
)
from fedvrl.advice.common_columns import join_names, place_common_columns
from fedvrl.advice.proposal import PartyReading, Proposal
from fedvrl.errors import InputError, did_you_mean
from fedvrl.evaluation.leaks import LEAK_AUC, auc_alone
from fedvrl.features.stand_ins import spelled, stand_ins
from fedvrl.names import find, fold
from fedvrl.study.definition import MAX_PARTIES, check_party_name
from fedvrl.study.sections import TaskName
from fedvrl.study.toml import toml_value
from fedvrl.tables import id_columns
from fedvrl.tables.history import History
from fedvrl.tables.io.reading import read_sheet
from fedvrl.tables.io.sheet import listing, quote
from fedvrl.tables.outcomes import Labels, choose_task, read_label, suggest_positive, undecided
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.columns import ColumnReader

_CERTAIN_LEAK = 0.995
_REPEATED = 0.02
_LEAK_ROWS = 50_000
_SAMPLING_WEIGHT = r"(?:samp|sample|sampling|survey|design)(?:weight|wgt|wt)s?"
_EXPORT_STAMP = r"(?:[_-](?:export|extract|final|copy|v\d+|\d{4}(?:[_-]?\d\d){0,2}))+$"


def propose(
    paths: Sequence[Path], label: str | None, positive: str | None = None, task: str | None = None
) -> Proposal[PartyReading]:
    """Guess each column's role from its name and its values. With no ``label``, for linking."""
    if not 2 <= len(paths) <= MAX_PARTIES:
        raise InputError(
            f"Give one file for each party, 2 to {MAX_PARTIES} of them. "
            "For one party's draft, add --party NAME. To try fedvrl on a single table, use "
            "`fedvrl split`."
        )
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same file is given twice. Give one file for each party.")
    parties = [_read(*named, label) for named in zip(_party_names(paths), paths, strict=True)]
    proposal = (
        _with_labels(parties, label, positive, task) if label else Proposal("", None, parties)
    )
    for party in parties:
        _look_at_columns(party, proposal.label)
    join_names(parties)
    placed = place_common_columns(proposal)
    for party in parties:
        _place_own_columns(proposal, party, placed)
    lead, *partners = proposal.parties
    if label and (histories := [h for party in partners if (h := _history(proposal, party))]):
        proposal.date_by(lead.decision_dates(min(histories, key=lambda history: history.first)))
    for party in parties:
        _finish(proposal, party)
    return proposal


def propose_alone(
    path: Path, name: str, label: str | None, positive: str | None, task: str | None
) -> Proposal[PartyReading]:
    """For one party's draft. Its identifiers are whichever columns seem to say who a person is."""
    check_party_name(name)
    party = _read(name, path, label)
    proposal = Proposal("", None, [party])
    if label and find(label, party.sheet.frame.columns):
        proposal = _with_labels([party], label, positive, task)
    elif label:
        if hint := did_you_mean(label, party.sheet.frame.columns):
            raise InputError(
                f"{name} has no column {quote(label)}.{hint} If it has no label, leave --label out."
            )
        proposal.notes.append(f"{name} is given no labels: it has no column {quote(label)}.")
    _look_at_columns(party, proposal.label)
    proposal.identifiers = [column.header for column in party.personal]
    _place_own_columns(proposal, party, set())
    _history(proposal, party)
    _finish(proposal, party)
    proposal.identifiers += [column.header for column in party.columns if column.is_key]
    return proposal


def _read(name: str, path: Path, label: str | None) -> PartyReading:
    if path.suffix.lower() == ".toml":
        raise InputError(f"{path} is no table. To join the parties' drafts, add --merge.")
    sheet = read_sheet(path, party=name, expected=[label] if label else [])
    return PartyReading(name, path, rows=len(sheet.frame), reader=ColumnReader(sheet))


def _finish(proposal: Proposal[PartyReading], party: PartyReading) -> None:
    party.has_labels = party.labels is not None
    party.layout = party.reader.pinned(column.header for column in party.features)
    _find_stand_ins(proposal, party)
    proposal.notes += party.sheet.notes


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


def _with_labels(
    parties: list[PartyReading], label: str, positive: str | None, task: str | None
) -> Proposal[PartyReading]:
    headers = {party.name: find(label, party.sheet.frame.columns) for party in parties}
    holders = [party for party in parties if headers[party.name]]
    if not holders:
        known = [header for party in parties for header in party.sheet.frame.columns]
        hint = did_you_mean(label, known) or f" Their columns are {listing(known, 20)}."
        raise InputError(f"None of the files has a column {quote(label)}.{hint}")
    lead, label = holders[0], headers[holders[0].name] or label
    proposal = Proposal(label, positive, [lead, *(party for party in parties if party is not lead)])
    missing = undecided(lead.sheet, label, positive)
    proposal.task = choose_task(lead.sheet, label, positive, task, missing)
    if proposal.task == "regression":
        missing = []
    elif missing:
        proposal.missing[label] = list(map(toml_value, missing))
    if (
        positive is None
        and proposal.task == "binary"
        and (rarer := suggest_positive(lead.sheet, label, missing))
    ):
        proposal.positive = rarer
        proposal.notes.append(f"The rarer label, {quote(rarer)}, is taken for the positive one.")
    for party in holders:
        try:
            party.labels = read_label(
                party.reader, headers[party.name] or "", proposal.task, proposal.positive, missing
            )
        except InputError as error:
            if party is lead:
                raise
            proposal.notes.append(f"{party.name} is given no labels. {error}")
    return proposal


def _look_at_columns(party: PartyReading, label: str) -> None:
    reader, frame = party.reader, party.sheet.frame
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
        text = cells.series(id_columns.identifier(party.sheet, [header], ()))
        party.columns.append(ColumnGuess(header, values, text, header in reader.date_columns))
    party.sheet.notes[:] = layout_notes
    meanings = {column.meaning: column for column in party.columns}
    name = meanings.get("name")
    if name and name.words < 1.5 and "given_name" in meanings and "surname" not in meanings:
        name.meaning = "surname"


def _place_own_columns(
    proposal: Proposal[PartyReading], party: PartyReading, placed: set[ColumnGuess]
) -> None:
    ids = [c for c in party.columns if c.is_id and c.distinct == len(c.values)]
    ids.sort(key=lambda c: (c.header == party.truth, not named_like_an_id(c.header)))
    party.id = ids[0].header if ids else None
    party.person = _person(proposal, party, placed)
    for column in party.columns:
        header = column.header
        if column in placed or header in (party.id, party.person):
            continue
        if party is proposal.parties[0] and not proposal.weight and _weighs(party, column):
            proposal.weight = header
        elif column.is_id:
            party.ignore[header] = "an ID"
        elif column.meaning in PERSONAL - {"date_of_birth"}:
            party.ignore[header] = "identifies people: linked on only if every party has it"
        elif column.distinct <= 1 and column.values.count() in (0, len(column.values)):
            party.ignore[header] = "the same in every row"
        elif header in party.unsettled:
            party.features.append(column)
        elif column.is_varied_text and uniqueness(column.values) > 0.5:
            party.ignore[header] = "free text or names"
        elif party.labels is None:
            party.features.append(column)
        else:
            _place_by_leak(party, column, party.labels, proposal.task)


def _weighs(party: PartyReading, column: ColumnGuess) -> bool:
    """Whether it is named as a sampling weight. A bare "weight" may be a body's or a parcel's."""
    named = re.fullmatch(_SAMPLING_WEIGHT, "".join(header_words(column.header)))
    return bool(
        named and party.labels is not None and column.is_numeric and column.values.min() >= 0
    )


def _place_by_leak(
    party: PartyReading, column: ColumnGuess, labels: Labels, task: TaskName
) -> None:
    rows = np.flatnonzero(labels.known)
    rows = rows[:: 1 + len(rows) // _LEAK_ROWS]
    values: pd.Series[float] = column.values.iloc[rows]
    alone, one_sided = auc_alone(values, labels.values[rows], task)
    if alone >= _CERTAIN_LEAK:
        why = f"gives the label away: AUC {alone:.3f} on its own"
        if {"weight", "wgt", "wt", "w"} & set(header_words(column.header)):
            why += "; if it is a sampling weight, name it as weight under [study] instead"
        party.ignore[column.header] = why
        return
    party.features.append(column)
    if alone >= LEAK_AUC or one_sided:
        party.doubts[column.header] = f"may give the label away: AUC {alone:.3f} on its own"


def _identifiers(proposal: Proposal[PartyReading], party: PartyReading) -> list[ColumnGuess]:
    return [c for c in party.columns if party.is_among(c, proposal.identifiers)]


def _history(proposal: Proposal[PartyReading], party: PartyReading) -> History | None:
    named = [c for c in party.columns if c.header == party.person] or _identifiers(proposal, party)
    history = party.history_by(named)
    party.time = history.column if history else None
    return history


def _person(
    proposal: Proposal[PartyReading], party: PartyReading, placed: set[ColumnGuess]
) -> str | None:
    """A code of the party's own that repeats, and whose rows mostly have the same identifiers."""
    named = _identifiers(proposal, party)
    for column in party.columns:
        if column in placed or not (named and column.is_key):
            continue
        again = column.values.duplicated() & column.values.notna()
        if again.mean() > _REPEATED:
            firsts = (c.text.groupby(column.values, dropna=False).transform("first") for c in named)
            if all(
                (c.text == first)[again].mean() > 0.6
                for c, first in zip(named, firsts, strict=True)
            ):
                return column.header
    return None


def _find_stand_ins(proposal: Proposal[PartyReading], party: PartyReading) -> None:
    for column in party.columns:
        name = party.rename.get(column.header, column.header)
        if column.is_numeric and (column in party.features or find(name, proposal.shared)):
            codes = stand_ins(column.values.to_numpy(), is_date=column.is_date)
            for code in (spelled(code, column.is_date) for code in codes):
                listed = proposal.missing.setdefault(find(name, proposal.missing) or name, [])
                listed += [code] * (code not in listed)
