"""All that a ridge-regularised Taylor loss needs to know about a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fedvrl.arrays import Floats, Int64s

_CHUNK_CELLS = 1 << 22


@dataclass(frozen=True)
class Moments:
    """Means and covariances of d features and a label of +-1, divided by ``count``."""

    count: float
    mean: Floats  # (d,)
    covariance: Floats  # (d, d)
    label_mean: float
    label_covariance: Floats  # (d,)

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike) -> Self:
        """From rows (m, d) and labels (m,), a chunk at a time."""
        rows, labels = np.asarray(x), np.asarray(y, dtype=np.float64)
        count, width = rows.shape
        mean, label_mean = rows.mean(axis=0, dtype=np.float64), float(labels.mean())
        covariance, label_covariance = np.zeros((width, width)), np.zeros(width)
        chunk = _CHUNK_CELLS // max(width, 1)
        for start in range(0, count, chunk):
            centred = rows[start : start + chunk] - mean
            covariance += centred.T @ centred
            label_covariance += (labels[start : start + chunk] - label_mean) @ centred
        return cls(count, mean, covariance / count, label_mean, label_covariance / count)

    @classmethod
    def from_gram(cls, gram: Int64s, features: Sequence[int], *, label: int, constant: int) -> Self:
        """From Z'Z, given which of Z's columns are the features, the label and a constant 1.

        Centring is done in whole numbers, so a constant column has a variance of exactly 0.
        """
        order = [*features, label]
        count = int(gram[constant, constant])
        sums = gram[constant, order].astype(object)
        centred = gram[np.ix_(order, order)].astype(object) * count - np.outer(sums, sums)
        mean = sums.astype(np.float64) / count
        covariance = centred.astype(np.float64) / count**2
        return cls(count, mean[:-1], covariance[:-1, :-1], float(mean[-1]), covariance[:-1, -1])
