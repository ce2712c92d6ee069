"""A first study as ``fedvrl init`` proposes it, and its text as a commented study file.

All parties read that file, so it quotes no cell but the stand-ins for "unknown".
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import pandas as pd

from fedvrl.advice.column_guess import PERSONAL, ColumnGuess, says_no_decision
from fedvrl.arrays import Floats
from fedvrl.names import find
from fedvrl.study.sections import TaskName
from fedvrl.study.toml import toml_key, toml_value
from fedvrl.tables.dating import other_dates
from fedvrl.tables.history import History
from fedvrl.tables.io.sheet import Sheet, counted
from fedvrl.tables.outcomes import Labels
from fedvrl.tables.parsing.columns import ColumnReader

_FILLED = 0.95


class Described(Protocol):
    """A column of a table that was read, or of a party's draft."""

    header: str
    parts: tuple[str, ...]

    @property
    def meaning(self) -> str | None: ...
    @property
    def is_numeric(self) -> bool: ...
    @property
    def is_date(self) -> bool: ...


C = TypeVar("C", bound=Described)


@dataclass
class PartyProposal(Generic[C]):
    """``ignore`` gives the reason for leaving a column out, and ``doubts`` one for a kept one.

    ``time`` is the column that seems to date a person's rows, and ``layout`` how the file is saved.
    """

    name: str
    path: Path
    columns: list[C] = field(default_factory=list)
    rows: int | None = None
    layout: dict[str, str | int] = field(default_factory=dict)
    has_labels: bool = False
    id: str | None = None
    truth: str | None = None
    person: str | None = None
    time: str | None = None
    rename: dict[str, str] = field(default_factory=dict)
    recode: dict[str, dict[str, str]] = field(default_factory=dict)
    ignore: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    features: list[C] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)

    def is_among(self, column: C, names: Iterable[str]) -> bool:
        """Whether it has one of these names in the study."""
        return bool(find(self.rename.get(column.header, column.header), names))


@dataclass(kw_only=True)
class PartyReading(PartyProposal[ColumnGuess]):
    """A party whose file is at hand."""

    reader: ColumnReader
    labels: Labels | None = None

    @property
    def sheet(self) -> Sheet:
        return self.reader.sheet

    @property
    def personal(self) -> list[ColumnGuess]:
        """The columns that seem to say who a person is, if they are more than a date or a place."""
        found = [c for c in self.columns if c.meaning in PERSONAL or c.kind == "name"]
        return found if {c.meaning for c in found} - {"date_of_birth", "postcode"} else []

    @cached_property
    def times(self) -> dict[str, Floats]:
        """The days of each column of dates, but those that say something of a person."""
        typed = {c.header: c.values for c in self.columns if not (c.meaning or c.parts)}
        return other_dates(self.reader, {header: header for header in typed}, typed)

    def history_by(self, naming: Sequence[ColumnGuess]) -> History | None:
        """The date that differs most among rows that are equal in these columns, if any does."""
        if not (naming and self.times):
            return None
        named = pd.DataFrame({at: column.values for at, column in enumerate(naming)})
        people = named.groupby(list(named), dropna=False).ngroup().to_numpy()
        alone = len(people) + np.arange(len(people))
        return History.of(self.times, np.where(named.isna().all(axis=1), alone, people))

    def tells_rows_apart(self, column: ColumnGuess) -> bool:
        """Whether it dates a person's rows, whichever columns turn out to name the person."""
        namings = [self.personal] if self.personal else [[c] for c in self.columns if c.is_key]
        found = (self.history_by(naming) for naming in namings if column.header in self.times)
        return any(history and history.column == column.header for history in found)

    def decision_dates(self, history: History | None = None) -> list[str]:
        """At the lead: the dates on which its predictions may be made, the likeliest first.

        Of two the earlier is safer: it may lose a partner's rows, where the later may leak them.
        Most rows must come after the start of the partner's ``history``.
        """
        usable = {
            name: (says_no_decision(name), np.nanmedian(days))
            for name, days in self.times.items()
            if np.isfinite(days).mean() >= _FILLED
            and (history is None or np.nanmedian(days) > history.first)
        }
        return sorted(usable, key=usable.__getitem__)


P = TypeVar("P", bound=PartyProposal[Any])


