"""The steps of an evaluation on shares, besides those of scoring, the join and a circuit."""

from typing import Annotated, Literal

from pydantic import Field

from fedvrl.evaluation.columns import ColumnSet
from fedvrl.evaluation.leaks import Leak, ProbeKind
from fedvrl.evaluation.on_shares.design import EvaluationDesign, GroupCounts, ModelOutline, Removal
from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.results import Evaluation
from fedvrl.linkage.encodings import Decoys
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.opening import MethodName
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import EVALUATION, BackEnd
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record, WordMatrix


class OwnSizes(Record):
    """The fields of ``EvaluationDesign`` that only the lead knows.

    There are no ``rivals`` if it holds out too few rows to measure on.
    """

    outputs: int = Field(default=1, ge=1)
    depth: int = Field(default=0, ge=0)
    ties: Literal[1, 4, 16] = 1
    rivals: int = Field(default=0, ge=0)
    groups: GroupCounts = ()


class ScoreOwnModels(Step[OwnSizes], need=EVALUATION, back_end=BackEnd.ANY, by=Role.LEAD):
    """Train the lead's own models."""

    disclosure = routine("score-own-models", "A request to train its own models, as rivals")
    returns = Disclosure(
        "own-sizes",
        Protection.TOTALS,
        "The number of classes, of its own models and of the groups that it reports by, how "
        "crowded its scores are, and roughly the most rows of one person",
    )


class ValuedColumns(Record):
    """Each column, and then each set that repeat each other. There are none unless ``allowed``."""

    allowed: bool = False
    sets: tuple[ColumnSet, ...] = ()


class ListColumns(Step[ValuedColumns], need=EVALUATION, back_end=BackEnd.ANY, by=Role.PARTNER):
    disclosure = routine("list-columns", "A request for the names of the columns that were valued")
    returns = Disclosure(
        "valued-columns",
        Protection.TOTALS,
        "Only with reveal_value in its consent: its columns' names, and which repeat each other",
        coordinator="If columns are valued, from a partner that consents: their names, which of "
        "them repeat each other, and what each is worth.",
    )


class ModelColumns(ModelOutline):
    """With how many columns one party joins for it."""

    width: int = Field(ge=0)
    removals: tuple[Removal, ...] = ()


class PreparedColumns(Record):
    """A partner's ``rows`` include a blank one, which stands in for everybody whom it lacks.

    Its columns at the places ``bits`` are the cuts of trees.
    """

    rows: int = Field(ge=1)
    models: tuple[ModelColumns, ...]
    probes: tuple[ProbeKind, ...] = ()
    bits: tuple[int, ...] = ()


class PrepareColumns(Step[PreparedColumns], need=EVALUATION, back_end=BackEnd.ANY):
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
        "Its number of rows, the public shape of each model, the kinds of its columns' tests, and "
        "the shape of any columns that are valued",
        coordinator="Each party's number of rows.",
    )

    ticket: bytes = Field(max_length=10_000)
    value_columns: bool = False


class PlanEvaluation(Step[None], need=EVALUATION, back_end=BackEnd.ANY):
    """This fixes every step of the circuit."""

    disclosure = Disclosure(
        "plan-evaluation",
        Protection.TOTALS,
        "The sizes of the models, and roughly the most rows that one person has at the lead",
    )

    design: EvaluationDesign


class Suspicion(Record):
    """That a partner's ``probes`` of these numbers give the label away."""

    probes: tuple[Annotated[int, Field(ge=0)], ...] = ()


class HeldOutFigures(Record):
    """Summary figures on the lead's held-out rows. No row's score or label is among them.

    ``skipped`` says why a method has none. With too few rows there is no ``evaluation``.
    The lead lists its own ``leaks``, and has ``suspicions`` that only a partner can put a name to.
    ``objections`` has each new model that was measured beside the one in use: why it must not
    replace that one, or nothing if it may.
    """

    qualities: dict[str, Quality] = {}
    evaluation: Evaluation | None = None
    skipped: dict[str, str] = {}
    leaks: tuple[Leak, ...] = ()
    suspicions: dict[str, Suspicion] = {}
    objections: dict[str, str] = {}


class SealHistory(Step[bytes], need=EVALUATION, back_end=BackEnd.ANY, by=Role.PARTNER):
    """The reply is empty unless a date tells its people's rows apart, and is not its ``time``."""

    disclosure = routine("seal-history", "A request for the time that its rows run over")
    returns = Disclosure(
        "sealed-history",
        Protection.SEALED,
        "The name, and the first and last day, of any date that tells its rows apart, for the lead",
    )


