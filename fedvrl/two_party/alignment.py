"""Blinded match keys, by which two parties alone match their people, and the pads of a scoring."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.curve import Digests, Points
from fedvrl.crypto.randomness import fresh_key, words

SHUFFLE = "shuffle of the lead's people"
"""The purpose of the partner's key for that shuffle."""


def key_points(keys: Digests) -> Points:
    """(rows, keys) match keys on the curve. A random point stands in for an unusable one."""
    filler = words(fresh_key(), keys.size).reshape(keys.shape)
    return curve.hash_to_curve(np.where(keys, keys, filler), b"fedvrl/match key")


def blind_rows(points: Points, secret: bytes, doing: str) -> Points:
    """Blinded, and sorted within each row: a match then shows no key's number."""
    return curve.in_order(curve.blind(points, secret, doing))


def comparable(points: Points) -> Digests:
    """(rows, keys) words that are equal where the points are, sorted within each row."""
    return np.sort(curve.digests(points)[..., 0], axis=1)


# Give the lead the partner's share of a score for the rows that it linked, and for no others.
#
# The pad of the partner's row j is a hash of H(j)^t. The lead asks blindly for one pad to each row
# that it scores, linked or not: an oblivious transfer.
def row_pads(rows: int, width: int, secret: bytes) -> Digests:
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
