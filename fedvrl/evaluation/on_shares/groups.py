"""Figures by group on shares: the lead's inputs, and what it makes of the opened numbers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.evaluation.grouping import NEARLY_NONE
from fedvrl.evaluation.groups import (
    Pair,
    Reading,
    is_testable,
    least_share,
    mean_of,
    outputs,
    own_figures,
)
from fedvrl.evaluation.quality import Gain, Measure
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION

_LEAST_LINKED = 3  # people: three standard deviations of the noise on the count that is tested
_LEAST_VARIANCE = 0.05  # of a numeric label in a group, over that in all, for an R²


def group_inputs(
    sample: LabelledRows, members: list[Bools], weight_unit: float, min_group: int
) -> dict[str, Any]:
    """The limits are on a group's linked weight: for its figures, and then for its share."""
    weights = np.array([sample.weights @ rows for rows in members]) / weight_unit
    least = np.array([least_share(sample, rows, min_group) for rows in members])
    scarce = np.maximum(NEARLY_NONE * weights, _LEAST_LINKED)
    return {
        "groups": members,
        "scored groups": [rows & is_scored(sample, rows, min_group) for rows in members],
        "group limits": [scarce, np.maximum(scarce, least * weights), (1 - least) * weights],
    }


def is_scored(sample: LabelledRows, rows: Bools, min_group: int) -> bool:
    """Whether the group's labels differ enough for a headline figure that no one person decides."""
    group = sample.take(rows)
    if not group.task.can_be_scored(group.labels) or group.take(group.cases).head_count < min_group:
        return False
    return group.task is not REGRESSION or _variance(group) >= _LEAST_VARIANCE * _variance(sample)


def noisy_reading(
    sample: LabelledRows,
    rows: Bools,
    own: Floats,
    means: Mapping[str, float],
    noise: float,
    gain: Estimate | None,
) -> Reading:
    """From the group's opened ``means``, which have this ``noise``, and its ``gain`` over ``own``.

    The two models' errors are not opened. They are bounded, and taken to be independent.
    """
    group, task = sample.take(rows), sample.task
    known, pairs = own_figures(sample, rows, own), dict[Measure, Pair]()
    found: dict[str, Any] = {"coverage": means.get("coverage")}
    for name, before in outputs(task, own[rows]).items():
        found[name] = mean = means[name] if task is REGRESSION else min(max(means[name], 0), 1)
        variance = _variance(group) if task is REGRESSION else mean * (1 - mean)
        error = math.hypot((variance / group.effective_size) ** 0.5, noise)
        alone = mean_of(group, before)
        pairs[name] = Pair(alone, Estimate(mean, error), math.hypot(alone.standard_error, error))
    metrics = {name: max(means[name], 0) for name in ("brier", "log_loss", "mae") if name in means}
    if task is MULTICLASS:
        metrics["accuracy"] = min(max(1 - means["error"], 0), 1)
    if gain:
        alone = Estimate.of(*group.influences(own[rows]), group.people)
        metrics = from_headline(group, alone.value + gain.value) | metrics
        found["gain"] = Gain.of(gain, task)
        if is_testable(group):
            error = math.hypot(alone.standard_error, gain.standard_error)
            joint = Estimate(metrics[task.metric], error)
            pairs["headline"] = Pair(alone, joint, gain.standard_error)
    return Reading(known.model_copy(update=found | {"metrics": metrics}), pairs)


def from_headline(rows: LabelledRows, headline: float) -> dict[str, float]:
    """A noisy headline figure within its range, and the metrics that follow from it."""
    headline = min(headline, 1.0)
    if rows.task is REGRESSION:
        return {"r2": headline, "rmse": ((1 - headline) * _variance(rows)) ** 0.5}
    area = max(headline, 0.0)
    return {"auc": area} | ({"gini": 2 * area - 1} if rows.task is BINARY else {})


def _variance(rows: LabelledRows) -> float:
    return rows.mean((rows.labels - rows.mean(rows.labels)) ** 2)
