"""The messages of the ``shares`` engine."""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedvrl.crypto.box import Bytes
from fedvrl.crypto.masks import Words
from fedvrl.messages.payload import ArrayOf, IntVector, Key, Payload, Record, Request

RingMatrix = Annotated[Words, ArrayOf(np.unsignedinteger, 2)]


class SealedShares(Payload):
    """A matrix that one helper alone can open. ``header`` seals its key and shape to it."""

    header: bytes = Field(max_length=2000)
    body: Annotated[Bytes, ArrayOf(np.uint8, 1)]


class DealMarks(Request[SealedShares]):
    """Deal which rows each small-group check counts."""

    seed: Key


class DealRows(Request[SealedShares]):
    seed: Key


class RingShare(Payload):
    words: RingMatrix


class SumMarks(Request[RingShare]):
    owner: str
    dealt: SealedShares
    positions: IntVector


class SelectRows(Request[SealedShares]):
    """Keep these positions, add the mask that ``seed`` gives, and seal to the other helper."""

    owner: str
    dealt: SealedShares
    positions: IntVector
    seed: Key


class SeededShare(Record):
    seed: Key


class ExplicitShare(Record):
    words: RingMatrix


class MultiplyShares(Request[RingShare]):
    """``selected`` has, by owner, what the other helper selected. ``rest`` is R1 or R2."""

    selected: dict[str, SealedShares]
    rest: SeededShare | ExplicitShare
