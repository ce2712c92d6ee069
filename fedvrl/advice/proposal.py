"""A first study as ``fedvrl init`` proposes it, and its text as a commented study file.

All parties read that file, so it quotes no cell but the stand-ins for "unknown".
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fedvrl.advice.column_guess import ColumnGuess
from fedvrl.names import find
from fedvrl.study.sections import TaskName
from fedvrl.study.toml import toml_key, toml_value
from fedvrl.tables.io.sheet import Sheet, counted
from fedvrl.tables.outcomes import Labels
from fedvrl.tables.parsing.columns import ColumnReader


@dataclass
class PartyProposal:
    """``ignore`` gives the reason for leaving a column out, and ``doubts`` one for a kept one.

    ``as_of`` is the feature that seems to date a person's rows.
    """

    name: str
    path: Path
    reader: ColumnReader
    columns: list[ColumnGuess] = field(default_factory=list)
    labels: Labels | None = None
    id: str | None = None
    truth: str | None = None
    person: str | None = None
    as_of: str | None = None
    rename: dict[str, str] = field(default_factory=dict)
    recode: dict[str, dict[str, str]] = field(default_factory=dict)
    ignore: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    features: list[ColumnGuess] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)

    @property
    def sheet(self) -> Sheet:
        return self.reader.sheet


@dataclass
class Proposal:
    """The lead is the first of ``parties``. Only ``notes`` and ``missing`` quote cells."""

    label: str
    positive: str | None
    parties: list[PartyProposal]
    task: TaskName = "binary"
    missing: dict[str, list[str]] = field(default_factory=dict)
    weight: str | None = None
    identifiers: list[str] = field(default_factory=list)
    exact: bool = False
    shared: dict[str, ColumnGuess] = field(default_factory=dict)
    unshared: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def draft(proposal: Proposal, folder: Path) -> str:
    """The text of a study file to be kept in ``folder``."""
    sections = [
        ["# Proposed by `fedvrl init`. Read it over, then run `fedvrl check` on it."],
        _study(proposal),
        _linkage(proposal),
        *(_party(party, folder) for party in proposal.parties),
        *([_columns(proposal)] if proposal.label else []),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def summary(proposal: Proposal) -> list[str]:
    """The guesses in a few lines."""
    lines = [
        f"Identifiers: {', '.join(proposal.identifiers) or 'none found'}",
        f"Shared columns: {', '.join(proposal.shared) or 'none found'}",
    ]
    if proposal.task != "binary":
        lines.insert(0, f"Task: {proposal.task}")
    lines += [f"Sampling weight: {proposal.weight}"] * bool(proposal.weight)
    lines += [
        f"Stand-ins in {name}: {', '.join(codes)}" for name, codes in proposal.missing.items()
    ]
    for party in proposal.parties:
        facts = [counted(len(party.sheet.frame), "row"), counted(len(party.features), "feature")]
        facts += ["labels"] * (party.labels is not None) + [f"id {party.id}"] * bool(party.id)
        facts += [f"truth {party.truth}"] * bool(party.truth)
        facts += [f"person {party.person}"] * bool(party.person)
        lines.append(f"{party.name}: {', '.join(facts)}")
        lines += [f"  renames {old} to {new}" for old, new in party.rename.items()]
        lines += [f"  recodes {name} as the lead writes it" for name in party.recode]
        lines += [f"  may need until: {party.as_of} dates a person's rows"] * bool(party.as_of)
        lines += [f"  ignores {name} ({why})" for name, why in party.ignore.items()]
    return lines


def _study(proposal: Proposal) -> list[str]:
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
    lines += [
        "# Facts that every party holds about a person, such as sex or age. The linkage-free",
        "# methods group rows by them.",
        f"shared = {toml_value(list(proposal.shared))}",
    ]
    if proposal.unshared:
        lines += [
            "# In every file too, but unlike each other or too fine to group by, so each party's",
            f"# copy is a feature of its own: {toml_value(proposal.unshared)}",
        ]
    return [
        *lines,
        'basis = "binned"  # for curved effects and wild values; "linear" is about 8 times smaller',
        "# holdout = 0.25  # the share of the lead's people that the models are scored on",
    ]


def _linkage(proposal: Proposal) -> list[str]:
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


def _party(party: PartyProposal, folder: Path) -> list[str]:
    path = Path(os.path.relpath(party.path.resolve(), folder.resolve()))
    if path.parts[:3] == ("..",) * 3:
        path = party.path.resolve()
    lines = [f"[parties.{toml_key(party.name)}]", f"data = {toml_value(path.as_posix())}"]
    if pinned := party.reader.pinned(column.header for column in party.features):
        lines.append("# How the file is saved. A differentially private run does not guess that.")
        lines += [f"{key} = {toml_value(value)}" for key, value in pinned.items()]
    if party.labels is not None:
        lines.append("labels = true")
    if party.id:
        lines.append(f"id = {toml_value(party.id)}  # names rows in output files; never sent")
    if party.person:
        lines.append(f"person = {toml_value(party.person)}  # rows with one value are one person")
    if party.as_of:
        lines += [
            "# A person has rows of several dates, and those from after the outcome would leak it.",
            "# Give the day on which the prediction would be made, to use only earlier rows.",
            f"# until = {{ {toml_key(party.as_of)} = YYYY-MM-DD }}",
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


def _columns(proposal: Proposal) -> list[str]:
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
