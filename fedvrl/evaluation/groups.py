"""A joint model's figures by group beside the lead's own, and the gaps that joining widens."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, product
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.evaluation.grouping import NEARLY_NONE, Groups, person_shares
from fedvrl.evaluation.quality import Gain, Gap, GroupFigures, Measure
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION, Task

_FALSE_ALARMS = 0.05
_LEAST_TESTED = 20  # people, or people on each side of the label, for a normal approximation
_LEAST_SELECTED, _LEAST_ERRORS = 5, 2.5  # under which the logarithm of a rate is far from normal


@dataclass(frozen=True)
class Pair:
    """One figure of a group by the lead's own model and by the joint one, with standard errors.

    ``change_error`` is that of their difference.
    """

    own: Estimate
    joint: Estimate
    change_error: float

    @property
    def sum_variance(self) -> float:
        return max(2 * self._variances - self.change_error**2, 0.0)

    @property
    def _variances(self) -> float:
        return self.own.standard_error**2 + self.joint.standard_error**2

    def logarithms(self, least: float) -> Self:
        """By the delta method. A rate under ``least``, or near zero for its error, is raised."""
        both = self.own, self.joint
        rates = [max(each.value, least, _LEAST_ERRORS * each.standard_error) for each in both]
        raised = [rate > each.value for rate, each in zip(rates, both, strict=True)]
        own, joint = (
            Estimate(math.log(rate), 1 / _LEAST_ERRORS if up else each.standard_error / rate)
            for rate, up, each in zip(rates, raised, both, strict=True)
        )
        shared = 0.0 if any(raised) else (self._variances - self.change_error**2) / math.prod(rates)
        change = own.standard_error**2 + joint.standard_error**2 - shared
        return type(self)(own, joint, math.sqrt(max(change, 0)))


class Reading(NamedTuple):
    """A group's figures, and those of them whose gaps can be tested."""

    figures: GroupFigures
    pairs: Mapping[Measure, Pair]


def outputs(task: Task, scores: Floats) -> dict[Measure, Floats]:
    """What a model says of each row, by the name of its mean over a group."""
    if task is MULTICLASS:
        return {"predicted": task.expected(scores).max(axis=1)}
    selected: dict[Measure, Floats] = {"selection_rate": (scores > 0).astype(np.float64)}
    return (selected if task is BINARY else {}) | {"predicted": task.expected(scores)}


def mean_of(group: LabelledRows, values: Floats) -> Estimate:
    mean = group.mean(values)
    return Estimate.of(mean, group.weights * (values - mean) / group.weights.sum(), group.people)


def own_figures(sample: LabelledRows, rows: Bools, own: Floats) -> GroupFigures:
    """What the lead knows of a group without any partner."""
    group, task = sample.take(rows), sample.task
    outcomes = group.labels > 0 if task is BINARY else group.labels
    means = {f"baseline_{name}": group.mean(x) for name, x in outputs(task, own[rows]).items()}
    return GroupFigures(
        rows=len(group),
        effective_people=round(group.effective_size, 1),
        observed=None if task is MULTICLASS else group.mean(outcomes),
        baseline_metrics=group.metrics(own[rows], lift=False),
        **means,
    )


def least_share(sample: LabelledRows, rows: Bools, min_group: int) -> float:
    """A group's share linked is told only if it is this far from both none and all."""
    return max(NEARLY_NONE, min_group / float(person_shares(sample) @ rows))


def by_group(
    sample: LabelledRows, groups: Groups, own: Floats, joint: Floats, linked: Bools, min_group: int
) -> dict[str, Any]:
    """The fields ``groups`` and ``gaps`` of a model's figures, in the clear.

    Where one group's share linked is withheld, so are its column's others, which would give it
    away by subtraction.
    """
    readings, people = {}, person_shares(sample)
    for column, members in groups.items():
        shares = {name: sample.take(rows).mean(linked[rows]) for name, rows in members.items()}
        told = all(
            abs(share - 0.5) <= 0.5 - least_share(sample, rows, min_group) + 1e-9
            for name, rows in members.items()
            for share in (shares[name], np.average(linked[rows], weights=people[rows]))
        )
        readings[column] = {
            name: _reading(sample, rows, own, joint, shares[name] if told else None)
            for name, rows in members.items()
        }
    return with_gaps(sample.task, readings)


