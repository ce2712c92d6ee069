"""The lead's summary of how each model did on its held-out rows."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fedvrl.evaluation.assessor import Assessor, OwnModels, own_models
from fedvrl.evaluation.columns import ColumnSet
from fedvrl.evaluation.leaks import Leak, find_leaks, presence_leaks
from fedvrl.evaluation.on_shares.figures import OpenedFigures
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.tasks import LEAST_OF_A_CLASS, REGRESSION, task_named
from fedvrl.messages.evaluation import HeldOutFigures, Suspicion
from fedvrl.methods import BASELINE
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable


def own_figures(
    study: Study,
    training: PartyTable,
    held_out: PartyTable,
    own: Collection[str],
    unmeasured: Collection[str] = (),
) -> HeldOutFigures:
    """The lead's ``own`` models alone. Too few rows were linked for the ``unmeasured`` joint ones.

    No figure is given for fewer than ``min_group`` people. Those whom ``holdout_from`` left a row
    in training are left out.
    """
    unseen = ~np.isin(held_out.people, training.people)
    held_out, least = held_out.take(unseen), study.privacy.min_group
    sample = LabelledRows.of(task := task_named(study.task), held_out)
    if not is_enough(sample, least):
        varied = "labels that differ" if task is REGRESSION else f"{LEAST_OF_A_CLASS} of each class"
        new = "" if unseen.all() else " of people who have no training row"
        why = (
            f"Too few rows are held out{new}: it takes {least} people, with {varied}. Hold out "
            "more under [study]."
        )
        return HeldOutFigures(skipped=dict.fromkeys([*own, *unmeasured], why))
    why = (
        "Too few of the held-out rows were linked to score it on. Check the identifiers under "
        "[linkage], or hold out more."
    )
    alone = own_models(study, training, held_out)
    assessor = Assessor(sample, alone, np.ones(len(sample), dtype=np.bool_), None, least)
    return HeldOutFigures(
        qualities={n: assessor.alone(n) for n in (*own, BASELINE.name) if n in alone.scores},
        evaluation=assessor.evaluation("nothing"),
        skipped=dict.fromkeys(unmeasured, why) | _untrained(study, own, alone),
        leaks=own_leaks(study, training),
    )


def own_leaks(study: Study, training: PartyTable) -> tuple[Leak, ...]:
    return tuple(find_leaks(study, training.name, training.features, training.labels))


def noisy_figures(
    study: Study,
    opened: OpenedFigures,
    own: Collection[str],
    joint: Sequence[str],
    columns: Mapping[str, Sequence[ColumnSet]] = {},
) -> HeldOutFigures:
    """Every model's figures, from an evaluation on shares."""
    alone = opened.view.own
    qualities = {name: opened.alone(name) for name in (*own, BASELINE.name) if name in alone.scores}
    qualities |= {
        name: opened.joint(number, study.names, columns) for number, name in enumerate(joint)
    }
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
