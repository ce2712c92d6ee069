"""A first study from the parties' drafts. With no cell to compare, it goes by headers and kinds."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedvrl.advice.column_guess import KINDS_OF, PERSONAL, header_words, named_like_an_id
from fedvrl.advice.common_columns import SEX_CODINGS, agree_on_name, join_names
from fedvrl.advice.drafts import ColumnKind, Draft, DraftedColumn
from fedvrl.advice.proposal import PartyProposal, Proposal
from fedvrl.errors import InputError, did_you_mean
from fedvrl.names import find, fold, skeleton
from fedvrl.study.definition import MAX_PARTIES
from fedvrl.study.sections import RARER, UNDECIDED, FileLayout
from fedvrl.study.toml import toml_value
from fedvrl.tables.io.sheet import listing, quote
from fedvrl.tables.outcomes import asked_task

Party = PartyProposal[DraftedColumn]
Group = list[DraftedColumn]

_WEAK = {"date_of_birth", "postcode", "city"}
"""Identifiers that tell nobody apart without a name, or the like, beside them."""

_OF_A_ROW = re.compile(r"\b(row|rec|record|line|index|idx|unnamed|seq|transaction|txn)")
_OF_A_BUSINESS = re.compile(
    r"\b(status|type|tier|plan|segment|product|channel|category|class|grade|level|rating|score|risk"
    r"|band|group|flag|active|source|branch|tenure|count|num|number|n|visits|months|years|days"
    r"|notes?|remarks?|comments?)s?\b"
)
_OF_A_PERSON = re.compile(r"\b(age|marital|education|employment|income|household|children|blood)")


def merge(
    paths: Sequence[Path], label: str | None, positive: str | None, task: str | None
) -> Proposal[Party]:
    """What is given here counts before what the drafts say."""
    if not 2 <= len(paths) <= MAX_PARTIES:
        raise InputError(f"Give --merge one draft for each party, 2 to {MAX_PARTIES} of them.")
    read = [(Draft.read(path), path.parent) for path in paths]
    drafts = {draft.party: draft for draft, _ in read}
    if len(set(map(fold, drafts))) < len(paths):
        raise InputError("Two drafts are of one party. Give each its own name with --party.")
    proposal = Proposal("", None, [_party(draft, folder) for draft, folder in read])
    _place_label(proposal, drafts, label, positive, task)
    join_names(proposal.parties)
    placed = _place_common_columns(proposal)
    for party in proposal.parties:
        _place_own_columns(proposal, party, drafts[party.name], placed)
    if proposal.label:
        _place_dates(proposal, drafts)
    return proposal


def _party(draft: Draft, folder: Path) -> Party:
    return PartyProposal(
        draft.party,
        folder / draft.data,
        columns=[DraftedColumn(header, kind) for header, kind in draft.columns.items()],
        layout=draft.model_dump(include=set(FileLayout.model_fields), exclude_none=True),
        id=draft.id,
    )


def _place_label(
    proposal: Proposal[Party],
    drafts: dict[str, Draft],
    label: str | None,
    positive: str | None,
    task: str | None,
) -> None:
    named = {skeleton(draft.label): draft.label for draft in drafts.values() if draft.label}
    if not label and len(named) > 1:
        raise InputError(f"The drafts' labels are {listing(named.values())}. Choose with --label.")
    if not (label := label or next(iter(named.values()), None)):
        if positive or task:
            raise InputError("--positive and --task describe a label. Name it with --label.")
        return
    kinds: dict[str, ColumnKind] = {}
    for party in proposal.parties:
        if header := find(label, drafts[party.name].columns):
            party.has_labels, kinds[party.name] = True, drafts[party.name].columns[header]
            party.columns = [column for column in party.columns if column.header != header]
    if not kinds:
        known = [header for draft in drafts.values() for header in draft.columns]
        hint = did_you_mean(label, known) or f" Their columns are {listing(known, 20)}."
        raise InputError(f"None of the drafts has a column {quote(label)}.{hint}")
    lead = max(kinds, key=lambda name: bool(drafts[name].label))
    proposal.parties.sort(key=lambda party: party.name != lead)
    kind, draft = kinds[lead], drafts[lead]
    proposal.label, proposal.weight = find(label, draft.columns) or label, draft.weight
    if positive is None and draft.label == proposal.label and task in (None, "binary"):
        positive = draft.positive
    usual = kind.task or ("regression" if kind.holds == "numbers" else "multiclass")
    proposal.task, proposal.positive = asked_task(positive, task) or usual, positive
    if kind.undecided and proposal.task != "regression":
        proposal.missing[proposal.label] = [toml_value(UNDECIDED)]
    if proposal.task == "binary" and kind.own_words and positive is None:
        if len(kinds) > 1:
            raise InputError(
                f"{quote(label)} does not spell yes and no, and a draft holds no cell. Give the "
                "value that means yes with --positive."
            )
        proposal.positive = RARER
        proposal.notes.append("The rarer label is taken for the positive one. Or give --positive.")


def _place_common_columns(proposal: Proposal[Party]) -> set[DraftedColumn]:
    lead, *partners = proposal.parties
    pairings = [_pairs(lead.columns, partner.columns) for partner in partners]
    common = [
        [ours, *(pairs[ours] for pairs in pairings)]
        for ours in lead.columns
        if ours.kind.levels not in (0, 1) and all(ours in pairs for pairs in pairings)
    ]
    keys = [g for g in common if all(c.kind.key for c in g) and not any(c.meaning for c in g)]
    placed: set[DraftedColumn] = set()
    strong = False
    for group in (group for group in common if group not in keys):
        if _identifies(group):
            proposal.identifiers.append(agree_on_name(proposal, group))
            strong |= not any(column.meaning in _WEAK for column in group)
        elif _can_be_shared(group):
            proposal.shared[name := agree_on_name(proposal, group)] = group[0]
            ours = SEX_CODINGS.get(group[0].kind.coding or "", ())
            for party, column in zip(partners, group[1:], strict=True):
                theirs = SEX_CODINGS.get(column.kind.coding or "", ())
                if ours and theirs and ours != theirs:
                    party.recode[name] = dict(zip(theirs, ours, strict=True))
        else:
            proposal.unshared += [group[0].header] * _same_header(*group)
            continue
        placed.update(group)
    if key := max(filter(_key_evidence, keys), key=_key_evidence, default=None):
        headers = listing(dict.fromkeys(column.header for column in key))
        for party, column in zip(proposal.parties, key, strict=True):
            own = (c.header for c in party.columns if c.kind.unique and c is not column)
            party.id = next(own, party.id) if party.id == column.header else party.id
        if strong and _same_header(*key):
            proposal.notes.append(f"If {headers} is one ID at every party, add it to identifiers.")
            for party, column in zip(proposal.parties, key, strict=True):
                party.ignore[column.header] = "an ID"
        elif not strong:
            proposal.notes.append(
                f"{headers} is taken for one ID at every party. Check that it is."
            )
            proposal.exact = not proposal.identifiers
            proposal.identifiers.append(agree_on_name(proposal, key))
            placed.update(key)
    return placed


def _pairs(ours: Group, theirs: Group) -> dict[DraftedColumn, DraftedColumn]:
    """The pairing that is likeliest as a whole, so that two kinds of name are not crossed."""
    pairs: dict[DraftedColumn, DraftedColumn] = {}
    by_header = {skeleton(column.header): column for column in theirs}
    for a in ours:
        if (b := by_header.get(skeleton(a.header))) and b not in pairs.values():
            pairs[a] = b
    ours, theirs = (
        [a for a in ours if a not in pairs],
        [b for b in theirs if b not in pairs.values()],
    )
    scores = np.reshape([_likeness(a, b) for a in ours for b in theirs], (len(ours), len(theirs)))
    rows, columns = linear_sum_assignment(scores, maximize=True)
    return pairs | {ours[i]: theirs[j] for i, j in zip(rows, columns, strict=True) if scores[i, j]}


def _likeness(a: DraftedColumn, b: DraftedColumn) -> float:
    """0 for columns that are not the same. A meaning counts for more than a shape."""
    x, y = a.kind, b.kind
    apart = (x.bits - y.bits) ** 2 + (x.letters - y.letters) ** 2 / 4 + (x.digits - y.digits) ** 2
    near, meaning = 1 - apart / (100 + apart), x.means or y.means
    if x.means and y.means:
        return (4 + near) * (x.means == y.means)
    other, unknown = (y, b) if x.means else (x, a)
    if a.is_date or b.is_date:
        alike = a.is_date and b.is_date and abs(x.years - y.years) <= max(x.years, y.years) / 4
        return 2.0 * (alike and meaning == "date_of_birth")
    if meaning == "phone":
        return (1 + near) * (other.digits >= 9 and not named_like_an_id(unknown.header))
    if x.key and y.key and not meaning:
        return near * _same_shape(x, y)
    if other.like == "code" or other.key:
        fits = "code" in KINDS_OF.get(meaning or "", ()) and bool(x.key) == bool(y.key)
        fits |= not meaning and x.like == y.like and not (x.key or y.key) and x.letters > 0
        return (1 + near) * (fits and _same_shape(x, y) and abs(x.bits - y.bits) <= 1)
    names = x.like == y.like == "name" and x.words == y.words and apart <= (9 if meaning else 4)
    return (1 + bool(meaning) + near) * names


def _same_shape(x: ColumnKind, y: ColumnKind) -> bool:
    """One file may have lost a code's leading zeros."""
    lost = "numbers" in (x.holds, y.holds) and x.holds != y.holds
    return x.letters == y.letters and abs(x.digits - y.digits) <= 2 * lost