def _reading(
    sample: LabelledRows, rows: Bools, own: Floats, joint: Floats, coverage: float | None
) -> Reading:
    group, task, known = sample.take(rows), sample.task, own_figures(sample, rows, own)
    own, joint = own[rows], joint[rows]
    before, pairs = outputs(task, own), dict[Measure, Pair]()
    for name, after in outputs(task, joint).items():
        change = mean_of(group, after - before[name]).standard_error
        pairs[name] = Pair(mean_of(group, before[name]), mean_of(group, after), change)
    found: dict[str, Any] = {name: pair.joint.value for name, pair in pairs.items()}
    found |= {"metrics": group.metrics(joint, lift=False), "coverage": coverage}
    if found["metrics"]:
        found["gain"] = Gain.of(gain := group.gain(joint, own), task)
        if is_testable(group):
            both = (Estimate.of(*group.influences(x), group.people) for x in (own, joint))
            pairs["headline"] = Pair(next(both), next(both), gain.standard_error)
    return Reading(known.model_copy(update=found), pairs)


def is_testable(group: LabelledRows) -> bool:
    """Whether the standard error of its headline figure can be trusted."""
    sides = [group.cases] if group.task is REGRESSION else [group.cases, ~group.cases]
    return min(group.take(side).effective_size for side in sides) >= _LEAST_TESTED


def with_gaps(task: Task, readings: Mapping[str, Mapping[str, Reading]]) -> dict[str, Any]:
    """The fields ``groups`` and ``gaps``: for each column and measure, the clearest widened gap.

    A gap d widens where its change, d1 - d0, and its sum, d1 + d0, have one sign. The change must
    be significant allowing for all that are tried (Bonferroni), and the sum by itself.
    """
    tried = [
        _widening(task, column, measure, {name: members[name] for name in names})
        for column, members in readings.items()
        for names in combinations(members, 2)
        for measure in members[names[0]].pairs
        if measure in members[names[1]].pairs
        and (task is not MULTICLASS or measure == "headline")
        and min(members[name].figures.effective_people for name in names) >= _LEAST_TESTED
    ]
    least = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / max(len(tried), 1))
    tried.sort(key=lambda test: (test[1].measure == "selection_rate", test[0]))
    gaps = {(gap.column, gap.measure == "headline"): gap for z, gap in tried if z > least}
    return {
        "groups": {
            c: {name: each.figures for name, each in m.items()} for c, m in readings.items()
        },
        "gaps": tuple(gaps[key] for key in product(readings, (False, True)) if key in gaps),
    }


def _widening(
    task: Task, column: str, measure: Measure, two: Mapping[str, Reading]
) -> tuple[float, Gap]:
    """The z-score of a gap's change away from zero. A gap between two rates is their ratio."""
    names = sorted(two, key=lambda name: two[name].pairs[measure].joint.value)
    low, high = pairs = [two[name].pairs[measure] for name in names]
    gap = Gap(
        column=column,
        measure=measure,
        groups=(names[0], names[1]),
        baseline=(low.own.value, high.own.value),
        joint=(low.joint.value, high.joint.value),
    )
    if task is BINARY and measure != "headline":
        counted = _LEAST_SELECTED if measure == "selection_rate" else 1e-6
        least = (counted / two[name].figures.effective_people for name in names)
        low, high = map(Pair.logarithms, pairs, least)
    before, after = high.own.value - low.own.value, high.joint.value - low.joint.value
    spread = math.sqrt(low.sum_variance + high.sum_variance)
    if after + before <= NormalDist().inv_cdf(1 - _FALSE_ALARMS) * spread:
        return 0.0, gap
    return (after - before) / (math.hypot(low.change_error, high.change_error) + 1e-9), gap
