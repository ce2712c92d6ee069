"""The messages of a scoring run, which scores the lead's new rows or evaluates on held-out ones."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.results import Evaluation
from fedvrl.messages.payload import Done, IntVector, Payload, Request, WordMatrix
from fedvrl.methods import FEDERATED

OwnModel = Literal["local", "local-trees"]
OWN_MODELS: tuple[OwnModel, ...] = ("local", "local-trees")
"""What the lead can evaluate with no partner."""

_MOST_POSITIONS = 1 << 26

Method = Annotated[str, Field(pattern=f"^({'|'.join(FEDERATED)})$")]
RunId = Annotated[str, Field(max_length=200)]


class ScoringTicket(Payload):
    """From the lead to the partners, sealed: how many rows it scores, and with which models."""

    rows: int = Field(ge=0)
    trainings: tuple[RunId, ...]


class ScoringOffer(Payload):
    """Which training each of a party's model parts is from, and how that training linked rows.

    The lead adds the number of its ``rows``, and its sealed ``ticket``.
    """

    trainings: tuple[RunId, ...]
    linkage: dict[str, JsonValue] | None = None
    rows: int = Field(default=0, ge=0)
    ticket: bytes = Field(default=b"", max_length=10_000)


class OpenScoring(Request[ScoringOffer]):
    """The methods whose models to use. Rows are linked as the first one's training did."""

    models: tuple[Method, ...] = Field(max_length=len(FEDERATED))
    rows: Literal["new", "held-out"]

    @model_validator(mode="after")
    def _one_model_for_new_rows(self) -> Self:
        if self.rows == "new" and len(self.models) != 1:
            raise ValueError("needs one model for new rows")
        return self


class MaskedParts(Payload):
    """A partner's rounded part of each of its rows' scores, under masks. (rows, models)."""

    words: WordMatrix


class MaskParts(Request[MaskedParts]):
    ticket: bytes = Field(max_length=10_000)


class LinkedSums(Payload):
    """For each link: the partners' masked parts added up, and every party's shuffled position."""

    words: WordMatrix
    positions: dict[str, IntVector]

    @model_validator(mode="after")
    def _one_position_a_link(self) -> Self:
        for rows in self.positions.values():
            if len(rows) != len(self.words) or ((rows < 0) | (rows >= _MOST_POSITIONS)).any():
                raise ValueError("needs a position at each party for each link")
        return self


class DeliverScores(Request[Done]):
    """To the lead, which keeps the scores."""

    sums: LinkedSums


class HeldOutFigures(Payload):
    """Summary figures on the lead's held-out rows. No row's score or label is among them.

    ``skipped`` says why a method has none. With too few rows there is no ``evaluation``.
    """

    qualities: dict[str, Quality] = {}
    evaluation: Evaluation | None = None
    skipped: dict[str, str] = {}


class AssessScores(Request[HeldOutFigures]):
    """To the lead: sum up the joint models, and those of its ``own`` that are named."""

    sums: LinkedSums | None
    own: tuple[OwnModel, ...]


class CloseScoring(Request[Done]):
    """To a partner: forget the run's secrets."""
