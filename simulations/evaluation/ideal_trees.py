"""The trees that the true join would give."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.errors import PublicInputError
from fedvrl.learning.trees import local_trees
from simulations.evaluation.holdout import HoldoutSplit, JoinedRows
from simulations.evaluation.truth import has_truth, true_join


def ideal_trees(split: HoldoutSplit, joined: JoinedRows) -> Floats:
    """The ``joined`` rows' scores from the learner of ``local-trees``, given everyone's columns."""
    if not has_truth(split.training):
        raise PublicInputError(
            'It needs to know who is who. Add truth = "COLUMN" under every party, if the files '
            "have a column whose equal values mean the same person."
        )
    rows, lead = true_join(split.training), split.study.lead
    common = split.training[lead].take(rows[lead])
    if common.labels is None or not split.task.can_be_scored(common.labels):
        raise PublicInputError(
            f"The parties have {len(common)} training rows in common, too few of one "
            "class to learn from. The method rados needs nobody in common."
        )
    frames = {name: table.features.iloc[rows[name]] for name, table in split.training.items()}
    return local_trees(
        split.study,
        replace(common, features=_side_by_side(frames)),
        replace(split.held_out.take(joined.found), features=_side_by_side(joined.frames)),
    )


def _side_by_side(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    named = (frame.add_prefix(f"{party}.") for party, frame in frames.items())
    return pd.concat([frame.reset_index(drop=True) for frame in named], axis=1)
