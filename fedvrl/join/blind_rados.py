"""A party's block of the blind solve's scaling, where the joined rows are those of blocks."""

from collections.abc import Collection, Sequence

import numpy as np

from fedvrl.arrays import Integers
from fedvrl.features.terms import Standardisation, Term
from fedvrl.join.blind import OwnBlock, OwnScaling
from fedvrl.rados.blocks import spread_of
from fedvrl.rados.completion import (
    OwnMoments,
    borrowing_factor,
    chance_of,
    numbered_columns,
    strength_fits,
)
from fedvrl.rados.setting import SCALE


def drl_scaling(terms: Sequence[Term], blocks: int) -> OwnScaling:
    """The rados are standardised already. Each is as small as its block's share of the rows."""
    return OwnScaling(matrix=np.diag([1 / term.bound for term in terms]), size=1 / (16 * blocks))


def rados_scaling(
    rows: Integers,
    terms: Sequence[Term],
    own: OwnMoments,
    shared: Collection[str],
    count: int,
    *,
    lead: bool,
) -> tuple[OwnScaling, Standardisation, list[float]]:
    """From the block ``rows`` and ``own`` moments of ``count`` rows, each with the label last.

    T G T' is then the completed covariance within the classes, and its column at the lead's label
    has half the difference of the class means, and the mean label. The terms are centred midway
    between the classes, whatever the party's share of positives. The list is its ``strength_fits``.
    """
    spread = spread_of(np.diag(own.covariance))
    total, between = own.covariance / np.outer(spread, spread), (rows / SCALE).T @ (rows / SCALE)
    features, with_label = np.s_[:-1, :-1], total[-1, :-1]
    chance = chance_of(len(rows) // 2, count)  # about half of a tree's nodes are leaves
    within = (total - between)[features]
    columns = numbered_columns([term.column for term in terms[:-1]], shared)
    fits = strength_fits(total[features], within, with_label, columns, chance)

    residual, borrowing = np.zeros((2, *total.shape))
    residual[:-1] = np.column_stack([np.eye(len(within)), -with_label])
    borrowing[features] = borrowing_factor(within, between[features], chance)
    slope = with_label / spread[-1]
    block = OwnBlock(
        covariance=residual @ total @ residual.T,
        with_label=np.append(slope, lead * own.mean[-1] / 2),
        borrowing=borrowing / SCALE,
    )
    midway = own.mean[:-1] - own.mean[-1] * slope * spread[:-1]
    standard = Standardisation(mean=midway, spread=spread[:-1])
    return OwnScaling(matrix=residual / SCALE, size=1.0, block=block), standard, fits.tolist()
