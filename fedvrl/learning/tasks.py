"""The label as a type: what its scores mean, what a learner minimises, and how it is measured."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from fedvrl.arrays import Floats, Integers
from fedvrl.evaluation import metrics
from fedvrl.evaluation.metrics import Estimate


class Task(ABC):
    """``name`` is the one that a method's record lists under ``tasks``."""

    name: ClassVar[str]

    @abstractmethod
    def expected(self, scores: Floats) -> Floats:
        """The inverse link: from scores to probabilities, or to the label's own units."""

    @abstractmethod
    def loss(self, labels: Integers, scores: Floats) -> Floats:
        """Each row's loss."""

    @abstractmethod
    def headline(self, labels: Integers, scores: Floats) -> float:
        """The metric that the verdict rests on. Larger is better."""

    @abstractmethod
    def gain(self, labels: Integers, scores: Floats, baseline: Floats) -> Estimate:
        """The headline metric of ``scores`` less that of ``baseline``, on the same rows."""


class Binary(Task):
    """Labels are -1 and 1, and scores are log-odds."""

    name = "binary"

    def expected(self, scores: Floats) -> Floats:
        return metrics.probability(scores)

    def headline(self, labels: Integers, scores: Floats) -> float:
        return metrics.auc(labels, scores)

    def gain(self, labels: Integers, scores: Floats, baseline: Floats) -> Estimate:
        return metrics.auc_gain(labels, scores, baseline)

    def loss(self, labels: Integers, scores: Floats) -> Floats:
        return np.logaddexp(0.0, -labels * scores)


BINARY = Binary()
