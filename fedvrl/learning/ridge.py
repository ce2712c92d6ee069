"""From moments to the calibrated linear model of each task, with no pass over the rows.

The ridge minimises mean (y - theta x - b)^2 + ridge |theta|^2 on standardised columns, as does
every Taylor loss up to a factor. "auto" takes the least generalised cross-validation error. Two
moments do not fix a score's law, so log-odds assume one: normal within each class for numbers, and
beta for levels. Classes get a discriminant analysis of the fitted values (Hastie, Tibshirani and
Buja, 1994).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.learning.amounts import ScoreOutline
from fedvrl.learning.moments import Moments
from fedvrl.learning.tasks import BINARY, REGRESSION, Task, task_named
from fedvrl.study import Study

RIDGES = np.logspace(-6, 2, 33)
"""The ridges that generalised cross-validation chooses among."""

_TINY = 1e-9
_MOST_CORRELATION = 0.999  # keeps a perfect split's slope finite
_LEAST_WITHIN = 0.002  # of a score's variance; does the same for several classes
_QUANTILES = 2000


class Solution(NamedTuple):
    """``directions`` is (columns, labels). ``leverage`` is the fit's degrees of freedom a row.

    It is zero for a ridge that was given, since nothing is cross-validated then.
    """

    directions: Floats
    ridge: float
    leverage: float


@dataclass(frozen=True)
class LinearFit:
    """A score, such as the log-odds of the positive class, is ``x @ weights + intercept``."""

    weights: Floats
    intercept: float
    ridge: float = 0.0
    outline: ScoreOutline | None = None  # of a numeric label's score


def fit(moments: Moments, ridge: float | Literal["auto"] = "auto") -> LinearFit:
    """Solve the ridge problem for a yes/no label, then scale its score to log-odds."""
    return task_fits(solve([moments], ridge), [moments], BINARY)[0]


def fit_task(
    moments: Sequence[Moments], study: Study, sharpness: float, uneven: Bools | None = None
) -> list[LinearFit]:
    """One fit; or, for a multiclass label, one for each class, with logits times ``sharpness``.

    ``uneven`` marks the columns that are not clean numbers.
    """
    solution, bounded = solve(moments, study.ridge), None
    if uneven is not None:
        bounded = share_on(uneven, solution.directions[:, 0], moments[0])
    return task_fits(solution, moments, task_named(study.task), sharpness, bounded)


def task_fits(
    solution: Solution,
    moments: Sequence[Moments],
    task: Task,
    sharpness: float = 1.0,
    bounded: float | None = None,
) -> list[LinearFit]:
    """``fit_task``, from what ``solve`` gave. ``bounded`` is as in ``calibrated``."""
    directions, ridge, leverage = solution
    if task is BINARY:
        line = calibrated(directions[:, 0], moments[0], bounded=bounded, leverage=leverage)
        return [replace(line, ridge=ridge)]
    if task is REGRESSION:
        return [replace(through_the_mean(directions[:, 0], moments[0], bounded), ridge=ridge)]
    logits = _discriminants(directions, moments, leverage)
    return [LinearFit(sharpness * w, sharpness * intercept, ridge) for w, intercept in logits]


def through_the_mean(weights: Floats, moments: Moments, bounded: float | None) -> LinearFit:
    """For a numeric label: these weights, with the intercept that gives the label's mean."""
    variance, mean = float(weights @ moments.covariance @ weights), moments.label_mean
    outline = ScoreOutline.of(mean, variance, bounded or 0.0)
    return LinearFit(weights, mean - float(weights @ moments.mean), outline=outline)


def share_on(columns: Bools, direction: Floats, moments: Moments) -> float:
    """The share of the standardised weights' squares that lies on the marked ``columns``."""
    parts = direction**2 * np.diag(moments.covariance)
    return float(parts[columns].sum() / (parts.sum() or 1))


