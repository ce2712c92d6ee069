"""The steps of every hidden join: a party's matrix, any noise, and the small-group step.

The clear engine's are here too. Each engine that protects has a module of its own.
"""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from fedvrl.features.terms import LabelUnits, Term, WordBytes
from fedvrl.messages.opening import ColumnName
from fedvrl.messages.steps import Step
from fedvrl.methods import CLEAR, LINKED_TREES, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import BoolMatrix, IntMatrix, Record

if TYPE_CHECKING:
    from fedvrl.plan import Plan

OPENED = Solver.OPEN | Solver.NOISY

Piece = Annotated[int, Field(ge=0)]


def counts_small_groups(plan: "Plan") -> bool:
    """Only linked training that gives out exact coefficients has the small-group step."""
    method = plan.method
    return not (method.private or method is LINKED_TREES or Need.SCORES in method.needs)


class JoinShape(Record):
    rows: int = Field(ge=0)
    terms: tuple[Term, ...] = Field(min_length=1)
    word_bytes: WordBytes = None
    label_units: LabelUnits | None = None
    sharpness: float = Field(default=1.0, gt=0, le=1)
    weight_effect: float = Field(default=1.0, gt=0)
    bits: tuple[int, ...] = ()

    @model_validator(mode="after")
    def _bits_are_terms(self) -> Self:
        if list(self.bits) != sorted(set(self.bits) & set(range(len(self.terms)))):
            raise ValueError("needs the places of its bits among its terms, in order")
        return self

    @property
    def feature_terms(self) -> tuple[Term, ...]:
        """The terms that get a weight. Labels, constants and bag weights name no column."""
        return tuple(term for term in self.terms if term.column)


JOIN_SHAPE = Disclosure(
    "table-shape",
    Protection.TOTALS,
    "Its number of rows, its column names and how many categories each has; for a "
    "numeric label, its rough range, and for trees whether it gets a log link; for "
    "classes, a factor that tempers the logits, and roughly how the weights follow them",
    coordinator="Each party's number of rows, and its column names.",
)


class PrepareRows(Step[JoinShape], need=Need.LINKS, solver=Solver.OPEN | Solver.BLIND):
    """Encode the training rows as features, then the label at the lead, then a constant."""

    disclosure = routine("prepare-rows", "A request to turn its columns into numbers")
    returns = JOIN_SHAPE


# The rows of dp-linked.


class NoisyLabel(Record):
    """The lead's noisy mean and scale of the label, and the share of its people that have one."""

    centre: float
    spread: float = Field(gt=0)
    labelled: float = Field(gt=0, le=1)
    noise: float | None = Field(default=None, ge=0)


class ClippedRows(Record):
    """``seeded`` and ``alone`` are as in ``NoisyRelease``."""

    rows: int = Field(ge=0)
    label: NoisyLabel | None
    seeded: bool
    alone: bool


class ClipRows(Step[ClippedRows], need=Need.NOISY_MOMENTS):
    """Scale and clip the rows for the join. The names fix each party's share of a row's length."""

    disclosure = Disclosure(
        "clip-rows",
        Protection.TOTALS,
        "Every party's column names",
        receiver="The other parties' column names.",
    )
    returns = Disclosure(
        "clipped-rows",
        Protection.TOTALS,
        "Its number of people; from the lead, the label's mean and spread, with noise",
        coordinator="Each party's number of people, and the label's noisy mean and spread.",
    )

    columns: dict[str, tuple[ColumnName, ...]]


class ShowNoise(Step[IntMatrix], need=Need.NOISY_MOMENTS, engine=CLEAR):
    """On the ``clear`` engine, where the coordinator forms the moments itself."""

    disclosure = routine("show-noise", "A request for its share of the noise")
    returns = Disclosure("clear-noise", Protection.NONE, "Its share of the noise")


# On every engine.


class JoinBegun(Record):
    """``checked`` has the term of each small-group count that the party needs.

    ``members`` has the size of each one's group in the party's own table, up to twice min_group.
    """

    outline: bytes
    checked: tuple[int, ...]
    members: tuple[int, ...]


class BeginJoin(Step[JoinBegun], need=Need.JOIN | Need.SCORES):
    """``merge_small`` asks for the small-group step. The counts are as in ``JoinDimensions``.

    Where partners may be absent in training, ``counted`` is how many of the people are the
    receiver's, rounded down. It is zero for a partner that is left out of the model.
    """

    disclosure = Disclosure(
        "start-join",
        Protection.TOTALS,
        "How many rows or groups were matched; in linked training, only roughly",
        coordinator="{members}",
        receiver="The number of {joined}.",
    )
    returns = Disclosure(
        "join-begun", Protection.SEALED, "The size of its table, for the other parties"
    )

    links: int = Field(ge=0)
    merge_small: bool
    people: int | None = Field(default=None, ge=0)
    blanks: int = Field(default=0, ge=0)
    absent: int = Field(default=0, ge=0)
    counted: int | None = Field(default=None, ge=0)


class AcceptPlan(Step[None], need=Need.JOIN | Need.SCORES):
    """The receiver's own merges and drops, every party's sealed outline, and who is left out."""

    disclosure = Disclosure(
        "accept-join-plan",
        Protection.TOTALS,
        "Which of its own categories are too small and must be merged or dropped; the other "
        "parties' table sizes; which partners have too few links to be used",
        receiver="The other parties' table sizes.\n{small_groups}",
    )

    groups: tuple[tuple[int, ...], ...]
    outlines: dict[str, bytes]
    left_out: tuple[str, ...] = ()


# On the clear engine, which protects nothing.


class ShowMarks(Step[BoolMatrix], need=Need.LINKS, engine=CLEAR, once_for=("piece",)):
    disclosure = routine("show-marks", "A request for its category marks")
    returns = Disclosure(
        "clear-marks", Protection.NONE, "For each of its rows, which categories it is in"
    )

    piece: Piece = 0


class ShowRows(
    Step[IntMatrix],
    need=Need.MOMENTS | Need.NOISY_MOMENTS | Need.CIRCUIT,
    engine=CLEAR,
    once_for=("piece",),
):
    disclosure = routine("show-rows", "A request for its {rows}")
    returns = Disclosure(
        "clear-rows",
        Protection.NONE,
        "Its {rows}, with no identifiers",
        coordinator="Everything that the model is learned from, with no encryption.",
        opens_moments=True,
    )

    piece: Piece = 0
