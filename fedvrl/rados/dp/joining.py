"""The joined table's moments, from every party's denoised release. This is post-processing."""

from collections.abc import Sequence

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.learning.moments import Moments
from fedvrl.rados.borrowing import Within, borrow
from fedvrl.rados.completion import Bags, complete_bags, complete_classes, within_blocks
from fedvrl.rados.dp.denoising import Denoised
from fedvrl.rados.guarded import guarded_slope
from fedvrl.rados.proportions import laplacian_mean_map, mean_map, slope_from_operator

_ALTERNATIONS = 30
_TINY = 1e-9


def joined_moments(
    estimates: Sequence[Denoised], columns: Sequence[Int64s], proportions: str
) -> Moments:
    """The lead's estimate comes first.

    ``columns`` numbers the column of each party's kept coordinates, with -1 for those that
    define the cells. ``proportions`` names the estimator for the parties without labels.
    """
    margins = [estimate.margin for estimate in estimates]
    shared, cells = np.flatnonzero(columns[0] < 0).tolist(), estimates[0].shares.shape[1]
    if all(margin.labelled for margin in margins):
        rows = np.hstack([estimate.block_rows() for estimate in estimates])
        between = rows.T @ rows
        within = zip(within_blocks(margins, between), columns, strict=True)
        moments = complete_classes(margins, between)
        return borrow(moments, [Within(*party) for party in within], 2 * cells)[0]

    def slope(index: int, bags: Bags) -> Floats:
        party = estimates[index]
        if proportions == "off" or cells == 1:
            return np.zeros(len(bags.party))
        if proportions == "auto":
            return guarded_slope(
                bags, shared, count=cells, rows=party.margin.count, noise=party.row_noise
            )
        return _published_slope(proportions, estimates[0], party, bags)

    rows = np.hstack([estimate.bag_rows() for estimate in estimates])
    return complete_bags(margins, rows.T @ rows, slope)


def _published_slope(name: str, lead: Denoised, party: Denoised, bags: Bags) -> Floats:
    """Within a bag, the slope of the party's columns on y that a mean operator implies."""
    shares, positive = party.shares[0], lead.shares[1] / lead.shares.sum(axis=0)
    means = party.means[0] - party.margin.mean
    if name == "mean-map":
        operator = mean_map(means, shares, positive)
    else:
        positions = lead.bag_means()[:, :-1] / np.sqrt(np.diag(bags.lead)[:-1])
        operator = laplacian_mean_map(means, shares, positive, positions)
    within, between_bags = bags.party - bags.between_party, shares * (2 * positive - 1) @ means
    if name == "alternating":
        operator = _alternate(operator, between_bags, bags.party, within, shares, positive)
    return slope_from_operator(bags, operator)


def _alternate(
    operator: Floats,
    between_bags: Floats,
    covariance: Floats,
    within: Floats,
    shares: Floats,
    positive: Floats,
) -> Floats:
    """Alternating Mean Map on normal bags with the released moments: no real row is relabelled.

    If the share pi with the highest theta.x is called positive in a normal bag of covariance W,
    x covaries with that label by 2 phi(Phi^-1(pi)) W theta / sqrt(theta' W theta).
    """
    from scipy.stats import norm

    height = 2 * float(shares @ norm.pdf(norm.ppf(positive)))
    inverse = np.linalg.inv(covariance)
    for _ in range(_ALTERNATIONS):
        theta = inverse @ operator
        deviation = max(float(theta @ within @ theta), _TINY) ** 0.5
        operator = between_bags + height * within @ theta / deviation
    return operator
