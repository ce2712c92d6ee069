"""The steps of the hidden join on the shares engine.

A step with a ``piece`` is taken once for each piece of its matrix, in order. With ``packed``, the
matrix is the owner's cuts, as bits.
"""

from typing import Annotated, Any

import numpy as np

from fedvrl.crypto.randomness import Words
from fedvrl.messages.join import OPENED, Piece, counts_small_groups
from fedvrl.messages.opening import SealedKey
from fedvrl.messages.steps import Step
from fedvrl.methods import SHARES, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ArrayOf, ByteMatrix, IntVector, Key, Record

RingMatrix = Annotated[Words, ArrayOf(np.unsignedinteger, 2)]


class SealedShares(Record):
    """A piece of a matrix less a uniform mask, and that mask's key, sealed to one helper."""

    words: RingMatrix
    key: SealedKey


_SEALED_SHARES = Disclosure(
    "sealed-shares",
    Protection.MASKED,
    "Its shuffled {rows} or category marks, and the mask's key sealed for a party that helps "
    "with the sums",
)


class DealMarks(Step[SealedShares], need=Need.LINKS, engine=SHARES, once_for=("piece",)):
    """Deal which rows each small-group check counts. ``seed`` orders the mask's rows."""

    disclosure = routine("deal-marks", "A request to mask its category marks, and a random seed")
    returns = _SEALED_SHARES

    seed: Key
    piece: Piece


class DealRows(
    Step[SealedShares], need=Need.JOIN | Need.SCORES, engine=SHARES, once_for=("piece", "packed")
):
    disclosure = routine("deal-rows", "A request to mask its {rows}, and a random seed")
    returns = _SEALED_SHARES
    seed: Key
    piece: Piece
    packed: bool = False


_RING_SHARE = Disclosure(
    "ring-share",
    Protection.MASKED,
    "A share of the joined table, or of its totals. The coordinator can put together only the "
    "totals",
)


class SumMarks(
    Step[RingMatrix],
    need=Need.LINKS,
    engine=SHARES,
    once_for=("owner",),
    only_if=counts_small_groups,
):
    """Sum these rows of the mask on the owner's marks."""

    disclosure = Disclosure(
        "sum-marks",
        Protection.MASKED,
        "The key to another party's mask, and shuffled positions to add up",
        coordinator="How many linked people are in each category, the categories being unnamed.",
    )
    returns = _RING_SHARE

    owner: str
    key: SealedKey
    positions: IntVector


class CopyRows(
    Step[SealedShares],
    need=Need.JOIN | Need.SCORES,
    engine=SHARES,
    once_for=("piece", "owner", "packed"),
):
    """Deal the running sums of these rows of the mask on a partner's matrix."""

    disclosure = Disclosure(
        "copy-rows",
        Protection.MASKED,
        "The key to another party's mask, shuffled positions to add up, and a random seed",
    )
    returns = _SEALED_SHARES

    owner: str
    key: SealedKey
    positions: IntVector
    seed: Key
    piece: Piece
    packed: bool = False


class SelectRows(
    Step[RingMatrix],
    need=Need.JOIN | Need.SCORES,
    engine=SHARES,
    once_for=("piece", "owner", "packed"),
):
    """Return these rows of the mask on the owner's matrix, less the helpers' own mask.

    Packed bits are first flipped by the stream of the seed ``flips``.
    """

    disclosure = Disclosure(
        "select-rows",
        Protection.MASKED,
        "The key to another party's mask, and shuffled positions to keep",
    )
    returns = _RING_SHARE

    owner: str
    key: SealedKey
    positions: IntVector
    piece: Piece
    flips: Key | None = None

    @property
    def packed(self) -> bool:
        return self.flips is not None


class WidenBits(
    Step[RingMatrix], need=Need.JOIN | Need.SCORES, engine=SHARES, once_for=("piece", "owner")
):
    """At the helper that lacks the owner's mask: the words that turn linked bits into shares."""

    disclosure = Disclosure(
        "widen-bits", Protection.MASKED, "The yes/no cuts of the joined table, flipped at random"
    )
    returns = _RING_SHARE

    owner: str
    bits: ByteMatrix
    piece: Piece


class SeededShare(Record):
    seed: Key


class ExplicitShare(Record):
    words: RingMatrix


def _unweighted(plan: Any) -> bool:
    return not plan.weighs_moments


class MultiplyShares(
    Step[RingMatrix], solver=OPENED, engine=SHARES, only_if=_unweighted, once_for=("piece",)
):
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
    returns = _RING_SHARE

    rest: SeededShare | ExplicitShare
    piece: Piece


class MultiplyPadded(
    Step[RingMatrix], solver=Solver.BLIND, engine=SHARES, only_if=_unweighted, once_for=("piece",)
):
    """As ``MultiplyShares``, with the parties' one-time pad added to the sum."""

    disclosure = Disclosure("multiply-padded", Protection.MASKED, "Its share of the joined table")
    returns = Disclosure(
        "padded-share", Protection.MASKED, "A share of the joined table's totals, masked again"
    )

    rest: SeededShare | ExplicitShare
    piece: Piece
