"""A party's side of trees on shares: its cuts, the two installed learners, and its part."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.protocols.circuit import install, kept_by
from clients.protocols.join import JoinPlan, keep_input
from clients.protocols.join.inputs import JoinInput
from clients.protocols.join.shares import table_inputs
from clients.protocols.linkage import expect
from clients.protocols.matching import expect_own_settings
from clients.protocols.models import OwnScores, save_part, scored_part, unlinked_shifts
from clients.protocols.oblivious import join_inputs
from clients.protocols.reasons import planned_reasons, reason_inputs
from clients.protocols.stored_bits import helper_inputs, inputs_between_two, padded_bits
from clients.registry import handles
from clients.session import Session
from fedvrl import progress
from fedvrl.crypto.sharing.program import Listing
from fedvrl.errors import Refusal
from fedvrl.features.encoding import Features
from fedvrl.features.terms import CONSTANT, Term
from fedvrl.learning.trees.design import (
    AMOUNT_UNIT,
    MOST_WEIGHT,
    REPEATS_BOUND,
    START_BOUND,
    TreeDesign,
    coarse_features,
    common_cuts,
    cut_widths,
    has_log_link,
    packed_cuts,
    word_bytes,
)
from fedvrl.learning.trees.model import Start, TreePart
from fedvrl.learning.trees.programs import (
    GROWING_TREES,
    SCORING_TREES,
    require_room_to_grow,
    scoring_program,
    training_program,
)
from fedvrl.learning.unlinked import units
from fedvrl.messages.circuit import (
    KeepTrees,
    PadCuts,
    PlanTrees,
    PrepareCuts,
)
from fedvrl.messages.join import JoinShape
from fedvrl.messages.oblivious import (
    AgreeOnCuts,
    CutOutline,
    OutlineCuts,
)
from fedvrl.messages.scoring import ScoringTicket
from fedvrl.methods import SCORING, BackEnd
from fedvrl.records import ByteMatrix, Record
from fedvrl.tables.matrices import matrix_of
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.trees import blank_row, scoring_schedule, training_schedule


class OwnCuts(Record):
    """Kept apart from the session's features, so that no linear model can be delivered on them."""

    features: Features
    turned: tuple[int, ...] | None = None


class OwnStart(Record):
    """The lead's trees, as JSON."""

    start: bytes


@handles
def prepare_cuts(session: Session, request: PrepareCuts) -> JoinShape:
    rows, study = session.rows, session.study
    table = rows.sample  # of the lead's, that is all
    features = coarse_features(table, study)
    may_be_absent = session.plan.any_partner and not session.is_lead
    turned = common_cuts(features, table.features) if may_be_absent else None
    session.keep(cuts := OwnCuts(features=features, turned=turned))
    matrix: NDArray[np.int8 | np.int16] = np.empty((len(rows), 0), np.int8)
    terms = _terms(cuts)
    if session.is_lead:
        with progress.step(f"{session.name} trains its own trees"):
            start, matrix, scores = Start.train(table, study)
        session.keep(OwnStart(start=start.model_dump_json().encode()))
        session.keep(OwnScores(scores=scores))
        outputs, weights = len(start.unlinked), [_numbers(MOST_WEIGHT)] * bool(study.weight)
        label = Term(column="", kind="label", bound=AMOUNT_UNIT if start.trees.link == "log" else 1)
        own = [_numbers(START_BOUND)] * outputs + [label] * outputs + [_numbers(REPEATS_BOUND)]
        terms = (*own, CONSTANT, *weights, *terms)
    prepared = JoinInput(
        matrix=matrix,
        terms=terms,
        word_bytes=word_bytes(study),
        opens_no_totals=True,
        bits=tuple(range(matrix.shape[1], len(terms))),
        packed=matrix_of(
            rows, lambda batch: packed_cuts(features, batch.features, turned), "Cutting the columns"
        ),
    )
    keep_input(session, prepared)
    return prepared.shape


@handles
def plan_trees(session: Session, request: PlanTrees) -> None:
    """Accept the plan if it agrees with the dimensions that the parties sealed for each other."""
    outlines, study = session.recall(JoinPlan).outlines, session.study
    session.keep(request)
    design = _design(session)
    terms = [sum(own) + design.first_cut * (not place) for place, own in enumerate(request.widths)]
    if (
        terms != [len(outline.bounds) for outline in outlines]
        or design.rows != outlines[0].links
        or request.widths[study.names.index(session.name)] != _widths(session.recall(OwnCuts))
    ):
        raise Refusal("The plan of the trees is not that of the table which was joined.")
    if session.name in study.names[:2]:
        require_room_to_grow(design, outlines[0].rows, session.plan.back_end)


