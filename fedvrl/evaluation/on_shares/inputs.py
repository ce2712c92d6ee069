"""What the lead puts into an evaluation on shares, worked out from what it knows in the clear."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto.randomness import permutation
from fedvrl.evaluation.assessor import OwnModels, blend
from fedvrl.evaluation.grouping import Groups, cut_into_groups
from fedvrl.evaluation.leaks import side_count, sides
from fedvrl.evaluation.on_shares.circuit import KNOWN
from fedvrl.evaluation.on_shares.design import (
    BINS,
    COLUMN,
    MOST_LOGIT_STEPS,
    MOST_NUMBER_STEPS,
    OWN_DIRECTIONS,
    STEPS_A_DEVIATION,
    STEPS_A_LOGIT,
    STEPS_A_WIDTH,
    UNITS,
    bin_of,
    noise_people,
)
from fedvrl.evaluation.on_shares.groups import group_inputs
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.amounts import Softplus
from fedvrl.learning.metrics import auc, probability
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION, cap_and_load
from fedvrl.learning.trees.model import against_the_rest
from fedvrl.study import Study
from fedvrl.study.sections import TaskName
from fedvrl.tables.party import PartyTable

_MOST_SCORES, _FEWEST_ROWS = 100_000, 20_000
_DEARER_BETWEEN_TWO = 4
_GROUP_SIGNAL = 10  # a group's weight, over the standard deviation of a total's noise
_MOST_START = 2**20
_MOST_LOST = 0.0004  # of an AUC, to the bins


class KnownScores(NamedTuple):
    """The lead's side of a joint model. ``start`` is (rows, outputs), before the joint part.

    ``worth`` is what one step of that part adds, and ``unlinked`` the scores without a link. An
    amount's sum then passes through a softplus of this ``width``. ``substitutes`` is (rows,
    partners, outputs): the steps that are added in place of an absent partner's, if any are.
    """

    start: Floats
    worth: float
    unlinked: Floats
    width: float | None = None
    substitutes: Int64s | None = None

    @property
    def usual(self) -> Floats:
        """The scores if the joint part adds nothing."""
        return self.start if self.width is None else Softplus(width=self.width)(self.start)


def held_out_people(table: PartyTable, key: bytes, *, between_two: bool = False) -> PartyTable:
    """The held-out people who have no training row, shuffled, each with their rows together.

    Of very many, a random sample is enough to measure on. A row costs more ``between_two``.
    """
    rows = np.flatnonzero(table.held_out & ~np.isin(table.people, table.people[~table.held_out]))
    people, person = np.unique(table.people[rows], return_inverse=True)
    order = np.argsort(permutation(key, len(people))[person], kind="stable")
    classes = len(table.classes or ())
    most = max(_FEWEST_ROWS, _MOST_SCORES // (classes if classes > 2 else 1))
    return table.take(rows[order][: most // _DEARER_BETWEEN_TWO if between_two else most])


def tamed(rows: LabelledRows, min_group: int) -> LabelledRows:
    """With no person so heavy, and no number so far out, as to show through the noise."""
    person = np.unique(rows.people, return_inverse=True)[1]
    totals, labels = np.bincount(person, rows.weights), rows.labels
    most = 4 * np.sort(totals)[-min(min_group, len(totals))]
    if rows.task is REGRESSION:
        labels = cap_and_load(labels, rows.weights, min_group)
    shrink = np.minimum(1, most / np.maximum(totals, 1e-300)) if most else np.ones(len(totals))
    return replace(rows, labels=labels, weights=rows.weights * shrink[person])


@dataclass(frozen=True, eq=False)
class LeadView:
    """The held-out ``rows``, with each person's together, and the lead's scores of them."""

    rows: LabelledRows
    own: OwnModels
    models: Sequence[KnownScores]
    groups: Groups = field(default_factory=dict)
    min_group: int = 1

    def by(self, study: Study, columns: pd.DataFrame | None) -> Self:
        """With the groups of these columns, each large enough to stand out of the noise.

        The noise grows with the number of columns, so it takes as many as then keep their groups.
        """
        if columns is None:
            return self
        min_group, groups = study.privacy.min_group, Groups()
        each = self.rows.weights.sum() / self.weight_unit / self.rows.head_count
        for count in range(columns.shape[1], 0, -1):
            least = math.ceil(_GROUP_SIGNAL * noise_people(len(self.rows), count) / each)
            groups = cut_into_groups(study, columns, self.rows, max(min_group, least))
            if len(groups) >= count:
                groups = dict(list(groups.items())[:count])
                break
        return replace(self, groups=groups, min_group=min_group)

    @cached_property
    def rivals(self) -> dict[str, float]:
        """Each one's headline figure on all the rows, the best first."""
        found = {name: self.rows.headline(self.own.scores[name]) for name in self.own.scores}
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    @property
    def outputs(self) -> int:
        return int(np.prod(self._best.shape[1:]))

    @property
    def group_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.groups.values()))

    @cached_property
    def depth(self) -> int:
        return (int(np.bincount(self._person).max()) - 1).bit_length()

    @cached_property
    def ties(self) -> Literal[1, 4, 16]:
        """The fewest parts of a bin that keep the AUC of what it knows of each model's scores."""
        if self.rows.task is REGRESSION:
            return 1
        fewer: tuple[Literal[1, 4], ...] = 1, 4
        fine = (n for n in fewer if all(self._lost(model, n) < _MOST_LOST for model in self.models))
        return next(fine, 16)

    @cached_property
    def weight_unit(self) -> float:
        return self.one_person(self.rows.weights)

    @cached_property
    def label_units(self) -> tuple[float, float]:
        """A numeric label's mean and standard deviation. Other outcomes stay as they are."""
        if self.rows.task is not REGRESSION:
            return 0.0, 1.0
        mean = self.rows.mean(self.rows.labels)
        return mean, self.rows.mean((self.rows.labels - mean) ** 2) ** 0.5 or 1.0

    @cached_property
    def tallies(self) -> Floats:
        """(``TALLIES``, rows). From their linked totals the lead estimates who tends to link."""
        rows, count = self.rows, len(self.rows)
        cases, others = rows.weights * rows.cases, rows.weights * ~rows.cases
        ranks = pd.Series(rows.task.reliability(rows.labels, self._best)[0]).rank()
        trend = ranks.to_numpy() / count - 0.5
        number = self._labels[0] / STEPS_A_DEVIATION * (rows.task is REGRESSION)
        people = 1 / np.bincount(self._person)[self._person]
        sizes = np.ones(count) * (self.depth > 0)  # else it would be a second count of the people
        trends = cases * trend, others * trend, rows.weights * number, rows.weights * number**2
        columns = [people, sizes, cases, others, *trends]
        return np.array([column / self.one_person(column) for column in columns])

    @cached_property
    def outcome_scale(self) -> float:
        """What one person adds to a total of outcomes, in ``weight_unit``."""
        if self.rows.task is MULTICLASS:
            return 1.0
        outcomes = self._labels[0] / (STEPS_A_DEVIATION if self.rows.task is REGRESSION else 1)
        return self.one_person(self.rows.weights * outcomes) / self.weight_unit

    def one_person(self, values: Floats) -> float:
        """The size of a person's total of ``values``, among those who count most in their sum."""
        totals = np.bincount(self._person, values)
        if not (largest := np.abs(totals).max()):
            return 1.0
        squares = (totals / largest) ** 2
        return float(largest * np.sqrt(squares @ squares / squares.sum()))

    def side_totals(self, chances: Floats) -> Floats:
        """(outputs, 2): about how many people of each class, and of the rest, these rows have."""
        weighted = ((side, self._side_weights(side) * chances) for side in self._labels > 0)
        return np.array([[weights @ side, weights @ ~side] for side, weights in weighted])

    def inputs(self) -> dict[str, Int64s]:
        """Every ``KNOWN`` array of the circuit."""
        weights, person = self.rows.weights, self._person
        apart = (2**level for level in range(self.depth))
        known: dict[str, ArrayLike] = self._blending() | {
            "labels": self._labels,
            "weights": weights / self.weight_unit,
            "side weights": [self._side_weights(side) for side in self._labels > 0],
            "tallies": self.tallies,
            "sides": self._sides(),
            "outcome scale": [self.outcome_scale],
            "centres": [*map(self._centre, [self._best, *(m.usual for m in self.models)])],
            "ties": [self._ties(model, self.ties)[1] for model in self.models],
            "rivals": [self._rival(self.own.scores[name]) for name in self.rivals],
            "unlinked": [self._comparable(model.unlinked) for model in self.models],
            "starts": [self._steps(model.start.T, _MOST_START) for model in self.models],
            "worth": [model.worth / self._step for model in self.models],
            "zero": [self._zero(model) for model in self.models],
            "width": (widths := [(model.width or 0) / self._step for model in self.models]),
            "sharpness": [STEPS_A_WIDTH / max(w, 1) * (w > 0) for w in widths],
            "same person": [np.r_[np.zeros(by), person[by:] == person[:-by]] for by in apart],
        }
        for number, model in enumerate(self.models):
            if model.substitutes is not None:
                steps = np.clip(model.substitutes, -COLUMN.bound, COLUMN.bound)
                known[f"substitutes {number}"] = steps.transpose(1, 2, 0)
        if members := [rows for column in self.groups.values() for rows in column.values()]:
            known |= group_inputs(self.rows, members, self.weight_unit, self.min_group)
        return {
            KNOWN + name: np.rint(np.multiply(values, UNITS.get(name, 1))).astype(np.int64)
            for name, values in known.items()
        }

    @cached_property
    def _person(self) -> Int64s:
        return np.unique(self.rows.people, return_inverse=True)[1]

    @property
    def _best(self) -> Floats:
        return self.own.scores[next(iter(self.rivals))]

    @property
    def _step(self) -> float:
        numeric = self.rows.task is REGRESSION
        return self.label_units[1] / STEPS_A_DEVIATION if numeric else 1 / STEPS_A_LOGIT

    @cached_property
    def _labels(self) -> Floats:
        labels, task = self.rows.labels, self.rows.task
        if task is REGRESSION:
            return self._comparable(labels)
        return np.asarray(
            1.0 * (labels[None] > 0 if task is BINARY else labels == np.c_[: self.outputs])
        )

    def _steps(self, scores: Floats, most: int) -> Floats:
        return np.asarray(
            np.rint(np.clip((scores - self.label_units[0]) / self._step, -most, most))
        )

    def _zero(self, model: KnownScores) -> float:
        """Where the label's zero is, in steps; out of reach, if nothing bends there."""
        zero = -self.label_units[0] / self._step
        return -4 * _MOST_START if model.width is None else max(zero, -4 * _MOST_START)

    def _comparable(self, scores: Floats) -> Floats:
        most = MOST_NUMBER_STEPS if self.rows.task is REGRESSION else MOST_LOGIT_STEPS
        return self._steps(against_the_rest(scores).T, most)

    def _centre(self, scores: Floats) -> Floats:
        """Where a model's bins are finest. A much shrunken model lies in a narrow range."""
        steps = self._comparable(scores if self.outputs > 1 else scores.ravel())
        return np.asarray(np.rint(np.median(steps, axis=1, keepdims=True)))

    def _ties(self, model: KnownScores, parts: int) -> tuple[Floats, Floats]:
        """(linked or not, outputs, rows): the bins of its own scores, and their parts by rank."""
        both = np.concatenate([model.start, model.unlinked.reshape(model.start.shape)])
        both = both if self.outputs > 1 else both[:, 0]
        bins = bin_of(self._comparable(both) - self._centre(model.start))
        ranks = [
            pd.Series(exact).groupby(own).transform(lambda s: (s.rank() - 0.5) / len(s))
            if parts > 1
            else exact * 0
            for exact, own in zip(against_the_rest(both).T, bins, strict=True)
        ]
        shape = self.outputs, 2, len(self.rows)
        found = np.array([bins, np.floor(np.array(ranks) * parts)]).reshape(2, *shape)
        return found[0].swapaxes(0, 1), found[1].swapaxes(0, 1)

    def _lost(self, model: KnownScores, parts: int) -> float:
        bins, ties = self._ties(model, parts)
        exact = against_the_rest(model.start if self.outputs > 1 else model.start[:, 0]).T
        gaps = [
            auc(side, scores, self.rows.weights) - auc(side, binned, self.rows.weights)
            for side, scores, binned in zip(
                self._labels, exact, bins[0] * parts + ties[0], strict=True
            )
            if side.any()
        ]
        return abs(float(np.mean(gaps)))

    def _sides(self) -> Bools:
        """(2 * cuts, rows): the two sides of each cut of the label, in each person's first row."""
        task = cast(TaskName, self.rows.task.name)
        marks = np.zeros((2, side_count(task), len(self.rows)), np.bool_)
        for number, side in enumerate(sides(self.rows.labels, task)):
            marks[:, number] = side, ~side
        return np.asarray(np.concatenate(marks) & (np.diff(self._person, prepend=-1) != 0))

    def _side_weights(self, side: Bools) -> Floats:
        weights = self.rows.weights
        return weights / np.where(side, *(self.one_person(weights * s) for s in (side, ~side)))

    def _rival(self, scores: Floats) -> Floats:
        """For an AUC, bins at the quantiles of the scores, with both sides weighing alike."""
        if self.rows.task is REGRESSION:
            return self._comparable(scores)
        bins, weights = [], self.rows.weights
        for own, side in zip(against_the_rest(scores).T, self._labels > 0, strict=True):
            totals = np.where(side, weights @ side or 1, weights @ ~side or 1)
            places = np.unique(own, return_inverse=True)[1]
            shares = np.bincount(places, weights / totals / 2)
            bins.append(np.floor((np.cumsum(shares) - shares / 2) * (BINS - 1e-6))[places])
        return np.array(bins)

    def _blending(self) -> dict[str, ArrayLike]:
        """Its own best blend, the loss's derivatives there, and its models made orthonormal."""
        scores = list(self.own.scores.values())
        own = self._comparable(blend(self.rows, scores))
        slope, curvature = self._labels - own, np.ones(own.shape)
        if self.rows.task is not REGRESSION:
            chance = probability(own / STEPS_A_LOGIT)
            slope = (self._labels - chance) * STEPS_A_LOGIT
            curvature = np.maximum(chance * (1 - chance), 1e-3)
        weights = self.rows.weights / (curvature @ self.rows.weights).sum()
        curvature, basis = curvature * weights, np.zeros((len(own), OWN_DIRECTIONS, len(weights)))
        directions = np.stack([np.full(own.shape, 100.0), *map(self._comparable, scores)], axis=1)
        for output, given in enumerate(directions):
            sizes, axes = np.linalg.eigh(given * curvature[output] @ given.T)
            kept = sizes > 1e-9 * sizes[-1]
            basis[output, : kept.sum()] = (axes[:, kept] / np.sqrt(sizes[kept])).T @ given
        return {
            "own blend": own,
            "slope": slope * weights,
            "curvature": curvature,
            "basis": basis,
            "dual basis": basis * curvature[:, None],
        }
