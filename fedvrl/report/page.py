"""Results as one HTML page that needs no other file, no script and no network."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fedvrl.evaluation.results import StoredResults
from fedvrl.messages.knowledge import describe
from fedvrl.methods import method_named
from fedvrl.privacy.disclosure import COORDINATOR, Protection
from fedvrl.report import charts, words
from fedvrl.report.findings import Findings
from fedvrl.report.sheet import limits, promises, run_sheets
from fedvrl.report.words import byte_size, skip_reason


def report_page(results: StoredResults) -> str:
    return _with_sheets("page", results)


def party_sheet(results: StoredResults, party: str) -> str:
    """The privacy officer's section alone, with only the messages of ``party`` in its tables."""
    return _with_sheets("party", results, party)


def _with_sheets(template: str, results: StoredResults, party: str | None = None) -> str:
    sheets = run_sheets(results, party)
    used = {describe(sent.kind, run.method).protection for run in sheets for sent in run.transcript}
    return _render(
        template,
        results,
        party=party,
        report_shows=describe("deliver-report").receiver,
        sheets=sheets,
        protections=[protection for protection in Protection if protection in used],
        promises=promises(results),
        limits=limits(results),
    )


def notebook_summary(results: StoredResults) -> str:
    """The verdict and the gains, as a fragment whose styles reach nothing outside it."""
    return _render("summary", results)


def watch_page(days: Sequence[Any], party: str, least: int) -> str:
    """The lead's record of its scorings, with the latest model and day first."""
    models: dict[str, list[Any]] = {}
    for day in reversed(days):
        models.setdefault(day.model, []).append(day)
    return page("watch", models=models, party=party, least=least)


def page(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.j2").render(**values)


def _render(template: str, results: StoredResults, **more: object) -> str:
    return page(template, results=results, found=Findings(results), lead=results.lead, **more)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fedvrl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        method=method_named,
        signed=words.signed,
        duration=words.duration,
        listed=words.listed,
        named=words.title,
        meaning=words.meaning,
        gap_sentence=words.gap_sentence,
        size=byte_size,
        figure="{:.3f}".format,
        percent=words.percent,
        amount=words.amount,
        count="{:,}".format,
        bar=charts.bar,
        points=charts.points,
        whisker=charts.whisker,
    )
    environment.globals.update(
        COORDINATOR=COORDINATOR,
        skip_reason=skip_reason,
        METRICS=words.METRICS,
        PLOT=charts.PLOT,
        REPEATED_COLUMNS=words.REPEATED_COLUMNS,
        Axis=charts.Axis,
        RATES=charts.Axis.over([1.0], most_steps=5),
    )
    return environment


def _inert(value: object) -> object:
    return words.inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value
