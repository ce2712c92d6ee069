"""Labelled rows to measure scores on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.learning.metrics import Estimate, or_ones
from fedvrl.learning.tasks import Labels, Task
from fedvrl.tables.party import PartyTable


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Every figure is weighted, and every interval takes one person's rows as one draw."""

    task: Task
    labels: Labels
    weights: Floats
    people: Int64s

    @classmethod
    def of(cls, task: Task, table: PartyTable) -> Self:
        assert table.labels is not None
        return cls(task, table.labels, or_ones(table.weights, len(table)), table.people)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Bools) -> Self:
        return replace(
            self, labels=self.labels[rows], weights=self.weights[rows], people=self.people[rows]
        )

    @property
    def head_count(self) -> int:
        return len(np.unique(self.people))

    @property
    def effective_size(self) -> float:
        """How many people of equal weight would tell as much (Kish 1965)."""
        totals = np.bincount(np.unique(self.people, return_inverse=True)[1], self.weights)
        return float(totals.sum() ** 2 / (totals @ totals)) if len(self) else 0.0

    @property
    def cases(self) -> Bools:
        """The rows whose label is not the commonest one. Precision rests on these."""
        values, counts = np.unique(self.labels, return_counts=True)
        return np.asarray(self.labels != values[counts.argmax()])

    def mean(self, values: Floats | Bools) -> float:
        return float(np.average(values, weights=self.weights))

    def headline(self, scores: Floats) -> float:
        return self.task.headline(self.labels, scores, self.weights)

    def metrics(self, scores: Floats) -> dict[str, float]:
        return self.task.metrics(self.labels, scores, self.weights)

    def influences(self, scores: Floats) -> tuple[float, Floats]:
        return self.task.influences(self.labels, scores, self.weights)

    def gain(self, scores: Floats, baseline: Floats) -> Estimate:
        return self.task.gain(self.labels, scores, baseline, self.weights, self.people)
