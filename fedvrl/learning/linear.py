"""The linear model of each task, from the moments of the features and of each label column."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.features.encoding import Features
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, fit, solve_together
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION, Targets, task_named, whole_weights
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_LEAST_WITHIN = 0.002  # of a score's variance; keeps a perfect split's slope finite
_SAMPLE = 50_000
_CLEARLY = 0.98


def fit_task(moments: Sequence[Moments], study: Study) -> list[LinearFit]:
    """One fit; or, for a multiclass label, one for each class."""
    task = task_named(study.task)
    if task is BINARY:
        return [fit(moments[0], study.ridge)]
    if task is REGRESSION:
        return [_least_squares(moments[0], study.ridge)]
    return _discriminants(moments, study.ridge)


def fit_rows(
    encoded: Integers, lead: PartyTable, study: Study, rows: Int64s | slice = slice(None)
) -> list[LinearFit]:
    """In the clear, where ``encoded`` has the terms of these ``rows`` of the ``lead``'s table."""
    targets, least = Targets.of(lead, study), study.privacy.min_group
    weights = None if lead.weights is None else whole_weights(lead.weights, least)[rows]
    moments = Moments.of_each(encoded, targets.matrix[rows], weights)
    return fit_task([each.in_units(targets.units) for each in moments], study)


def sharpness(lead: PartyTable, study: Study) -> float:
    """The factor on a multiclass model's logits, in tenths: temperature scaling.

    Discriminant analysis is too sure of itself on skewed columns, and moments cannot show that.
    So the lead measures it on its own model. It is 1 unless that clearly does better.
    """
    if task_named(study.task) is not MULTICLASS:
        return 1.0
    sample = lead.take(np.arange(min(len(lead), _SAMPLE)) * len(lead) // min(len(lead), _SAMPLE))
    encoded = Features.of(sample, study).encode(sample.features)
    weights, intercept = stacked(fit_rows(encoded, sample, study))
    assert sample.labels is not None
    logits, factors = encoded @ weights + intercept, np.arange(10, 0, -1) / 10
    each = (MULTICLASS.loss(sample.labels, factor * logits) for factor in factors)
    losses = np.array([np.average(loss, weights=sample.weights) for loss in each])
    return float(factors[losses.argmin()]) if losses.min() < _CLEARLY * losses[0] else 1.0


def scaled(fits: Sequence[LinearFit], factor: float) -> list[LinearFit]:
    return [LinearFit(factor * f.weights, factor * f.intercept, f.ridge) for f in fits]


def stacked(fits: Sequence[LinearFit]) -> tuple[Floats, float | Floats]:
    """Weights and intercept; of several fits, (terms, classes) and (classes,)."""
    if len(fits) == 1:
        return fits[0].weights, fits[0].intercept
    weights = np.column_stack([each.weights for each in fits])
    return weights, np.array([each.intercept for each in fits])


def _least_squares(moments: Moments, ridge: float | Literal["auto"]) -> LinearFit:
    directions, chosen = solve_together([moments], ridge)
    weights = directions[:, 0]
    return LinearFit(weights, moments.label_mean - float(weights @ moments.mean), chosen)


def _discriminants(moments: Sequence[Moments], ridge: float | Literal["auto"]) -> list[LinearFit]:
    """Linear discriminant analysis of the ridge's fitted values for the classes.

    The fitted values alone would let two classes mask a third between them (Hastie, Tibshirani
    and Buja, 1994). A class with no row counts as half a row, at the mean.
    """
    first = moments[0]
    directions, chosen = solve_together(moments, ridge)
    shares = np.maximum([each.label_mean for each in moments], 0.5 / max(first.count, 1.0))
    means = np.array([each.label_covariance @ directions for each in moments]) / shares[:, None]
    values, vectors = np.linalg.eigh(directions.T @ first.covariance @ directions)
    solid = values > 1e-9 * max(values[-1], 1e-300)
    whitening = vectors[:, solid] / np.sqrt(values[solid])
    means = means @ whitening
    between, axes = np.linalg.eigh(means.T @ (shares[:, None] * means))
    slopes = axes / np.maximum(1 - between, _LEAST_WITHIN) @ axes.T @ means.T
    return [
        LinearFit(own, math.log(share) - float(mean @ slope) / 2 - float(own @ first.mean), chosen)
        for own, share, mean, slope in zip(
            (directions @ whitening @ slopes).T, shares, means, slopes.T, strict=True
        )
    ]
