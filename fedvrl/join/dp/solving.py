"""From the noisy Z'Z to a model. This is post-processing, and spends no budget."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.errors import InputError, PublicInputError
from fedvrl.features.terms import uneven
from fedvrl.join.dp.budget import LENGTH, NoiseBudget
from fedvrl.join.dp.rows import CONSTANT, LabelScale
from fedvrl.learning.amounts import declared_amount
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, calibrated, share_on, through_the_mean
from fedvrl.learning.tasks import REGRESSION, task_named
from fedvrl.names import find
from fedvrl.study import Study

_RIDGE = 3.0  # times noise x sqrt(terms); the noise's own eigenvalues reach 2 of these
_MOST_LOAD = 3.0  # on the slopes, for what was clipped off a long tail
_MOST_ERROR = 0.07  # the noise on an amount's mean, over that mean
_USUAL_SHIFT = 0.1  # of the linked people's mean from their table's, in standard deviations


def noise_to_signal(budget: NoiseBudget, links: int) -> float:
    """The ridge that the noise calls for, beside a column's usual variance."""
    terms = sum(len(f.terms) - len(f.columns) for f in budget.features.values())  # less the blanks
    return _noise_ridge(budget, links, terms) / _usual_variance(budget)


def _noise_ridge(budget: NoiseBudget, links: int, terms: int) -> float:
    """In the units of the joined columns' covariances."""
    return _RIDGE * budget.deviation / links * math.sqrt(terms)


def _usual_variance(budget: NoiseBudget) -> float:
    """Of one column, with all its terms."""
    columns = sum(len(features.columns) for features in budget.features.values())
    return LENGTH**2 * sum(map(budget.feature_share, budget.features)) / max(columns, 1) or 1.0


def solve_noisy(budget: NoiseBudget, gram: Int64s, links: int, label: LabelScale) -> LinearFit:
    """Weights on all the parties' scaled terms: for log-odds, or for the label's own units."""
    study = budget.study
    kinds = np.array([term.kind for name in study.names for term in budget.terms(name)])
    marked = np.concatenate([uneven(budget.features[name].terms) for name in study.names])
    features, at = np.flatnonzero(kinds == "numeric"), int(np.argmax(kinds == "label"))
    second, noise = gram / links, budget.deviation / links  # two shares of deviation / sqrt 2

    kept = _worth_keeping(budget, np.diag(second)[features], math.sqrt(2) * noise)
    used = np.append(features[kept], at)
    shift = _USUAL_SHIFT**2 * np.maximum(np.diag(second)[used], 0)
    if declared_amount(study):  # which may vary far more than its mean can shift
        shift[-1] = min(shift[-1], (_USUAL_SHIFT * label.centre / label.spread) ** 2)
    mean = second[at + 1, used] / CONSTANT * shift / (shift + (noise / CONSTANT) ** 2)
    joint = second[np.ix_(used, used)] - np.outer(mean, mean)
    joint[-1, :-1] /= label.labelled

    values, vectors = np.linalg.eigh(joint[:-1, :-1])
    values = np.maximum(values, 0)
    ridge = _noise_ridge(budget, links, int(kept.sum()))
    stated = 1 / links if study.ridge == "auto" else study.ridge
    shrunk = values + ridge + stated * _usual_variance(budget)
    along = joint[-1, :-1] @ vectors
    if declared_amount(study):  # a weight on what may not vary at all would only move the total
        along *= values > 3 * noise
    direction = vectors @ (along / shrunk)

    # The score's covariance with the label is flattered by the noise that it was fitted to.
    seen = float(along**2 @ (1 / shrunk))
    flattery = (noise / label.labelled) ** 2 * float(((along != 0) / shrunk).sum())
    honest = max(1 - flattery / seen, 0.05) if seen else 0.0
    clipped = label.centre + label.spread * mean[-1] / label.labelled
    whole = clipped + label.clipped_off(clipped - label.centre)
    load = min(whole / clipped, _MOST_LOAD) if 0 < clipped < whole else 1.0
    if declared_amount(study) and flattery:  # its expected value varies by about its mean at most
        honest = min(honest, whole**2 / (whole**2 + (load * label.spread) ** 2 * flattery))
    moments = Moments(
        links,
        mean[:-1],
        (vectors * np.maximum(values, noise)) @ vectors.T,
        whole,
        load * label.spread * honest * joint[-1, :-1],
    )
    bounded = share_on(marked[kept], direction, moments)
    if task_named(study.task) is REGRESSION:
        fit = through_the_mean(_least_squares(direction, moments), moments, bounded)
    else:
        fit = calibrated(direction, moments, bounded=bounded)
    weights = np.zeros(len(features))
    weights[kept] = fit.weights
    return replace(fit, weights=weights, ridge=ridge / _usual_variance(budget))


