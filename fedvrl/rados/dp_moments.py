"""From the parties' noisy ``dp-rados`` releases to the joined table's moments.

Each release is first made into moments that a table could have had. This is all post-processing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, calibrated, solve
from fedvrl.rados.blocks import block_rows
from fedvrl.rados.completion import Bags, Margin, complete_bags, complete_borrowing
from fedvrl.rados.dp_release import Embedding, ReleaseLayout, ReleaseParts
from fedvrl.rados.proportions import (
    guarded_slope,
    laplacian_mean_map,
    mean_map,
    slope_from_operator,
)

RIDGE_FOR_PRODUCTS = 4.0
"""The ridge, in standard deviations of the noise on one covariance."""

RIDGE_FOR_MEANS = 150.0
"""And in variances of the noise on one covariance with the label, over the label's variance."""

_VISIBLE = 3.0  # standard deviations of noise above which a count of blanks is believed

_ALTERNATIONS = 30
_TINY = 1e-9


@dataclass(frozen=True)
class Denoised:
    """One party's table as its release shows it, in the embedding's coordinates that are ``kept``.

    ``shares`` is (classes, cells) and sums to 1; ``means`` is (classes, cells, columns). With
    two classes the label is the last column. ``margin`` agrees with both, and its covariance
    has the ``ridge`` on its diagonal. ``row_noise`` is, for each kept coordinate, the variance
    that the noise leaves in an average block row.
    """

    margin: Margin
    shares: Floats
    means: Floats
    kept: Bools
    ridge: float
    row_noise: Floats

    def block_rows(self) -> Floats:
        """One row for each class, then one for how each block differs from its class."""
        shares = self.shares.sum(axis=1)
        means = np.einsum("kg,kgc->kc", self.shares / shares[:, None], self.means)
        detail = np.sqrt(self.shares)[..., None] * (self.means - means[:, None])
        return np.vstack([block_rows(shares, means), *detail])

    def bag_means(self) -> Floats:
        """(cells, columns), with the classes mixed."""
        means: Floats = np.einsum("kg,kgc->gc", self.shares / self.shares.sum(axis=0), self.means)
        return means


def denoise(layout: ReleaseLayout, release: Floats, scale: float) -> Denoised:
    """Clamp, shrink and project a release whose noise has the standard deviation ``scale``."""
    embedding, sums = layout.embedding, layout.sums(release)
    noise = ReleaseParts(*(scale / weight if weight else 0.0 for weight in layout.weights))
    classes, class_noise = _best_totals(sums, noise)
    counts = np.maximum(classes[:, 0], max(class_noise, 1.0))
    rows = float(counts.sum())
    class_means = _clamped(classes[:, 1:] / counts[:, None], embedding)
    mean = counts @ class_means / rows
    covariance = _covariance(embedding, sums.products / rows, mean)

    shares, means, row_noise = counts[:, None] / rows, class_means[:, None], np.zeros_like(mean)
    if layout.cells > 1:
        shares, means, row_noise = _blocks(
            sums.blocks, noise.blocks, counts, class_means, np.diag(covariance)
        )

    kept = np.ones(embedding.width, dtype=np.bool_)
    kept[embedding.blanks] = rows * mean[embedding.blanks] > _VISIBLE * class_noise
    means, covariance = means[..., kept], covariance[np.ix_(kept, kept)]
    balance = float(np.prod(counts / rows)) if layout.classes == 2 else 0.25
    ridge = RIDGE_FOR_PRODUCTS * noise.products / rows
    ridge += RIDGE_FOR_MEANS * (class_noise / rows) ** 2 / balance

    spread = block_rows(shares.ravel(), means.reshape(shares.size, -1))
    within = nearest_covariance(covariance - spread.T @ spread) + ridge * np.eye(len(covariance))
    if layout.classes == 2:
        label = np.broadcast_to(np.array([-1.0, 1.0])[:, None, None], (*shares.shape, 1))
        means, within = np.concatenate([means, label], axis=2), np.pad(within, (0, 1))
    flat = means.reshape(shares.size, -1)
    spread = block_rows(shares.ravel(), flat)
    total = within + spread.T @ spread
    margin = Margin(round(rows), shares.ravel() @ flat, total, layout.classes == 2)
    return Denoised(margin, shares, means, kept, ridge, row_noise[kept])


def fit_noisy(
    moments: Moments, estimates: Sequence[Denoised], ridge: float | Literal["auto"]
) -> LinearFit:
    """As ``fit``. The noise ridge steadies the direction, but is no part of the score's variance.

    Calibration keeps one standard deviation of it, for the noise that the direction was fitted to.
    """
    directions, chosen, leverage = solve([moments], ridge)
    added = np.concatenate([np.full(each.kept.sum(), each.ridge) for each in estimates])
    bare = replace(
        moments, covariance=moments.covariance - np.diag(added * (1 - 1 / RIDGE_FOR_PRODUCTS))
    )
    return replace(calibrated(directions[:, 0], bare, bounded=0.0, leverage=leverage), ridge=chosen)


