"""A party's rows for ``dp-linked``: one a person, centred, scaled, and clipped to a length.

The noise is the same on every moment, so a column that fills little of its public bounds would
drown. Each party therefore first takes noisy means and variances of its own columns.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Integers
from fedvrl.crypto.randomness import permutation
from fedvrl.features.encoding import Features
from fedvrl.join.dp.budget import CONSTANT_SHARE, LABEL_SHARE, LENGTH, NoiseBudget
from fedvrl.learning.tasks import REGRESSION, task_named
from fedvrl.linkage.loading import by_person
from fedvrl.linkage.private_loading import private_people, unmerged
from fedvrl.privacy.gaussian import gaussian_noise
from fedvrl.study import Study
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.tables.party import PartyTable

_CELLS_AT_ONCE = 1 << 22
_CLIP = 1.2  # the squared length at which a row is clipped, beside that of the average row
_LABEL_DEVIATIONS = 2.5
_LEAST_VARIANCE = 0.25  # of 0/1 terms: a rare level is not blown up


@dataclass(frozen=True)
class LabelScale:
    """The joined label is (label - centre) / spread, and 0 where it is blank.

    ``centre`` is the noisy mean before clipping. Its ``noise`` is given if a tail may be clipped.
    """

    centre: float
    spread: float
    labelled: float
    noise: float | None = None

    def clipped_off(self, shift: float) -> float:
        """What to add to a joined mean that is ``shift`` from the centre, if that is no chance."""
        if self.noise is None or abs(shift) <= self.noise:
            return 0.0
        return -shift * (1 - (self.noise / shift) ** 2)


@dataclass(frozen=True)
class RowScaling:
    """A row's features are (encoded terms - mean) / spread. All of it has noise."""

    mean: Floats
    spread: Floats
    label: LabelScale | None

    @classmethod
    def of(cls, budget: NoiseBudget, table: Table, seed: int | None = None) -> Self:
        features, rows = budget.features[table.name], max(len(table), 1)
        exact, sensitivity = own_sums(budget, table)
        noise = budget.scaling_deviation * sensitivity
        noises = np.full(len(exact), noise)
        if table.name == budget.study.lead and budget.mean_deviation:
            # Two readings of the label's sum, weighed by their precision, are one such reading.
            noises[-3] = (noise**-2 + (2 * budget.mean_deviation) ** -2) ** -0.5
        step = 2.0 ** math.floor(math.log2(noise / 64)) if noise else 1.0  # hides the low bits
        sums = np.rint((exact + noises * gaussian_noise(len(exact), seed)) / step) * step
        width, numeric = len(features.terms), _numeric(features)
        means, squares, of_label = np.split(sums / rows, [width, width + numeric.sum()])
        mean = np.clip(means, -1.0 * numeric, 1)
        mean[~numeric & (mean < 2 * noise / rows)] = 0
        variance = mean * (1 - mean)
        variance[numeric] = np.clip(squares - mean[numeric] ** 2, min(2 * noise / rows, 1), 1)
        column = pd.factorize(np.array([term.column for term in features.terms], object))[0]
        of_levels = np.bincount(column, variance * ~numeric)[column]
        spread = np.sqrt(np.where(numeric, variance, np.maximum(of_levels, _LEAST_VARIANCE)))
        if width:
            usual = max(float((variance / spread**2).sum()), 1.0)
            spread *= math.sqrt(_CLIP * usual) / _radius(budget, table.name)
        label = _label_scale(budget.study, of_label, noises[-3:] / rows) if len(of_label) else None
        return cls(mean * _bounds(features), spread * _bounds(features), label)

    def matrix(self, budget: NoiseBudget, table: PartyTable) -> Integers:
        """(rows, terms). Whatever the cells and the scales, no row is longer than its share."""
        features = budget.features[table.name]
        width, radius = len(features.terms), _radius(budget, table.name)
        matrix = np.zeros((len(table), len(budget.terms(table.name))), np.int16)
        for rows, encoded in _encoded(features, table):
            scaled = (encoded - self.mean) / self.spread
            lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
            matrix[rows, :width] = np.rint(scaled * (radius / np.maximum(lengths, radius)))
        if self.label:
            scaled = (_labels(budget.study, table) - self.label.centre) / self.label.spread
            matrix[:, width] = np.rint(np.clip(np.nan_to_num(scaled), -_LABEL, _LABEL))
            matrix[:, width + 1] = CONSTANT
        return matrix


_LABEL = math.floor(LENGTH * math.sqrt(LABEL_SHARE))
CONSTANT = math.floor(LENGTH * math.sqrt(CONSTANT_SHARE))


