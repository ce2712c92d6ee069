"""The steps of a scoring run. An evaluation opens and closes its models by the same ones."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings
from fedvrl.messages.index import MOST_PLACES
from fedvrl.messages.opening import MethodName, RunId
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import SCORING, BackEnd, Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import IntVector, Record, WordMatrix

MOST_REASONS = 10

_Training = Annotated[str, Field(max_length=200)]


class ScoringTicket(Record):
    """From the lead to the partners, sealed: how many rows it scores, and with which models.

    Each model has a step to round to. ``reasons`` is how many the lead wants for each score.
    """

    rows: int = Field(ge=0)
    trainings: tuple[_Training, ...]
    steps: tuple[Annotated[float, Field(gt=0)], ...] = ()
    reasons: int = Field(default=0, ge=0, le=MOST_REASONS)


class ScoringOffer(Record):
    """Which training each of a party's model parts is from, and how that training linked rows.

    The lead adds the numbers of its ``rows`` and ``reasons``, and its sealed ``ticket``. A partner
    that lets reasons name its ``columns`` lists them, and says whether its share may be told
    ``apart``. The lead says whether the model takes ``any_partner``, how many numbers it
    ``substitutes`` for an absent one, and which were ``left_out`` of it.
    """

    trainings: tuple[_Training, ...]
    linkage: LinkSettings | None = None
    link_format: Format = FORMAT
    columns: tuple[str, ...] = ()
    apart: bool = False
    any_partner: bool = False
    left_out: tuple[str, ...] = ()
    substitutes: int = Field(default=0, ge=0)
    rows: int = Field(default=0, ge=0)
    reasons: int = Field(default=0, ge=0, le=MOST_REASONS)
    ticket: bytes = Field(default=b"", max_length=10_000)


class OpenScoring(Step[ScoringOffer], need=Need.SCORES, back_end=BackEnd.ANY):
    """The methods whose models to use. Rows are linked as the first one's training did.

    An evaluation may name ``challengers``, versions to measure in place of those in use. The models
    in use of the ``champions`` are then measured too, after all the others. A run that ``serves``
    scores one batch after another, until it is ended.
    """

    disclosure = routine("open-scoring", "Which models to score with")
    returns = Disclosure(
        "scoring-terms",
        Protection.TOTALS,
        "Which training its model is from; from the lead, also how many rows it brings, how "
        "they are to be linked and how many reasons it wants; from a partner that consents to "
        "reasons, its column names",
    )

    models: tuple[MethodName, ...] = Field(max_length=100)
    rows: Literal["new", "held-out"]
    challengers: dict[MethodName, RunId] = {}
    champions: tuple[MethodName, ...] = ()
    serves: bool = False

    @model_validator(mode="after")
    def _each_model_once_and_one_for_new_rows(self) -> Self:
        if self.rows == "new" and len(self.models) != 1:
            raise ValueError("needs one model for new rows")
        for named in self.models, self.champions:
            if len(set(named)) < len(named):  # its copies would average the noise out
                raise ValueError("names a model twice")
        measured = self.models if self.rows == "held-out" else ()
        if not set(self.champions) <= self.challengers.keys() <= set(measured):
            raise ValueError("compares versions only of the models that it evaluates")
        return self


class Batch(Record):
    """The lead's ``ticket`` for so many ``rows``, and their ``encodings`` if they link by such."""

    rows: int = Field(ge=0)
    ticket: bytes = Field(max_length=10_000)
    encodings: EncodedRows | None = None


class TakeBatch(Step[Batch], need=SCORING, by=Role.LEAD, once_for=("number",)):
    """In a service, the lead answers when it has rows to score."""

    disclosure = routine("take-batch", "A request for the next rows to score")
    returns = Disclosure(
        "batch",
        Protection.PSEUDONYMS,
        "A scrambled code of each row to score, and in which parts of the index to look for them",
        coordinator="A scrambled code for each row that is scored, and which of the partners' "
        "anonymous rows it matches. So it can tell when the same person comes again.",
    )

    number: int = Field(ge=1)


