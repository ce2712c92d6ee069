"""From the noisy Z'Z to a model. This is post-processing, and spends no budget."""

import math

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.join.dp.plan import LENGTH, NoisePlan
from fedvrl.join.dp.rows import CONSTANT, LabelScale
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, calibrated
from fedvrl.learning.tasks import REGRESSION, task_named

_RIDGE = 3.0  # times noise x sqrt(terms); the noise's own eigenvalues reach 2 of these
_USUAL_SHIFT = 0.1  # of the linked people's mean from their table's, in standard deviations


def noise_to_signal(plan: NoisePlan, links: int) -> float:
    """The ridge that the noise calls for, beside a column's usual variance."""
    terms = sum(len(f.terms) - len(f.columns) for f in plan.features.values())  # less the blanks
    return _noise_ridge(plan, links, terms) / _usual_variance(plan)


def _noise_ridge(plan: NoisePlan, links: int, terms: int) -> float:
    """In the units of the joined columns' covariances."""
    return _RIDGE * plan.deviation / links * math.sqrt(terms)


def _usual_variance(plan: NoisePlan) -> float:
    """Of one column, with all its terms."""
    columns = sum(len(features.columns) for features in plan.features.values())
    return LENGTH**2 * sum(map(plan.feature_share, plan.features)) / max(columns, 1) or 1.0


def solve_noisy(plan: NoisePlan, gram: Int64s, links: int, label: LabelScale) -> LinearFit:
    """Weights on all the parties' scaled terms: for log-odds, or for the label's own units."""
    study = plan.study
    kinds = np.array([term.kind for name in study.names for term in plan.terms(name)])
    public = [term for name in study.names for term in plan.features[name].terms]
    features, at = np.flatnonzero(kinds == "numeric"), int(np.argmax(kinds == "label"))
    second, noise = gram / links, plan.deviation / links  # two shares of deviation / sqrt 2

    kept = _worth_keeping(plan, np.diag(second)[features], math.sqrt(2) * noise)
    used = np.append(features[kept], at)
    shift = _USUAL_SHIFT**2 * np.maximum(np.diag(second)[used], 0)
    mean = second[at + 1, used] / CONSTANT * shift / (shift + (noise / CONSTANT) ** 2)
    joint = second[np.ix_(used, used)] - np.outer(mean, mean)
    joint[-1, :-1] /= label.labelled

    values, vectors = np.linalg.eigh(joint[:-1, :-1])
    values = np.maximum(values, 0)
    ridge = _noise_ridge(plan, links, int(kept.sum()))
    stated = 1 / links if study.ridge == "auto" else study.ridge
    shrunk = values + ridge + stated * _usual_variance(plan)
    along = joint[-1, :-1] @ vectors
    direction = vectors @ (along / shrunk)

    # The score's covariance with the label is flattered by the noise that it was fitted to.
    seen = float(along**2 @ (1 / shrunk))
    flattery = (noise / label.labelled) ** 2 * float((1 / shrunk).sum())
    honest = max(1 - flattery / seen, 0.05) if seen else 0.0
    moments = Moments(
        links,
        mean[:-1],
        (vectors * np.maximum(values, noise)) @ vectors.T,
        label.centre + label.spread * mean[-1] / label.labelled,
        label.spread * honest * joint[-1, :-1],
    )
    if task_named(study.task) is REGRESSION:
        fit = _least_squares(direction, moments)
    else:
        parts = direction**2 * np.diag(moments.covariance)
        levels = np.array([term.kind != "numeric" for term in public], np.bool_)[kept]
        fit = calibrated(direction, moments, bounded=parts[levels].sum() / (parts.sum() or 1))
    weights = np.zeros(len(features))
    weights[kept] = fit.weights
    return LinearFit(weights, fit.intercept, ridge / _usual_variance(plan))


def _worth_keeping(plan: NoisePlan, variances: Floats, noise: float) -> Bools:
    """Terms that clearly vary, and those that might: but a column is seldom blank."""
    sizes = [len(c.terms()) for features in plan.features.values() for c in features.codings]
    usual = np.array([_usual_variance(plan) / max(n - 1, 1) for n in sizes for _ in range(n)])
    might = variances + 2 * noise > usual / 2
    might[np.cumsum(sizes, dtype=np.intp) - 1] = False
    kept: Bools = might | (variances > 2.5 * noise)
    return kept


def _least_squares(direction: Floats, moments: Moments) -> LinearFit:
    """The best line on the score, which undoes the ridge's shrinking of its scale."""
    variance = float(direction @ moments.covariance @ direction)
    weights = direction * float(direction @ moments.label_covariance) / (variance or 1)
    return LinearFit(weights, moments.label_mean - float(weights @ moments.mean))
