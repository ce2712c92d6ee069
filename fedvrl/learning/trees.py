"""What the lead could do with no partner: gradient boosting on its own columns."""

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.errors import PublicInputError
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_MOST_TREE_LEVELS = 250


def local_trees(study: Study, training: PartyTable, held_out: PartyTable) -> Floats:
    """Log-odds for the held-out rows from gradient boosting on the lead's own columns."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    assert training.labels is not None
    known = training.features.loc[:, training.features.notna().any()]
    if known.empty:
        raise PublicInputError(f"{study.lead} has no feature columns of its own for trees to use.")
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
