"""The steps by which the coordinator and the two helpers run a circuit, and its learners' own.

None of them holds a program. ``learner`` names one that each party has installed.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.join import JOIN_SHAPE, JoinShape
from fedvrl.messages.opening import SealedKey
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import LINKED_LOGISTIC, LINKED_TREES, SCORING, SHARES, BackEnd, Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ArrayOf, ByteMatrix, IntVector, Key, Record

_IN_CIRCUITS = Need.CIRCUIT | Need.SCORES | Need.MOMENTS  # weighted moments are a circuit

RawWords = Annotated[Bytes, ArrayOf(np.uint8, 1)]
LearnerName = Annotated[str, Field(max_length=100)]
CutWidths = Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1)]


class DrawCircuitKey(Step[SealedKey], need=_IN_CIRCUITS, by=Role.LEAD, once_for=("learner",)):
    """Returns the helpers' key for one circuit, sealed to the second unless the engine is clear."""

    disclosure = routine("draw-circuit-key", "A request for the helpers' key")
    returns = Disclosure(
        "circuit-key", Protection.SEALED, "A key for the two parties that help with the arithmetic"
    )

    learner: LearnerName


class BeginCircuit(Step[None], need=_IN_CIRCUITS, once_for=("learner",)):
    """``digest`` is of the coordinator's steps, which must be the party's own.

    ``key`` is, for the first helper, the one that it shares with the coordinator; and for the
    second, the helpers' key as the first sealed it.
    """

    disclosure = routine(
        "begin-circuit", "A checksum of the learner's steps, and a key for random masks"
    )

    learner: LearnerName
    digest: Key
    key: SealedKey


class TakeStep(Step[tuple[RawWords, ...]], need=_IN_CIRCUITS, once_for=("number", "learner")):
    """The second helper's halves and queries for a round. The first gets only the number.

    Each returns its share of each of the round's products and look-ups, under a pad.
    """

    disclosure = Disclosure(
        "take-step",
        Protection.MASKED,
        "The number of the next round of arithmetic, and shares for it",
    )
    returns = Disclosure(
        "step-answers", Protection.MASKED, "Its shares of one round of the learner's arithmetic"
    )

    learner: LearnerName
    number: int = Field(ge=0)
    arrays: tuple[RawWords, ...]


class ReleaseMasks(Step[bytes], need=_IN_CIRCUITS, by=Role.LEAD, once_for=("learner", "to")):
    """Returns the helpers' part of each value that is opened to ``to``, which is no helper.

    It follows the last round, and is sealed if that role is a party.
    """

    disclosure = routine("release-masks", "A request for the masks on a role's results")
    returns = Disclosure(
        "released-masks",
        Protection.MASKED,
        "The masks on the results that the learner opens to a role other than its two helpers",
    )

    learner: LearnerName
    to: str


class FinishCircuit(Step[None], need=_IN_CIRCUITS, once_for=("learner",)):
    """The coordinator's part of each value that is opened to the receiver.

    A party that is not a helper also gets the helpers' part, in ``masks``.
    """

    disclosure = Disclosure(
        "finish-circuit",
        Protection.MASKED,
        "The last share of each result that the learner opens to it, if any",
    )

    learner: LearnerName
    arrays: tuple[RawWords, ...]
    masks: bytes = b""


class OutputWords(Record):
    """An array for each of a role's outputs, in the circuit's order."""

    arrays: tuple[RawWords, ...]


# Around the circuits of linked-trees.


class PrepareCuts(Step[JoinShape], need=LINKED_TREES):
    """Encode the training rows as cuts. The lead first trains its own trees."""

    disclosure = routine("prepare-cuts", "A request to turn its columns into yes/no cuts")
    returns = JOIN_SHAPE


class PlanTrees(Step[None], need=LINKED_TREES):
    """With the study and the outlines, this fixes every step of the training."""

    disclosure = Disclosure(
        "plan-cuts",
        Protection.TOTALS,
        "How many cuts each party's columns have",
        receiver="How many columns the other parties use and how many cuts each has, with no "
        "names or values; and the number of classes.",
    )

    widths: tuple[CutWidths, ...]
    outputs: int = Field(ge=1)


class KeepTrees(Step[None], need=LINKED_TREES, back_end=BackEnd.ANY):
    disclosure = Disclosure(
        "keep-trees",
        Protection.NO_DATA,
        "A request to store its part of the trees",
        receiver="As one of the first two parties, a share of the trees, which alone is random.",
    )

    linkage: LinkSettings


class PadCuts(Step[ByteMatrix], need=SCORING, engine=SHARES, by=Role.LEAD):
    """``linked`` are rows of its batch. Each partner has so many ``cuts`` at its ``places``."""

    disclosure = Disclosure(
        "pad-cuts",
        Protection.FOR_THE_LEAD,
        "Which of its rows to score were linked, and to which places of the index",
    )
    returns = Disclosure(
        "padded-cuts",
        Protection.MASKED,
        "The yes/no cuts of its rows to score, and the masks of their links' stored cuts",
    )

    linked: IntVector
    places: dict[str, IntVector]
    cuts: dict[str, Annotated[int, Field(ge=1)]]


# Around the circuit of linked-logistic.


Depth = Annotated[int, Field(ge=0, le=23)]
"""No person has more than 2^depth of the lead's rows."""


class LabelUnit(Record):
    """From the lead to its partners, sealed: it puts their coefficients in the label's units."""

    value: float = Field(gt=0)


class DesignShape(Record):
    shape: JoinShape
    depth: Depth = 0
    label_unit: bytes = b""


class PrepareDesign(Step[DesignShape], need=LINKED_LOGISTIC):
    disclosure = routine("prepare-design", "A request to turn its columns into numbers")
    returns = Disclosure(
        "design-shape",
        Protection.TOTALS,
        "Its number of rows, its column names and how many categories each has; from the lead, "
        "also roughly the most rows that one person has",
        coordinator="Each party's number of rows, and its column names.",
    )


class StandardiseDesign(Step[None], need=LINKED_LOGISTIC):
    """Follows the plan of the join, and comes before the rows are dealt.

    A partner that is absent from some links gets a coefficient for its ``presence``.
    """

    disclosure = Disclosure(
        "standardise-with-presence",
        Protection.TOTALS,
        "Roughly the most rows that one person has at the lead; whether some links lack it",
    )
    depth: Depth
    presence: bool = False


class KeepEstimates(Step[bool], need=LINKED_LOGISTIC):
    """Store its coefficients. Returns whether the data leave any of them open."""

    disclosure = Disclosure(
        "keep-checked-estimates",
        Protection.SEALED,
        "How rows were linked, and the size of a numeric label's spread to a factor of 2",
        receiver="The coefficients of its own columns, their standard errors, and how far each "
        "still moved in the last step or rests on the penalty.\nWhether some linked person "
        "stands out so far that nobody is given any estimate.",
    )
    returns = Disclosure(
        "estimates-kept",
        Protection.TOTALS,
        "Whether the data leave any of its coefficients open",
        coordinator="Whether each party's columns are separated or collinear, and no coefficient.",
    )
    linkage: LinkSettings
    label_unit: bytes
