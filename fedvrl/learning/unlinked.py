"""Calibrating the lead's own model for the people whom the partners do not know.

They often differ from the others. The lead works out each row's residual at several shifts of its
score. The coordinator gets those summed over the unlinked rows, with noise from a partner, and
finds the shift at which they add up to zero. The lead gets only that shift, or zero if it could be
chance. The noise is twice what any one person adds, so neither has an equation about a person.
"""

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import normal_matrix
from fedvrl.learning.tasks import (
    BINARY,
    MULTICLASS,
    REGRESSION,
    capped_labels,
    task_named,
    whole_weights,
)
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

SHIFTS = np.array([-4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 4.0])
"""In log-odds; for a number, in the label's standard deviations."""

COLUMNS = len(SHIFTS) + 1
"""For each score: a residual at each shift, and a share of their sum's variance."""

_NOISE, _NOISE_A_SHIFT = 2.0, 1.0  # deviations: common to the shifts, and of each column alone
NOISE_VARIANCE = _NOISE**2 + _NOISE_A_SHIFT**2
_STANDARD_ERRORS = 2.5
_USUAL = 2.0  # the size of a large shift
FIXED_POINT = 2.0**24
_MOST_CELLS = 1 << 20


def residuals(table: PartyTable, scores: Floats, study: Study) -> Int64s:
    """At the lead: (rows used, outputs times ``COLUMNS``). Each class is set against the rest.

    The first of its shuffled rows are used, as many as one small message holds.
    They are scaled so that the largest total of a person is 1.
    """
    from scipy.special import expit, logit

    task, labels, least = task_named(study.task), table.labels, study.privacy.min_group
    assert labels is not None
    used = slice(_MOST_CELLS // (COLUMNS * (scores.shape[1] if task is MULTICLASS else 1)))
    if task is REGRESSION:
        missed = (capped_labels(table, study) - scores) / units(table, study)
        errors = missed[used, None, None] - SHIFTS
    elif task is BINARY:
        errors = (labels > 0)[used, None, None] - expit(scores[used, None, None] + SHIFTS)
    else:
        odds = logit(task.expected(scores[used]))
        errors = np.eye(odds.shape[1])[labels[used], :, None] - expit(odds[:, :, None] + SHIFTS)
    if table.weights is not None:
        weights = whole_weights(table.weights, least)
        errors *= (weights / weights.mean())[used, None, None]
    plain, person = errors[:, :, len(SHIFTS) // 2], table.people[used]
    totals = np.zeros((person.max(initial=0) + 1, plain.shape[1]))
    np.add.at(totals, person, plain)  # a person's rows are not independent
    most = np.maximum(np.abs(totals).max(axis=0), 1e-3)[:, None]
    columns = np.concatenate([errors, (plain * totals[person])[:, :, None] / most], axis=2) / most
    return np.asarray(np.rint(columns * FIXED_POINT), np.int64).reshape(len(columns), -1)


def noise(key: bytes, outputs: int) -> Int64s:
    """At the partner: what it adds to the sums. A label moves all the shifts' totals alike."""
    draws = normal_matrix(key, max(outputs, COLUMNS + 1))[:outputs, : COLUMNS + 1]
    added = _NOISE_A_SHIFT * draws[:, 1:]
    added[:, :-1] += _NOISE * draws[:, :1]
    return np.asarray(np.rint(added * FIXED_POINT), np.int64).ravel()


def shifts_from(sums: Int64s) -> Floats:
    """At the coordinator: a shift for each output, from the sums of :func:`residuals`."""
    from scipy.interpolate import PchipInterpolator

    tried, found = np.linspace(SHIFTS[0], SHIFTS[-1], 2001), []
    for *totals, variance in sums.reshape(-1, COLUMNS) / FIXED_POINT:
        excess = totals[len(SHIFTS) // 2] ** 2
        variance = max(variance, 0) + NOISE_VARIANCE
        if excess <= _STANDARD_ERRORS**2 * variance:
            found.append(0.0)
            continue
        root = tried[np.abs(PchipInterpolator(SHIFTS, totals)(tried)).argmin()]
        # Empirical Bayes; but a group too small to outweigh the noise is no ground for a large one.
        slope = (totals[0] - totals[-1]) / np.ptp(SHIFTS)
        believed = min(1 - variance / excess, 1 / (1 + variance / (_USUAL * max(slope, 1e-9)) ** 2))
        found.append(root * believed)
    return np.array(found)


def units(table: PartyTable, study: Study) -> float | Floats:
    """What a shift of 1 adds to a score. A class's rivals shift too, and give it the rest."""
    task, labels = task_named(study.task), table.labels
    assert labels is not None
    if task is REGRESSION:
        return float(capped_labels(table, study).std()) or 1.0
    if task is MULTICLASS:
        counts = np.bincount(labels, table.weights, len(table.classes or ()))
        return np.asarray(1 - counts / counts.sum())
    return 1.0
