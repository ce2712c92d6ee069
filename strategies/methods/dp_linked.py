"""``dp-linked``: linked training in which no role holds a moment without the parties' noise."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.errors import MalformedMessage
from fedvrl.join.copies import one_link_a_person
from fedvrl.join.dp.budget import NoiseBudget
from fedvrl.join.dp.rows import LabelScale
from fedvrl.join.dp.solving import linked_warnings, require_known_total, solve_noisy
from fedvrl.linkage.counts import rounded_down
from fedvrl.messages.join import ClippedRows, ClipRows, JoinShape, ShowNoise
from fedvrl.messages.opening import NameColumns
from fedvrl.methods import DP_LINKED, BackEnd
from fedvrl.privacy.guarantee import PERSON, guarantee
from strategies.hidden_table import hidden_join
from strategies.methods.linked import link_and_prepare
from strategies.protocols.join import expect_shape
from strategies.protocols.models import Trained
from strategies.protocols.opening import warn_of_left_out
from strategies.rounds import Protocol, Run, ask, ask_all
from strategies.training import TrainingStrategy


class PrivateLinkedStrategy(TrainingStrategy):
    """The first round is free, so a study that cannot run spends nobody's budget."""

    methods = (DP_LINKED,)

    def train(self, run: Run) -> Protocol[Trained]:
        columns = yield from ask_all(run, NameColumns())
        budget = NoiseBudget.of(run.study, columns)
        warn_of_left_out(run, columns, budget.features)

        links, clipped = yield from link_and_prepare(run, clip_rows(run, columns), "dp-rados")
        # A row in two links would count twice against the sensitivity, so it keeps the first.
        kept = one_link_a_person(links.rows.values())
        rows, count = {name: linked[kept] for name, linked in links.rows.items()}, len(kept)
        told = rounded_down(count, 1)
        run.warn(*linked_warnings(budget, told))

        label = LabelScale(**dict(clipped[run.lead].label or ()))
        require_known_total(run.study, label)
        gram = yield from noisy_gram(run, budget, run.facts["rows"], rows)
        fit = solve_noisy(budget, gram, count, label)
        _state_guarantees(run, budget, clipped, len(gram), told)
        widths = {name: len(features.terms) for name, features in budget.features.items()}
        return replace(Trained.from_fit(fit, widths), linkage=links.settings)


def _state_guarantees(
    run: Run, budget: NoiseBudget, clipped: dict[str, ClippedRows], width: int, links: int
) -> None:
    """One party's seeded noise may be another's protection, so it voids every guarantee."""
    run.facts["privacy"] = {
        party: guarantee(
            run.study,
            party,
            PERSON,
            noise=float(np.sqrt(2) * budget.deviation / budget.sensitivity(run.names)),
            released=width * (width + 1) // 2,
            noisy_rows=links,
            seeded=any(other.seeded for other in clipped.values()),
            alone=reply.alone,
        )
        for party, reply in clipped.items()
    }


def clip_rows(run: Run, columns: Mapping[str, tuple[str, ...]]) -> Protocol[dict[str, ClippedRows]]:
    """One round, after which each party keeps its matrix for the join."""
    clipped = yield from ask_all(run, ClipRows(columns=dict(columns)))
    if clipped[run.lead].label is None:
        raise MalformedMessage(f"{run.lead} did not say how it scaled the label.")
    run.facts["rows"] = {name: reply.rows for name, reply in clipped.items()}
    return clipped


def noisy_gram(
    run: Run, budget: NoiseBudget, sizes: Mapping[str, int], links: Mapping[str, Int64s]
) -> Protocol[Int64s]:
    """Z'Z plus two shares of noise, which a protecting engine's parties add inside it."""
    shapes = {name: JoinShape(rows=rows, terms=budget.terms(name)) for name, rows in sizes.items()}
    table = yield from hidden_join(run, shapes, links, merge_small=False)
    gram = yield from table.gram()
    if run.plan.back_end is BackEnd.PLAIN:
        for name, shown in (yield from ask(dict.fromkeys(run.names[:2], ShowNoise()))).items():
            expect_shape(name, shown.shape, gram.shape)
            gram = gram + shown
    return gram
