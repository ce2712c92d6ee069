"""The lead's labels and weights as the integers that a linear learner takes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.features.codings import FULL_SCALE
from fedvrl.features.terms import AMOUNT, CLASS, LABEL, LabelUnits, Term
from fedvrl.learning.tasks import BINARY, MULTICLASS, task_named
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_COARSE = 1 << 10


@dataclass(frozen=True)
class Targets:
    """``matrix`` is (rows, terms): +-1 for yes/no, a number in ``units``, or 0/1 for each class."""

    matrix: Integers
    terms: tuple[Term, ...]
    units: LabelUnits | None = None

    @classmethod
    def of(cls, table: PartyTable, study: Study) -> Self:
        labels, task = table.labels, task_named(study.task)
        assert labels is not None
        if task is BINARY:
            return cls(labels[:, None], (LABEL,))
        if task is MULTICLASS:
            count = len(table.classes or ())
            return cls(np.eye(count, dtype=np.int8)[labels], (CLASS,) * count)
        values = tamed(labels, study.privacy.min_group)
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        # Coarse, since the coordinator is told both, and the extremes are cell values.
        unit = 2.0 ** math.ceil(math.log2((high - low) / 2 / (FULL_SCALE - _COARSE) or 1))
        centre = round((low + high) / 2 / unit / _COARSE) * _COARSE * unit
        matrix = np.rint((values[:, None] - centre) / unit).astype(np.int16)
        return cls(matrix, (AMOUNT,), LabelUnits(centre=centre, unit=unit))


def tamed(values: Floats, min_group: int) -> Floats:
    """Clipped where a few values are so far out that their rows would stand out in the moments.

    That is beyond the ``min_group``-th most extreme values by more than the distance between those.
    """
    if not 0 < 2 * min_group < len(values):
        return values
    low, high = np.sort(values)[[min_group - 1, -min_group]]
    return np.clip(values, 2 * low - high, 2 * high - low) if low < high else values


def whole_weights(weights: Floats, min_group: int) -> Int64s:
    """From 1 up to 15 bits, or as many as keep every weighted moment within 63."""
    if len(weights) > min_group > 0:  # one heavy row would stand out in the moments
        weights = np.minimum(weights, 4 * np.sort(weights)[-min_group])
    most = min(FULL_SCALE, 2**33 // max(1, len(weights)))
    return np.asarray(np.maximum(np.rint(weights / weights.max(initial=0) * most), 1), np.int64)
