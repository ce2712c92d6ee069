"""With the moments hidden, each party scales its own columns, and the ridge follows from sizes."""

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.features.terms import Groups, Standardisation, merge
from fedvrl.join.blind import own_standardisation
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, calibrated

PRIOR_WEIGHT = 10
"""The default ridge is this times columns / rows: best if the columns explain about a tenth."""

STANDARD_UNIT = 1 << 14
"""A standard deviation, in the integers that are multiplied."""


def standardised(matrix: Integers, groups: Groups) -> tuple[Int64s, Standardisation]:
    """The merged rows, scaled by the party's own table."""
    scaling, merged = own_standardisation(matrix, groups), merge(matrix, groups)
    scaled = (merged - merged.mean(axis=0)) / scaling.spread
    return np.rint(scaled * STANDARD_UNIT).astype(np.int64), scaling


def calibrated_score(
    count: int, mean: float, variance: float, label_mean: float, with_label: float, bounded: float
) -> LinearFit:
    """The line from a score to log-odds, given only the moments that the solve yields.

    ``with_label`` is the score's covariance with the label, and ``bounded`` the share of its
    squared weights that lies on terms of 0 or 1.
    """
    moments = np.array([mean]), np.array([[variance]]), label_mean, np.array([with_label])
    return calibrated(np.ones(1), Moments(count, *moments), bounded=bounded)
