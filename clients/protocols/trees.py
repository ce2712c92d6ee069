"""A party's side of trees on shares: its cuts, the two installed learners, and its part."""

import numpy as np
from numpy.typing import NDArray

from clients.protocols.circuit import install, kept_by
from clients.protocols.join import JoinPlan
from clients.protocols.join.shares import table_inputs
from clients.protocols.models import OwnScores, save_part, scored_part, unlinked_shifts
from clients.registry import handles
from clients.session import Session
from fedvrl import progress
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.program import Program
from fedvrl.errors import Refusal
from fedvrl.features.encoding import Features
from fedvrl.features.terms import CONSTANT, Term
from fedvrl.learning.trees.design import (
    AMOUNT_UNIT,
    MOST_WEIGHT,
    TreeDesign,
    TreeLayout,
    coarse_features,
    cut_matrix,
    cut_widths,
    word_bytes,
)
from fedvrl.learning.trees.model import REPEATS_BOUND, START_BOUND, Start, TreePart
from fedvrl.learning.trees.programs import (
    GROWING_TREES,
    SCORING_TREES,
    scoring_program,
    training_program,
)
from fedvrl.learning.unlinked import units
from fedvrl.messages.circuit import (
    KeepTrees,
    PlanTrees,
    PrepareCuts,
    PrepareScoredCuts,
    ScoredCuts,
)
from fedvrl.messages.join import JoinInput, JoinShape
from fedvrl.records import Record


class OwnCuts(Record):
    """Kept apart from the session's features, so that no linear model can be delivered on them."""

    features: Features


class OwnStart(Record):
    """The lead's trees, as JSON."""

    start: bytes


@handles
def prepare_cuts(session: Session, request: PrepareCuts) -> JoinShape:
    table, study = session.table, session.study
    features = coarse_features(table, study)
    session.keep(OwnCuts(features=features))
    matrix: NDArray[np.int8 | np.int16] = cut_matrix(features, table.features)
    terms = _terms(features)
    if session.is_lead:
        with progress.step(f"{session.name} trains its own trees"):
            start, columns, scores = Start.train(table, study)
        session.keep(OwnStart(start=start.model_dump_json().encode()))
        session.keep(OwnScores(scores=scores))
        outputs, weights = len(start.unlinked), [_numbers(MOST_WEIGHT)] * bool(study.weight)
        label = Term(column="", kind="label", bound=AMOUNT_UNIT if start.trees.link == "log" else 1)
        own = [_numbers(START_BOUND)] * outputs + [label] * outputs + [_numbers(REPEATS_BOUND)]
        terms = (*own, CONSTANT, *weights, *terms)
        matrix = np.hstack([columns, matrix])
    size = word_bytes(weighted=bool(study.weight))
    session.keep(
        prepared := JoinInput(matrix=matrix, terms=terms, word_bytes=size, opens_no_totals=True)
    )
    return prepared.shape


@handles
def plan_trees(session: Session, request: PlanTrees) -> None:
    """Accept the plan if it agrees with the dimensions that the parties sealed for each other."""
    outlines, study = session.recall(JoinPlan).outlines, session.study
    design = _design(session, request)
    terms = [sum(own) + design.first_cut * (not place) for place, own in enumerate(request.widths)]
    if (
        terms != [len(outline.bounds) for outline in outlines]
        or design.rows != outlines[0].links
        or request.widths[study.names.index(session.name)]
        != cut_widths(session.recall(OwnCuts).features)
    ):
        raise Refusal("The plan of the trees is not that of the table which was joined.")
    session.keep(request)


@handles
def keep_trees(session: Session, request: KeepTrees) -> None:
    design, start = _design(session, session.recall(PlanTrees)), None
    kept = kept_by(session, GROWING_TREES)
    if session.is_lead:
        unit = units(session.table, session.study) if session.table.classes is None else 1.0
        start = Start.model_validate_json(session.recall(OwnStart).start)
        start = start.shifted(unit * unlinked_shifts(session, design.outputs))
    part = TreePart.of(session.recall(OwnCuts).features, design, kept, start)
    save_part(session, part, request.linkage)


@handles
def prepare_scored_cuts(session: Session, request: PrepareScoredCuts) -> ScoredCuts:
    """Encode the rows as the model's cuts. A partner has none until its cap has been charged."""
    session.consent.check_trees()
    part = scored_part(session, TreePart)
    prepared = JoinInput(
        matrix=cut_matrix(part.features, session.table.features),
        terms=_terms(part.features),
        word_bytes=part.layout.word_bytes,
        opens_no_totals=True,
    )
    session.keep(prepared)
    session.keep(part.layout)
    return ScoredCuts(shape=prepared.shape, layout=part.layout)


def _design(session: Session, plan: PlanTrees) -> TreeDesign:
    lead = session.recall(JoinPlan).outlines[0]
    return TreeDesign.of(session.study, lead.links, plan.widths, plan.outputs, lead.bounds)


def _training_program(session: Session) -> Program:
    return training_program(_design(session, session.recall(PlanTrees)))


def _scoring_program(session: Session) -> Program:
    links = session.recall(JoinPlan).outlines[0].links
    return scoring_program(session.recall(TreeLayout), links, session.study.lead)


def _scoring_inputs(session: Session) -> dict[str, Words]:
    return table_inputs(session) | scored_part(session, TreePart).words()


install(GROWING_TREES, _training_program, table_inputs)
install(SCORING_TREES, _scoring_program, _scoring_inputs)


def _terms(features: Features) -> tuple[Term, ...]:
    widths = zip(features.columns or ("",), cut_widths(features), strict=True)
    return sum(((Term(column=name, kind="indicator", bound=1),) * n for name, n in widths), ())


def _numbers(bound: int) -> Term:
    return Term(column="", kind="numeric", bound=bound)
