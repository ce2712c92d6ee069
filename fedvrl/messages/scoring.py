"""The messages of a scoring run, which scores the lead's new rows or evaluates on held-out ones."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.results import Evaluation
from fedvrl.linkage.identifiers import Format, LinkSettings
from fedvrl.messages.opening import MethodName
from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import IntVector, Record, WordMatrix

MOST_REASONS = 10
_MOST_POSITIONS = 1 << 26

RunId = Annotated[str, Field(max_length=200)]


class ScoringTicket(Record):
    """From the lead to the partners, sealed: how many rows it scores, and with which models.

    Each model has a step to round to. ``reasons`` is how many the lead wants for each score.
    """

    rows: int = Field(ge=0)
    trainings: tuple[RunId, ...]
    steps: tuple[Annotated[float, Field(gt=0)], ...] = ()
    reasons: int = Field(default=0, ge=0, le=MOST_REASONS)


class ScoringOffer(Payload):
    """Which training each of a party's model parts is from, and how that training linked rows.

    The lead adds the number of its ``rows``, and its sealed ``ticket``. A partner that lets
    reasons name its ``columns`` lists them.
    """

    disclosure = Disclosure(
        "scoring-offer",
        Protection.TOTALS,
        "Which training its model is from; from the lead, also how many rows it brings and how "
        "they are to be linked; from a partner that consents to reasons, its column names",
    )

    trainings: tuple[RunId, ...]
    linkage: LinkSettings | None = None
    link_format: Format = 1
    columns: tuple[str, ...] = ()
    rows: int = Field(default=0, ge=0)
    ticket: bytes = Field(default=b"", max_length=10_000)


class OpenScoring(Request[ScoringOffer]):
    """The methods whose models to use. Rows are linked as the first one's training did."""

    disclosure = routine("open-scoring", "Which models to score with")

    models: tuple[MethodName, ...] = Field(max_length=100)
    rows: Literal["new", "held-out"]

    @model_validator(mode="after")
    def _one_model_for_new_rows(self) -> Self:
        if self.rows == "new" and len(self.models) != 1:
            raise ValueError("needs one model for new rows")
        return self


class MaskedParts(Payload):
    """A partner's rounded part of each of its rows' scores, under masks.

    A row has each model's scores, and then any reasons, in a place for each partner.
    """

    disclosure = Disclosure(
        "masked-parts", Protection.MASKED, "Its share of the score for each of its rows"
    )

    words: WordMatrix


class MaskParts(Request[MaskedParts]):
    disclosure = Disclosure(
        "mask-parts",
        Protection.SEALED,
        "How many rows the lead brings, and which models it uses",
        receiver="How many rows the lead scored, and not which.",
    )
    ticket: bytes = Field(max_length=10_000)


class LinkedSums(Record):
    """For each link: the partners' masked parts added up, and every party's shuffled position."""

    words: WordMatrix
    positions: dict[str, IntVector]
    columns: dict[str, tuple[str, ...]] = {}

    @model_validator(mode="after")
    def _one_position_a_link(self) -> Self:
        for rows in self.positions.values():
            if len(rows) != len(self.words) or ((rows < 0) | (rows >= _MOST_POSITIONS)).any():
                raise ValueError("needs a position at each party for each link")
        return self


class DeliverScores(Request[Done]):
    """To the lead, which keeps the scores."""

    disclosure = Disclosure(
        "deliver-scores",
        Protection.FOR_THE_LEAD,
        "Which of its rows were linked, and the partners' share of each score",
        receiver="Which of its people every partner knows, and the sum of the partners' shares of "
        "each one's score.\nIf it asked for reasons: each partner's share on its own; or, from "
        "a partner that consents, the columns that raised the score most, and by how much.",
    )

    sums: LinkedSums


class HeldOutFigures(Payload):
    """Summary figures on the lead's held-out rows. No row's score or label is among them.

    ``skipped`` says why a method has none. With too few rows there is no ``evaluation``.
    """

    disclosure = Disclosure(
        "held-out-figures",
        Protection.TOTALS,
        "How well each model did on the held-out rows, as summary figures",
        coordinator="How many rows were held out, and summary figures for each model.",
    )

    qualities: dict[str, Quality] = {}
    evaluation: Evaluation | None = None
    skipped: dict[str, str] = {}


class AssessScores(Request[HeldOutFigures]):
    """To the lead: sum up the joint models, and those of its ``own`` that are named."""

    disclosure = Disclosure(
        "assess-scores",
        Protection.FOR_THE_LEAD,
        "Which held-out rows were linked, and the partners' share of each score",
        receiver="Which of its held-out people every partner knows, and the sum of the partners' "
        "shares of each one's score.",
    )

    sums: LinkedSums | None
    own: tuple[MethodName, ...]


class CloseScoring(Request[Done]):
    disclosure = routine("close-scoring", "A request to forget the run's secrets")
