"""Adding up the partners' parts of a score, so that the lead alone learns the sum.

A partner rounds its part of each row's log-odds to ``GRID``, and adds a mask that is uniform
modulo 2^64. The coordinator, which lacks the masks' key, adds the words of the linked rows. The
lead takes the masks off. Arrays of words are (rows, models).
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import derive_key, words

GRID = 0.01
"""The step, in log-odds, to which each partner rounds its part."""

Words = NDArray[np.uint64]

_MOST_STEPS = 2.0**52  # so that the parts of 2,047 partners add up without wrapping


def mask_parts(parts: Floats, key: bytes, party: str) -> Words:
    """At a partner, for all its rows: it does not know which of them are linked."""
    steps = np.clip(np.rint(parts / GRID), -_MOST_STEPS, _MOST_STEPS).astype(np.int64)
    return steps.view(np.uint64) + _masks(key, party, *parts.shape)


def add_linked(masked: Iterable[tuple[Words, Int64s]]) -> Words:
    """At the coordinator, from each partner's words and its position in each link."""
    return np.asarray(np.sum([part[rows] for part, rows in masked], axis=0, dtype=np.uint64))


def unmask_sums(sums: Words, key: bytes, positions: Mapping[str, Int64s]) -> Floats:
    """At the lead: the partners' rounded parts, added up, for each link."""
    for party, rows in positions.items():
        sums = sums - _masks(key, party, int(rows.max(initial=-1)) + 1, sums.shape[1])[rows]
    return sums.view(np.int64).astype(np.float64) * GRID


def _masks(key: bytes, party: str, rows: int, models: int) -> Words:
    return words(derive_key(key, party), rows * models).reshape(rows, models)
