"""Learning from label proportions (Patrini, Nock, Rivera and Caetano 2014).

Bag g holds the share p_g of the rows, of which the share pi_g is positive, and has the mean b_g.
Both Mean Maps estimate the mean operator mu = mean y x as a weighted sum of the bag means. The
weights need nothing from the party that has the b_g, so they can reach it encrypted.

The "guarded" estimator finds how a party's columns follow a label that it does not have.
Bags differ in their share of positives, so the slope of a party's bag means on that share
estimates the slope of its columns on the label. But the shared columns that define the bags may
also move those means directly, and Mean Map credits all of that to the label. Five precautions:

1. Two slopes are taken: Mean Map's, and one with the shared columns held fixed.
2. Each is shrunk along the directions in which the bags vary for other reasons, and towards the
   directions in which the party's own rows vary most, since a label that matters spreads them.
3. A slope that sampling alone could give is shrunk to zero (James-Stein). The rest is capped.
4. The lead knows the true slopes of its own columns. Both estimates are tried on those, and are
   weighted by how well they do.
5. Both count for little if the bags are few, and Mean Map's if the proportions only follow a trend.

All of it is a function of covariances that the coordinator already has.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.rados.blocks import Blocks, spread_of
from fedvrl.rados.completion import Bags

SMOOTHING = 1.0
RIDGE = 0.1
_MOST_EXPLAINED = 0.9

EXPLAINED = 0.04
"""The most of the within-bag variance along one slope that the label may explain."""

MOST_TRUST = 2.5
"""The most that success on the lead's own columns can multiply the capped slopes by."""

_PRIOR = 0.1  # times sqrt(columns): the variance that the label is expected to explain
_DOUBT_SHARED = 1.5  # weights of the signs of a direct effect; see _doubt
_DOUBT_COLUMN = 0.02
_DOUBT_DIRECTION = 0.01
_DOUBT_SIZE = 0.1
_OFF_TREND = 0.3  # of the proportions' variance, for Mean Map to count in full
_FEW_BAGS = 5
_TINY = 1e-9


def mean_map_weights(shares: Floats, proportions: Floats) -> Floats:
    """(bags,): w with mu = w'B, exact if each class has the same mean in every bag.

    [b+; b-] = (P'WP)^-1 P'W B with P = [pi, 1 - pi], and mu = q b+ - (1 - q) b-. If all bags
    have the same proportion the classes cannot be told apart, and both get the overall mean.
    """
    positive = shares @ proportions
    spread = proportions - positive
    variance = shares @ spread**2
    slope = spread / variance if variance > 1e-12 else np.zeros_like(spread)
    weights: Floats = shares * (2 * positive - 1 + 2 * positive * (1 - positive) * slope)
    return weights


def laplacian_weights(
    shares: Floats, proportions: Floats, positions: Floats, smoothing: float = SMOOTHING
) -> Floats:
    """(bags,): w with mu = w'B, if bags that lie close have similar class means.

    B+- = (Pi W Pi' + gamma L)^-1 Pi W B, where L is the Laplacian of the similarities
    exp(-|position_g - position_h| / s) and s is the mean distance. ``positions`` is (bags, any):
    the lead's own bag means. gamma = smoothing / bags^2, which makes the two terms comparable
    for any number of bags. As ``smoothing`` grows this becomes Mean Map.
    """
    from scipy.spatial.distance import pdist, squareform

    bags = len(shares)
    if shares @ (proportions - shares @ proportions) ** 2 <= 1e-12:
        return mean_map_weights(shares, proportions)
    distances = pdist(positions)
    similar = squareform(np.exp(-distances / (distances.mean() or 1.0)))
    laplacian = np.kron(np.eye(2), np.diag(similar.sum(axis=1)) - similar)
    mixing = np.vstack([np.diag(proportions), np.diag(1 - proportions)])
    system = (mixing * shares) @ mixing.T + smoothing / bags**2 * laplacian
    signed = np.concatenate([shares * proportions, -shares * (1 - proportions)])
    weights: Floats = shares * (np.linalg.solve(system, signed) @ mixing)
    return weights


def mean_map(means: Floats, shares: Floats, proportions: Floats) -> Floats:
    """The mean operator by Mean Map, from bag ``means`` of shape (bags, columns)."""
    return mean_map_weights(shares, proportions) @ means


def laplacian_mean_map(
    means: Floats,
    shares: Floats,
    proportions: Floats,
    positions: Floats | None = None,
    smoothing: float = SMOOTHING,
) -> Floats:
    """The mean operator by Laplacian Mean Map. The bags lie at their ``means`` by default."""
    positions = means if positions is None else positions
    return laplacian_weights(shares, proportions, positions, smoothing) @ means


