"""What the coordinator knows of a party's matrix: its size and its columns' kinds, no values."""

from typing import Self

from pydantic import Field, model_validator

from fedvrl.features.terms import LabelUnits, Term, WordBytes
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import IntMatrix, IntVector, Record


class JoinShape(Payload):
    disclosure = Disclosure(
        "join-shape",
        Protection.TOTALS,
        "Its number of rows, its column names and how many categories each has; for a "
        "numeric label, its rough range; for classes, a factor that tempers the logits",
        coordinator="Each party's number of rows, and its column names.",
    )
    rows: int = Field(ge=0)
    terms: tuple[Term, ...] = Field(min_length=1)
    word_bytes: WordBytes = None
    label_units: LabelUnits | None = None
    sharpness: float = Field(default=1.0, gt=0, le=1)

    @property
    def feature_terms(self) -> tuple[Term, ...]:
        """The terms that get a weight. Labels, constants and bag weights name no column."""
        return tuple(term for term in self.terms if term.column)


class JoinInput(Record):
    """A party's matrix for the hidden join. It is kept between rounds, not sent.

    ``shut`` says that no total over it is opened, so that it has no small-group step. With
    ``people``, that step counts each person for the rarest value in any of their rows.
    """

    matrix: IntMatrix
    terms: tuple[Term, ...]
    word_bytes: WordBytes = None
    shut: bool = False
    people: IntVector | None = None

    @model_validator(mode="after")
    def _one_term_a_column(self) -> Self:
        if self.matrix.shape[1] != len(self.terms):
            raise ValueError("needs one term for each column")
        return self

    @property
    def shape(self) -> JoinShape:
        return JoinShape(rows=len(self.matrix), terms=self.terms, word_bytes=self.word_bytes)


class PrepareRows(Request[JoinShape]):
    """Encode the training rows as features, then the label at the lead, then a constant."""

    disclosure = routine("prepare-rows", "A request to turn its columns into numbers")
