"""Whether every group has enough linked members: one bit, from counts that nobody sees.

Each count is in two shares modulo 2^k. It is large enough when the partner's share lies in a range
that the lead can work out from its own. A range is a few binary prefixes, so a private set
intersection tests that. The lead offers the range or, by a secret coin, its complement, so each
answer is a random bit to the partner. The partner locks the training's result under a key made
from all its answers. The lead can ask for one key, blindly, and asks for that of "all is well".
"""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedvrl.arrays import Bools
from fedvrl.crypto import curve
from fedvrl.crypto.curve import Digests, Points
from fedvrl.crypto.randomness import derive_key, fresh_key
from fedvrl.two_party.alignment import blind_rows, comparable, key_points

_DOING = "Testing for small groups"
_NONCE = bytes(12)  # each key locks one message


def prefix_counts(links: int) -> tuple[int, int]:
    """How many prefixes stand for a share, and for a range."""
    levels = links.bit_length() + 1
    return levels, 2 * levels


def blinded_prefixes(shares: Sequence[int], links: int, secret: bytes) -> Points:
    """At the partner: the blinded prefixes of its share of each count."""
    levels, size = prefix_counts(links)[0], 1 << links.bit_length()
    prefixes = [
        [_prefix(check, level, share % size) for level in range(levels)]
        for check, share in enumerate(shares)
    ]
    return blind_rows(key_points(np.array(prefixes, np.uint64)), secret, _DOING)


@dataclass(frozen=True)
class Challenge:
    """The partner's prefixes blinded again, the lead's ranges, and its blinded guess."""

    prefixes: Digests
    ranges: Points
    guess: Points

    def lock(self, plaintext: bytes, secret: bytes) -> tuple[bytes, Points]:
        """At the partner: the locked result, and the key to the lead's guess, still blinded."""
        ranges = comparable(curve.blind(self.ranges, secret, _DOING))
        answers = (ranges[:, :, None] == self.prefixes[:, None]).any(axis=(1, 2))
        locking = derive_key(secret, "lock")
        cipher = _cipher(curve.blind(_point(answers), locking))
        return cipher.encrypt(_NONCE, plaintext, None), curve.blind(self.guess, locking)


@dataclass(frozen=True)
class SmallGroupTest:
    """The lead's side of the test: its ``challenge``, and the secret that unblinds its guess."""

    challenge: Challenge
    _guessing: bytes = field(repr=False)

    @classmethod
    def of(cls, asked: Points, shares: Sequence[int], links: int, least: int) -> Self:
        secret, guessing, size = fresh_key(), fresh_key(), 1 << links.bit_length()
        coins, least = _coins(len(shares)), min(least, size)
        ranges = np.zeros((len(shares), prefix_counts(links)[1]), np.uint64)
        for check, (share, enough) in enumerate(zip(shares, coins, strict=True)):
            start, length = (least, size - least) if enough else (0, least)
            cover = _cover(check, (start - share) % size, length, size)
            ranges[check, : len(cover)] = cover
        challenge = Challenge(
            comparable(curve.blind(asked, secret, _DOING)),
            blind_rows(key_points(ranges), secret, _DOING),
            curve.blind(_point(coins), guessing),
        )
        return cls(challenge, guessing)

    def unlock(self, locked: bytes, key: Points) -> bytes | None:
        """None if any group is too small."""
        cipher = _cipher(curve.blind(key, curve.inverse(self._guessing)))
        try:
            return cipher.decrypt(_NONCE, locked, None)
        except InvalidTag:
            return None


def _coins(count: int) -> Bools:
    return np.array([secrets.randbits(1) for _ in range(count)], np.bool_)


def _prefix(check: int, level: int, value: int) -> int:
    return (check + 1) << 40 | level << 32 | value >> level


def _cover(check: int, start: int, length: int, size: int) -> list[int]:
    """The fewest prefixes for ``length`` numbers from ``start`` on, modulo ``size``."""
    cover = []
    while length:
        aligned = start & -start or size
        level = min(aligned, length).bit_length() - 1
        cover.append(_prefix(check, level, start))
        start, length = (start + (1 << level)) % size, length - (1 << level)
    return cover


def _point(answers: Bools) -> Points:
    return curve.hash_to_curve(np.zeros(1, np.uint64), b"fedvrl/answers" + answers.tobytes())


def _cipher(point: Points) -> AESGCM:
    return AESGCM(hashlib.sha256(point.tobytes()).digest())