class CompareHistories(Step[tuple[Leak, ...]], need=EVALUATION, back_end=BackEnd.ANY, by=Role.LEAD):
    disclosure = Disclosure(
        "compare-histories",
        Protection.SEALED,
        "The name, and the first and last day, of any date that tells a partner's rows apart",
    )
    returns = Disclosure(
        "later-rows",
        Protection.TOTALS,
        "Whether a partner's rows run past its own dates, and the names of the two columns",
    )

    sealed: dict[str, bytes]


class ReportFigures(Step[HeldOutFigures], need=EVALUATION, back_end=BackEnd.ANY, by=Role.LEAD):
    """From what the circuit opened; or, if none ran, for the lead's ``own`` models alone."""

    disclosure = Disclosure(
        "report-figures",
        Protection.NO_DATA,
        "A request for the figures",
        coordinator="If the study has groups: summary figures for each of them, by name.\n"
        "After a retraining: how the model in use does now, and did when it was new.",
        receiver="How well each model did on its held-out people as a group, and roughly how many "
        "were linked, with noise; and whether any of a partner's columns gives the label away. "
        "No person's score, and not who was linked.\nIf the study has groups: the same for each "
        "group, unless that would show one of which nearly all or none are linked.\nWhat each "
        "model loses without each partner, and roughly how many each knows, with noise. If it "
        "asks, and a partner consents: the same for each of that partner's columns, by name.\n"
        "After a retraining: the same of the model in use, as one more model.",
    )
    returns = Disclosure(
        "held-out-figures",
        Protection.TOTALS,
        "How well each model did on the held-out rows, as summary figures",
        coordinator="How many rows were held out, and summary figures for each model.",
    )

    own: tuple[MethodName, ...]
    columns: dict[str, tuple[ColumnSet, ...]] = {}


class NameLeaks(Step[tuple[Leak, ...]], need=EVALUATION, back_end=BackEnd.ANY, by=Role.PARTNER):
    """At the end of an evaluation. As a rule there is no ``suspicion``, and nothing is named."""

    disclosure = Disclosure(
        "name-leaks",
        Protection.TOTALS,
        "Whether any of its columns seems to give the label away",
        receiver="Which of its columns, if any, give the label away.",
    )
    returns = Disclosure(
        "named-leaks",
        Protection.TOTALS,
        "The names of its columns that give the label away, if there are any",
        coordinator="The name of any column, the lead's included, that gives the label away.",
    )

    suspicion: Suspicion = Suspicion()


# Between two parties, the lead matches a list of its held-out people that its partner shuffles.


class AnsweredQueries(Record):
    """``words`` are the partner's own match keys under its secret: (rows, keys)."""

    points: bytes
    words: WordMatrix
    strangers: Decoys


class BlindedPeople(Record):
    """``points`` is (people, keys)."""

    people: int = Field(ge=1)
    points: bytes


class BlindHeldOut(
    Step[BlindedPeople], need=EVALUATION, back_end=BackEnd.TWO_PARTIES, by=Role.LEAD
):
    disclosure = routine("blind-held-out", "Which match keys to use")
    returns = Disclosure(
        "blinded-held-out",
        Protection.ENCRYPTED,
        "The match keys of its held-out people, none of them twice, blinded by a secret of its own",
    )

    settings: LinkSettings


class ShuffleHeldOut(
    Step[AnsweredQueries], need=EVALUATION, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER
):
    disclosure = Disclosure(
        "shuffle-held-out",
        Protection.ENCRYPTED,
        "The blinded match keys of the lead's held-out people",
        receiver="How many people the lead held out, and not how many of them it knows.",
    )
    returns = Disclosure(
        "shuffled-held-out",
        Protection.ENCRYPTED,
        "The lead's match keys and its own, each list shuffled and blinded by a secret that it "
        "draws for this run",
        coordinator="The partner's number of people, and how many pairs of them share a match key.",
    )

    settings: LinkSettings
    asked: BlindedPeople


class UnblindHeldOut(Step[WordMatrix], need=EVALUATION, back_end=BackEnd.TWO_PARTIES, by=Role.LEAD):
    disclosure = Disclosure(
        "unblind-held-out",
        Protection.ENCRYPTED,
        "Its own match keys, shuffled and blinded by the partner",
    )
    returns = Disclosure(
        "unblinded-held-out",
        Protection.ANONYMOUS,
        "The shuffled match keys, in a form that can be compared with the partner's",
        coordinator="How many of its held-out people are linked, and how many keys each pair of "
        "anonymous rows shares. Not which of its people those are.",
    )

    points: bytes
    partner_people: int = Field(ge=1)
