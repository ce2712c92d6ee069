"""Noise on a partner's shared columns and labels, as in Nock et al. (2021)."""

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers


def nearby_ranks(ranks: Int64s, distinct: int, p: float, rng: np.random.Generator) -> Int64s:
    """With probability ``p``, move each rank in [0, distinct) to another one near it.

    Near is within 10 if there are more than 20 distinct values, else within 2. So a binary
    value flips, and a constant stays.
    """
    if distinct < 2:
        return ranks.copy()
    reach = 10 if distinct > 20 else 2
    low, high = np.maximum(ranks - reach, 0), np.minimum(ranks + reach, distinct - 1)
    other = rng.integers(low, high)
    other += other >= ranks
    return np.where(rng.random(len(ranks)) < p, other, ranks)


def noisy_shared(shared: Floats, p: float, rng: np.random.Generator) -> Floats:
    """A copy of (rows, columns) in which a share ``p`` of cells hold a nearby observed value."""
    noisy = np.empty_like(shared)
    for column in range(shared.shape[1]):
        values, ranks = np.unique(shared[:, column], return_inverse=True)
        noisy[:, column] = values[nearby_ranks(ranks, len(values), p, rng)]
    return noisy


def label_exchanges(labels: Integers, p: float, rng: np.random.Generator) -> Int64s:
    """Exchange a random positive and a random negative label, round(p * rows) times over.

    Returns the row that each row's label now comes from. The classes keep their sizes, and a
    later exchange may undo an earlier one.
    """
    source = list(range(len(labels)))
    positive, negative = np.flatnonzero(labels > 0).tolist(), np.flatnonzero(labels <= 0).tolist()
    if positive and negative:
        draws = rng.integers([len(positive), len(negative)], size=(round(p * len(labels)), 2))
        for i, j in draws.tolist():
            one, other = positive[i], negative[j]
            source[one], source[other] = source[other], source[one]
            positive[i], negative[j] = other, one
    return np.array(source, dtype=np.int64)
