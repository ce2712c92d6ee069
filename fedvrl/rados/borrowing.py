"""Covariance within the blocks, borrowed from the covariance between them.

Completed moments take two parties' columns as independent within a block, and so count twice
what both measure, such as two records of the same debts. Columns that rise and fall together from
block to block usually do so inside a block as well. So the canonical correlations between the
blocks, times a strength from 0 to 0.9, stand in for those within.

The strength is cross-validated over columns. Each party's own covariance is known, so its columns
are dealt to two make-believe parties, and each strength is judged by the true fit that it gives.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.learning.moments import Moments
from fedvrl.rados.blocks import spread_of

STRENGTHS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)

_DEALS = 8
_WIDE = 500  # terms at one party, beyond which it gets two deals
_RIDGE = 0.01


@dataclass(frozen=True)
class Within:
    """One party's covariance within the blocks, and each term's column: -1 for a shared one."""

    covariance: Floats
    columns: Int64s


def borrow(moments: Moments, parties: Sequence[Within], blocks: int) -> tuple[Moments, float]:
    """Completed ``moments`` with the borrowed covariance added, and the strength chosen.

    The result is positive semi-definite, and no party's own covariance changes.
    """
    from scipy.linalg import block_diag

    spread = spread_of(np.diag(moments.covariance))
    scale = np.outer(spread, spread)
    total, within = moments.covariance / scale, block_diag(*(p.covariance for p in parties)) / scale
    between, with_label = total - within, moments.label_covariance / spread
    ends = np.cumsum([len(party.columns) for party in parties])
    spans = np.split(np.arange(ends[-1]), ends[:-1])
    chance = 0.01 + 3 * blocks / moments.count  # sampling alone gives blocks / count

    fits = np.zeros(len(STRENGTHS))
    for span, party in zip(spans, parties, strict=True):
        own = np.ix_(span, span)
        for left, right in _deals(party.columns):
            completed = total[own].copy()
            for cross in np.ix_(left, right), np.ix_(right, left):
                completed[cross] = between[own][cross]
            borrowed = _borrowed(within[own], between[own], [left, right], chance)
            fits += [
                _fit(completed + s * borrowed, total[own], with_label[span]) for s in STRENGTHS
            ]
    strength = STRENGTHS[int(np.argmax(fits.round(9)))]
    added = strength * _borrowed(within, between, spans, chance) * scale
    return replace(moments, covariance=moments.covariance + added), strength


def _deals(columns: Int64s) -> Iterator[tuple[Int64s, Int64s]]:
    """The terms of a random half of the columns, with the shared ones; and the other terms."""
    rng, own = np.random.default_rng(0), np.unique(columns[columns >= 0])
    if len(own) > 1:
        for _ in range(2 if len(columns) > _WIDE else _DEALS):
            right = np.isin(columns, rng.permutation(own)[len(own) // 2 :])
            yield np.flatnonzero(~right), np.flatnonzero(right)


def _borrowed(within: Floats, between: Floats, spans: Sequence[Int64s], chance: float) -> Floats:
    """F B F' between the spans and 0 inside each, with F such that F B F' <= W inside each."""
    factors = np.zeros_like(within)
    for span in spans:
        own = np.ix_(span, span)
        values, vectors = np.linalg.eigh(within[own])
        roots, vectors = np.sqrt(values[values > 1e-3]), vectors[:, values > 1e-3]
        white = vectors / roots
        sizes, axes = np.linalg.eigh(white.T @ between[own] @ white)
        even = (axes / np.sqrt(np.maximum(sizes, 0.0) + chance)) @ axes.T
        factors[own] = (vectors * roots) @ even @ white.T
    borrowed = factors @ between @ factors.T
    for span in spans:
        borrowed[np.ix_(span, span)] = 0.0
    return borrowed


def _fit(assumed: Floats, true: Floats, with_label: Floats) -> float:
    """The log of the label's true variance explained by the score that ``assumed`` leads to."""
    weights = np.linalg.solve(assumed + _RIDGE * np.eye(len(assumed)), with_label)
    explained = max(float(weights @ with_label), 1e-12) ** 2
    return float(np.log(explained / max(float(weights @ true @ weights), 1e-12)))
