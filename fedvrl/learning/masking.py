"""Adding up the partners' parts of a score, so that the lead alone learns the sum.

A partner rounds its part of each row's score to a step, ``GRID`` for log-odds, and adds a mask
that is uniform modulo 2^64. The coordinator, which lacks the masks' key, adds the words of the
linked rows. The lead takes the masks off. Arrays of words are (rows, numbers).
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import Words, derive_key, words

GRID = 0.01
"""The step, in log-odds, to which each partner rounds its part."""

_MOST_STEPS = 2.0**52  # so that the parts of 2,047 partners add up without wrapping


def step_for(spread: float) -> float:
    """For a numeric label: the power of two just under ``GRID`` of its standard deviation."""
    return 2.0 ** math.floor(math.log2(spread * GRID)) if spread > 0 else GRID


def in_steps(parts: Floats, step: float, finest: float = 0.0) -> Int64s:
    """Count the parts in whole ``step``s, after rounding them no more finely than ``finest``."""
    coarser = 2.0 ** math.ceil(math.log2(finest / step)) if finest > step else 1.0
    steps = np.rint(parts / (step * coarser)) * coarser
    return np.asarray(np.clip(steps, -_MOST_STEPS, _MOST_STEPS), np.int64)


def mask_parts(steps: Int64s, key: bytes, party: str) -> Words:
    """At a partner: mask the parts of all its rows, as it does not know which are linked."""
    return steps.view(np.uint64) + _masks(key, party, *steps.shape)


def add_linked(masked: Iterable[tuple[Words, Int64s]]) -> Words:
    """At the coordinator: add up each link's words, given each partner's row in each link."""
    return np.asarray(np.sum([part[rows] for part, rows in masked], axis=0, dtype=np.uint64))


def unmask_sums(sums: Words, key: bytes, positions: Mapping[str, Int64s]) -> Int64s:
    """At the lead: the partners' rounded parts, added up, for each link."""
    for party, rows in positions.items():
        sums = sums - _masks(key, party, int(rows.max(initial=-1)) + 1, sums.shape[1])[rows]
    return sums.view(np.int64)


def _masks(key: bytes, party: str, rows: int, width: int) -> Words:
    return words(derive_key(key, party), rows * width).reshape(rows, width)
