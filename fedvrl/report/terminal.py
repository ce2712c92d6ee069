"""Results as a table and a verdict, for the terminal."""

from collections.abc import Mapping
from io import StringIO

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedvrl.evaluation.facts import LinkageFacts, RunFacts
from fedvrl.evaluation.results import StoredResults
from fedvrl.methods import method_named
from fedvrl.report.findings import Findings
from fedvrl.report.words import byte_size, listed, plain, skip_reason

_COLOURS = {"worth it": "bold green", "not worth it": "bold red", "cannot tell": "bold yellow"}


def render(results: StoredResults) -> RenderableType:
    verdict = results.verdict
    lines = [_line("", _heading(results)), _table(results) if results.methods else Text()]
    for name, result in results.methods.items():
        if result.linkage:
            lines.append(_line(f"{name}: ", linkage_sentence(result.linkage)))
        lines += [
            _line(f"{name}: ", statement)
            for statement in _guarantees(result.facts, results.runtime != "nodes")
        ]
        lines += [_line(f"{name}: ", warning, "yellow") for warning in result.warnings]
    lines += _skipped(results.skipped)
    lines += [Text(plain(note), "dim") for note in (*results.reading_notes, *results.notes)]
    reason = " ".join(filter(None, [verdict.reason, Findings(results).if_trees_win]))
    lines += [Text(), _line(f"{verdict.answer.capitalize()}. ", reason, _COLOURS[verdict.answer])]
    return Group(*lines)


def as_text(results: StoredResults) -> str:
    text = StringIO()
    Console(file=text, width=88, color_system=None, force_jupyter=False).print(render(results))
    return text.getvalue().rstrip()


def linkage_sentence(facts: LinkageFacts) -> str:
    sentence = f"{facts['links']:,} training rows linked"
    if facts.get("f1") is not None:
        sentence += f", with precision {facts['precision']:.3f} and recall {facts['recall']:.3f}"
    elif facts.get("estimated_precision") is not None:
        sentence += f", with an estimated precision of {facts['estimated_precision']:.3f}"
    return sentence + "."


def _guarantees(facts: RunFacts, simulated: bool) -> list[str]:
    """Each party's own statement; in a simulation, where none holds, just the budget."""
    parties = list(facts.get("privacy", {}).values())
    if simulated and parties:
        return [
            "noise for epsilon {epsilon:g}, delta {delta:g} at each party.".format(**parties[0])
        ]
    return [party["statement"] for party in parties]


def _skipped(reasons: Mapping[str, str]) -> list[RenderableType]:
    """One line for each reason, however many methods it stopped."""
    stopped: dict[str, list[str]] = {}
    for name, why in reasons.items():
        stopped.setdefault(skip_reason(name, why), []).append(name)
    return [_line(f"Skipped {listed(names)}: ", why, "yellow") for why, names in stopped.items()]


def _line(title: str, text: str, style: str = "bold") -> RenderableType:
    return Text.assemble((title, style), plain(text))


def _heading(results: StoredResults) -> str:
    parties = ", ".join(
        name if party.rows is None else f"{name} ({party.rows:,} rows)"
        for name, party in results.parties.items()
    )
    heading = f'Predicting "{results.study["label"]}" from {parties}.'
    if scored := results.evaluation:
        heading += f" Scored on {scored.rows:,} held-out rows, {scored.positives:,} positive."
    return f"Synthetic data. {heading}" if results.synthetic else heading


def _table(results: StoredResults) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column("Method", no_wrap=True)
    for title in "AUC", "Gain (95% interval)", "Deployed", "Error", "Time", "Traffic":
        table.add_column(title, justify="right", overflow="fold")
    for name, result in results.methods.items():
        gain = None if method_named(name).reference else result.gain
        table.add_row(
            name,
            "" if result.auc is None else f"{result.auc:.3f}",
            f"{gain.auc:+z.3f} ({gain.low:+z.3f}, {gain.high:+z.3f})" if gain else "",
            "" if result.auc_deployed is None else f"{result.auc_deployed:.3f}",
            "" if result.error is None else f"{result.error:.1%}",
            f"{result.seconds:.1f} s",
            byte_size(result.bytes) if result.bytes else "",
            style="bold" if name == results.verdict.method else None,
        )
    return table