def stacked(fits: Sequence[LinearFit]) -> tuple[Floats, float | Floats]:
    """Weights and intercept; of several fits, (terms, classes) and (classes,)."""
    if len(fits) == 1:
        return fits[0].weights, fits[0].intercept
    weights = np.column_stack([each.weights for each in fits])
    return weights, np.array([each.intercept for each in fits])


def solve(
    labels: Sequence[Moments], ridge: float | Literal["auto"] = "auto", *, scaled: bool = False
) -> Solution:
    """Minimise mean (y - theta.x - b)^2 + ridge |theta|^2 over standardised columns.

    Every Taylor loss has this minimiser up to a factor. It is scikit-learn's ``Ridge`` with
    ``alpha = ridge * count``. The ``labels`` are on the same rows, and share one ridge. Theta is
    in the columns' given units, and a constant column gets no weight. Columns that are ``scaled``
    already, or are a rotation of such, are left as they are.
    """
    moments = labels[0]
    variances = np.ones_like(moments.mean) if scaled else np.diag(moments.covariance)
    spread = np.sqrt(np.maximum(variances, 0.0))
    varies = spread > _TINY * np.abs(moments.mean)
    spread = spread[varies]
    correlation = moments.covariance[np.ix_(varies, varies)] / np.outer(spread, spread)
    values, vectors = np.linalg.eigh(correlation)
    values, vectors = values[values > _TINY], vectors[:, values > _TINY]
    along = np.array([each.label_covariance[varies] / spread for each in labels]) @ vectors
    chosen = _cross_validated(values, along, labels) if ridge == "auto" else ridge
    directions = np.zeros((len(varies), len(labels)))
    directions[varies] = vectors @ (along / (values + chosen)).T / spread[:, None]
    freedom = float((values / (values + chosen)).sum())
    counted = moments.count if ridge == "auto" else math.inf
    return Solution(directions, float(chosen), mean_leverage(freedom, counted))


def mean_leverage(freedom: float, rows: float) -> float:
    """Degrees of freedom a row, up to a half. As in James and Stein's rule, two are not counted."""
    return min(max(freedom - 2, 0) / max(rows, 1), 0.5)


def calibrated(
    direction: Floats, moments: Moments, *, bounded: float | None = None, leverage: float = 0.0
) -> LinearFit:
    """Turn the score ``x @ direction`` into log-odds, from the moments alone.

    The result lies between the calibration for a normal score and that for a bounded, skewed
    one, by the share of the score that is ``bounded``: by default, that from columns of 0 and
    1. The slope is kept positive, so that the order of the scores is the learner's own.

    A fit flatters its own rows. Given its mean ``leverage`` h, the moments are taken of the
    leave-one-out score, (score - h label) / (1 - h), which is as it would be on new rows.
    """
    least = 0.5 / max(moments.count, 1.0)
    share = min(max((1 + moments.label_mean) / 2, least), 1 - least)
    variance = float(direction @ moments.covariance @ direction)
    if variance <= 0:
        return LinearFit(np.zeros_like(direction), math.log(share / (1 - share)))
    label_variance = 4 * share * (1 - share)
    with_label = float(direction @ moments.label_covariance)
    if leverage:
        variance += leverage * (leverage * label_variance - 2 * with_label)
        variance = max(variance, _TINY * label_variance) / (1 - leverage) ** 2
        with_label = (with_label - leverage * label_variance) / (1 - leverage)
    spread, label_spread = math.sqrt(variance), math.sqrt(label_variance)
    correlation = with_label / (spread * label_spread)
    correlation = min(max(correlation, 5e-4 * label_spread), _MOST_CORRELATION)
    line, variances = if_normal(share, correlation), np.diag(moments.covariance)
    if bounded is None:
        binary = np.isclose(variances, moments.mean * (1 - moments.mean))
        bounded = share_on(binary, direction, moments)
    if bounded:
        line += bounded * (if_beta(share, correlation) - line)
    weights = line[0] / spread * direction
    return LinearFit(weights, float(line[1] - weights @ moments.mean))