def one_row_a_person(study: Study, table: Table, key: bytes) -> Table:
    """The rows to link, in the key's order. No feature or label decides which they are.

    A partner's rows of one person are merged, and of the lead's one is drawn at random.
    """
    if isinstance(table, BatchedTable):
        if len(table := table.unfiltered()) > table.sample_size:
            return private_people(study, table, key)
        table = unmerged(table)
    table = table if table.whole is None else table.whole
    rows = by_person(study, table.take(~table.held_out))
    order = permutation(key, len(rows))
    return rows.take(order[np.sort(np.unique(rows.people[order], return_index=True)[1])])


def own_sums(budget: NoiseBudget, table: Table) -> tuple[Floats, float]:
    """The sums that the scales come from, and how far replacing one row can move them.

    A number x in [-1, 1] adds x and x^2, or 1 if it is blank, and so moves them by 2 at most. A
    category moves them by sqrt 2. The lead's label counts as a number.
    """
    features = budget.features[table.name]
    numeric, bounds = _numeric(features), _bounds(features)
    sums = np.zeros(len(numeric) + numeric.sum())
    for batch in table.batches("features"):
        for _, encoded in _encoded(features, batch):
            values = encoded / bounds
            sums += np.append(values.sum(axis=0), (values[:, numeric] ** 2).sum(axis=0))
    squared = 2 * len(features.columns) + 2 * int(numeric.sum())
    if table.name == budget.study.lead:
        middle, half = _label_range(budget.study)
        y = (_labels(budget.study, table.in_memory()) - middle) / half
        sums = np.append(sums, [np.nansum(y), np.nansum(y**2), np.isnan(y).sum()])
        squared += 4
    return sums, math.sqrt(squared)


def _label_scale(study: Study, means: Floats, noises: Floats) -> LabelScale:
    """A number is clipped a few deviations from its mean. Yes and no are never clipped.

    One that varies much beside its distance from a bound has a long tail, and is clipped further
    out. A clip at t takes at most variance / 4t off the mean: here a twelfth of that distance. The
    noise may hide such a tail, and then the solver makes up for the clip.
    """
    of_mean, noise, _ = noises.tolist()
    labelled = float(np.clip(1 - means[2], 0.01, 1)) if means[2] > 3 * noise else 1.0
    mean = float(np.clip(means[0] / labelled, -1, 1))
    (middle, half), reach, hidden = _label_range(study), 1 + abs(mean), False
    if task_named(study.task) is REGRESSION:
        variance, doubt = means[1] / labelled - mean**2, 2 * noise / labelled
        least, most = (3 * (variance + by * doubt) / (1.000001 - abs(mean)) for by in (-2, 2))
        clip = max(_LABEL_DEVIATIONS * math.sqrt(max(variance, doubt)), least)
        reach, hidden = min(reach, clip), clip < min(reach, most / 2)
    told = half * of_mean / labelled if hidden else None
    return LabelScale(middle + half * mean, half * reach / _LABEL, labelled, told)


def _label_range(study: Study) -> tuple[float, float]:
    """The middle of the label's public bounds, and half their width."""
    column = study.column(study.label) if task_named(study.task) is REGRESSION else None
    low, high = (column and column.bounds) or (-1.0, 1.0)
    return (low + high) / 2, (high - low) / 2


def _labels(study: Study, table: PartyTable) -> Floats:
    """Within the public bounds, and NaN where blank."""
    assert table.labels is not None
    labels, (middle, half) = table.labels.astype(np.float64), _label_range(study)
    if task_named(study.task) is not REGRESSION:
        labels[labels == 0] = np.nan
    return np.clip(labels, middle - half, middle + half)


def _radius(budget: NoiseBudget, party: str) -> float:
    """Less what rounding each term to a whole number can add."""
    width = len(budget.features[party].terms)
    return max(LENGTH * math.sqrt(budget.feature_share(party)) - math.sqrt(width) / 2 - 0.01, 0.01)


def _encoded(features: Features, table: PartyTable) -> Iterator[tuple[slice, Integers]]:
    step = _CELLS_AT_ONCE // (1 + len(features.terms))
    for start in range(0, len(table), step):
        rows = slice(start, start + step)
        yield rows, features.encode(table.features.iloc[rows])


def _numeric(features: Features) -> Bools:
    return np.array([term.kind == "numeric" for term in features.terms], dtype=np.bool_)


def _bounds(features: Features) -> Floats:
    return np.array([term.bound for term in features.terms], dtype=np.float64)
