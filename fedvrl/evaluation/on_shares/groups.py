"""Figures by group on shares: the lead's inputs, the circuit's part, and how they are read.

The lead knows who is in each group, so only the joint models' figures and the shares linked are
secret. They are opened a column at a time. The shares stay shut if any group has nearly all or
none linked, and the models' figures if any has nearly none, since they would be the lead's own.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import is_negative, rescale
from fedvrl.crypto.sharing.steps import Shape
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
from fedvrl.evaluation.on_shares.design import (
    LOSS_NOISE,
    MOST_WEIGHT,
    OPENED_UNIT,
    EvaluationDesign,
)
from fedvrl.evaluation.on_shares.measures import Readings, Scope
from fedvrl.evaluation.quality import Gain, Measure
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION

_LEAST_LINKED = 3  # people: three standard deviations of the noise on the count that is tested
_LEAST_VARIANCE = 0.05  # of a numeric label in a group, over that in all, for an R²
_MOST_VALUE = 64  # of a row's loss or prediction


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


@dataclass(frozen=True)
class SecretGroups:
    """``known`` gives the lead's inputs, and ``noise`` normal draws of a standard deviation."""

    design: EvaluationDesign
    everyone: Scope
    is_linked: Secret
    known: Callable[..., Secret]
    noise: Callable[[Shape, float], Secret]

    @cached_property
    def scopes(self) -> list[Scope]:
        """One for each group. It is empty where the labels differ too little to be scored."""
        found, whole = [], self.everyone
        for number in range(sum(self.design.groups)):
            weights, sides = (
                (self._members("scored groups")[number] * each).within(MOST_WEIGHT, signed=False)
                for each in (whole.weights, whole.side_weights)
            )
            found.append(replace(whole, weights=weights, side_weights=sides))
        return found

    def totals(
        self, model: int, deployed: Secret, readings: Readings
    ) -> Iterator[tuple[str, Secret]]:
        """Each group's total of a model's losses, predictions and selections."""
        if not self.design.groups:
            return
        values = {**readings.losses, "predicted": readings.predicted}
        if self.design.task == "binary":
            del values["error"]
            values["selection_rate"] = is_negative(-deployed[0], 16)
        totals = self._by_group(stack(list(values.values())), _MOST_VALUE)
        noise = self.noise(totals.shape, self.design.group_noise)
        noise *= np.c_[[LOSS_NOISE.get(name, 1) for name in values]]
        told = self._told[0] * rescale(totals + noise, OPENED_UNIT)
        yield from ((f"{model} groups {name}", told[at]) for at, name in enumerate(values))

    def linked(self) -> Iterator[tuple[str, Secret]]:
        if self.design.groups:
            noisy = self._linked + self.noise(self._linked.shape, self.design.group_noise)
            yield "groups linked", self._told[1] * rescale(noisy, OPENED_UNIT)
            yield "groups told", self._told

    def withheld(self, figures: dict[str, Secret]) -> dict[str, Secret]:
        """The figures of the design's comparisons, with zeros for groups that stay shut."""
        if not self.design.groups:
            return figures
        listed, always = self.design.comparisons, self.everyone.backend.constant([1])
        places = [each.ours.rows if isinstance(each.ours.rows, int) else -1 for each in listed]
        told = concatenate([self._told[0], always])[places].within(2, signed=False)
        opened = told[[at for at, each in enumerate(listed) if each.usual_noise]]
        return {name: x * (opened if name == "values" else told) for name, x in figures.items()}

    def _members(self, name: str) -> Secret:
        return self.known(name, sum(self.design.groups), self.design.rows).within(2, signed=False)

    def _by_group(self, values: Secret, most: float) -> Secret:
        """From (values, rows) to their weighted totals, (values, groups)."""
        weighted, bound = values * self.everyone.weights, most * self.design.rows
        return self.everyone.backend.totals(self._members("groups"), weighted, bound).T

    @cached_property
    def _linked(self) -> Secret:
        return self._by_group(self.is_linked[None], 2)[0]

    @cached_property
    def _told(self) -> Secret:
        """(2, groups): whether its column's figures are opened, and whether its shares are."""
        columns = np.repeat(np.arange(len(self.design.groups)), self.design.groups)
        limits = self.known("group limits", 3, len(columns))
        blurred = rescale(self._linked + self.noise(self._linked.shape, 1), limits.unit)
        beyond = is_negative(((blurred - limits) * np.c_[[1, 1, -1]]).integers, 32)
        faults = stack([beyond[0], beyond[1] + beyond[2]]) @ (columns == columns[:, None])
        return is_negative(faults - 1, 8).within(2, signed=False)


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
