"""Comparison, rounding and choice, built from look-ups."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.sharing.circuit import Secret, concatenate

_DIGIT = 8


def tabulate(function: Callable[[Floats], ArrayLike], bits: int, *, signed: bool = True) -> Int64s:
    """A table for ``Secret.lookup``: the function, rounded, at each integer of ``bits`` bits."""
    points = np.arange(1 << bits, dtype=np.float64)
    if signed:
        points[len(points) // 2 :] -= len(points)
    return np.rint(np.asarray(function(points), np.float64)).astype(np.int64)


def round_down(x: Secret, bits: int) -> Secret:
    """Exactly, to a multiple of 2^bits. It takes a round for every 8 of them."""
    for done in range(0, bits, _DIGIT):
        x = x - x.lookup(np.arange(1 << min(_DIGIT, bits - done)) << done, done)
    return x


def is_negative(x: Secret, bits: int) -> Secret:
    """1 or 0, exactly, for -2^(bits-1) <= x < 2^(bits-1). It takes a round for every 8 bits."""
    low = max(0, bits - _DIGIT)
    return round_down(x, low).lookup(_signs(bits - low), low)


def where(condition: Secret, a: Secret, b: Secret) -> Secret:
    """For a condition of 1 or 0."""
    return b + condition * (a - b)


def first_largest(scores: Secret, bits: int) -> Secret:
    """One-hot along the first axis, for scores that differ by less than 2^(bits-1).

    All pairs are compared at once, each by a table of 2^bits entries. It takes two rounds.
    """
    count = len(scores)
    if count == 1:
        return scores.circuit.constant(np.ones(scores.shape, np.int64))
    earlier, later, games, alone = _pairs(count)
    later_wins = (scores[earlier] - scores[later]).lookup(_signs(bits))
    losses = concatenate([later_wins, 1 - later_wins])[games].sum(axis=0)
    return losses.lookup(alone)


@cache
def _signs(bits: int) -> Int64s:
    return tabulate(lambda x: x < 0, bits)


@cache
def _pairs(count: int) -> tuple[Int64s, Int64s, Int64s, Int64s]:
    """Each pair's members; where each member's losses lie among the outcomes; a test for none."""
    earlier, later = np.triu_indices(count, 1)
    games = np.argsort(np.concatenate([earlier, later]), kind="stable").reshape(count, -1).T
    alone = tabulate(lambda x: x == 0, (count - 1).bit_length(), signed=False)
    return earlier, later, games, alone
