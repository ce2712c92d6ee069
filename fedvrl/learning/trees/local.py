"""Boosted trees on one table: the lead's rival and its start, or a party's own part."""

from collections.abc import Callable
from functools import partial
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.learning.amounts import is_amount, suits_a_log_link
from fedvrl.learning.tasks import Labels, capped_labels
from fedvrl.learning.trees.cross_validation import (
    CodedColumn,
    Examples,
    cross_validated,
    roughly_fitted,
)
from fedvrl.learning.trees.design import ordered_terms, quantile_cuts
from fedvrl.learning.trees.forest import Forest
from fedvrl.machine import require_memory
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

NO_FOLD = -1

_BYTES_A_CELL = 110  # in the table and its folds
_BINS, _LEVELS = 240, 2000  # the most for one column

Dealer = Callable[[Integers], Int64s]
"""From the rows' codes to their folds."""

Link = Literal["identity", "floor", "log"]


class LocalTrees(Record):
    """Scores are log-odds, or in the label's own units; or (rows, classes), for a softmax.

    The forests of an amount that is often near zero give its logarithm. That of any other amount
    only has a floor at zero.
    """

    features: Features
    forests: tuple[Forest, ...] = Field(min_length=1)
    link: Link = "identity"

    @model_validator(mode="after")
    def _forests_fit(self) -> Self:
        codes = dict(enumerate(len(coding.terms()) for coding in self.features.codings))
        inputs = (each for forest in self.forests for each in forest.inputs)
        if any(codes.get(each.column) != len(each.values) for each in inputs):
            raise ValueError("needs forests on its own columns")
        if len({len(forest.base) for forest in self.forests}) != 1:
            raise ValueError("needs forests with the same scores")
        return self

    @classmethod
    def train(
        cls, table: PartyTable, study: Study, link: Link | None = None, folds: Dealer | None = None
    ) -> tuple[Self, Floats]:
        """The trees, and each row's score from those that did not see it."""
        size = _BYTES_A_CELL * table.features.size
        require_memory(size, f"Fitting {table.name}'s own trees", "export fewer rows or columns")
        link, cuts = link or link_for(table, study), partial(quantile_cuts, bins=_BINS)
        features = Features.for_trees(table, study, cuts=cuts, levels=_LEVELS)
        examples = _examples(table, study, features, link)
        forests, unseen = cross_validated(
            examples, study.seed, folds(examples.codes) if folds else None
        )
        trees = cls(features=features, forests=forests, link=link)._adding_up(table, study)
        if link == "log":
            unseen += _log_offset(unseen, table, study)
        return trees, trees._predicted(unseen)

    def rough(self, table: PartyTable, study: Study) -> Self:
        """A few small trees on the study's shared columns alone, from one fold, which is quick."""
        features = Features(
            codings=tuple(c for c in self.features.codings if c.column in table.shared)
        )
        forests = roughly_fitted(_examples(table, study, features, self.link), study.seed)
        trees = type(self)(features=features, forests=forests, link=self.link)
        return trees._adding_up(table, study)

    def _adding_up(self, table: PartyTable, study: Study) -> Self:
        if self.link != "log":
            return self
        offset = _log_offset(self.sums(table.features), table, study)
        forests = tuple(f.model_copy(update={"base": (f.base[0] + offset,)}) for f in self.forests)
        return self.model_copy(update={"forests": forests})

    def sums(self, frame: pd.DataFrame, folds: Dealer | None = None) -> Floats:
        """(rows, scores) before the link. A row with a fold has only the forest that lacks it."""
        return self._mean(Forest.score, frame, folds)

    def _mean(
        self, of: Callable[[Forest, Integers], Floats], frame: pd.DataFrame, folds: Dealer | None
    ) -> Floats:
        codes, count = self.features.codes(frame), len(self.forests)
        own = folds(codes) if folds else np.full(len(codes), NO_FOLD)
        total = np.zeros((len(codes), *of(self.forests[0], codes[:0]).shape[1:]))
        for place, forest in enumerate(self.forests):
            rows = (own == NO_FOLD) | (own % count == place)
            total[rows] += of(forest, codes[rows])
        return (total.T / np.where(own == NO_FOLD, count, 1)).T

    def score(self, frame: pd.DataFrame) -> Floats:
        return self._predicted(self.sums(frame))

    def _predicted(self, sums: Floats) -> Floats:
        if self.link == "identity":
            return squeezed(sums)
        return squeezed(np.exp(sums) if self.link == "log" else sums.clip(0))

    def moves(self, frame: pd.DataFrame, folds: Dealer | None = None) -> Floats:
        """(rows, scores, columns): what each of ``features.columns`` adds to the ``sums``."""
        return self._mean(Forest.contributions, frame, folds)

    def contributions(self, frame: pd.DataFrame) -> Floats:
        """The ``moves``, in the units of a score."""
        moved = self.moves(frame)
        if self.link == "log":  # to the label's units, at the logarithmic mean of the two ends
            from scipy.special import exprel

            moved = (
                moved * (self.score(frame) * exprel(-np.sum(moved, axis=2)[:, 0]))[:, None, None]
            )
        return np.asarray(moved)


def link_for(table: PartyTable, study: Study) -> Link:
    if not is_amount(table):
        return "identity"
    return "log" if suits_a_log_link(fitted_labels(table, study)) else "floor"


def _examples(table: PartyTable, study: Study, features: Features, link: Link) -> Examples:
    labels, classes = fitted_labels(table, study), len(table.classes or ())
    if link == "log":  # in units that give it a count's variance, so the ridge weighs alike
        labels = np.maximum(labels * labels.mean() / labels.var(), 1e-9)
    return Examples(
        codes=features.codes(table.features),
        columns=[CodedColumn(len(c.terms()), ordered_terms(c)) for c in features.codings],
        labels=labels,
        classes=classes,
        weights=table.weights,
        people=table.people,
        loss="log_loss" if classes else "poisson" if link == "log" else "squared_error",
    )


def _log_offset(sums: Floats, table: PartyTable, study: Study) -> float:
    """What to add to logarithms, so that the amounts add up to the labels' total."""
    mean = partial(np.average, weights=table.weights)
    return float(np.log(mean(fitted_labels(table, study)) / mean(np.exp(sums[:, 0]))))


def local_trees(study: Study, training: PartyTable, held_out: PartyTable) -> Floats:
    """The held-out rows' scores from gradient boosting on the lead's own columns."""
    if not training.features.notna().any(axis=None):
        raise PublicInputError(f"{study.lead} has no feature columns of its own for trees to use.")
    return LocalTrees.train(training, study)[0].score(held_out.features)


def fitted_labels(table: PartyTable, study: Study) -> Labels:
    """Places among the classes; or numbers, with a few wild ones capped."""
    assert table.labels is not None
    if table.classes is None:
        return capped_labels(table, study)
    return (table.labels > 0).astype(np.int64) if len(table.classes) == 2 else table.labels


def squeezed(scores: Floats | float) -> Floats:
    """Without the second axis, if there is one score a row."""
    scores = np.asarray(scores)
    return scores[:, 0] if scores.shape[1] == 1 else scores