def _discriminants(
    directions: Floats, moments: Sequence[Moments], leverage: float
) -> list[tuple[Floats, float]]:
    """Each class's weights and intercept, by linear discriminant analysis of the fitted values.

    The fitted values alone would let two classes mask a third between them (Hastie, Tibshirani
    and Buja, 1994). A class with no row counts as half a row, at the mean. The fitted values are
    taken as they would be on new rows, as in ``calibrated``.
    """
    first = moments[0]
    shares = np.maximum([each.label_mean for each in moments], 0.5 / max(first.count, 1.0))
    means = np.array([each.label_covariance @ directions for each in moments]) / shares[:, None]
    within = directions.T @ first.covariance @ directions - means.T @ (shares[:, None] * means)
    own_share = np.eye(len(shares)) - shares
    flattered = np.sum(shares[:, None] * means * own_share)
    kept = 1 - leverage * np.sum(shares * (1 - shares)) / max(flattered, _TINY)
    means = means * max(kept, 1e-3) / (1 - leverage)
    total = within / (1 - leverage) ** 2 + means.T @ (shares[:, None] * means)
    values, vectors = np.linalg.eigh(total)
    solid = values > 1e-9 * max(values[-1], 1e-300)
    whitening = vectors[:, solid] / np.sqrt(values[solid])
    means = means @ whitening
    between, axes = np.linalg.eigh(means.T @ (shares[:, None] * means))
    slopes = axes / np.maximum(1 - between, _LEAST_WITHIN) @ axes.T @ means.T
    return [
        (own, math.log(share) - float(mean @ slope) / 2 - float(own @ first.mean))
        for own, share, mean, slope in zip(
            (directions @ whitening @ slopes).T, shares, means, slopes.T, strict=True
        )
    ]


def _cross_validated(values: Floats, along: Floats, labels: Sequence[Moments]) -> float:
    """The ridge with the least generalised cross-validation error (Golub, Heath, Wahba 1979)."""
    shrunk = values + RIDGES[:, None]
    explained = ((along**2).sum(axis=0) * (2 * shrunk - values) / shrunk**2).sum(axis=1)
    variance = sum(
        1 - each.label_mean**2 if each.label_variance is None else each.label_variance
        for each in labels
    )
    residual = np.maximum(variance - explained, _TINY * variance)
    freedom = 1 - (1 + (values / shrunk).sum(axis=1)) / max(labels[0].count, 1.0)
    return float(RIDGES[np.argmin(residual / np.maximum(freedom, _TINY) ** 2)])


def if_normal(share: float, correlation: float) -> Floats:
    """The slope and intercept of the log-odds in a standardised score, from two moments.

    Those do not fix the score's law. Here it is taken to be normal in each class, with one
    variance, as in linear discriminant analysis.
    """
    gap = correlation / math.sqrt(share * (1 - share))
    slope = gap / (1 - correlation**2)
    return np.array([slope, math.log(share / (1 - share)) - slope * (0.5 - share) * gap])


def if_beta(share: float, correlation: float) -> Floats:
    """As ``if_normal``, if the least-squares estimate of the chance follows a beta law.

    That suits a sum of bins and levels, which is bounded and as skewed as the risk itself.
    The logistic curve is fitted to that law by Newton's method.
    """
    from scipy.special import betaincinv, expit

    size = 1 / correlation**2 - 1
    edges = betaincinv(share * size, (1 - share) * size, np.linspace(0, 1, _QUANTILES + 1))
    chances = (edges[1:] + edges[:-1]) / 2
    chances = np.clip(chances + share - chances.mean(), 0, 1)
    scores = (chances - share) / (correlation * math.sqrt(share * (1 - share)))
    design = np.column_stack([scores, np.ones(_QUANTILES)])
    line = np.array([0.0, math.log(share / (1 - share))])
    for _ in range(100):
        curve = expit(design @ line)
        curvature = design.T @ (design * (curve * (1 - curve))[:, None]) + 1e-9 * np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (chances - curve))
        line += step / max(1.0, np.abs(design @ step).max() / 2)  # short steps do not overshoot
        if np.abs(step).max() < 1e-10:
            break
    return line
