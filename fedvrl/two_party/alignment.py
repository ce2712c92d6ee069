"""Line two tables up over their union, with neither side knowing where both have a row.

This follows Private-ID (Buddhavarapu et al., 2020) and its form with several keys a row (2021).
The lead matches rows that it cannot recognise, and gives each row of the union a random point U.
Both sides end with U^(rs) for their own rows, where r is the lead's secret and s the partner's.
A row's slot is that point's rank.
"""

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


@dataclass(frozen=True)
class Pseudonyms:
    """What the lead sends: U for its side's rows, and U^r for the partner's side's.

    ``lead`` and ``partner`` follow the two lists that were matched. Each side is padded with the
    rows that only the other has, and with some that neither has, which hide the number of links.
    """

    lead: Points
    lead_padding: Points
    partner: Points
    partner_padding: Points

    @classmethod
    def draw(
        cls, rows: tuple[int, int], union: int, ours: Int64s, theirs: Int64s, secret: bytes
    ) -> Self:
        """Row ``ours[i]`` of the lead's list is row ``theirs[i]`` of the partner's."""
        count, real = rows[0], sum(rows) - len(ours)
        plain = curve.hash_to_curve(words(fresh_key(), union), b"fedvrl/pseudonym")
        raised = curve.blind(plain, secret, "Drawing pseudonyms")
        places = np.full(rows[1], -1)
        places[theirs] = ours
        places[places < 0] = np.arange(count, real)
        alone = np.delete(raised, np.r_[ours, count:real], axis=0)
        return cls(plain[:count], plain[count:], raised[places], alone)

    def answer(self, shuffle: Int64s, secret: bytes) -> "Aligned":
        """At the partner, which had put the lead's row ``shuffle[i]`` at place i."""
        doing = "Blinding pseudonyms"
        own = curve.blind(np.concatenate([self.partner, self.partner_padding]), secret, doing)
        lead = curve.blind(self.lead[np.argsort(shuffle)], secret, doing)
        padding = curve.in_order(curve.blind(self.lead_padding, secret, doing))
        return Aligned(_ranks(own)[: len(self.partner)], np.concatenate([lead, padding]))


@dataclass(frozen=True)
class Aligned:
    """The partner's own ``slots``; and for the lead U^s, its rows in their first order first."""

    slots: Int64s = field(repr=False)
    for_lead: Points


def lead_slots(answer: Points, rows: int, secret: bytes) -> Int64s:
    return _ranks(curve.blind(answer, secret, "Blinding pseudonyms"))[:rows]


def _ranks(points: Points) -> Int64s:
    return np.argsort(curve.order_of(points))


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
