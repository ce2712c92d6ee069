"""Give the lead the partner's share of a score for the rows that it linked, and for no others.

The pad of the partner's row j is a hash of H(j)^t. The lead asks blindly for one pad to each row
that it scores, linked or not: an oblivious transfer.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.curve import Digests, Points
from fedvrl.crypto.randomness import fresh_key


def of_all(rows: int, width: int, secret: bytes) -> Digests:
    return curve.digests(curve.blind(_points(np.arange(rows)), secret), width)


@dataclass(frozen=True)
class PadChoice:
    """``asked`` has a point for each row scored, and no two are equal."""

    asked: Points
    _places: Int64s = field(repr=False)
    _secret: bytes = field(repr=False)

    @classmethod
    def of(cls, linked: Int64s, scored: int) -> Self:
        (wanted, places), secret = np.unique(linked, return_inverse=True), fresh_key()
        nobody = -1 - np.arange(scored - len(wanted))
        return cls(curve.blind(_points(np.concatenate([wanted, nobody])), secret), places, secret)

    def pads(self, answer: Points, width: int) -> Digests:
        """One for each link."""
        return curve.digests(curve.blind(answer[self._places], curve.inverse(self._secret)), width)


def _points(rows: Int64s) -> Points:
    return curve.hash_to_curve(rows.astype(np.uint64), b"fedvrl/pad")
