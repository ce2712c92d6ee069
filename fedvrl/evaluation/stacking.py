"""The best linear blend of several scores, and the score that the lead uses today."""

from collections.abc import Sequence

import numpy as np

from fedvrl.arrays import Floats
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.tasks import BINARY, REGRESSION

_RIDGE = 1e-6  # keeps the weights finite where the scores separate the classes


def blend(
    sample: LabelledRows, scores: Sequence[Floats], others: Sequence[Floats] | None = None
) -> Floats:
    """An intercept and a weight for each of ``scores``, fitted to ``sample`` (stacking).

    The blend is of the same rows, or of the ``others`` that the same models scored.
    """
    from scipy.optimize import minimize

    given, task, count = np.stack(scores), sample.task, len(scores)
    centre = given.mean(axis=1, keepdims=True)
    spread = (given - centre).std(axis=tuple(range(1, given.ndim)), keepdims=True)
    spread[spread <= 1e-9 * np.abs(centre).max()] = np.inf  # a constant has nothing to give
    inputs, shares = (given - centre) / spread, sample.weights / sample.weights.sum()
    labels, offset, unit = sample.labels, 0.0, 1.0
    if task is REGRESSION:
        offset, unit = float(labels.mean()), float(labels.std()) or 1.0
        labels = (labels - offset) / unit

    def blended(weights: Floats, parts: Floats) -> Floats:
        return np.asarray(np.tensordot(weights[:count], parts, 1) + weights[count:])

    def cost(weights: Floats) -> tuple[float, Floats]:
        total = blended(weights, inputs)
        slope = (task.slope(labels, total).T * shares).T
        gradient = np.append(np.tensordot(inputs, slope, slope.ndim), slope.sum(axis=0))
        penalty = _RIDGE * weights @ weights / 2
        return float(shares @ task.loss(labels, total) + penalty), gradient + _RIDGE * weights

    start = np.zeros(count + centre[0].size)
    best = minimize(cost, start, jac=True, method="L-BFGS-B", tol=1e-10).x
    wanted = inputs if others is None else (np.stack(others) - centre) / spread
    return offset + unit * blended(best, wanted)


def current_scores(training: LabelledRows, known: Floats, wanted: Floats) -> Floats:
    """Values of the study's ``baseline`` column as scores, on any scale and in either direction.

    ``known`` are the training rows' values, which fix the scale. The order of the ``wanted``
    values is kept or reversed, so the AUC is the column's own.
    """
    values = np.append(known, wanted)
    if training.task is BINARY:
        if values.min() > 0 and values.max() < 1:
            values = np.log(values / (1 - values))
        else:  # arcsinh is linear near the median, and tames wild values
            low, middle, high = np.quantile(known, [0.05, 0.5, 0.95])
            values = np.arcsinh((values - middle) / (high - low or 1.0))
    return blend(training, [values[: len(known)]], [values[len(known) :]])
