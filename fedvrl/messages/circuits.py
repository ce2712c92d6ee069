"""The messages by which the coordinator and the helpers run a learner on shares, in step.

None of them holds a program. ``learner`` names one that each party has installed.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.messages.payload import ArrayOf, Done, Key, Payload, Request

RawWords = Annotated[Bytes, ArrayOf(np.uint8, 1)]
LearnerName = Annotated[str, Field(max_length=100)]


class CircuitKey(Payload):
    """The helpers' key for one circuit, sealed to the second. On the clear engine, not sealed."""

    key: bytes = Field(max_length=2000)


class DrawCircuitKey(Request[CircuitKey]):
    learner: LearnerName


class BeginCircuit(Request[Done]):
    """``digest`` is of the coordinator's steps, which must be the party's own.

    ``key`` is, for the first helper, the one that it shares with the coordinator; and for the
    second, the helpers' key as the first sealed it.
    """

    learner: LearnerName
    digest: Key
    key: bytes = Field(max_length=2000)


class StepAnswers(Payload):
    """A helper's share of each of the round's products and look-ups, under a pad."""

    arrays: tuple[RawWords, ...]


class TakeStep(Request[StepAnswers]):
    """The second helper's halves and queries for a round. The first gets only the number."""

    learner: LearnerName
    number: int = Field(ge=0)
    arrays: tuple[RawWords, ...]


class ReleasedMasks(Payload):
    """The helpers' part of each value that is opened to a role, sealed if that is a party."""

    masks: bytes


class ReleaseMasks(Request[ReleasedMasks]):
    """To the first helper, after the last step. ``to`` is a role that is not a helper."""

    learner: LearnerName
    to: str


class FinishCircuit(Request[Done]):
    """The coordinator's part of each value that is opened to the receiver.

    A party that is not a helper also gets the helpers' part, in ``masks``.
    """

    learner: LearnerName
    arrays: tuple[RawWords, ...]
    masks: bytes = b""


class OutputWords(Payload):
    """An array for each of a role's outputs, in the circuit's order."""

    arrays: tuple[RawWords, ...]
