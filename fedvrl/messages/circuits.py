"""The messages by which the coordinator and the helpers run a learner on shares, in step.

None of them holds a program. ``learner`` names one that each party has installed.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ArrayOf, Key, Record

RawWords = Annotated[Bytes, ArrayOf(np.uint8, 1)]
LearnerName = Annotated[str, Field(max_length=100)]


class CircuitKey(Payload):
    """The helpers' key for one circuit, sealed to the second. On the clear engine, not sealed."""

    disclosure = Disclosure(
        "circuit-key", Protection.SEALED, "A key for the two parties that help with the arithmetic"
    )

    key: bytes = Field(max_length=2000)


class DrawCircuitKey(Request[CircuitKey]):
    disclosure = routine("draw-circuit-key", "A request for the helpers' key")

    learner: LearnerName


class BeginCircuit(Request[Done]):
    """``digest`` is of the coordinator's steps, which must be the party's own.

    ``key`` is, for the first helper, the one that it shares with the coordinator; and for the
    second, the helpers' key as the first sealed it.
    """

    disclosure = routine(
        "begin-circuit", "A checksum of the learner's steps, and a key for random masks"
    )

    learner: LearnerName
    digest: Key
    key: bytes = Field(max_length=2000)


class StepAnswers(Payload):
    """A helper's share of each of the round's products and look-ups, under a pad."""

    disclosure = Disclosure(
        "step-answers", Protection.MASKED, "Its shares of one round of the learner's arithmetic"
    )

    arrays: tuple[RawWords, ...]


class TakeStep(Request[StepAnswers]):
    """The second helper's halves and queries for a round. The first gets only the number."""

    disclosure = Disclosure(
        "take-step",
        Protection.MASKED,
        "The number of the next round of arithmetic, and shares for it",
    )

    learner: LearnerName
    number: int = Field(ge=0)
    arrays: tuple[RawWords, ...]


class ReleasedMasks(Payload):
    """The helpers' part of each value that is opened to a role, sealed if that is a party."""

    disclosure = Disclosure(
        "released-masks",
        Protection.MASKED,
        "The masks on the results that the learner opens to a role other than its two helpers",
    )

    masks: bytes


class ReleaseMasks(Request[ReleasedMasks]):
    """To the first helper, after the last step. ``to`` is a role that is not a helper."""

    disclosure = routine("release-masks", "A request for the masks on a role's results")

    learner: LearnerName
    to: str


class FinishCircuit(Request[Done]):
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