def node_weights(bags: Blocks, x: Integers, y: Integers, estimator: str) -> Floats:
    """The lead's weights for a tree of bags: mu = sum of weight * (a node's mean - its parent's).

    Here the root's parent has the mean 0. A node that a partner lacks drops out of the sum, and
    its rows count with its parent's mean. ``estimator`` is "mean-map", or else the Laplacian.
    """
    leaves = bags.leaves
    shares, proportions = bags.shares()[leaves], (1 + bags.means(y[:, None])[leaves, 0]) / 2
    weights = np.zeros(len(bags))
    if estimator == "mean-map":
        weights[leaves] = mean_map_weights(shares, proportions)
    else:
        positions = bags.means(x)[leaves] / spread_of(x.var(axis=0))
        weights[leaves] = laplacian_weights(shares, proportions, positions)
    return bags.totals(weights)


def slope_from_operator(bags: Bags, operator: Floats) -> Floats:
    """The within-bag slope on y that gives a party's centred columns this mean operator.

    An estimate may ask more of the label than the party's variance allows. It is then scaled
    down, so that the completed moments remain those of some table.
    """
    within_label = bags.lead[-1, -1] - bags.between_lead[-1, -1]
    if within_label < 1e-9:
        return np.zeros_like(operator)
    scale = spread_of(np.diag(bags.party))
    values, vectors = np.linalg.eigh((bags.party - bags.between_party) / np.outer(scale, scale))
    values, vectors = values[values > 1e-6], vectors[:, values > 1e-6]
    along = ((operator - bags.between_both[-1]) / (within_label * scale)) @ vectors
    explained = within_label * float(along**2 @ (1 / values))
    slope: Floats = vectors @ along * scale / max(1.0, explained / _MOST_EXPLAINED) ** 0.5
    return slope


def labels_from_operator(x: Floats, operator: Floats, positive: float) -> Int64s:
    """+-1 for each row: the share ``positive`` with the highest score (G + ridge)^-1 mu . x.

    ``x`` has centred columns of variance 1, and ``operator`` is its mean operator.
    """
    scores = x @ np.linalg.solve(_regularised(x), operator)
    return _top_shares(scores, np.zeros(len(x), np.int64), np.array([positive]))


def alternating_mean_map(
    x: Floats, bags: Int64s, proportions: Floats, start: Floats, rounds: int = 30
) -> Int64s:
    """+-1 for each row: fit, call positive each bag's best share pi_g, and repeat.

    ``x`` has centred columns of variance 1, ``bags`` indexes ``proportions`` for each row, and
    ``start`` is the first mean operator. The result's is ``labels @ x / len(x)``.
    """
    inverse = np.linalg.inv(_regularised(x))
    labels = _top_shares(x @ (inverse @ start), bags, proportions)
    for _ in range(rounds):
        before, labels = labels, _top_shares(x @ (inverse @ (labels @ x)), bags, proportions)
        if np.array_equal(before, labels):
            break
    return labels


def _regularised(x: Floats) -> Floats:
    return x.T @ x / len(x) + RIDGE * np.eye(x.shape[1])


