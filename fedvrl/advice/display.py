"""A review as lines for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedvrl.advice.costs import SLOW_SECONDS
from fedvrl.advice.review import Review
from fedvrl.report.words import byte_size, plain
from fedvrl.tables.io.sheet import counted
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable

_MOST_NAMES = 30
_TOO_SLOW = (
    "Paillier would be slow here. --engine shares gives the same model, but its two "
    "helper parties must not collude, and it has no blind solve."
)


def render(review: Review) -> RenderableType:
    parts: list[RenderableType] = []
    for table in review.tables.values():
        lead = ", the lead" if table.name == review.study.lead else ""
        parts += _section(f"{table.name}{lead}", list(_understood(review, table)))
    if review.notes:
        parts += _section("While reading", [("-", note) for note in review.notes])
    methods = [(name, why or "can run") for name, why in review.obstacles.items()]
    parts += _section("Methods", methods)
    if review.costs:
        parts += _section("Rough time and traffic of linked, on this machine", list(_costs(review)))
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


def _understood(review: Review, table: PartyTable) -> Iterator[tuple[str, str]]:
    study, features = review.study, review.features[table.name]
    spec = study.parties[table.name]
    held = int(table.held_out.sum())
    yield "rows", f"{len(table):,}" + (f", of which {held:,} are held out" if held else "")
    if table.labels is not None and table.classes:
        positives = int((table.labels > 0).sum())
        negative, positive = table.classes
        share = f"{positives:,} positive ({positives / len(table):.1%})"
        yield "label", f'{study.label}: {share}; "{positive}" is positive, "{negative}" negative'
    kinds: dict[str, list[str]] = {
        "id": [spec.id or "the row number"],
        "truth": [spec.truth] if spec.truth else [],
        "identifiers": list(study.linkage.identifiers),
        "shared": list(study.shared),
        **{kind: [] for kind in ("numbers", "dates", "categories", "not usable")},
        "ignored": list(spec.ignore),
    }
    used = set(features.columns)
    for name, column in table.features.items():
        if name not in used:
            kinds["not usable"].append(str(name))
        elif not cells.holds_numbers(column):
            kinds["categories"].append(f"{name} ({column.nunique():,})")
        else:
            kinds["dates" if name in table.dates else "numbers"].append(str(name))
    for kind, names in kinds.items():
        if names:
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            yield kind, ", ".join(names[:_MOST_NAMES]) + more
    yield "model", f"{counted(len(features.terms), 'term')} from {counted(len(used), 'column')}"


def _costs(review: Review) -> Iterator[tuple[str, str]]:
    for engine, cost in review.costs.items():
        yield engine, f"about {_duration(cost.seconds)}, {byte_size(cost.bytes)}"
    if len(review.tables) < len(review.study.parties):
        yield "assuming", "that the other parties' tables are about as large as this one"
    if review.costs["paillier"].seconds > SLOW_SECONDS:
        yield "advice", _TOO_SLOW


def _duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 1.5 * length:
            return counted(round(seconds / length), unit)
    return counted(max(1, round(seconds)), "second")
