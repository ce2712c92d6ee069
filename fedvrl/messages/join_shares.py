"""The messages of the ``shares`` engine.

A request with a ``piece`` is sent once for each piece of its matrix, in order and in one round.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedvrl.crypto.masks import Words
from fedvrl.messages.payload import ArrayOf, IntVector, Key, Payload, Record, Request

RingMatrix = Annotated[Words, ArrayOf(np.unsignedinteger, 2)]
SealedKey = Annotated[bytes, Field(max_length=2000)]
Piece = Annotated[int, Field(ge=0)]


class SealedShares(Payload):
    """A piece of a matrix less a uniform mask, and that mask's key, sealed to one helper."""

    words: RingMatrix
    key: SealedKey


class DealMarks(Request[SealedShares]):
    """Deal which rows each small-group check counts. ``seed`` orders the mask's rows."""

    seed: Key
    piece: Piece


class DealRows(Request[SealedShares]):
    seed: Key
    piece: Piece


class RingShare(Payload):
    words: RingMatrix


class SumMarks(Request[RingShare]):
    """Sum these rows of the mask on the owner's marks."""

    owner: str
    key: SealedKey
    positions: IntVector


class SelectRows(Request[RingShare]):
    """Return these rows of the mask on the owner's matrix, less the helpers' own mask."""

    owner: str
    key: SealedKey
    positions: IntVector
    piece: Piece


class SeededShare(Record):
    seed: Key


class ExplicitShare(Record):
    words: RingMatrix


class MultiplyShares(Request[RingShare]):
    """``rest`` is a piece of one half of the coordinator's share.

    The answer to the last piece is for them all, and the others' are empty.
    """

    rest: SeededShare | ExplicitShare
    piece: Piece
