"""The models that the true join would give."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats
from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.features.terms import uneven
from fedvrl.join.clear import linked_rows
from fedvrl.learning.presence import OpenFit, PatternSums, by_pattern
from fedvrl.learning.scorer import Scorer, fit_rows, moments_of, sharpness
from fedvrl.learning.tasks import Targets, task_named, whole_weights
from fedvrl.learning.trees.local import local_trees
from fedvrl.linkage.excerpts import Join
from fedvrl.linkage.patterns import distinct_patterns, presence
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from simulations.evaluation.holdout import HoldoutSplit, JoinedRows
from simulations.evaluation.truth import true_join
from strategies.protocols.models import Trained


def ideal(study: Study, training: Mapping[str, PartyTable]) -> dict[str, Scorer]:
    """The same features and learner as ``linked``, on the true join and in the clear."""
    rows = _in_common(study, training)
    features = {name: Features.of(table, study) for name, table in training.items()}
    blocks = [linked_rows(features[n].encode(training[n].features), rows[n]) for n in study.names]
    lead, widths = training[study.lead], {name: len(features[name].terms) for name in study.names}
    marked = np.concatenate([uneven(features[name].terms) for name in study.names])
    factor, ours = sharpness(lead, study), rows[study.lead]
    if len(study.names) == 2:
        fits = fit_rows(np.hstack(blocks), marked, lead, study, factor, ours)
        model = Trained.from_fits(fits, widths)
    else:
        moments = moments_of(np.hstack([*blocks, presence(rows)]), lead, study, ours)
        fit = OpenFit.of(moments, list(widths.values()), marked, study, factor)
        axes = dict(zip(study.names, fit.raw_axes(), strict=True))
        scores = blocks[0] @ axes[study.lead][:-1] + axes[study.lead][-1]
        sums = _pattern_sums(scores, lead, study, rows)
        model = Trained.from_mixture(by_pattern(fit.first, fit.axes, sums), axes)
    scorers = {
        name: Scorer.from_weights(features[name], weights, model.intercept_of(name))
        for name, weights in model.weights.items()
    }
    own = scorers[study.lead].never_negative(lead, model.outline)
    if model.substitutes is not None:
        lines = model.substitutes.reshape(len(rows) - 1, -1, *np.shape(model.intercept))
        own = own.with_substitutes(
            [Scorer.from_weights(own.features, x[:-1], x[-1]) for x in lines]
        )
    return scorers | {study.lead: own}


def _pattern_sums(scores: Floats, lead: PartyTable, study: Study, rows: Join) -> PatternSums:
    targets, ours = Targets.of(lead, study), rows[study.lead]
    labels = targets.matrix[ours].astype(np.float64)
    if units := targets.units:
        labels = units.centre + units.unit * labels
    factors = np.column_stack([scores, labels, np.ones(len(ours))])
    if lead.weights is not None:
        factors *= whole_weights(lead.weights, study.privacy.min_group)[ours, None] ** 0.5
    patterns, numbers = distinct_patterns(presence(rows))
    each = (factors[numbers == number] for number in range(len(patterns)))
    return PatternSums(patterns, np.array([own.T @ own for own in each]))


def ideal_trees(split: HoldoutSplit, joined: JoinedRows) -> Floats:
    """The ``joined`` rows' scores from the learner of ``local-trees``, given everyone's columns."""
    rows, lead = _in_common(split.study, split.training), split.study.lead
    common = split.training[lead].take(rows[lead])
    frames = {name: table.features.iloc[rows[name]] for name, table in split.training.items()}
    present = dict(zip(split.study.names[1:], presence(rows).T, strict=True))
    return local_trees(
        split.study,
        replace(common, features=_side_by_side(frames, present)),
        replace(
            split.held_out.take(joined.found), features=_side_by_side(joined.frames, joined.present)
        ),
    )


def _side_by_side(frames: Mapping[str, pd.DataFrame], present: Mapping[str, Bools]) -> pd.DataFrame:
    """An absent partner's cells are missing, and a column of its own says that it is absent."""
    named = {name: frame.reset_index(drop=True) for name, frame in frames.items()}
    for name, rows in present.items() if len(present) > 1 else ():
        named[name] = named[name][rows].reindex(named[name].index).assign(**{"": 1.0 * rows})
    return pd.concat([frame.add_prefix(f"{name}.") for name, frame in named.items()], axis=1)


def _in_common(study: Study, training: Mapping[str, PartyTable]) -> Join:
    rows, labels = true_join(training, any_partner=True), training[study.lead].labels
    assert labels is not None
    if not task_named(study.task).can_be_scored(labels[rows[study.lead]]):
        raise PublicInputError(
            f"The parties have {len(rows[study.lead])} training rows in common, too few of one "
            "class or value to learn from. The method rados needs nobody in common."
        )
    for name, known in zip(study.names[1:], presence(rows).T, strict=True):
        if not known.any():
            raise PublicInputError(
                f"{name} has no training row in common with {study.lead}. Leave it out."
            )
    return rows
