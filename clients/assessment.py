"""The lead's summary of how each model did on its held-out rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.evaluation.assessor import Assessor, OwnModels, own_models
from fedvrl.evaluation.leaks import Leak, find_leaks, presence_leaks, rules_met
from fedvrl.evaluation.on_shares.figures import OpenedFigures
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.tasks import LEAST_OF_A_CLASS, REGRESSION, task_named
from fedvrl.messages.scoring import HeldOutFigures, Suspicion
from fedvrl.methods import BASELINE
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable


@dataclass(frozen=True)
class Joint:
    """Each method's ``deployed`` scores of all the held-out rows, as scoring gives them.

    ``partners`` has how much of each of those the partners added.
    """

    linked: Bools
    deployed: Mapping[str, Floats]
    partners: Mapping[str, Floats]

    def take(self, rows: Bools | Int64s) -> Self:
        deployed, partners = (
            {name: scores[rows] for name, scores in by_method.items()}
            for by_method in (self.deployed, self.partners)
        )
        return type(self)(self.linked[rows], deployed, partners)


def held_out_figures(
    study: Study,
    training: PartyTable,
    held_out: PartyTable,
    own: Collection[str],
    joint: Joint | None,
    unmeasured: Collection[str] = (),
) -> HeldOutFigures:
    """Every method is measured on the linked rows, and as deployed on all of them.

    No figure is given for fewer than ``min_group`` people. So if fewer are unlinked they are left
    out: the deployed figures less the linked ones would describe them. So are those whom
    ``holdout_from`` left a row in training. The lead has only the sum of its partners' parts, so
    it can value them only together. Too few rows were linked for the ``unmeasured`` joint models.
    """
    leaks = own_leaks(study, training)
    unseen = ~np.isin(held_out.people, training.people)
    held_out, joint = held_out.take(unseen), joint.take(unseen) if joint else None
    task, least = task_named(study.task), study.privacy.min_group
    sample, methods = LabelledRows.of(task, held_out), list(joint.deployed) if joint else unmeasured
    varied = "labels that differ" if task is REGRESSION else f"{LEAST_OF_A_CLASS} of each class"
    enough = f"{least} people, with {varied}"
    if not is_enough(sample, least):
        new = "" if unseen.all() else " of people who have no training row"
        why = f"Too few rows are held out{new}: it takes {enough}. Hold out more under [study]."
        return HeldOutFigures(skipped=dict.fromkeys([*own, *methods], why))
    skipped = {}
    if joint:
        leaks += presence_leaks(study, " + ".join(study.names[1:]), joint.linked, sample.labels)
    if unmeasured or (joint and not is_enough(sample.take(joint.linked), least)):
        why = (
            "Too few of the held-out rows were linked to score it on. Check the identifiers "
            "under [linkage], or hold out more."
        )
        skipped, joint = dict.fromkeys(methods, why), None
    if joint and sample.take(~joint.linked).head_count < least:
        held_out, sample = held_out.take(joint.linked), sample.take(joint.linked)
        joint = joint.take(joint.linked)

    alone = own_models(study, training, held_out)
    scored = joint.linked if joint else np.ones(len(sample), dtype=np.bool_)
    assessor = Assessor(sample, alone, scored, joint.linked if joint else None, least)
    qualities = {n: assessor.alone(n) for n in (*own, BASELINE.name) if n in alone.scores}
    skipped |= _untrained(study, own, alone)
    if joint:
        for name, deployed in joint.deployed.items():
            added = joint.partners[name][scored]
            shares = {study.lead: deployed[scored] - added, " + ".join(study.names[1:]): added}
            qualities[name] = assessor.joint(deployed[scored], deployed, shares)
    evaluation = assessor.evaluation("linkage" if joint else "nothing")
    suspicions = {}
    if joint:
        labels = sample.labels[scored]
        met = (rules_met(each[scored], labels, study.task) for each in joint.partners.values())
        suspicion = Suspicion(kinds=tuple(sorted({kind for kinds in met for kind in kinds})))
        suspicions = dict.fromkeys(study.names[1:], suspicion)
    return HeldOutFigures(
        qualities=qualities,
        evaluation=evaluation,
        skipped=skipped,
        leaks=leaks,
        suspicions=suspicions,
    )


def own_leaks(study: Study, training: PartyTable) -> tuple[Leak, ...]:
    return tuple(find_leaks(study, training.name, training.features, training.labels))


def noisy_figures(
    study: Study, opened: OpenedFigures, own: Collection[str], joint: Sequence[str]
) -> HeldOutFigures:
    """The same figures, from an evaluation on shares."""
    alone = opened.view.own
    qualities = {name: opened.alone(name) for name in (*own, BASELINE.name) if name in alone.scores}
    qualities |= {name: opened.joint(number, study.names) for number, name in enumerate(joint)}
    skipped = _untrained(study, own, alone)
    suspects, linked = opened.suspects(study.names), np.clip(opened.linked, 0, 1)
    return HeldOutFigures(
        qualities=qualities,
        evaluation=opened.evaluation(),
        skipped=skipped,
        leaks=presence_leaks(study, " + ".join(study.names[1:]), linked, opened.rows.labels),
        suspicions={name: Suspicion(probes=suspects.get(name, ())) for name in study.names[1:]},
    )


def _untrained(study: Study, own: Collection[str], alone: OwnModels) -> dict[str, str]:
    why = f"{study.lead} has no feature columns for trees to use."
    return {name: why for name in own if name not in alone.scores}


def is_enough(sample: LabelledRows, least: int) -> bool:
    return sample.head_count >= least and sample.task.can_be_scored(sample.labels)
