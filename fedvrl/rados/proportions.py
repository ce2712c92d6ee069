"""Learning from label proportions (Patrini, Nock, Rivera and Caetano 2014).

Bag g holds the share p_g of the rows, of which the share pi_g is positive, and has the mean b_g.
Both Mean Maps estimate the mean operator mu = mean y x as a weighted sum of the bag means. The
weights need nothing from the party that has the b_g, so they can reach it encrypted.
"""

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.rados.blocks import Blocks, spread_of
from fedvrl.rados.completion import Bags

SMOOTHING = 1.0
RIDGE = 0.1
_MOST_EXPLAINED = 0.9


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
