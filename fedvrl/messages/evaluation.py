"""The steps of an evaluation on shares, besides those of scoring, the join and a circuit."""

from typing import Literal

from pydantic import Field

from fedvrl.evaluation.leaks import ProbeKind
from fedvrl.evaluation.on_shares.design import EvaluationDesign
from fedvrl.messages.opening import MethodName
from fedvrl.messages.scoring import AssessScores, HeldOutFigures
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import EVALUATION
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record


class OwnSizes(Record):
    """The fields of ``EvaluationDesign`` that only the lead knows.

    There are no ``rivals`` if it holds out too few rows to measure on.
    """

    outputs: int = Field(default=1, ge=1)
    depth: int = Field(default=0, ge=0)
    ties: Literal[1, 4, 16] = 1
    rivals: int = Field(default=0, ge=0)


class ScoreOwnModels(Step[OwnSizes], need=EVALUATION, by=Role.LEAD):
    """Train the lead's own models."""

    disclosure = routine("score-own-models", "A request to train its own models, as rivals")
    returns = Disclosure(
        "own-sizes",
        Protection.TOTALS,
        "The number of classes and of its own models, how crowded its scores are, and roughly the "
        "most rows of one person",
    )


class ModelColumns(Record):
    """What is public of one model, and how many columns a party joins for it."""

    kind: str | None
    layout: str
    width: int = Field(ge=0)


class PreparedColumns(Record):
    """A partner's ``rows`` include a blank one, which stands in for everybody whom it lacks."""

    rows: int = Field(ge=1)
    models: tuple[ModelColumns, ...]
    probes: tuple[ProbeKind, ...] = ()


class PrepareColumns(Step[PreparedColumns], need=EVALUATION):
    """Work out what each model needs of its rows. A partner first charges its ledger."""

    disclosure = Disclosure(
        "prepare-columns",
        Protection.SEALED,
        "How many rows the lead holds out, and which models it measures",
        receiver="How many rows the lead held out, and not which were linked.",
    )
    returns = Disclosure(
        "prepared-columns",
        Protection.TOTALS,
        "Its number of rows, the public shape of each model, and the kinds of its columns' tests",
        coordinator="Each party's number of rows.",
    )

    ticket: bytes = Field(max_length=10_000)


class PlanEvaluation(Step[None], need=EVALUATION):
    """This fixes every step of the circuit."""

    disclosure = Disclosure(
        "plan-evaluation",
        Protection.TOTALS,
        "The sizes of the models, and roughly the most rows that one person has at the lead",
    )

    design: EvaluationDesign


class ReportFigures(Step[HeldOutFigures], need=EVALUATION, by=Role.LEAD):
    """From what the circuit opened; or, if none ran, for the lead's ``own`` models alone."""

    disclosure = Disclosure(
        "report-figures",
        Protection.NO_DATA,
        "A request for the figures",
        receiver="How well each model did on its held-out people as a group, and roughly how many "
        "were linked, with noise; and whether any of a partner's columns gives the label away. "
        "No person's score, and not who was linked.",
    )
    returns = AssessScores.returns

    own: tuple[MethodName, ...]
