"""The model that the true join would give."""

from collections.abc import Mapping

import numpy as np

from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.learning.linear import fit_rows, scaled, sharpness
from fedvrl.learning.parts import Scorer
from fedvrl.learning.tasks import task_named
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from simulations.evaluation.truth import has_truth, true_join
from strategies.protocols.model import Trained


def ideal(study: Study, training: Mapping[str, PartyTable]) -> dict[str, Scorer]:
    """The same features and learner as ``linked``, on the true join and in the clear."""
    if not has_truth(training):
        raise PublicInputError(
            'It needs to know who is who. Add truth = "COLUMN" under every party, if the files '
            "have a column whose equal values mean the same person."
        )
    rows, labels = true_join(training), training[study.lead].labels
    assert labels is not None
    if not task_named(study.task).can_be_scored(labels[rows[study.lead]]):
        raise PublicInputError(
            f"The parties have {len(rows[study.lead])} training rows in common, too few of one "
            "class or value to learn from. The method rados needs nobody in common."
        )
    features = {name: Features.of(table, study) for name, table in training.items()}
    joined = np.hstack([features[n].encode(training[n].features)[rows[n]] for n in study.names])
    lead = training[study.lead]
    model = Trained.from_fits(
        scaled(fit_rows(joined, lead, study, rows[study.lead]), sharpness(lead, study)),
        {name: len(features[name].terms) for name in study.names},
    )
    return {
        name: Scorer.from_weights(features[name], weights, model.intercept * (name == study.lead))
        for name, weights in model.weights.items()
    }
