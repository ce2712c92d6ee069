"""Results as a table and a verdict, for the terminal."""

from collections.abc import Callable, Mapping, Sequence
from io import StringIO

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedvrl.evaluation.quality import Gain, Value
from fedvrl.evaluation.results import RunFacts, StoredResults
from fedvrl.learning.tasks import BINARY, REGRESSION
from fedvrl.linkage.links import LinkageFacts
from fedvrl.methods import method_named
from fedvrl.report.findings import Findings
from fedvrl.report.words import amount, byte_size, listed, percent, plain, skip_reason

_COLOURS = {"worth it": "bold green", "not worth it": "bold red", "cannot tell": "bold yellow"}


def render(results: StoredResults) -> RenderableType:
    verdict = results.verdict
    answer = _line(f"{verdict.answer.capitalize()}. ", verdict.reason, _COLOURS[verdict.answer])
    lines = [answer, Text(), _line("", _heading(results))]
    lines.append(_table(results) if results.methods else Text())
    if results.verdict.gain:
        lines.append(Text(f"Gains are as deployed, over {verdict.baseline}.", "dim"))
    if len(results.value.parties) > 1 or results.value.columns:
        lines.append(_values(results))
    lines += [_groups(results, column) for column in results.groups]
    titles, routes = ("With linkage: ", "Without: "), Findings(results).routes
    lines += [_line(title, route.sentence) for title, route in zip(titles, routes, strict=False)]
    linking: dict[str, list[str]] = {}
    for name, result in results.methods.items():
        if result.linkage:
            linking.setdefault(linkage_sentence(result.linkage), []).append(name)
    lines += [_line(f"{listed(names)}: ", sentence) for sentence, names in linking.items()]
    for name, result in results.methods.items():
        lines += [
            _line(f"{name}: ", statement)
            for statement in _guarantees(name, result.facts, results.runtime != "nodes")
        ]
        lines += [_line(f"{name}: ", warning, "yellow") for warning in result.warnings]
    lines += _skipped(results.skipped)
    lines += [Text(plain(note), "dim") for note in (*results.reading_notes, *results.notes)]
    return Group(*lines)


def as_text(results: StoredResults) -> str:
    text = StringIO()
    Console(file=text, width=88, color_system=None, force_jupyter=False).print(render(results))
    return text.getvalue().rstrip()


def linkage_sentence(facts: LinkageFacts) -> str:
    sentence = "About " * facts.get("rounded", False) + f"{facts['links']:,} training rows linked"
    if facts.get("f1") is not None:
        sentence += f", with precision {facts['precision']:.3f} and recall {facts['recall']:.3f}"
    elif facts.get("estimated_precision") is not None:
        sentence += f", with an estimated precision of {facts['estimated_precision']:.2f}"
        return f"{sentence}. {facts.get('caveat') or ''}".rstrip()
    return sentence + "."


def _guarantees(method: str, facts: RunFacts, simulated: bool) -> list[str]:
    """Each party's own statement; in a simulation, where none holds, just the budget."""
    parties = list(facts.get("privacy", {}).values())
    if simulated and parties:
        where = "in all" if method_named(method).linked else "at each party"
        budget = "epsilon {epsilon:g}, delta {delta:g}".format(**parties[0])
        return [f"noise for {budget} {where}. Simulated noise is seeded, and protects nobody."]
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
        positive = "" if scored.positives is None else f", {scored.positives:,} positive"
        heading += f" Scored on {scored.rows:,} held-out rows{positive}."
    return f"Synthetic data. {heading}" if results.synthetic else heading


def _table(results: StoredResults) -> Table:
    found, numeric = Findings(results), results.task is REGRESSION
    metric, loss = ("R²", "RMSE") if numeric else ("AUC", "Error")
    table = _headed("Method", [metric, "Deployed", "Gain (95% interval)", loss, "Time", "Traffic"])
    table.columns[0].no_wrap = True
    for name, result in results.methods.items():
        measured, deployed = found.gains(name)
        gain = deployed if results.verdict.gain else measured
        error = "" if result.error is None else f"{result.error:.1%}"
        table.add_row(
            name,
            *(
                "" if x is None else f"{x:z.3f}"
                for x in (result.headline, result.headline_deployed)
            ),
            _with_interval(gain) if gain else "",
            amount(result.metrics["rmse"]) if "rmse" in result.metrics else error,
            f"{result.seconds:.1f} s",
            byte_size(result.bytes) if result.bytes else "",
            style="bold" if name == results.verdict.method else None,
        )
    return table


def _values(results: StoredResults) -> Table:
    value, lost = results.value, f"{results.task.metric_title} lost (95% interval)"
    table = _headed("Without", [lost, "Linked", "Advice"])
    for name, advice in Findings(results).advice.items():
        each = value.parties[name]
        table.add_row(name, _with_interval(each), percent(each.coverage), advice)
    for name, column in (value.columns | value.sets).items():
        table.add_row(Text(plain(name)), _with_interval(column))
    return table


def _with_interval(gain: Gain | Value) -> str:
    return f"{gain.value:+z.3f} ({gain.low:+z.3f}, {gain.high:+z.3f})"


def _groups(results: StoredResults, column: str) -> Table:
    """Each figure by the lead's own model, and then by the joint one."""
    task, written = results.task, amount if results.task is REGRESSION else percent
    titles = ["Rows", "Linked", task.metric_title, "Predicted", "Actual"]
    table = _headed(column, titles + ["Selected"] * (task is BINARY))
    for name, group in results.groups[column].items():
        metrics = (each.get(task.metric) for each in (group.baseline_metrics, group.metrics))
        cells = [
            f"{group.rows:,}",
            _figures(percent, group.coverage),
            _figures(amount, *metrics),
            _figures(written, group.baseline_predicted, group.predicted),
            _figures(written, group.observed),
            _figures(percent, group.baseline_selection_rate, group.selection_rate),
        ]
        table.add_row(Text(plain(name)), *cells[: len(table.columns) - 1])
    table.caption = f"From {results.verdict.baseline} to {results.verdict.method}, as deployed."
    return table


def _figures(written: Callable[[float], str], *figures: float | None) -> str:
    return " to ".join("-" if figure is None else written(figure) for figure in figures)


def _headed(first: str, titles: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), caption_justify="left")
    table.add_column(Text(plain(first)), overflow="fold")
    for title in titles:
        table.add_column(title, justify="right", overflow="fold")
    return table
