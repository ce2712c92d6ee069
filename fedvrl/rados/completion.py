"""Completed moments: the joined table's moments, from parts that need no linkage.

Each party knows its own covariance. Between two parties, the covariance of the block means
stands in for that of the rows. This is exact when their columns are independent within a block.

Throughout, ``between`` is R'R, where R has a row for each block (see ``blocks``) and the columns
of all the margins side by side, labels included. The first margin is the lead's.

Completed moments take two parties' columns as independent within a block, and so count twice
what both measure, such as two records of the same debts. Columns that rise and fall together from
block to block usually do so inside a block as well. So the canonical correlations between the
blocks, times a strength from 0 to 0.9, stand in for those within.

The strength is cross-validated over columns. Each party's own covariance is known, so its columns
are dealt to two make-believe parties, and each strength is judged by the true fit that it gives.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import model_validator

from fedvrl.arrays import Floats, Int64s
from fedvrl.learning.moments import Moments
from fedvrl.rados.blocks import spread_of
from fedvrl.records import FloatMatrix, FloatVector, Record

STRENGTHS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
_DEALS = 8
_WIDE = 500  # terms at one party, beyond which it gets two deals
_RIDGE = 0.01


@dataclass(frozen=True)
class Margin:
    """One party's own moments. If it is ``labelled``, its last column is the label, +-1."""

    count: int
    mean: Floats
    covariance: Floats
    labelled: bool


@dataclass(frozen=True)
class Bags:
    """What is known of the lead's columns (label last) and of one party's that has no labels.

    ``lead`` and ``party`` are their covariances; the rest are covariances between the bags.
    """

    lead: Floats
    party: Floats
    between_lead: Floats
    between_party: Floats
    between_both: Floats
    """(the lead's columns, the party's columns)"""


Estimator = Callable[[int, Bags], Floats]
"""From a margin's index and its bags: within a bag, the slope of that party's columns on y."""


def complete_classes(margins: Sequence[Margin], between: Floats) -> Moments:
    """The moments when every party has labels and no block mixes the classes.

    Each party's class means and spread within the classes are its own, and the classes are
    weighted as at the lead: a partner may have a far higher or lower share of positives.
    """
    spans = _spans(margins)
    total = _with_own(margins, between)
    slopes = np.zeros((len(total), len(margins)))
    for party, span in enumerate(spans):
        slopes[span, party] = between[span, span[-1]] / max(between[span[-1], span[-1]], 1e-12)
    labels = [span[-1] for span in spans]
    slope = slopes.sum(axis=1)
    total -= slopes @ between[np.ix_(labels, labels)] @ slopes.T
    total += between[labels[0], labels[0]] * np.outer(slope, slope)
    mean = np.concatenate([margin.mean for margin in margins])
    return _moments(margins, mean + slopes @ (mean[labels[0]] - mean[labels]), total)


def complete_bags(margins: Sequence[Margin], between: Floats, estimator: Estimator) -> Moments:
    """The moments when some party has no labels, so that the blocks are bags of both classes.

    Within a bag the parties' columns are taken to covary through the label alone. A party with
    labels knows how its columns follow the label there; for the others ``estimator`` says.
    """
    spans = _spans(margins)
    lead, label = spans[0], spans[0][-1]
    spread = np.sqrt(max(margins[0].covariance[-1, -1] - between[label, label], 0.0))
    loadings = []
    for party, (margin, span) in enumerate(zip(margins, spans, strict=True)):
        own = between[np.ix_(span, span)]
        if margin.labelled:
            with_label = margin.covariance[-1] - own[-1]
            loadings.append(with_label / np.sqrt(max(with_label[-1], 1e-12)))
        else:
            leads, both = between[np.ix_(lead, lead)], between[np.ix_(lead, span)]
            bags = Bags(margins[0].covariance, margin.covariance, leads, own, both)
            loadings.append(spread * estimator(party, bags))
    loading = np.concatenate(loadings)
    total = _with_own(margins, between + np.outer(loading, loading))
    return _moments(margins, np.concatenate([margin.mean for margin in margins]), total)


def _spans(margins: Sequence[Margin]) -> list[Int64s]:
    ends = np.cumsum([len(margin.mean) for margin in margins])
    return np.split(np.arange(ends[-1]), ends[:-1])


def _with_own(margins: Sequence[Margin], between: Floats) -> Floats:
    total = between.copy()
    for margin, span in zip(margins, _spans(margins), strict=True):
        total[np.ix_(span, span)] = margin.covariance
    return total


def _moments(margins: Sequence[Margin], mean: Floats, total: Floats) -> Moments:
    spans = _spans(margins)
    features = np.concatenate(
        [span[:-1] if m.labelled else span for m, span in zip(margins, spans, strict=True)]
    )
    label = spans[0][-1]
    return Moments(
        margins[0].count,
        mean[features],
        total[np.ix_(features, features)],
        float(mean[label]),
        total[features, label],
    )


