"""The models that need no protocol: the lead alone, and the true join."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from fedvrl.tables.features import Features
from fedvrl.tables.party import PartyTable

from fedvrl.arrays import Floats
from fedvrl.errors import InputError
from fedvrl.evaluation.quality import can_be_scored
from fedvrl.learning.moments import Moments
from fedvrl.learning.parts import Scorer
from fedvrl.learning.ridge import fit
from fedvrl.study import Study
from simulations.truth import has_truth, true_join
from strategies.training import Trained

_MOST_TREE_LEVELS = 250


def ideal(study: Study, training: Mapping[str, PartyTable]) -> dict[str, Scorer]:
    """The same features and learner as ``linked``, on the true join and in the clear."""
    if not has_truth(training):
        raise InputError(
            'It needs to know who is who. Add truth = "COLUMN" under every party, if the files '
            "have a column whose equal values mean the same person."
        )
    rows, labels = true_join(training), training[study.lead].labels
    assert labels is not None
    if not can_be_scored(labels[rows[study.lead]]):
        raise InputError(
            f"The parties have {len(rows[study.lead])} training rows in common, too few of one "
            "class to learn from. The method rados needs nobody in common."
        )
    features = {name: Features.fit(table.features, study) for name, table in training.items()}
    joined = np.hstack([features[n].encode(training[n].features)[rows[n]] for n in study.names])
    model = Trained.from_fit(
        fit(Moments.of(joined, labels[rows[study.lead]]), study.ridge),
        {name: len(features[name].terms) for name in study.names},
    )
    return {
        name: Scorer.from_weights(features[name], weights, model.intercept * (name == study.lead))
        for name, weights in model.weights.items()
    }


def local_trees(study: Study, training: PartyTable, held_out: PartyTable) -> Floats:
    """Log-odds for the held-out rows from gradient boosting on the lead's own columns."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    assert training.labels is not None
    known = training.features.loc[:, training.features.notna().any()]
    if known.empty:
        raise InputError(f"{study.lead} has no feature columns of its own for trees to use.")
    levels = {
        name: column.value_counts().index[:_MOST_TREE_LEVELS]
        for name, column in known.items()
        if not pd.api.types.is_numeric_dtype(column)
    }

    def numbers(frame: pd.DataFrame) -> Floats:
        coded = frame[known.columns].copy()
        for name, common in levels.items():
            codes = pd.Index(common.astype(str)).get_indexer(pd.Index(frame[name].astype(str)))
            coded[name] = np.where(codes < 0, np.nan, codes)
        return coded.to_numpy(dtype=np.float64)

    rarer = min((training.labels > 0).sum(), (training.labels < 0).sum())
    trees = HistGradientBoostingClassifier(
        categorical_features=[name in levels for name in known.columns],
        early_stopping=bool(rarer >= 100),  # it sets a tenth of the rows aside to decide
        random_state=study.seed % 2**32,
    ).fit(numbers(known), training.labels)
    return np.asarray(trees.decision_function(numbers(held_out.features)))