def _same_header(*columns: DraftedColumn) -> bool:
    return len({skeleton(column.header) for column in columns}) == 1


def _words(column: DraftedColumn) -> str:
    return " ".join(header_words(column.header))


def _key_evidence(group: Group) -> int:
    """How much speaks for one ID of people at every party, as against each party's own numbers."""
    kinds = [column.kind for column in group]
    if any(_OF_A_ROW.search(_words(column)) for column in group):
        return 0
    named = _same_header(*group) and _words(group[0]) not in ("id", "no", "nr")
    serial = all(kind.key == "serial" for kind in kinds)
    if serial and not named and not kinds[0].letters:
        return 0
    return 2 * named + 2 * all(_same_shape(kinds[0], kind) for kind in kinds) + (not serial)


def _identifies(group: Group) -> bool:
    if any(column.meaning in PERSONAL for column in group):
        return True
    varied = (not c.is_numeric and not c.kind.key and c.kind.like for c in group)
    return all(varied) and not _OF_A_BUSINESS.search(_words(group[0]))


def _can_be_shared(group: Group) -> bool:
    """Only the lead's copy of a shared column is used, so a doubt speaks against sharing it."""
    if any(column.meaning in ("sex", "age") for column in group):
        return True
    levels, words = [column.kind.levels or 0 for column in group], _words(group[0])
    alike = len({c.kind.holds for c in group}) == 1 and min(levels) >= max(2, 0.7 * max(levels))
    personal = _OF_A_PERSON.search(words) or not _OF_A_BUSINESS.search(words)
    return alike and bool(personal) and not any(column.kind.years for column in group)


