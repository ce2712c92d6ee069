"""With the moments hidden, only a party can scale its columns. It does so before the join."""

from collections.abc import Sequence

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.features.terms import Groups, Standardisation, merge
from fedvrl.rados.blocks import spread_of
from fedvrl.rados.completion import OwnMoments

STANDARD_UNIT = 1 << 14
"""A standard deviation, in the integers of a blind linked run."""


def standardised(
    matrix: Integers, groups: Groups, features: int, amounts: Sequence[int] = ()
) -> tuple[Int64s, Standardisation]:
    """The merged rows, with the first ``features`` columns scaled by the party's own table.

    The columns ``amounts``, a numeric label's, keep their integers: they count in
    steps of ``STANDARD_UNIT``.
    """
    merged = merge(matrix, groups).astype(np.float64)
    spread = spread_of(merged[:, :features].var(axis=0))
    merged[:, :features] = (merged[:, :features] - merged[:, :features].mean(axis=0)) / spread
    for group in groups:
        if group[0] < features:
            spread[list(group)] = spread[group[0]]
    scaling = Standardisation(mean=matrix[:, :features].mean(axis=0), spread=spread)
    merged[:, list(amounts)] /= STANDARD_UNIT
    return np.rint(merged * STANDARD_UNIT).astype(np.int64), scaling


def within_classes(block_rows: Integers) -> Integers:
    """Without the rows of the two classes themselves, the only ones whose label differs from
    their parent's. The rest join to the covariance between the blocks of a class.
    """
    return np.where(block_rows[:, -1:] == 0, block_rows, 0)


def class_moments(own: OwnMoments) -> tuple[Floats, Floats, Standardisation]:
    """The covariance within the classes and half the difference of their means, standardised.

    The columns are centred midway between the classes, whatever the party's share of positives.
    """
    slope = own.covariance[-1, :-1] / own.covariance[-1, -1]
    within = own.covariance[:-1, :-1] - own.covariance[-1, -1] * np.outer(slope, slope)
    spread = spread_of(np.diag(own.covariance)[:-1])
    scaling = Standardisation(mean=own.mean[:-1] - own.mean[-1] * slope, spread=spread)
    return within / np.outer(spread, spread), slope / spread, scaling
