"""The messages of the ``shares`` engine.

A request with a ``piece`` is sent once for each piece of its matrix, in order and in one round.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedvrl.crypto.masks import Words
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ArrayOf, IntVector, Key, Record

RingMatrix = Annotated[Words, ArrayOf(np.unsignedinteger, 2)]
SealedKey = Annotated[bytes, Field(max_length=2000)]
Piece = Annotated[int, Field(ge=0)]


class SealedShares(Payload):
    """A piece of a matrix less a uniform mask, and that mask's key, sealed to one helper."""

    disclosure = Disclosure(
        "sealed-shares",
        Protection.MASKED,
        "Its shuffled {rows} or category marks, and the mask's key sealed for a party that helps "
        "with the sums",
    )

    words: RingMatrix
    key: SealedKey


class DealMarks(Request[SealedShares]):
    """Deal which rows each small-group check counts. ``seed`` orders the mask's rows."""

    disclosure = routine("deal-marks", "A request to mask its category marks, and a random seed")

    seed: Key
    piece: Piece


class DealRows(Request[SealedShares]):
    disclosure = routine("deal-rows", "A request to mask its {rows}, and a random seed")
    seed: Key
    piece: Piece


class RingShare(Payload):
    disclosure = Disclosure(
        "ring-share",
        Protection.MASKED,
        "A share of the joined table, or of its totals. The coordinator can put together only the "
        "totals",
    )
    words: RingMatrix


class SumMarks(Request[RingShare]):
    """Sum these rows of the mask on the owner's marks."""

    disclosure = Disclosure(
        "sum-marks",
        Protection.MASKED,
        "The key to another party's mask, and shuffled positions to add up",
        coordinator="How many linked people are in each category, the categories being unnamed.",
    )

    owner: str
    key: SealedKey
    positions: IntVector


class CopyRows(Request[SealedShares]):
    """To the lead: deal the running sums of these rows of the mask on a partner's matrix."""

    disclosure = Disclosure(
        "copy-rows",
        Protection.MASKED,
        "The key to another party's mask, shuffled positions to add up, and a random seed",
    )

    owner: str
    key: SealedKey
    positions: IntVector
    seed: Key
    piece: Piece


class SelectRows(Request[RingShare]):
    """Return these rows of the mask on the owner's matrix, less the helpers' own mask."""

    disclosure = Disclosure(
        "select-rows",
        Protection.MASKED,
        "The key to another party's mask, and shuffled positions to keep",
    )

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

    disclosure = Disclosure(
        "multiply-shares",
        Protection.MASKED,
        "Its share of the joined table",
        coordinator="{moments}",
        opens_moments=True,
    )

    rest: SeededShare | ExplicitShare
    piece: Piece
