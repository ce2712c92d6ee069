"""``dp-linked``: linked training on moments that are differentially private."""

from dataclasses import replace

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.join.dp.plan import NoisePlan, require_private_study
from fedvrl.join.dp.rows import LabelScale
from fedvrl.join.dp.solving import solve_noisy
from fedvrl.linkage.steps import check_study
from fedvrl.messages.dp_linked import ClippedRows
from fedvrl.methods import DP_LINKED
from fedvrl.privacy.guarantee import PERSON, guarantee
from fedvrl.privacy.sizing import linked_warnings
from strategies.methods.linked import link_and_prepare
from strategies.protocols.dp_linked import clip_rows, noisy_gram
from strategies.protocols.dp_rados import name_columns, warn_of_left_out
from strategies.protocols.model import Trained
from strategies.rounds import Protocol, Run
from strategies.training import TrainingStrategy


class PrivateLinkedStrategy(TrainingStrategy):
    """The first round is free, so a study that cannot run spends nobody's budget."""

    methods = (DP_LINKED,)

    def train(self, run: Run) -> Protocol[Trained]:
        require_private_study(run.study)
        check_study(run.study)
        columns = yield from name_columns(run)
        plan = NoisePlan.of(run.study, columns)
        warn_of_left_out(run, columns, plan.features)

        links, clipped = yield from link_and_prepare(run, clip_rows(run, columns), "dp-rados")
        rows = _one_to_one(links.rows)
        count = len(rows[run.lead])
        for warning in linked_warnings(plan, count):
            run.warn(warning)

        gram = yield from noisy_gram(run, plan, run.facts["rows"], rows)
        label = clipped[run.lead].label
        assert label is not None
        scale = LabelScale(**dict(label))
        if scale.cuts_a_tail(run.study):
            run.warn(
                f'"{run.study.label}" seems to have a long tail, which dp-linked clips at any '
                "epsilon. Rank by its predictions, but do not add them up: their mean is off."
            )
        fit = solve_noisy(plan, gram, count, scale)
        _state_guarantees(run, plan, clipped, len(gram), count)
        widths = {name: len(features.terms) for name, features in plan.features.items()}
        return replace(Trained.from_fit(fit, widths), linkage=links.settings)


def _one_to_one(links: dict[str, Int64s]) -> dict[str, Int64s]:
    """A row in two links would count twice against the sensitivity, so it keeps the first."""
    for name in links:
        first = np.sort(np.unique(links[name], return_index=True)[1])
        links = {party: rows[first] for party, rows in links.items()}
    return links


def _state_guarantees(
    run: Run, plan: NoisePlan, clipped: dict[str, ClippedRows], width: int, links: int
) -> None:
    """One party's seeded noise may be another's protection, so it voids every guarantee."""
    run.facts["privacy"] = {
        party: guarantee(
            run.study,
            party,
            PERSON,
            noise=float(np.sqrt(2) * plan.deviation / plan.sensitivity(run.names)),
            released=width * (width + 1) // 2,
            noisy_rows=links,
            seeded=any(other.seeded for other in clipped.values()),
            alone=reply.alone,
        )
        for party, reply in clipped.items()
    }
