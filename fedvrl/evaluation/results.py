"""What ``results.json`` holds. ``fedvrl.results`` assembles and shows it."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import JsonValue, model_validator
from typing_extensions import TypedDict

from fedvrl.evaluation.leaks import Leak
from fedvrl.evaluation.quality import Figures, Gain, Gap, GroupFigures, MethodFigures, Value, Values
from fedvrl.learning.tasks import BINARY, Task, task_named
from fedvrl.linkage.links import LinkageFacts
from fedvrl.methods import LOCAL
from fedvrl.privacy.disclosure import Entry
from fedvrl.privacy.guarantee import PrivacyFacts
from fedvrl.stored import Stored

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
SCORES_FILE = "scores.csv"

JoinedBy = Literal["truth", "linkage", "evaluation table", "nothing"]
Answer = Literal["worth it", "not worth it", "cannot tell"]
Shortfall = Literal["columns", "coverage", "linkage"]


class SmallGroups(TypedDict):
    merged: int
    dropped: int


class TreeFacts(TypedDict):
    """The joint trees that were grown, and on how many linked rows."""

    count: int
    depth: int
    rows: int


class RunFacts(TypedDict, total=False):
    """What a run found besides its model. It holds only what the coordinator may know.

    Programs read it from ``Results`` by key, hence the typed dictionaries.
    ``terms_a_row`` is roughly how much the partners fitted to labels of their own.
    ``diagnostics`` is ``simulations.diagnostics.wrong_links.Diagnostics``.
    On real nodes the model is kept as a ``version``, which may not be ``in_use``.
    """

    rows: dict[str, int]
    linker: str
    left_out: list[str]
    ridge: float
    small_groups: SmallGroups
    trees: TreeFacts
    blocks: int
    terms_a_row: float
    borrowed: float
    proportions: str
    privacy: dict[str, PrivacyFacts]
    cells: dict[str, int]
    noise_ridge: dict[str, float]
    diagnostics: dict[str, JsonValue]
    version: str
    in_use: bool


class Verdict(Figures):
    """Whether the partnership is worth it, by the rule in ``fedvrl.evaluation.decision``.

    ``gain`` is that of the federated ``method`` over the lead's best model, the ``baseline``.

    ``shortfall`` says what keeps the gain under ``min_gain``, where the rows show it.
    ``without_linkage`` is the share of a worthwhile gain that the best linkage-free method keeps.
    ``drop`` names the partners that add too little to sign with.
    The ``caveats`` come gravest first, and ``reason`` ends with them.
    """

    answer: Answer
    method: str | None
    reason: str
    baseline: str | None = None
    gain: Value | None = None
    min_gain: float | None = None
    shortfall: Shortfall | None = None
    without_linkage: float | None = None
    drop: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def grounds(self) -> str:
        """The reason without the caveats."""
        return self.reason.removesuffix(" ".join(self.caveats)).rstrip()

    def with_caveats(self, caveats: Sequence[str]) -> Self:
        """With these ahead of its own."""
        caveats = (*caveats, *self.caveats)
        reason = " ".join([self.grounds, *caveats])
        return self.model_copy(update={"reason": reason, "caveats": caveats})


class MethodResult(MethodFigures):
    """A method's ``Quality``, if it was scored, and its cost. ``facts`` are the method's own.

    ``net_gain`` is the verdict's figure: as deployed, over the best of the lead's own models.
    """

    net_gain: Value | None = None
    gain: Gain | None = None
    seconds: float = 0.0
    bytes: int = 0
    rounds: int = 0
    linkage: LinkageFacts | None = None
    facts: RunFacts = {}
    warnings: tuple[str, ...] = ()
    transcript: tuple[Entry, ...] = ()

    def row(self) -> dict[str, Any]:
        """Its main figures, by their columns in a table of methods or of a sweep's runs."""
        row = self.model_dump(
            include={"auc", "error", "auc_deployed", "seconds", "bytes", "rounds"}
        )
        for name, gain in ("net_gain", self.net_gain), ("gain", self.gain):
            if gain:
                row |= {name: gain.value, f"{name}_low": gain.low, f"{name}_high": gain.high}
        linkage = self.linkage or {}
        row |= {f"linkage_{name}": linkage.get(name) for name in ("precision", "recall", "f1")}
        return row | {"links": linkage.get("links")} | self.metrics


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

    Measured ``on_shares``, whatever depends on who is linked has noise, counts included.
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
    on_shares: bool = False


class StoredResults(Stored):
    """The whole file. ``parties`` lists the lead first, and ``study`` has the agreed settings.

    ``skipped`` says for each method that could not run what would let it. On real nodes,
    ``scoring`` is the transcript of the evaluation on the held-out rows. ``reading_notes`` say
    how a simulation read the files, and ``warnings`` what in them may spoil the result. Both may
    quote a cell, so the report leaves them out.
    It does the same with the reasons of the skipped methods that ``private_reasons`` names.
    ``leaks`` are the columns that give the label away. ``value``, ``groups`` and ``gaps`` are those
    of the verdict's method.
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
    leaks: tuple[Leak, ...] = ()
    value: Values = Values()
    groups: dict[str, dict[str, GroupFigures]] = {}
    gaps: tuple[Gap, ...] = ()
    scoring: tuple[Entry, ...] = ()

    @model_validator(mode="after")
    def _with_net_gains(self) -> Self:
        """They follow from the other figures, so results of earlier releases get them too."""
        rival = self.verdict.baseline or LOCAL.name
        for name, result in self.methods.items():
            gain = result.gains_deployed.get(rival) if result.gains else result.gain_deployed
            self.methods[name] = result.model_copy(update={"net_gain": gain and gain.in_brief})
        return self

    @property
    def lead(self) -> str:
        return next(iter(self.parties))

    @property
    def task(self) -> Task:
        return task_named(str(self.study.get("task", BINARY.name)))