def _place_own_columns(
    proposal: Proposal[Party], party: Party, draft: Draft, placed: set[DraftedColumn]
) -> None:
    own = [column for column in party.columns if column not in placed]
    party.person = draft.person if any(c.header == draft.person for c in own) else None
    weight = proposal.weight if party is proposal.parties[0] else None
    for column in own:
        header, kind = column.header, column.kind
        if header in (party.id, party.person, weight):
            party.ignore.pop(header, None)
        elif kind.ignore or column.parts:
            party.ignore |= dict.fromkeys(column.parts or [header], kind.ignore or "a name")
        elif header not in party.ignore:
            party.features.append(column)
            party.unsettled |= {header} if kind.unsettled else set()
            party.doubts |= {header: kind.doubt} if kind.doubt else {}
    if unknown := [c.header for c in party.columns if c.kind.stand_ins]:
        proposal.notes.append(
            f'{party.name} seems to have stand-ins for "unknown" in {listing(unknown)}. '
            f"`fedvrl check --party {party.name}` gives the lines to add."
        )


def _place_dates(proposal: Proposal[Party], drafts: dict[str, Draft]) -> None:
    """A date of the lead's that spans far more years than a partner's rows is not a decision's."""
    lead, *partners = proposal.parties
    spans = []
    for party in partners:
        draft = drafts[party.name]
        naming = [c for c in party.columns if party.is_among(c, proposal.identifiers)]
        keys = [column.kind.dated_by for column in naming if column.kind.key]
        time = keys[0] if keys else draft.time
        if time in draft.columns and not find(party.rename.get(time, time), proposal.identifiers):
            party.time = time
            spans.append(draft.columns[time].years)
    own = drafts[lead.name]
    proposal.date_by(
        [
            name
            for name in own.dates_to_go_by
            if spans and name in own.columns and own.columns[name].years <= 2 * max(spans) + 3
        ]
    )