class OwnMoments(Record):
    """A party's mean and covariance, with its label last if it has one."""

    mean: FloatVector
    covariance: FloatMatrix

    @model_validator(mode="after")
    def _is_a_covariance(self) -> Self:
        if self.covariance.shape != (len(self.mean),) * 2 or (np.diag(self.covariance) < 0).any():
            raise ValueError("needs a covariance of the mean's size")
        return self


def complete_borrowing(
    margins: Sequence[Margin], between: Floats, columns: Sequence[Int64s], blocks: int
) -> tuple[Moments, float]:
    """``complete_classes`` with the borrowed covariance added, and the strength chosen.

    ``columns`` numbers the column of each party's terms, with -1 for a shared one. The result is
    positive semi-definite, and no party's own covariance changes.
    """
    from scipy.linalg import block_diag

    moments = complete_classes(margins, between)
    within_blocks = [
        (margin.covariance - between[np.ix_(span, span)])[:-1, :-1]  # without the label
        for margin, span in zip(margins, _spans(margins), strict=True)
    ]
    spread = spread_of(np.diag(moments.covariance))
    scale = np.outer(spread, spread)
    total, within = moments.covariance / scale, block_diag(*within_blocks) / scale
    between, with_label = total - within, moments.label_covariance / spread
    ends = np.cumsum([len(terms) for terms in columns])
    spans = np.split(np.arange(ends[-1]), ends[:-1])
    chance = chance_of(blocks, moments.count)
    owns = [np.ix_(span, span) for span in spans]
    strength = best_strength(
        [
            strength_fits(total[own], within[own], with_label[span], terms, chance)
            for own, span, terms in zip(owns, spans, columns, strict=True)
        ]
    )
    added = strength * _borrowed(within, between, spans, chance) * scale
    return replace(moments, covariance=moments.covariance + added), strength


def numbered_columns(names: Sequence[str], shared: Collection[str]) -> Int64s:
    """A number for the column of each of a party's terms: -1 for a shared column."""
    numbers = {name: i for i, name in enumerate(dict.fromkeys(names))} | dict.fromkeys(shared, -1)
    return np.array([numbers[name] for name in names], np.int64)


def chance_of(blocks: int, rows: float) -> float:
    """A variance between blocks that is not trusted. Sampling alone gives blocks / rows."""
    return 0.01 + 3 * blocks / rows


def strength_fits(
    total: Floats, within: Floats, with_label: Floats, columns: Int64s, chance: float
) -> Floats:
    """How well each of ``STRENGTHS`` completes one party's own standardised covariance."""
    fits, between = np.zeros(len(STRENGTHS)), total - within
    for left, right in _deals(columns):
        completed = total.copy()
        for cross in np.ix_(left, right), np.ix_(right, left):
            completed[cross] = between[cross]
        borrowed = _borrowed(within, between, [left, right], chance)
        fits += [_fit(completed + s * borrowed, total, with_label) for s in STRENGTHS]
    return fits


def best_strength(fits: Sequence[Sequence[float] | Floats]) -> float:
    """From each party's ``strength_fits``."""
    return STRENGTHS[int(np.argmax(np.array(fits).sum(axis=0).round(9)))]


def borrowing_factor(within: Floats, between: Floats, chance: float) -> Floats:
    """F, such that F B F' <= W."""
    values, vectors = np.linalg.eigh(within)
    roots, vectors = np.sqrt(values[values > 1e-3]), vectors[:, values > 1e-3]
    white = vectors / roots
    sizes, axes = np.linalg.eigh(white.T @ between @ white)
    even = (axes / np.sqrt(np.maximum(sizes, 0.0) + chance)) @ axes.T
    factor: Floats = (vectors * roots) @ even @ white.T
    return factor


def _deals(columns: Int64s) -> Iterator[tuple[Int64s, Int64s]]:
    """The terms of a random half of the columns, with the shared ones; and the other terms."""
    rng, own = np.random.default_rng(0), np.unique(columns[columns >= 0])
    if len(own) > 1:
        for _ in range(2 if len(columns) > _WIDE else _DEALS):
            right = np.isin(columns, rng.permutation(own)[len(own) // 2 :])
            yield np.flatnonzero(~right), np.flatnonzero(right)


def _borrowed(within: Floats, between: Floats, spans: Sequence[Int64s], chance: float) -> Floats:
    """F B F' between the spans and 0 inside each, with each span's ``borrowing_factor``."""
    factors = np.zeros_like(within)
    for span in spans:
        own = np.ix_(span, span)
        factors[own] = borrowing_factor(within[own], between[own], chance)
    borrowed = factors @ between @ factors.T
    for span in spans:
        borrowed[np.ix_(span, span)] = 0.0
    return borrowed


def _fit(assumed: Floats, true: Floats, with_label: Floats) -> float:
    """The log of the label's true variance explained by the score that ``assumed`` leads to."""
    weights = np.linalg.solve(assumed + _RIDGE * np.eye(len(assumed)), with_label)
    explained = max(float(weights @ with_label), 1e-12) ** 2
    return float(np.log(explained / max(float(weights @ true @ weights), 1e-12)))
