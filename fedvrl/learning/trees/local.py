"""Boosted trees on one table: the lead's own, which are both its rival and its start."""

from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvrl.arrays import Floats
from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.learning.targets import tamed
from fedvrl.learning.tasks import Labels
from fedvrl.learning.trees.cross_validation import CodedColumn, Examples, cross_validated
from fedvrl.learning.trees.cuts import ordered_terms, quantile_cuts
from fedvrl.learning.trees.forest import Forest
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

BINS = 240
LEVELS = 2000


class LocalTrees(BaseModel):
    """Scores are log-odds, or in the label's own units; or (rows, classes), for a softmax."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    features: Features
    forests: tuple[Forest, ...] = Field(min_length=1)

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
    def train(cls, table: PartyTable, study: Study) -> tuple[Self, Floats]:
        """The trees, and each row's score from those that did not see it."""
        cuts = partial(quantile_cuts, bins=BINS)
        features = Features.for_trees(table, study, cuts=cuts, levels=LEVELS)
        examples = Examples(
            codes=features.codes(table.features),
            columns=[CodedColumn(len(c.terms()), ordered_terms(c)) for c in features.codings],
            labels=fitted_labels(table, study),
            classes=len(table.classes or ()),
            weights=table.weights,
            people=table.people,
        )
        forests, out_of_fold = cross_validated(examples, study.seed)
        return cls(features=features, forests=forests), squeezed(out_of_fold)

    def score(self, frame: pd.DataFrame) -> Floats:
        codes = self.features.codes(frame)
        return squeezed(sum(forest.score(codes) for forest in self.forests) / len(self.forests))

    def contributions(self, frame: pd.DataFrame) -> Floats:
        """(rows, columns) or (rows, classes, columns): what each of ``features.columns`` adds."""
        codes = self.features.codes(frame)
        moved = sum(forest.contributions(codes) for forest in self.forests) / len(self.forests)
        return squeezed(moved)


def local_trees(study: Study, training: PartyTable, held_out: PartyTable) -> Floats:
    """The held-out rows' scores from gradient boosting on the lead's own columns."""
    if not training.features.notna().any(axis=None):
        raise PublicInputError(f"{study.lead} has no feature columns of its own for trees to use.")
    return LocalTrees.train(training, study)[0].score(held_out.features)


def fitted_labels(table: PartyTable, study: Study) -> Labels:
    """Places among the classes; or numbers, of which a few wild ones are clipped."""
    assert table.labels is not None
    if table.classes is None:
        return tamed(table.labels, study.privacy.min_group)
    return (table.labels > 0).astype(np.int64) if len(table.classes) == 2 else table.labels


def squeezed(scores: Floats | float) -> Floats:
    """Without the second axis, if there is one score a row."""
    scores = np.asarray(scores)
    return scores[:, 0] if scores.shape[1] == 1 else scores