@dataclass
class Proposal(Generic[P]):
    """The lead is the first of ``parties``. Only ``notes`` and ``missing`` quote cells.

    ``dates`` are the lead's that could be ``as_of``, the likeliest first.
    """

    label: str
    positive: str | None
    parties: list[P]
    task: TaskName = "binary"
    missing: dict[str, list[str]] = field(default_factory=dict)
    weight: str | None = None
    dates: list[str] = field(default_factory=list)
    identifiers: list[str] = field(default_factory=list)
    exact: bool = False
    shared: dict[str, Described] = field(default_factory=dict)
    unshared: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def as_of(self) -> str | None:
        """A date that may be the outcome's is only offered: a partner's rows before it leak."""
        return next((name for name in self.dates[:1] if not says_no_decision(name)), None)

    def date_by(self, dates: Iterable[str]) -> None:
        """Take these for ``dates``. A column that the join goes by is no feature."""
        lead, common = self.parties[0], [*self.identifiers, *self.shared]
        self.dates = [name for name in dates if not find(lead.rename.get(name, name), common)]
        for party in self.parties if self.as_of else ():
            header = self.as_of if party is lead else party.time
            party.features = [column for column in party.features if column.header != header]
            party.ignore.pop(header or "", None)
            self.unshared = [name for name in self.unshared if name != header]


def path_from(folder: Path, path: Path) -> str:
    """How a file that is kept in ``folder`` names a table."""
    relative = Path(os.path.relpath(path.resolve(), folder.resolve()))
    return (path.resolve() if relative.parts[:3] == ("..",) * 3 else relative).as_posix()


