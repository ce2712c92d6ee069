"""What ``results.json`` holds. ``fedvrl.results`` assembles and shows it."""

from typing import ClassVar, Literal

from pydantic import JsonValue

from fedvrl.evaluation.facts import RunFacts
from fedvrl.evaluation.quality import Figures, Gain, MethodFigures
from fedvrl.evaluation.verdict import Verdict
from fedvrl.learning.tasks import BINARY, Task, task_named
from fedvrl.linkage.links import LinkageFacts
from fedvrl.privacy.transcript import Entry
from fedvrl.stored import Stored

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
SCORES_FILE = "scores.csv"

JoinedBy = Literal["truth", "linkage", "evaluation table", "nothing"]


class MethodResult(MethodFigures):
    """A method's ``Quality``, if it was scored, and its cost. ``facts`` are the method's own."""

    gain: Gain | None = None
    seconds: float = 0.0
    bytes: int = 0
    rounds: int = 0
    linkage: LinkageFacts | None = None
    facts: RunFacts = {}
    warnings: tuple[str, ...] = ()
    transcript: tuple[Entry, ...] = ()


class PartySummary(Figures):
    """``rows`` and ``columns`` are left out where whoever wrote the results did not see them."""

    labels: bool
    rows: int | None = None
    columns: tuple[str, ...] = ()


class Evaluation(Figures):
    """The ``rows`` that every method was scored on, out of all that were ``held_out``.

    Those rows are of so many ``people``, and have the share ``overlap`` of the held-out weight.
    ``coverage`` is the share that the real linkage joins. A *case* is a person whose label is not
    the commonest one: ``cases`` counts the linked ones and ``held_out_cases`` all, allowing for
    unequal weights, and ``case_coverage`` is the linked share of their weight.
    """

    rows: int
    positives: int | None
    held_out: int
    joined_by: JoinedBy
    people: int | None = None
    overlap: float | None = None
    coverage: float | None = None
    cases: int | None = None
    held_out_cases: int | None = None
    case_coverage: float | None = None


class StoredResults(Stored):
    """``parties`` lists the lead first, and ``study`` holds the settings that they agreed.

    ``skipped`` says for each method that could not run what would let it. On real nodes,
    ``scoring`` is the transcript of the evaluation on the held-out rows. ``reading_notes`` say
    how a simulation read the files, and ``warnings`` what in them may spoil the result. Both may
    quote a cell, so the report leaves them out.
    It does the same with the reasons of the skipped methods that ``private_reasons`` names.
    """

    what: ClassVar[str] = "results file"

    verdict: Verdict
    methods: dict[str, MethodResult]
    skipped: dict[str, str] = {}
    private_reasons: tuple[str, ...] = ()
    parties: dict[str, PartySummary]
    evaluation: Evaluation | None
    study: dict[str, JsonValue]
    engine: str
    runtime: Literal["local", "ray", "nodes"]
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    reading_notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    scoring: tuple[Entry, ...] = ()

    @property
    def lead(self) -> str:
        return next(iter(self.parties))

    @property
    def task(self) -> Task:
        return task_named(str(self.study.get("task", BINARY.name)))
