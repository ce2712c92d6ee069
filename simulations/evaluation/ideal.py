"""The models that the true join would give."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.features.terms import uneven
from fedvrl.learning.scorer import Scorer, fit_rows, sharpness
from fedvrl.learning.tasks import task_named
from fedvrl.learning.trees.local import local_trees
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from simulations.evaluation.holdout import HoldoutSplit, JoinedRows
from simulations.evaluation.truth import Join, true_join
from strategies.protocols.models import Trained


def ideal(study: Study, training: Mapping[str, PartyTable]) -> dict[str, Scorer]:
    """The same features and learner as ``linked``, on the true join and in the clear."""
    rows = _in_common(study, training)
    features = {name: Features.of(table, study) for name, table in training.items()}
    joined = np.hstack([features[n].encode(training[n].features)[rows[n]] for n in study.names])
    lead = training[study.lead]
    marked = np.concatenate([uneven(features[name].terms) for name in study.names])
    model = Trained.from_fits(
        fit_rows(joined, marked, lead, study, sharpness(lead, study), rows[study.lead]),
        {name: len(features[name].terms) for name in study.names},
    )
    scorers = {
        name: Scorer.from_weights(features[name], weights, model.intercept * (name == study.lead))
        for name, weights in model.weights.items()
    }
    return scorers | {study.lead: scorers[study.lead].never_negative(lead, model.outline)}


def ideal_trees(split: HoldoutSplit, joined: JoinedRows) -> Floats:
    """The ``joined`` rows' scores from the learner of ``local-trees``, given everyone's columns."""
    rows, lead = _in_common(split.study, split.training), split.study.lead
    common = split.training[lead].take(rows[lead])
    frames = {name: table.features.iloc[rows[name]] for name, table in split.training.items()}
    return local_trees(
        split.study,
        replace(common, features=_side_by_side(frames)),
        replace(split.held_out.take(joined.found), features=_side_by_side(joined.frames)),
    )


def _side_by_side(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    named = (frame.add_prefix(f"{party}.") for party, frame in frames.items())
    return pd.concat([frame.reset_index(drop=True) for frame in named], axis=1)


def _in_common(study: Study, training: Mapping[str, PartyTable]) -> Join:
    rows, labels = true_join(training), training[study.lead].labels
    assert labels is not None
    if not task_named(study.task).can_be_scored(labels[rows[study.lead]]):
        raise PublicInputError(
            f"The parties have {len(rows[study.lead])} training rows in common, too few of one "
            "class or value to learn from. The method rados needs nobody in common."
        )
    return rows
