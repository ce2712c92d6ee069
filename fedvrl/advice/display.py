"""A review as lines for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedvrl.advice.costs import SLOW_SECONDS
from fedvrl.advice.review import Outlook, Review
from fedvrl.linkage.linker import SAFE_LINKERS
from fedvrl.methods import PAILLIER, SHARES
from fedvrl.plan import two_party_methods
from fedvrl.report.words import byte_size, listed, plain
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.study.toml import toml_value
from fedvrl.tables.io.sheet import counted, quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable

_MOST_NAMES = 30
_TOO_SLOW = (
    "Paillier would be slow here. --engine shares gives the same model, but its two "
    "helper parties must not collude."
)


def render(review: Review) -> RenderableType:
    parts: list[RenderableType] = []
    for table in review.tables.values():
        lead = ", the lead" if table.name == review.study.lead else ""
        parts += _section(f"{table.name}{lead}", list(_understood(review, table)))
    if review.notes:
        parts += _section("While reading", [("-", note) for note in review.notes])
    if pinned := list(_pinned(review)):
        parts += _section("For differential privacy, add", pinned)
    parts += _section("Methods", [(name, _verdict(seen)) for name, seen in review.methods.items()])
    if review.shared:
        parts += _section("What the shared columns carry", [("-", line) for line in review.shared])
    if review.study.label:
        parts += _section("Who coordinates", [("-", line) for line in _mode_lines(review.study)])
    if any(outlook.costs for outlook in review.methods.values()):
        parts += _section("Rough time and traffic, on this machine", list(_costs(review)))
    if not review.warnings:
        return Group(*parts, Text("No warnings.", "bold green"))
    warnings = [("-", warning) for warning in review.warnings]
    return Group(*parts, *_section(counted(len(warnings), "warning"), warnings, "bold yellow")[:-1])


def _section(
    title: str, rows: Sequence[tuple[str, str]], style: str = "bold"
) -> list[RenderableType]:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for key, text in rows:
        grid.add_row(Text(f"  {key}"), Text(plain(text)))
    return [Text(plain(title), style), grid, Text()]


def _verdict(outlook: Outlook) -> str:
    if outlook.refusal:
        return f"cannot run. {outlook.refusal}"
    if outlook.doubt:
        return f"will be refused, if the linked people are typical of each file. {outlook.doubt}"
    return outlook.remark or "can run"


def _understood(review: Review, table: PartyTable) -> Iterator[tuple[str, str]]:
    study, features = review.study, review.features[table.name]
    spec = study.parties[table.name]
    held, rows = int(table.held_out.sum()), review.rows[table.name]
    yield "rows", f"{rows:,}" + (f", of which {held:,} are held out" if held else "")
    if spec.person or study.linkage.identifiers:
        yield "a person", _people(study, table, whole=rows == len(table))
    if rows > len(table):
        yield "checked", f"{len(table):,} of the rows, which the counts below are of"
    if table.labels is not None:
        yield "label", f"{study.label}: {_label(study, table, table.labels)}"
    months = f"the {counted(spec.window, 'month')}" if spec.window else "all the months"
    kinds: dict[str, list[str]] = {
        "id": [spec.id or "the row number"],
        "truth": [spec.truth] if spec.truth else [],
        "weight": [study.weight] if study.weight and table.weights is not None else [],
        "baseline": [study.baseline] if study.baseline and table.baseline is not None else [],
        "groups": [] if table.groups is None else list(study.groups),
        "as of": [study.as_of] if study.as_of and table.name == study.lead else [],
        "time": [f"{spec.time}; {months} before each as_of count"] if spec.time else [],
        "identifiers": list(study.linkage.identifiers),
        "shared": list(study.shared),
        **{kind: [] for kind in ("numbers", "dates", "categories", "not usable")},
        "ignored": list(spec.ignore),
    }
    used = set(features.columns)
    for name, column in table.features.items():
        if name not in used:
            kinds["not usable"] += [str(name)] * (name != PERSON_ROWS)
        elif not cells.holds_numbers(column):
            kinds["categories"].append(f"{name} ({column.nunique():,})")
        else:
            kinds["dates" if name in table.dates else "numbers"].append(str(name))
    for kind, names in kinds.items():
        if names:
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            yield kind, ", ".join(names[:_MOST_NAMES]) + more
    if study.label:
        terms, columns = counted(len(features.terms), "term"), counted(len(used), "column")
        yield "model", f"{terms} from {columns}"


def _people(study: Study, table: PartyTable, *, whole: bool) -> str:
    person, rows = study.parties[table.name].person, len(table.file_features)
    rule = f"rows with the same {person or 'identifiers'}"
    if not whole:
        return f"{rule}, made one row each"
    if (people := len(np.unique(table.people))) == rows:
        return f"{rule}; nobody has several"
    together = "linked" if study.holdout_from else "linked and held out"
    fate = "made one row each" if table.merged else f"all kept, and {together} together"
    fate = "made one snapshot each a month" if table.calendar else fate
    return f"{rule}: {people:,} people in {rows:,} rows, {fate}"


def _label(study: Study, table: PartyTable, labels: NDArray[Any]) -> str:
    if table.classes is None:
        return f"a number from {labels.min():g} to {labels.max():g}, mean {labels.mean():.4g}"
    if study.task == "multiclass":
        shares = np.bincount(labels, minlength=len(table.classes)) / len(labels)
        return ", ".join(f"{quote(c)} {s:.1%}" for c, s in zip(table.classes, shares, strict=True))
    negative, positive = table.classes
    share = f"{(labels > 0).sum():,} positive ({np.mean(labels > 0):.1%})"
    return f'{share}; "{positive}" is positive, "{negative}" negative'


def _pinned(review: Review) -> Iterator[tuple[str, str]]:
    """A private read guesses nothing from the rows, so the study must say how a file is saved."""
    for name, table in review.tables.items():
        for key, value in table.pinned.items():
            yield f"under [parties.{name}]", f"{key} = {toml_value(value)}"


def _costs(review: Review) -> Iterator[tuple[str, str]]:
    slow = False
    for name, outlook in review.methods.items():
        for engine, cost in outlook.costs.items():
            traffic = f", {byte_size(cost.bytes)}" if cost.bytes else ""
            yield f"{name}, {engine}", f"about {_duration(cost.seconds)}{traffic}"
            slow |= (
                engine == PAILLIER.name and cost.seconds > SLOW_SECONDS and len(outlook.costs) > 1
            )
    if len(review.tables) < len(review.study.parties):
        yield "assuming", "that the other parties' tables are about as large as this one"
    if slow:
        yield "advice", _TOO_SLOW


def _duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 1.5 * length:
            return counted(round(seconds / length), unit)
    return counted(max(1, round(seconds)), "second")


def _mode_lines(study: Study) -> list[str]:
    """Which mode the study is in, and what the other would cost and allow."""
    allowed = listed([*two_party_methods(study)])
    if study.coordinator:
        return [
            f"Two parties alone: {study.lead} hosts the run, and {study.names[1]} must set "
            f"two_party = true in its consent. Only {allowed} can run. They join on shares, "
            f'which a consent to "{PAILLIER.name}" covers for linked. For trees, both parties add '
            f'"{SHARES.name}" to engines in their consents.',
            "With a third organisation to coordinate, every method could run, and more match keys "
            "would link a few more people in far less time. It must collude with neither party.",
        ]
    lines = ["A third organisation coordinates, and must collude with no party."]
    if (linker := study.linkage.method) not in SAFE_LINKERS:
        lines.append(f'Every party must add "{linker}" to linkers in its consent.')
    if len(study.names) == 2:
        lines.append(
            f'With coordinator = "{study.lead}" under [study] none is needed. Only {allowed} could '
            "then run. Linking is by match keys, which find slightly fewer of the "
            "mistyped people, and take about 7 ms of CPU for each row of either file."
        )
    return lines