def nearest_covariance(matrix: Floats) -> Floats:
    """The positive semi-definite matrix nearest to a symmetric one, in the Frobenius norm."""
    values, vectors = np.linalg.eigh(matrix)
    nearest: Floats = (vectors * np.maximum(values, 0.0)) @ vectors.T
    return nearest


def _best_totals(sums: ReleaseParts[Floats], noise: ReleaseParts[float]) -> tuple[Floats, float]:
    """The blocks add up to a second reading of each class. Weigh the two by their precision."""
    cells = sums.blocks.shape[1]
    if not cells:
        return sums.classes, noise.classes
    trust = 1 / (1 + noise.classes**2 / (cells * noise.blocks**2))
    totals = trust * sums.classes + (1 - trust) * sums.blocks.sum(axis=1)
    return totals, noise.classes * math.sqrt(trust)


def _clamped(means: Floats, embedding: Embedding) -> Floats:
    means = _on_simplex_planes(np.clip(means, -1.0, 1.0), embedding)
    means[..., embedding.blanks] = np.maximum(means[..., embedding.blanks], 0.0)
    return means


def _on_simplex_planes(values: Floats, embedding: Embedding) -> Floats:
    """A category's declared coordinates sum to zero. Whatever else they sum to is noise."""
    values = values.copy()
    for axes, span in zip(embedding.columns, embedding.spans, strict=True):
        if axes.levels:
            declared = values[..., span.start : span.stop - 1]
            declared -= declared.mean(axis=-1, keepdims=True)
    return values


def _covariance(embedding: Embedding, products: Floats, mean: Floats) -> Floats:
    """Not yet positive semi-definite. ``products`` are already divided by the rows."""
    pairs, numbers = embedding.pairs, embedding.numbers
    between_columns, squares = np.split(products, [pairs.sum()])
    second = np.zeros(pairs.shape)
    second[pairs] = np.clip(between_columns, -1.0, 1.0)
    second = _on_simplex_planes(_on_simplex_planes(second + second.T, embedding).T, embedding)
    second[numbers, numbers] = np.clip((squares + 1) / 2, 0.0, 1.0)
    second[numbers + 1, numbers + 1] = mean[numbers + 1]
    covariance = second - np.outer(mean, mean)
    for axes, span in zip(embedding.columns, embedding.spans, strict=True):
        if axes.levels:
            covariance[span, span] = axes.level_covariance(mean[span])
    return covariance


def _blocks(
    sums: Floats, noise: float, counts: Floats, class_means: Floats, variances: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each block's share and mean, drawn towards its class's mean as far as noise explains it.

    A block of n rows differs from its class by t^2 in truth and by noise^2 / n^2 by chance, so
    it keeps the share t^2 / (t^2 + noise^2 / n^2) of its difference. t^2 is estimated for each
    column from all the blocks. Also returns ``Denoised.row_noise``.
    """
    sizes = sums[..., 0] + (counts - sums[..., 0].sum(axis=1))[:, None] / sums.shape[1]
    sizes = np.maximum(sizes, 1e-6)
    sizes *= (counts / sizes.sum(axis=1))[:, None]
    excess = sums[..., 1:] - sums[..., :1] * class_means[:, None]
    chance = noise**2 * (1 + class_means[:, None] ** 2)
    true = (excess**2 - chance).sum(axis=(0, 1)) / (sizes**2).sum()
    true = np.clip(true, 0.0, np.maximum(variances, 0.0))
    gain = sizes[..., None] * true / (true * sizes[..., None] ** 2 + chance)
    differences, shares = gain * excess, sizes / counts.sum()
    differences -= np.einsum("kg,kgc->kc", sizes / counts[:, None], differences)[:, None]
    row_noise = (shares[..., None] * gain**2 * chance).mean(axis=(0, 1))
    return shares, class_means[:, None] + differences, row_noise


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
        return complete_borrowing(margins, rows.T @ rows, columns, 2 * cells)[0]

    def slope(index: int, bags: Bags) -> Floats:
        party = estimates[index]
        if proportions == "off" or cells == 1:
            return np.zeros(len(bags.party))
        if proportions == "auto":
            return guarded_slope(
                bags, shared, count=cells, rows=party.margin.count, noise=party.row_noise
            )
        return _published_slope(proportions, estimates[0], party, bags)

    rows = np.hstack([block_rows(e.shares.sum(axis=0), e.bag_means()) for e in estimates])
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