def require_known_total(study: Study, label: LabelScale) -> None:
    """Stop if an amount may have a long tail, and the noise hides how much that adds."""
    if declared_amount(study) and label.noise and label.noise > _MOST_ERROR * label.centre:
        raise PublicInputError(
            f'The noise on the mean of "{study.label}" is {label.noise:.2g}, too much for a model '
            "with the right total. It is in proportion to the label's bounds. Narrow those under "
            "[columns], so that the model prices a capped amount; or bring more rows, or raise "
            "epsilon. Try that in a simulation first: on real nodes this stop spends the budget.",
            code="epsilon",
        )


def _worth_keeping(budget: NoiseBudget, variances: Floats, noise: float) -> Bools:
    """Terms that clearly vary, and those that might: but a column is seldom blank."""
    sizes = [len(c.terms()) for features in budget.features.values() for c in features.codings]
    usual = np.array([_usual_variance(budget) / max(n - 1, 1) for n in sizes for _ in range(n)])
    might = variances + 2 * noise > usual / 2
    might[np.cumsum(sizes, dtype=np.intp) - 1] = False
    kept: Bools = might | (variances > 2.5 * noise)
    return kept


def _least_squares(direction: Floats, moments: Moments) -> Floats:
    """The best multiple of the score, which undoes the ridge's shrinking of its scale."""
    variance = float(direction @ moments.covariance @ direction)
    return direction * float(direction @ moments.label_covariance) / (variance or 1)


_SWAMPED = 1.0  # a ridge as large as a column's variance


def too_few_rows(study: Study, columns: Mapping[str, Sequence[str]], rows: int) -> list[str]:
    """For ``fedvrl check``, where at most ``rows`` people can be linked.

    A party that ``columns`` lacks is taken to have columns like the first that it has.
    """
    known = {name: columns.get(name, next(iter(columns.values()))) for name in study.names}
    with suppress(InputError):  # it cannot run, which check says in its own place
        return linked_warnings(NoiseBudget.forecast(study, known), max(rows, 1))
    return []


def linked_warnings(budget: NoiseBudget, links: int) -> list[str]:
    study, privacy, found = budget.study, budget.study.privacy, []
    if (excess := noise_to_signal(budget, links) / _SWAMPED) > 1:
        needed = excess * links
        rounded = round(needed, 1 - math.floor(math.log10(needed)))
        found.append(
            f"{links:,} people are too few for epsilon = {privacy.epsilon:g}: noise will take much "
            f"of the gain. For these columns dp-linked needs about {rounded:,.0f} linked people. "
            "Use fewer columns, or raise epsilon under [privacy]."
        )
    if privacy.delta * links >= 1:
        found.append(
            f"delta = {privacy.delta:g} is not small beside 1 / {links:,} people, so it promises "
            "little. Lower delta under [privacy]."
        )
    used = [name for features in budget.features.values() for name in features.columns]
    found += [
        f'"{name}" is an identifier as well as a feature, so dp-linked does not protect it.'
        for name in study.linkage.identifiers
        if find(name, used)
    ]
    return found
