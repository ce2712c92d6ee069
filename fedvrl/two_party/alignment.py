"""Blinded match keys, by which two parties alone match their people, and the pads of a scoring.

The lead sends H(k)^a for its keys, and the partner H(k)^b. The partner shuffles the lead's people,
raises their points to b, and sorts them within each person. The lead raises the partner's to a, and
matches. No key repeats in a file, so under DDH each list looks random, and the lead's view is a
graph between anonymous rows with a count on each edge. In scoring the lead blinds each row with a
new secret, and asks blindly for one pad H(j)^t a row, with a dummy for an unlinked one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.curve import Digests, Points
from fedvrl.crypto.randomness import fresh_key, words
from fedvrl.workers import on_workers

SHUFFLE = "shuffle of the lead's people"
"""The purpose of the partner's key for that shuffle."""

KEYS_A_PIECE = 1 << 20

_WORTH_WORKERS, _A_TASK = 1 << 18, 1 << 14
"""Points. Starting the workers takes as long as blinding some tens of thousands."""


def spread(
    work: Callable[[NDArray[Any]], NDArray[Any]], rows: NDArray[Any], doing: str
) -> NDArray[Any]:
    """``work`` on ``rows`` of keys or points: if they are many, in tasks on the party's workers."""
    each = rows.shape[1] if rows.ndim > 1 else 1
    if len(rows) * each < _WORTH_WORKERS:
        return work(rows)
    step, done = max(1, _A_TASK // each), []
    with progress.step(doing, len(rows)) as advance:
        for own in on_workers(work, (rows[at : at + step] for at in range(0, len(rows), step))):
            done.append(own)
            advance(len(own))
    return np.concatenate(done)


def blinded_keys(keys: Digests, secret: bytes, doing: str) -> Points:
    return spread(partial(_blinded_keys, secret=secret, doing=doing), keys, doing)


def blinded_points(points: Points, secret: bytes, doing: str) -> Points:
    return spread(partial(blind_rows, secret=secret, doing=doing), points, doing)


def reblinded(points: Points, secret: bytes, doing: str) -> Digests:
    """Blinded, and made ``comparable``."""
    return spread(partial(_reblinded, secret=secret, doing=doing), points, doing)


def key_words(keys: Digests, secret: bytes, doing: str) -> Digests:
    """Put on the curve, and then as in ``reblinded``."""
    return spread(partial(_key_words, secret=secret, doing=doing), keys, doing)


def indexed_keys(keys: Digests, secret: bytes, doing: str) -> Digests:
    """``key_words``, with no work for the keys that a row lacks. Random words stand for them."""
    found = words(fresh_key(), keys.size).reshape(keys.shape)
    found[keys != 0] = key_words(keys[keys != 0][:, None], secret, doing)[:, 0]
    return np.sort(found, axis=1)


def _blinded_keys(keys: Digests, secret: bytes, doing: str) -> Points:
    return blind_rows(key_points(keys), secret, doing)


def _reblinded(points: Points, secret: bytes, doing: str) -> Digests:
    return comparable(curve.blind(points, secret, doing))


def _key_words(keys: Digests, secret: bytes, doing: str) -> Digests:
    return _reblinded(key_points(keys), secret, doing)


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
def row_pads(rows: Int64s, width: int, secret: bytes) -> Digests:
    return spread(partial(_pads, width, secret), rows, "Making the rows' pads")


def _pads(width: int, secret: bytes, rows: Int64s) -> Digests:
    return curve.digests(curve.blind(_points(rows), secret), width)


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