def draft(proposal: Proposal[Any], folder: Path) -> str:
    """The text of a study file to be kept in ``folder``."""
    sections = [
        ["# Proposed by `fedvrl init`. Read it over, then run `fedvrl check` on it."],
        _study(proposal),
        _linkage(proposal),
        *(_party(party, folder, proposal) for party in proposal.parties),
        *([_columns(proposal)] if proposal.label else []),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def summary(proposal: Proposal[Any]) -> list[str]:
    """The guesses in a few lines."""
    lines = [
        f"Identifiers: {', '.join(proposal.identifiers) or 'none found'}",
        f"Shared columns: {', '.join(proposal.shared) or 'none found'}",
    ]
    if alone := len(proposal.parties) == 1:  # what is in common is not known yet
        lines = [lines[0].replace("Identifiers", "Could be linked on")]
    if proposal.task != "binary":
        lines.insert(0, f"Task: {proposal.task}")
    lines += [f"Sampling weight: {proposal.weight}"] * bool(proposal.weight)
    lines += [
        f"Stand-ins in {name}: {', '.join(codes)}" for name, codes in proposal.missing.items()
    ]
    for party in proposal.parties:
        facts = [] if party.rows is None else [counted(party.rows, "row")]
        facts += [counted(len(party.features), "feature")]
        facts += ["labels"] * party.has_labels + [f"id {party.id}"] * bool(party.id)
        facts += [f"truth {party.truth}"] * bool(party.truth)
        facts += [f"person {party.person}"] * bool(party.person)
        lines.append(f"{party.name}: {', '.join(facts)}")
        lines += [f"  renames {old} to {new}" for old, new in party.rename.items()]
        lines += [f"  recodes {name} as the lead writes it" for name in party.recode]
        use = f"is joined as of {proposal.as_of}" if proposal.as_of else "may need as_of or until"
        lines += [f"  {use}: {party.time} dates a person's rows"] * bool(party.time)
        ignored = [name for name in party.ignore if not (alone and name in proposal.identifiers)]
        lines += [f"  ignores {name} ({party.ignore[name]})" for name in ignored]
    return lines


def _study(proposal: Proposal[Any]) -> list[str]:
    lines = ["[study]", f"label = {toml_value(proposal.label)}"]
    if not proposal.label:
        lines[1] = '# label = "COLUMN"  # to do more than link; and labels = true under its party'
    if proposal.task != "binary":
        other = "multiclass" if proposal.task == "regression" else "regression"
        lines.append(f'task = "{proposal.task}"  # or "{other}"; for yes/no, give positive instead')
    if proposal.positive is not None:
        lines.append(f"positive = {toml_value(proposal.positive)}  # the value that means yes")
    if proposal.weight:
        lines.append(f"weight = {toml_value(proposal.weight)}  # seems to be a sampling weight")
    if proposal.dates:
        others = f"  # or one of {toml_value(proposal.dates[1:])}" * (len(proposal.dates) > 1)
        lines += [
            "# The day on which each row's prediction is made, which must come before its outcome.",
            "# The row then gets only a partner's rows from earlier months.",
            f"{'# ' * (not proposal.as_of)}as_of = {toml_value(proposal.dates[0])}{others}",
        ]
    lines += [
        "# Facts that every party holds about a person, such as sex or age. The linkage-free",
        "# methods group rows by them.",
        f"shared = {toml_value(list(proposal.shared))}",
    ]
    if proposal.unshared:
        lines += [
            "# In every file too, but maybe two facts, or too fine to group by, so each party's",
            f"# copy is a feature of its own: {toml_value(proposal.unshared)}",
        ]
    return [
        *lines,
        'basis = "binned"  # for curved effects and wild values; "linear" is about 8 times smaller',
        "# holdout = 0.25  # the share of the lead's people that the models are scored on",
    ]


def _linkage(proposal: Proposal[Any]) -> list[str]:
    lines = ["[linkage]"]
    if proposal.exact:
        lines += ['method = "exact"  # the files have an ID in common, and no names to go by']
    elif proposal.identifiers:
        lines += ["# What tells people apart. Only keyed encodings of these leave a party."]
    else:
        lines += [
            "# No names or codes were found in every file. If there are some, list them here and",
            "# give them one name with rename. Without any, only the linkage-free methods run.",
        ]
    return [*lines, f"identifiers = {toml_value(proposal.identifiers)}"]


def _party(party: PartyProposal[Any], folder: Path, proposal: Proposal[Any]) -> list[str]:
    path = path_from(folder, party.path)
    lines = [f"[parties.{toml_key(party.name)}]", f"data = {toml_value(path)}"]
    if party.layout:
        lines.append("# How the file is saved. A differentially private run does not guess that.")
        lines += [f"{key} = {toml_value(value)}" for key, value in party.layout.items()]
    if party.has_labels:
        lines.append("labels = true")
    if party.id:
        lines.append(f"id = {toml_value(party.id)}  # names rows in output files; never sent")
    if party.person:
        lines.append(f"person = {toml_value(party.person)}  # rows with one value are one person")
    if party.time:
        lines.append(
            "# A person has rows of several dates, and those from after the outcome would leak it."
        )
    if party.time and proposal.dates:
        lines += [
            f"{'# ' * (not proposal.as_of)}time = {toml_value(party.time)}  # goes with as_of",
            "# window = 12  # the months that count, so that a count or a sum keeps its meaning",
        ]
    if party.time and not proposal.as_of:
        lines += [
            "# If all predictions are made on one day, give that day, to use only earlier rows.",
            f"# until = {{ {toml_key(party.time)} = YYYY-MM-DD }}",
        ]
    if party.truth:
        lines += [
            "# Equal values of this column seem to mean the same person in every file. Simulations",
            "# use it to measure the linkage; no protocol reads it. Remove it if that is not so.",
            f"truth = {toml_value(party.truth)}",
        ]
    if party.rename:
        lines.append(f"rename = {toml_value(party.rename)}  # seems the same as the others' column")
    if party.recode:
        lines.append(f"recode = {toml_value(party.recode)}  # into the lead's codes")
    if party.ignore or party.doubts:
        lines.append("ignore = [")
        lines += [f"    {toml_value(name)},  # {why}" for name, why in party.ignore.items()]
        lines += [f"    # {toml_value(name)},  # {why}" for name, why in party.doubts.items()]
        lines.append("]")
    if unsettled := [c.header for c in party.features if c.header in party.unsettled]:
        lines += [
            f"# {toml_value(unsettled)} can be read in two ways. Say which with one of:",
            '# decimal = ","        # or "."',
            '# dates = "day-first"  # or "month-first"',
        ]
    return [*lines, f"# Every other column is a feature: {len(party.features)} of them."]


def _columns(proposal: Proposal[Any]) -> list[str]:
    columns = dict(proposal.shared)
    for party in proposal.parties:
        columns |= {c.header: c for c in party.features if c.header not in columns}
    lines = ["[columns]"]
    if proposal.missing:
        lines.append('# These values seem to stand for "unknown". Remove any that is a real one.')
    for name, codes in proposal.missing.items():
        lines.append(f"{toml_key(name)} = {{ missing = [{', '.join(codes)}] }}")
    lines += [
        "# For differential privacy, fill in the lines below from what is known without the data,",
        "# such as a form's limits. Ranges copied from the data would void its guarantee.",
    ]
    if proposal.task == "regression":
        lines.append(f"# {toml_key(proposal.label)} = {{ bounds = [LOW, HIGH] }}")
    for name, column in columns.items():
        form = "bounds = [LOW, HIGH]" if column.is_numeric else 'categories = ["A", "B"]'
        form = "bounds = [YYYY-MM-DD, YYYY-MM-DD]" if column.is_date else form
        above = find(name, proposal.missing)
        lines.append(
            f"# Add {form} to {above} above." if above else f"# {toml_key(name)} = {{ {form} }}"
        )
    return [*lines, "", "# [privacy]", "# epsilon = 1.0"]
