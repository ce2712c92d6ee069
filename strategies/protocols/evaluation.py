"""The coordinator's side of an evaluation on shares.

A third organisation learns the links, and then the figures. A lead that coordinates learns how many
of its held-out people are linked, and not who.
"""

from collections.abc import Mapping

import numpy as np

from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import MalformedMessage
from fedvrl.evaluation.columns import ColumnSet
from fedvrl.evaluation.leaks import Leak
from fedvrl.evaluation.on_shares.between_two import anonymous_pairs, evaluation_schedule
from fedvrl.evaluation.on_shares.circuit import EVALUATING, WORD_BYTES, evaluation_program
from fedvrl.evaluation.on_shares.design import COLUMN, EvaluationDesign, ModelOutline, ModelShape
from fedvrl.linkage.links import Links
from fedvrl.linkage.patterns import ABSENT
from fedvrl.linkage.tokens import numbered
from fedvrl.messages.evaluation import (
    BlindHeldOut,
    CompareHistories,
    ListColumns,
    OwnSizes,
    PlanEvaluation,
    PrepareColumns,
    PreparedColumns,
    SealHistory,
    ShuffleHeldOut,
    UnblindHeldOut,
)
from fedvrl.messages.join import JoinShape
from fedvrl.messages.oblivious import KeepPairs
from fedvrl.messages.scoring import ScoringOffer
from fedvrl.methods import BackEnd
from fedvrl.two_party.counts import LinkCounts
from strategies.hidden_table import HiddenTable
from strategies.protocols.circuit import run_circuit
from strategies.protocols.join.shares import SharesJoin
from strategies.protocols.linkage import agree_on_keys, link, match_words, share_calendars
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together

_MEASURING = "Measuring the models"


def valued_columns(run: Run) -> Protocol[dict[str, tuple[ColumnSet, ...]]]:
    """A partner that keeps them to itself is still valued as a whole."""
    listed = yield from ask(dict.fromkeys(run.names[1:], ListColumns()))
    for name in (name for name, own in listed.items() if not own.allowed):
        run.warn(
            f"The columns of {name} were not valued. To allow that, it writes reveal_value = true "
            "at the top of its consent."
        )
    return {name: own.sets for name, own in listed.items()}


def measure_on_shares(
    run: Run, offer: ScoringOffer, sizes: OwnSizes, columns: bool
) -> Protocol[None]:
    """The lead ends with the noisy figures. A partner's ledger is charged before its encodings.

    The links' warnings and counts stay here: they would reach the lead with the results.
    """
    prepare = PrepareColumns(ticket=offer.ticket, value_columns=columns)
    if run.plan.back_end is BackEnd.TWO_PARTIES:
        return (yield from _between_two(run, offer, sizes, prepare))
    run.any_partner = True  # a model that needs them all finds that out on shares
    prepared, links = yield from together(
        ask_all(run, prepare),
        link(run, settings=offer.linkage, new_rows=True, format=offer.link_format),
    )
    design = _design(run, prepared, sizes)
    shapes = {
        name: JoinShape(
            rows=prepared[name].rows,
            terms=(COLUMN,) * count,
            word_bytes=WORD_BYTES,
            bits=prepared[name].bits,
        )
        for name, count in zip(run.names, design.terms, strict=True)
    }
    unused = set.intersection(*(set(model.left_out) for model in design.models))
    join = _LeftJoin(run, shapes, links.without([run.names[place] for place in unused]))
    table = HiddenTable(join, (yield from join.plan(merge_small=False)))
    inputs = {TABLE: (yield from table.part(ask_all(run, PlanEvaluation(design=design))))}
    program = evaluation_program(design, run.lead)
    yield from run_circuit(run, EVALUATING, program, inputs, doing=_MEASURING)


def find_later_rows(run: Run) -> Protocol[tuple[Leak, ...]]:
    """At most two rounds, once the partners have opened their rows to the evaluation."""
    sealed = yield from ask(dict.fromkeys(run.names[1:], SealHistory()))
    if not (sealed := {name: history for name, history in sealed.items() if history}):
        return ()
    return (yield from ask_one(run.lead, CompareHistories(sealed=sealed)))


def _between_two(
    run: Run, offer: ScoringOffer, sizes: OwnSizes, prepare: PrepareColumns
) -> Protocol[None]:
    """The held-out people are matched by the model's settings, as new rows are, but shuffled."""
    lead, partner = run.names
    prepared = yield from ask_all(run, prepare)
    settings = offer.linkage or (
        yield from agree_on_keys(run, new_rows=True, format=offer.link_format)
    )
    yield from share_calendars(run)
    asked = yield from ask_one(lead, BlindHeldOut(settings=settings))
    theirs = yield from ask_one(partner, ShuffleHeldOut(settings=settings, asked=asked))
    count = len(theirs.words)
    ours = yield from ask_one(lead, UnblindHeldOut(points=theirs.points, partner_people=count))
    files = {lead: (numbered(ours), ()), partner: (theirs.words, theirs.strangers)}
    pairs = anonymous_pairs(match_words(run, settings, files), run.names, asked.people)

    lists = LinkCounts(
        rows=offer.rows, people=asked.people, partner_people=count, linked=0, padded=0
    )
    design = _design(run, prepared, sizes).model_copy(update={"lists": lists})
    yield from together(
        ask_one(lead, KeepPairs(pairs=pairs)), ask_all(run, PlanEvaluation(design=design))
    )
    yield from run_circuit(
        run, EVALUATING, evaluation_schedule(design, run.names), {}, doing=_MEASURING
    )


class _LeftJoin(SharesJoin):
    """Every row of the lead's in its own order, an unlinked one beside each partner's blank row.

    Any row may be copied any number of times, so no size depends on the links.
    """

    def __init__(self, run: Run, shapes: Mapping[str, JoinShape], links: Links) -> None:
        count = shapes[run.lead].rows
        rows = {run.lead: np.arange(count)}
        for name in run.names[1:]:
            rows[name] = np.full(count, shapes[name].rows - 1)
            known = links.rows[name] != ABSENT
            rows[name][links.rows[run.lead][known]] = links.rows[name][known]
        super().__init__(run, shapes, rows)
        self.outlines = tuple(each.model_copy(update={"people": 0}) for each in self.outlines)


def _design(run: Run, prepared: Mapping[str, PreparedColumns], sizes: OwnSizes) -> EvaluationDesign:
    lead = prepared[run.lead]
    if any(len(each.models) != len(lead.models) for each in prepared.values()):
        raise MalformedMessage("The parties did not prepare columns for the same models.")
    models = tuple(
        ModelShape(
            **model.model_dump(include=set(ModelOutline.model_fields)),
            widths=tuple(prepared[name].models[number].width for name in run.names),
            removals=tuple(r for name in run.names for r in prepared[name].models[number].removals),
        )
        for number, model in enumerate(lead.models)
    )
    return EvaluationDesign(
        task=run.study.task,
        rows=lead.rows,
        min_group=run.study.privacy.min_group,
        models=models,
        probes=tuple(prepared[name].probes for name in run.names),
        **dict(sizes),
    )
