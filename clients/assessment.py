"""The lead's summary of how each model did on its held-out rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Bools, Floats, Integers
from fedvrl.errors import InputError
from fedvrl.evaluation.coarsening import coarsened
from fedvrl.evaluation.quality import LEAST_OF_A_CLASS, Quality, assess, can_be_scored
from fedvrl.evaluation.results import Evaluation
from fedvrl.learning.parts import ModelPart, Scorer
from fedvrl.learning.trees import local_trees
from fedvrl.messages.scoring import HeldOutFigures
from fedvrl.methods import method_named
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable


@dataclass(frozen=True)
class Joint:
    """The lead's part of each model, and the ``partners``' share of the scores: (rows, models)."""

    parts: Sequence[ModelPart]
    linked: Bools
    partners: Floats


def held_out_figures(
    study: Study,
    training: PartyTable,
    held_out: PartyTable,
    own: Collection[str],
    joint: Joint | None,
) -> HeldOutFigures:
    """Every method is measured on the linked rows, and as deployed on all of them.

    No figure is given for fewer than ``min_group`` rows. The lead has only the sum of its
    partners' parts, so it can value them only together.
    """
    labels, least = held_out.labels, study.privacy.min_group
    assert labels is not None
    methods = [part.method for part in joint.parts] if joint else []
    enough = f"{least} rows, with {LEAST_OF_A_CLASS} of each class"
    if not _is_enough(labels, least):
        why = f"Too few rows are held out: it takes {enough}. Hold out more under [study]."
        return HeldOutFigures(skipped=dict.fromkeys([*own, *methods], why))
    skipped = {}
    if joint and not _is_enough(labels[joint.linked], least):
        why = (
            f"Too few of the held-out rows were linked to score it on: it takes {enough}. "
            "Check the identifiers under [linkage], or hold out more."
        )
        skipped, joint = dict.fromkeys(methods, why), None
    scored = joint.linked if joint else np.ones(len(labels), dtype=np.bool_)
    local = Scorer.train(training, study).score(held_out.features)

    def quality(scores: Floats, parts: dict[str, Floats] | None = None) -> Quality:
        full = assess(labels, local, scored, scores[scored], deployed=scores, parts=parts)
        return coarsened(full, labels[scored], scores[scored], least)

    qualities = {}
    for name in own:
        try:
            flexible = method_named(name).flexible
            qualities[name] = quality(local_trees(study, training, held_out) if flexible else local)
        except InputError:
            skipped[name] = f"{study.lead} has no feature columns for trees to use."
    for part, partners in zip(joint.parts, joint.partners.T, strict=True) if joint else ():
        lead = part.joint.score(held_out.features)
        shares = {study.lead: lead[scored], " + ".join(study.names[1:]): partners[scored]}
        qualities[part.method] = quality(np.where(scored, lead + partners, local), shares)
    evaluation = Evaluation(
        rows=int(scored.sum()),
        positives=int((labels[scored] > 0).sum()),
        held_out=len(labels),
        joined_by="linkage" if joint else "nothing",
    )
    return HeldOutFigures(qualities=qualities, evaluation=evaluation, skipped=skipped)


def _is_enough(labels: Integers, least: int) -> bool:
    return len(labels) >= least and can_be_scored(labels)