def _top_shares(scores: Floats, bags: Int64s, proportions: Floats) -> Int64s:
    order = np.lexsort((-scores, bags))
    sizes = np.bincount(bags, minlength=len(proportions))
    ranks = np.empty(len(bags), np.int64)
    ranks[order] = np.arange(len(bags)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.where(ranks < np.rint(proportions * sizes)[bags], 1, -1)


@dataclass(frozen=True)
class _Columns:
    """Standardised columns: their covariance within and between bags, and with the lead's."""

    within: Floats
    between: Floats
    with_lead: Floats
    noise: Floats
    """The covariance that chance gives one block row."""


@dataclass(frozen=True)
class _Design:
    """The bags as the lead sees them: the shared columns, then the label."""

    between: Floats
    within_label: float
    bags: int


def guarded_slope(
    bags: Bags, shared: Sequence[int], *, count: int, rows: float, noise: Floats | float = 0.0
) -> Floats:
    """Within a bag, the slope of the party's columns on y: half their class difference.

    ``shared`` indexes the lead's columns that define the bags. There are ``count`` bags, and the
    party has ``rows`` rows. If its block rows carry privacy noise, ``noise`` is the variance of
    one entry, for each column. With nothing to go on the slope is zero.
    """
    label = len(bags.lead) - 1
    lead_scale, scale = spread_of(np.diag(bags.lead)), spread_of(np.diag(bags.party))
    lead_scale[label] = 1.0
    lead, between = (m / np.outer(lead_scale, lead_scale) for m in (bags.lead, bags.between_lead))
    known = np.array([*shared, label], np.int64)
    design = _Design(between[np.ix_(known, known)], (lead - between)[label, label], count)
    if count < 2 or not len(scale) or min(design.within_label, between[label, label]) < _TINY:
        return np.zeros(len(scale))
    within = (bags.party - bags.between_party) / np.outer(scale, scale)
    party = _Columns(
        within,
        bags.between_party / np.outer(scale, scale),
        (bags.between_both / np.outer(lead_scale, scale))[known],
        within / rows + np.diag(noise / scale**2),
    )
    weights = _trust(design, lead, between, known, rows)
    if not np.any(noise):  # under noise, a category's levels cannot be told from numbers
        weights = _supported(design, weights)
    slope: Floats = _slopes(design, party) @ weights * scale
    return slope


def _supported(design: _Design, weights: Floats) -> Floats:
    """The two slopes' ``weights``, cut where the bags cannot tell the label from a direct effect.

    Proportions that merely follow a trend in numeric shared columns cannot, since any column
    may follow that trend too: Mean Map then stands only if it excelled on the lead's own columns.
    Nor can a few bags more than the trend has terms. Categories have no trend to judge by.
    """
    shared = design.between[:-1, :-1]
    # A category's levels add up to 1, so none of them is independent of the other terms.
    trend = np.flatnonzero((_inverse(shared) * shared).sum(axis=1) > 1 - 1e-6)
    if not 0 < len(trend) < design.bags - 1:
        return weights
    with_label, spare = design.between[trend, -1], design.bags - 1 - len(trend)
    on_trend = with_label @ _inverse(shared[np.ix_(trend, trend)]) @ with_label
    off_trend = 1 - on_trend / design.between[-1, -1]
    enough = spare**2 / (spare**2 + _FEW_BAGS**2)
    mean_map = np.clip(max(off_trend / _OFF_TREND, weights[0] - 1), 0, 1)
    supported: Floats = enough * weights * np.array([mean_map, 1.0])
    return supported


def _slopes(design: _Design, columns: _Columns) -> Floats:
    """(columns, 2): Mean Map's slope and the adjusted one, each after precautions 2 and 3."""
    values, vectors = np.linalg.eigh(columns.within)
    values = np.maximum(values, _TINY)
    spectrum = (values / values.sum() + values**2 / (values @ values)) / 2
    prior = (vectors * spectrum) @ vectors.T * _PRIOR * len(values) ** 0.5 / design.within_label
    precision = (vectors / (values + 1e-3)) @ vectors.T
    slopes = np.zeros((len(values), 2))
    for adjusted in (False, True):
        contrast = np.zeros(len(design.between))
        contrast[-1] = 1.0
        if adjusted:
            contrast[:-1] = -_inverse(design.between[:-1, :-1]) @ design.between[:-1, -1]
        spread = float(contrast @ design.between[-1])
        if spread < 1e-6 * design.between[-1, -1]:  # the shared columns fix the proportions
            continue
        raw = contrast @ columns.with_lead / spread
        doubt = _doubt(design, columns, raw, adjusted) / spread + _DOUBT_SIZE * np.outer(raw, raw)
        gain = np.linalg.solve(prior + doubt + _TINY * np.eye(len(raw)), prior).T
        slope = gain @ raw
        size = float(slope @ precision @ slope)
        by_chance = float(np.sum((gain.T @ precision @ gain) * columns.noise)) / spread
        if size > by_chance:
            cap = (EXPLAINED / (design.within_label * size)) ** 0.5
            slopes[:, int(adjusted)] = slope * min(1 - by_chance / size, cap)
    return slopes


def _doubt(design: _Design, columns: _Columns, raw: Floats, adjusted: bool) -> Floats:
    """The covariance of the slope's error, for proportions of variance 1.

    The first term is the regression's own standard error. The others do not fall as bags are
    added, because a direct effect does not average out: they grow with how much a column varies
    between bags, and with how much of that the shared columns explain and the label does not.
    """
    with_label, spread = columns.with_lead[-1], design.between[-1, -1]
    crossed = np.outer(raw, with_label)
    residual = columns.between - crossed - crossed.T + spread * np.outer(raw, raw)
    direct = _DOUBT_COLUMN * np.diag(columns.between)
    if not adjusted:
        fitted = (_inverse(design.between) @ columns.with_lead * columns.with_lead).sum(axis=0)
        direct = direct + _DOUBT_SHARED * np.maximum(fitted - spread * raw**2, 0.0)
    doubt: Floats = (residual + columns.noise) / (design.bags - 1)
    return doubt + _DOUBT_DIRECTION * columns.between + np.diag(direct)


def _trust(design: _Design, lead: Floats, between: Floats, known: Int64s, rows: float) -> Floats:
    """The weights of the two slopes: non-negative, and drawn towards a half each."""
    from scipy.optimize import nnls

    halves = np.full(2, 0.5)
    own = np.setdiff1d(np.arange(len(lead)), known)
    if not len(own):
        return halves
    square = np.ix_(own, own)
    within = (lead - between)[square]
    tried = _slopes(
        design, _Columns(within, between[square], between[np.ix_(known, own)], within / rows)
    )
    scored = np.linalg.solve(within + 0.1 * np.eye(len(own)), tried)
    pull = EXPLAINED / 2
    normal = design.within_label * tried.T @ scored + pull * np.eye(2)
    target = scored.T @ (lead - between)[-1, own] + pull * halves
    root = np.linalg.cholesky(normal)
    weights: Floats = nnls(root.T, np.linalg.solve(root, target))[0]
    return weights / max(1.0, float(weights.sum()) / MOST_TRUST)


def _inverse(matrix: Floats) -> Floats:
    return np.linalg.pinv(matrix, rcond=1e-7, hermitian=True).astype(np.float64)