class ChargeBatch(
    Step[None], need=SCORING, back_end=BackEnd.ANY, by=Role.PARTNER, once_for=("number",)
):
    """The partner answers once the batch is in its ledger."""

    disclosure = Disclosure(
        "charge-batch",
        Protection.SEALED,
        "How many rows the lead scores",
        receiver="When the lead scored and how many rows, and not which.",
    )

    number: int = Field(ge=1)
    ticket: bytes = Field(max_length=10_000)


class LinkedSums(Record):
    """For each link: the partners' masked parts added up, and every party's shuffled position.

    ``quarters`` is its strength, from 1 to 4.
    """

    words: WordMatrix
    positions: dict[str, IntVector]
    quarters: IntVector

    @model_validator(mode="after")
    def _one_position_a_link(self) -> Self:
        for rows in self.positions.values():
            if len(rows) != len(self.words) or ((rows < 0) | (rows >= 2 * MOST_PLACES)).any():
                raise ValueError("needs a position at each party for each link")
        if len(self.quarters) != len(self.words) or not np.isin(self.quarters, range(1, 5)).all():
            raise ValueError("needs a strength for each link")
        return self


class DeliverScores(Step[None], need=SCORING, by=Role.LEAD, back_end=BackEnd.ANY):
    """To the lead, which keeps the scores."""

    disclosure = Disclosure(
        "deliver-scores-and-matches",
        Protection.FOR_THE_LEAD,
        "Which of its rows were linked, and the partners' share of each score",
        receiver="Which of its people are linked and roughly how closely, and the sum of the "
        "partners' shares of each one's score. Of several partners, two scores of one person can "
        "show which know that person.\nIf it asked for "
        "reasons, and every partner consents: each partner's share on its own, and so whom it "
        "knows; or the columns that raised the score most, and by how much.",
    )

    sums: LinkedSums


class CloseScoring(Step[None], need=Need.SCORES, back_end=BackEnd.ANY):
    disclosure = routine("close-scoring", "A request to forget the run's secrets")


# Between two parties, the lead looks its rows up at its partner.


class BlindedBatch(Record):
    """``points`` has each row's candidate match keys."""

    rows: int = Field(ge=0)
    ticket: bytes = Field(max_length=10_000)
    points: bytes


class BlindBatch(
    Step[BlindedBatch],
    need=SCORING,
    back_end=BackEnd.TWO_PARTIES,
    by=Role.LEAD,
    once_for=("number",),
):
    disclosure = routine("blind-batch", "A request for the next rows to score")
    returns = Disclosure(
        "blinded-queries",
        Protection.ENCRYPTED,
        "The match keys of the rows to score, each row blinded by a secret of its own",
    )

    number: int = Field(ge=1)


class AnswerQueries(Step[bytes], need=SCORING, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER):
    disclosure = Disclosure(
        "answer-queries", Protection.ENCRYPTED, "The blinded match keys of the lead's rows"
    )
    returns = Disclosure(
        "evaluated-queries",
        Protection.ENCRYPTED,
        "The lead's match keys, blinded by the secret of its index too",
    )

    points: bytes


class UnblindQueries(Step[WordMatrix], need=SCORING, back_end=BackEnd.TWO_PARTIES, by=Role.LEAD):
    disclosure = Disclosure(
        "unblind-queries", Protection.ENCRYPTED, "Its own match keys, blinded by the partner too"
    )
    returns = Disclosure(
        "unblinded-queries",
        Protection.FOR_THE_LEAD,
        "The match keys of the rows to score, in a form that can be compared with the partner's",
        coordinator="For each row that it scores, how many keys it shares with each of the "
        "partner's anonymous rows.",
    )

    points: bytes


class OpenPads(Step[bytes], need=SCORING, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER):
    disclosure = Disclosure(
        "open-pads", Protection.ENCRYPTED, "A blinded choice of one of its rows for each row scored"
    )
    returns = Disclosure(
        "opened-pads",
        Protection.FOR_THE_LEAD,
        "What opens the partner's share of the score, for one of its rows to each row scored",
    )

    points: bytes
