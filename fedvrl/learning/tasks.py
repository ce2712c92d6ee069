"""The label as a type: its integers for a learner, what its scores mean, and their measures."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.features.codings import FULL_SCALE
from fedvrl.features.stand_ins import require_real_labels
from fedvrl.features.terms import AMOUNT, CLASS, LABEL, LabelUnits, Term
from fedvrl.learning import metrics
from fedvrl.learning.metrics import Estimate
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

Labels = NDArray[Any]
"""Int8 of +-1 for yes/no, float64 for a number, and int64 places in a list of classes."""

LEAST_OF_A_CLASS = 2
"""An AUC's variance needs this many rows of each class."""

_COARSE = 1 << 10
_TAIL_STEPS, _MOST_GROWTH = 4, 500  # a Pareto tail passes that reach in one table of 400


class Task(ABC):
    """``name`` is the study's ``task``. ``metric`` is the key in ``metrics`` of the headline
    figure, on which the verdict rests, and ``metric_title`` is how it is printed.
    """

    name: ClassVar[str]
    metric: ClassVar[str] = "auc"
    metric_title: ClassVar[str] = "AUC"

    @abstractmethod
    def expected(self, scores: Floats) -> Floats:
        """The inverse link: from scores to probabilities, or to the label's own units."""

    @abstractmethod
    def loss(self, labels: Labels, scores: Floats) -> Floats:
        """Each row's loss."""

    @abstractmethod
    def slope(self, labels: Labels, scores: Floats) -> Floats:
        """The derivative of the loss by each score."""

    @abstractmethod
    def reliability(self, labels: Labels, scores: Floats) -> tuple[Floats, Floats]:
        """For each row, one number that is predicted and what it came out as."""

    @abstractmethod
    def influences(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> tuple[float, Floats]:
        """The headline figure, and each row's share in its sampling error."""

    @abstractmethod
    def metrics(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> dict[str, float]:
        """Every figure that is reported for this kind of label."""

    def can_be_scored(self, labels: Labels) -> bool:
        """Whether the labels differ enough for the headline figure to have a variance."""
        return bool((np.unique(labels, return_counts=True)[1] >= LEAST_OF_A_CLASS).sum() >= 2)

    def headline(self, labels: Labels, scores: Floats, weights: Floats | None = None) -> float:
        """Larger is better."""
        return self.influences(labels, scores, weights)[0]

    def gain(
        self,
        labels: Labels,
        scores: Floats,
        baseline: Floats,
        weights: Floats | None = None,
        people: Integers | None = None,
    ) -> Estimate:
        """The headline figure of ``scores`` less that of ``baseline``, on the same rows."""
        ours, theirs = (self.influences(labels, side, weights) for side in (scores, baseline))
        return Estimate.of(ours[0] - theirs[0], ours[1] - theirs[1], people)


class Binary(Task):
    """Labels are -1 and 1, and scores are log-odds."""

    name = "binary"

    def expected(self, scores: Floats) -> Floats:
        return metrics.probability(scores)

    def loss(self, labels: Labels, scores: Floats) -> Floats:
        return np.asarray(np.logaddexp(0.0, -labels * scores))

    def slope(self, labels: Labels, scores: Floats) -> Floats:
        return self.expected(scores) - (labels > 0)

    def reliability(self, labels: Labels, scores: Floats) -> tuple[Floats, Floats]:
        return self.expected(scores), (labels > 0).astype(np.float64)

    def influences(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> tuple[float, Floats]:
        return metrics.auc_influences(labels, scores, weights)

    def metrics(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> dict[str, float]:
        area = self.headline(labels, scores, weights)
        return {
            "auc": area,
            "gini": 2 * area - 1,
            "ks": metrics.ks(labels, scores, weights),
            "pr_auc": metrics.average_precision(labels, scores, weights),
            "brier": _mean((self.expected(scores) - (labels > 0)) ** 2, weights),
            "log_loss": _mean(self.loss(labels, scores), weights),
            "lift_10": metrics.lift(labels, scores, 0.1, weights),
        }


class Regression(Task):
    """Labels are numbers, and scores are in their units."""

    name = "regression"
    metric = "r2"
    metric_title = "R²"

    def expected(self, scores: Floats) -> Floats:
        return scores

    def loss(self, labels: Labels, scores: Floats) -> Floats:
        return np.asarray((labels - scores) ** 2)

    def slope(self, labels: Labels, scores: Floats) -> Floats:
        return np.asarray(2 * (scores - labels))

    def reliability(self, labels: Labels, scores: Floats) -> tuple[Floats, Floats]:
        return scores, labels

    def can_be_scored(self, labels: Labels) -> bool:
        return len(labels) >= 2 * LEAST_OF_A_CLASS and bool(np.ptp(labels) > 0)

    def influences(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> tuple[float, Floats]:
        return metrics.r2_influences(labels, scores, weights)

    def metrics(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> dict[str, float]:
        return {
            "r2": self.headline(labels, scores, weights),
            "rmse": _mean(self.loss(labels, scores), weights) ** 0.5,
            "mae": _mean(np.abs(labels - scores), weights),
        }


class Multiclass(Task):
    """Labels are places in a list of classes. Scores are (rows, classes) logits.

    The AUC is each class's against the rest, averaged over the classes that the rows have.
    """

    name = "multiclass"
    metric_title = "macro AUC"

    def expected(self, scores: Floats) -> Floats:
        return np.exp(_log_softmax(scores))

    def loss(self, labels: Labels, scores: Floats) -> Floats:
        return np.asarray(-_log_softmax(scores)[np.arange(len(labels)), labels])

    def slope(self, labels: Labels, scores: Floats) -> Floats:
        return np.asarray(self.expected(scores) - (labels[:, None] == np.arange(scores.shape[1])))

    def reliability(self, labels: Labels, scores: Floats) -> tuple[Floats, Floats]:
        """The chance given to the likeliest class, and whether that class was right."""
        return self.expected(scores).max(axis=1), (scores.argmax(axis=1) == labels) * 1.0

    def influences(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> tuple[float, Floats]:
        chances, present = self.expected(scores), np.unique(labels)
        area, total = 0.0, np.zeros(len(labels))
        for code in present:
            one, influences = metrics.auc_influences(labels == code, chances[:, code], weights)
            area, total = area + one, total + influences
        return area / len(present), total / len(present)

    def metrics(
        self, labels: Labels, scores: Floats, weights: Floats | None = None
    ) -> dict[str, float]:
        return {
            "auc": self.headline(labels, scores, weights),
            "log_loss": _mean(self.loss(labels, scores), weights),
            "accuracy": _mean(scores.argmax(axis=1) == labels, weights),
        }


BINARY, REGRESSION, MULTICLASS = Binary(), Regression(), Multiclass()


def task_named(name: str) -> Task:
    """The type of the label of a study or a model whose ``task`` is ``name``."""
    return {task.name: task for task in (BINARY, REGRESSION, MULTICLASS)}[name]


def _mean(values: NDArray[Any], weights: Floats | None) -> float:
    return float(np.average(values, weights=weights))


def _log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


@dataclass(frozen=True)
class Targets:
    """``matrix`` is (rows, terms): +-1 for yes/no, a number in ``units``, or 0/1 for each class."""

    matrix: Integers
    terms: tuple[Term, ...]
    units: LabelUnits | None = None

    @classmethod
    def of(cls, table: PartyTable, study: Study) -> Self:
        labels, task = table.labels, task_named(study.task)
        assert labels is not None
        if task is BINARY:
            return cls(labels[:, None], (LABEL,))
        if task is MULTICLASS:
            count = len(table.classes or ())
            return cls(np.eye(count, dtype=np.int8)[labels], (CLASS,) * count)
        values = capped_labels(table, study)
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        # Coarse, since the coordinator is told both, and the extremes are cell values.
        unit = 2.0 ** math.ceil(math.log2((high - low) / 2 / (FULL_SCALE - _COARSE) or 1))
        centre = round((low + high) / 2 / unit / _COARSE) * _COARSE * unit
        matrix = np.rint((values[:, None] - centre) / unit).astype(np.int16)
        return cls(matrix, (AMOUNT,), LabelUnits(centre=centre, unit=unit))


def clip_outliers(values: Floats, min_group: int) -> Floats:
    """Clipped where a few values are so far out that their rows would stand out in the moments.

    That is beyond the ``min_group``-th most extreme values by more than the distance between those.
    """
    if not 0 < 2 * min_group < len(values):
        return values
    low, high = np.sort(values)[[min_group - 1, -min_group]]
    return np.clip(values, 2 * low - high, 2 * high - low) if low < high else values


def capped_labels(table: PartyTable, study: Study) -> Floats:
    """A numeric label as it is learned from."""
    assert table.labels is not None
    require_real_labels(table.labels, study)
    weights = np.ones(len(table)) if table.weights is None else table.weights
    return cap_and_load(table.labels, weights, study.privacy.min_group)


def cap_and_load(labels: Floats, weights: Floats, least: int) -> Floats:
    """With outliers clipped, and the same weighted total.

    What is clipped off a tail is spread over the rows of its sign in proportion, as an insurer
    loads its rates for large losses. A value that not even that tail would reach is an error, and
    is only clipped.
    """
    capped = clip_outliers(labels, least)
    loads = np.ones(len(labels))
    for sign in (1, -1):
        if (sign * labels > sign * capped).any() and (side := sign * capped > 0).any():
            real = np.where(sign * labels > _reach(sign * labels, least), capped, labels)
            loads[side] = (weights @ (real * side)) / (weights @ (capped * side))
    return np.asarray(capped * loads)


def _reach(values: Floats, min_group: int) -> float:
    """How high the upper tail could go, as a power law through two of its order statistics."""
    middle = float(np.median(values))
    above = np.sort(values[values > middle] - middle)[::-1]
    if not len(above):
        return middle
    near, far = (above[min(times * max(min_group, 10), len(above)) - 1] for times in (1, 8))
    growth = (near / far) ** _TAIL_STEPS
    return float(middle + near * np.clip(growth, 3, _MOST_GROWTH))


def weight_effect(table: PartyTable) -> float:
    """The variance of the classes' weighted shares, over what the weights alone would make it.

    Sampling more of a rare class makes that far less than 1. It is rounded, to be told.
    """
    if table.weights is None or table.classes is None or table.labels is None:
        return 1.0
    weights = table.weights / table.weights.sum()
    classes = np.unique(table.labels, return_inverse=True)[1]
    shares = np.bincount(classes, weights)
    squares = np.maximum(1 - 2 * shares[classes] + shares @ shares, 1e-12)
    effect = np.average(squares, weights=weights**2) / (weights @ squares)
    return float(2 ** (np.rint(2 * np.log2(effect)) / 2))


def whole_weights(weights: Floats, min_group: int) -> Int64s:
    """From 1 up to 15 bits, or as many as keep every weighted moment within 62."""
    if len(weights) > min_group > 0:  # one heavy row would stand out in the moments
        weights = np.minimum(weights, 4 * np.sort(weights)[-min_group])
    most = min(FULL_SCALE, 2**32 // max(1, len(weights)))
    return np.asarray(np.maximum(np.rint(weights / weights.max(initial=0) * most), 1), np.int64)
