"""A party's rows as the integers of a two-party training.

Nobody learns how many linked rows a level has. So a party merges beforehand the levels that are
likely to have too few, going by its own table and the number of links.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.features.terms import Groups, Standardisation, Term, merge
from fedvrl.join.blind import own_standardisation
from fedvrl.join.lone_rows import without_lone_rows
from fedvrl.join.small_groups import plan_groups
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, calibrated
from fedvrl.learning.tasks import whole_weights
from fedvrl.tables.party import PartyTable

CHECKS_A_TERM = 2
WEIGHT_UNIT = 1 << 10
"""The mean of a lead's row weights, as an integer."""

_RISK = 1e-3
"""The chance that a level which is kept has too few linked members, if links fall at random."""


@dataclass(frozen=True)
class ScaledRows:
    """``matrix`` is (rows, terms), merged and scaled.

    ``marks`` is (people, checks): the groups that must each have ``min_group`` linked members.
    """

    matrix: Int64s
    scaling: Standardisation
    groups: Groups
    marks: Int64s

    @classmethod
    def of(
        cls, encoded: Integers, terms: Sequence[Term], people: Int64s, links: int, min_group: int
    ) -> Self:
        """``people`` numbers each row's person."""
        firsts = np.unique(people, return_index=True)[1]
        groups = likely_groups(encoded[firsts], terms, links, min_group)
        encoded = without_lone_rows(encoded, groups, len(terms), min_group, people)
        matrix, scaling = standardised(encoded, groups)
        # Less its median a column of levels is mostly zeros, which cost nothing to multiply by.
        middle = np.sort(matrix, axis=0)[len(matrix) // 2]
        mean = scaling.mean + middle * scaling.spread / STANDARD_UNIT
        marks = np.ones((len(firsts), len(terms), CHECKS_A_TERM), np.int64)
        merged = merge(encoded[firsts], groups)
        for first, *_ in groups:
            marks[:, first] = differing(merged[:, first])
        return cls(
            matrix - middle,
            Standardisation(mean=mean, spread=scaling.spread),
            groups,
            marks.reshape(len(firsts), -1),
        )


@dataclass(frozen=True)
class LeadRows:
    """The lead's ``ScaledRows`` with a constant and the standardised label after them."""

    matrix: Int64s
    marks: Int64s
    label_mean: float
    label_spread: float

    @classmethod
    def of(
        cls,
        matrix: Integers,
        marks: Integers,
        labels: Integers | Floats,
        weights: Int64s,
        firsts: Int64s,
    ) -> Self:
        """With the weights, since the calibration expects the linked rows' mean to be near 0."""
        mean = float(np.average(labels, weights=weights))
        spread = float(np.average((labels - mean) ** 2, weights=weights)) ** 0.5 or 1.0
        label = np.rint((labels - mean) / spread * STANDARD_UNIT).astype(np.int64)
        return cls(
            np.column_stack([matrix, np.full(len(label), STANDARD_UNIT), label]),
            np.column_stack([marks, differing(label[firsts])]),
            mean,
            spread,
        )


def likely_groups(encoded: Integers, terms: Sequence[Term], links: int, min_group: int) -> Groups:
    from scipy.stats import hypergeom

    people = len(encoded)
    needed = bisect_left(
        range(people), True, key=lambda n: hypergeom.cdf(min_group - 1, people, n, links) <= _RISK
    )
    counts = [
        int(np.unique(column, return_counts=True)[1].max())
        if term.kind == "numeric"
        else int(np.count_nonzero(column))
        for term, column in zip(terms, encoded.T, strict=True)
    ]
    return plan_groups(terms, range(len(terms)), counts, people, needed, [2 * needed] * len(terms))


def differing(column: Integers | Floats) -> Int64s:
    """(rows, 2): who lacks the commonest value, and who the next. For 0 and 1, the two groups."""
    values, counts = np.unique(column, return_counts=True)
    commonest = np.resize(values[np.argsort(-counts, kind="stable")], CHECKS_A_TERM)
    return np.asarray(column[:, None] != commonest, np.int64)


def free_terms(terms: Sequence[Term], groups: Groups) -> int:
    """How many of the kept terms can vary apart. A column's last level follows from the others."""
    return len(groups) - len({terms[g[0]].column for g in groups if terms[g[0]].kind == "level"})


def row_weights(table: PartyTable, min_group: int) -> Int64s:
    """Capped as in any linked run, with ``WEIGHT_UNIT`` for their mean; or all 1."""
    if table.weights is None:
        return np.ones(len(table), np.int64)
    capped = whole_weights(table.weights, min_group)
    return np.asarray(np.rint(capped / capped.mean() * WEIGHT_UNIT).clip(1), np.int64)


# With the moments hidden, each party scales its own columns, and the ridge follows from sizes.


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
    count: int,
    mean: float,
    variance: float,
    label_mean: float,
    with_label: float,
    bounded: float,
    leverage: float,
) -> LinearFit:
    """The line from a score to log-odds, given only the moments that the solve yields.

    ``with_label`` is the score's covariance with the label, and ``bounded`` the share of its
    squared weights that lies on uneven terms.
    """
    moments = np.array([mean]), np.array([[variance]]), label_mean, np.array([with_label])
    return calibrated(np.ones(1), Moments(count, *moments), bounded=bounded, leverage=leverage)