@handles
def outline_cuts(session: Session, request: OutlineCuts) -> CutOutline:
    terms = prepare_cuts(session, PrepareCuts()).terms
    outline = CutOutline(
        widths=cut_widths(session.recall(OwnCuts).features),
        outputs=max(1, sum(term.kind == "label" for term in terms)),
        log_link=has_log_link([term.bound for term in terms]),
    )
    session.keep(outline)
    return outline


@handles
def agree_on_cuts(session: Session, request: AgreeOnCuts) -> None:
    expect(session.recall(CutOutline) == (request.lead if session.is_lead else request.partner))
    session.keep(request)


@handles
def keep_trees(session: Session, request: KeepTrees) -> None:
    design, start = _design(session), None
    if _between_two(session):
        expect_own_settings(session, request.linkage)
    kept = kept_by(session, GROWING_TREES)
    if session.is_lead:
        unit = units(session.table, session.study) if session.table.classes is None else 1.0
        start = Start.model_validate_json(session.recall(OwnStart).start)
        start = start.shifted(unit * unlinked_shifts(session, design.outputs))
    cuts = session.recall(OwnCuts)
    part = TreePart.of(cuts.features, design, kept, start).model_copy(
        update={"turned": cuts.turned}
    )
    save_part(session, part, request.linkage)


@handles
def pad_cuts(session: Session, request: PadCuts) -> ByteMatrix:
    part = scored_part(session, TreePart)
    own = packed_cuts(part.features, session.table.features), sum(_widths(part))
    return padded_bits(session, request, own, part.layout.cuts)


def _between_two(session: Session) -> bool:
    return session.plan.back_end is BackEnd.TWO_PARTIES


def _design(session: Session) -> TreeDesign:
    if _between_two(session):
        return session.recall(AgreeOnCuts).design(session.study, session.recall(LinkCounts))
    lead, plan = session.recall(JoinPlan).outlines[0], session.recall(PlanTrees)
    log_link = has_log_link(lead.bounds)
    return TreeDesign.of(session.study, lead.links, plan.widths, plan.outputs, log_link)


def _training_program(session: Session) -> Listing:
    if _between_two(session):
        return training_schedule(_design(session), session.recall(LinkCounts), session.study.names)
    return training_program(_design(session))


def _training_inputs(session: Session) -> dict[str, Any]:
    if not _between_two(session):
        return table_inputs(session)
    rows = session.recall(JoinInput).rows
    session.forget(JoinInput)
    blank = blank_row(rows(slice(1)), _design(session)) if session.is_lead else None
    return join_inputs(session, rows, blank=blank)


def _scoring_program(session: Session) -> Listing:
    """For all the lead's rows, linked or not. A partner has a ticket only once it has charged."""
    rows, part = session.recall(ScoringTicket).rows, scored_part(session, TreePart)
    expect(session.method is SCORING)
    session.consent.check_trees(session.plan.engine)
    names, reasons = session.study.names, planned_reasons(session)
    if not _between_two(session):
        return scoring_program(part.layout, rows, names[0], reasons)
    return scoring_schedule(part.layout, _partner_cuts(session, part), rows, names, reasons)


def _scoring_inputs(session: Session) -> dict[str, Any]:
    part = scored_part(session, TreePart)
    inputs = part.words() | reason_inputs(session)
    if not _between_two(session):
        return helper_inputs(session, part.layout.cuts, part.layout.word_bytes) | inputs
    own = part.cuts(session.table.features) if session.is_lead else None
    return inputs_between_two(session, own, _partner_cuts(session, part)) | inputs


def _partner_cuts(session: Session, part: TreePart) -> int:
    own = sum(_widths(part))
    return part.layout.cuts - own if session.is_lead else own


install(GROWING_TREES, _training_program, _training_inputs)
install(SCORING_TREES, _scoring_program, _scoring_inputs)


def _widths(cuts: OwnCuts | TreePart) -> tuple[int, ...]:
    return cut_widths(cuts.features, presence=cuts.turned is not None)


def _terms(cuts: OwnCuts) -> tuple[Term, ...]:
    widths = zip((*cuts.features.columns, ""), _widths(cuts), strict=False)
    return sum(((Term(column=name, kind="indicator", bound=1),) * n for name, n in widths), ())


def _numbers(bound: int) -> Term:
    return Term(column="", kind="numeric", bound=bound)
