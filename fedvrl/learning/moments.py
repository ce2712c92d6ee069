"""Means and covariances, which are all that a ridge needs to know about a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.sharing.circuit import TABLE, Circuit
from fedvrl.crypto.sharing.program import Program
from fedvrl.features.terms import JoinDimensions, LabelUnits
from fedvrl.privacy.disclosure import COORDINATOR

_CHUNK_CELLS = 1 << 22

LEARNER = "weighted-moments"
GRAM, SQUARES, PAD = "gram", "squares", "pad"


@dataclass(frozen=True)
class Moments:
    """Means and covariances of d features and a label, divided by ``count``.

    The label is +-1 unless its variance is given. With weights, ``count`` is the effective one.
    """

    count: float
    mean: Floats  # (d,)
    covariance: Floats  # (d, d)
    label_mean: float
    label_covariance: Floats  # (d,)
    label_variance: float | None = None

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike) -> Self:
        """From rows (m, d) and labels (m,)."""
        return cls.of_each(x, np.asarray(y)[:, None])[0]

    @classmethod
    def of_each(cls, x: ArrayLike, y: ArrayLike, weights: Int64s | None = None) -> list[Self]:
        """For each column of labels (m, k), a chunk of rows at a time."""
        rows, labels = np.asarray(x), np.asarray(y, dtype=np.float64)
        count, width = rows.shape
        size = max(1, _CHUNK_CELLS // max(width, 1))
        chunks = [slice(start, start + size) for start in range(0, count, size)]
        mean, label_mean = rows.mean(axis=0, dtype=np.float64), np.average(labels, 0, weights)
        labels, total, effective = labels - label_mean, float(count), float(count)
        if weights is not None:
            total = float(weights.sum())
            mean = sum(weights[chunk] @ rows[chunk] for chunk in chunks) / total
            effective = total**2 / float(weights @ weights)
            labels *= np.sqrt(weights)[:, None]
        covariance, with_labels = np.zeros((width, width)), np.zeros((labels.shape[1], width))
        for chunk in chunks:
            centred = rows[chunk] - mean
            if weights is not None:
                centred *= np.sqrt(weights[chunk])[:, None]
            covariance += centred.T @ centred
            with_labels += labels[chunk].T @ centred
        covariance /= total
        each = zip(label_mean, with_labels / total, (labels**2).sum(axis=0) / total, strict=True)
        return [cls(effective, mean, covariance, float(m), c, float(v)) for m, c, v in each]

    @classmethod
    def from_gram(cls, gram: Int64s, features: Sequence[int], *, label: int, constant: int) -> Self:
        """From Z'Z, given which of Z's columns are the features, the label and a constant 1.

        Centring is done in whole numbers, so a constant column has a variance of exactly 0.
        """
        order = [*features, label]
        count = int(gram[constant, constant])
        sums = gram[constant, order].astype(object)
        centred = gram[np.ix_(order, order)].astype(object) * count - np.outer(sums, sums)
        return cls._label_last(
            count, sums.astype(np.float64) / count, centred.astype(np.float64) / count**2
        )

    @classmethod
    def from_sums(cls, gram: Floats, features: Sequence[int], *, label: int, constant: int) -> Self:
        """As ``from_gram``, for columns that are nearly centred, so that floats lose nothing."""
        order, count = [*features, label], float(gram[constant, constant])
        mean = gram[constant, order] / count
        return cls._label_last(
            count, mean, gram[np.ix_(order, order)] / count - np.outer(mean, mean)
        )

    @classmethod
    def _label_last(cls, count: float, mean: Floats, covariance: Floats) -> Self:
        with_label, variance = covariance[:-1, -1], float(covariance[-1, -1])
        return cls(count, mean[:-1], covariance[:-1, :-1], float(mean[-1]), with_label, variance)

    def in_units(self, units: LabelUnits | None) -> Self:
        """From a label's integers to its own units."""
        if units is None or self.label_variance is None:
            return self
        return replace(
            self,
            label_mean=units.centre + units.unit * self.label_mean,
            label_covariance=units.unit * self.label_covariance,
            label_variance=units.unit**2 * self.label_variance,
        )


def weight_place(dimensions: Sequence[JoinDimensions]) -> int:
    """Among all the joined terms. The lead's end with the weight and a constant."""
    return len(dimensions[0].bounds) - 2


@lru_cache(maxsize=1)
def weighted_moments(dimensions: tuple[JoinDimensions, ...]) -> Program:
    """Opens Z'WZ plus the input ``PAD``, and the sum of the weights' squares.

    A weight times two partners' cells is a product of three secrets, so this is a circuit.
    The weight's own column counts as zeros.
    """
    circuit, place = Circuit(word_bytes=8), weight_place(dimensions)
    width = sum(len(own.bounds) for own in dimensions)
    table = circuit.input(TABLE, (width, dimensions[0].links))
    others = np.arange(width) != place
    weights, gram = table[place : place + 1], (table * table[place : place + 1]) @ table.T
    gram = gram * np.outer(others, others) + circuit.input(PAD, (width, width))
    circuit.open(GRAM, gram, to=COORDINATOR)
    circuit.open(SQUARES, weights.dot(weights, 1), to=COORDINATOR)
    return Program(circuit)
