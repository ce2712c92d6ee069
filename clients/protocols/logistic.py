"""A party's side of ``linked-logistic``: its design matrix, and then its own estimates."""

import numpy as np

from clients.party import log
from clients.protocols.circuit import install, opened_by
from clients.protocols.join import JoinPlan, keep_input
from clients.protocols.join.inputs import JoinInput
from clients.protocols.join.shares import table_inputs
from clients.protocols.models import save_part
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Integers
from fedvrl.errors import Refusal
from fedvrl.features.terms import CONSTANT, LABEL, Term, ungrouped
from fedvrl.learning import logistic, logistic_table
from fedvrl.learning.logistic import Estimates, Problem
from fedvrl.learning.logistic_table import DesignScaling
from fedvrl.learning.scorer import Scorer
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.messages.circuit import (
    DesignShape,
    KeepEstimates,
    LabelUnit,
    PrepareDesign,
    StandardiseDesign,
)
from fedvrl.methods import LINKED_LOGISTIC
from fedvrl.tables.io.sheet import listing
from fedvrl.tables.matrices import mapped, matrix_of
from fedvrl.tables.party import PartyTable

_UNIT = "label unit"
_UNCOUNTED = Term(column="", kind="block", bound=1)
_LARGEST_COEFFICIENT = 1e4  # in standard units; one rescale that went wrong gives far more


def _problem(session: Session) -> Problem:
    depth = session.recall(StandardiseDesign).depth
    return Problem.of(session.study, session.recall(JoinPlan).outlines, depth)


install(LINKED_LOGISTIC.name, lambda session: logistic.program(_problem(session)), table_inputs)


@handles
def prepare_design(session: Session, request: PrepareDesign) -> DesignShape:
    """Encode the columns that the small-group step counts. The rest are zeros until it is done."""
    rows, table, study = session.rows, session.rows.sample, session.study
    binary = task_named(study.task) is BINARY
    features = session.features = logistic_table.unclipped(session.features, rows, study)
    if session.is_lead or not session.plan.any_partner:  # or else once it is known to be used
        logistic_table.require_no_wild_value(features, rows, study.privacy.min_group)
    terms = [*features.terms, CONSTANT]
    if session.is_lead:
        _, _, *more = logistic_table.lead_columns(table)
        terms += [LABEL if binary else _UNCOUNTED, *[_UNCOUNTED] * len(more)]

    def encoded(batch: PartyTable) -> Integers:
        matrix = np.zeros((len(batch), len(terms)), np.int16)
        matrix[:, : len(features.terms)] = features.encode(batch.features)
        if LABEL in terms and batch.labels is not None:
            matrix[:, terms.index(LABEL)] = batch.labels
        return matrix

    matrix = matrix_of(rows, encoded, f"{session.name} encodes its columns")
    prepared = JoinInput(matrix=matrix, terms=tuple(terms), word_bytes=8, people=session.people)
    keep_input(session, prepared)
    if not session.is_lead:
        return DesignShape(shape=prepared.shape)
    unit = LabelUnit(value=logistic_table.label_scale(table)[1])
    sealed = session.seal_for_all(_UNIT, unit)
    return DesignShape(
        shape=prepared.shape, depth=logistic_table.person_depth(table), label_unit=sealed
    )


@handles
def standardise_design(session: Session, request: StandardiseDesign) -> None:
    own, plan, table = session.recall(JoinInput), session.recall(JoinPlan), session.rows.sample
    if session.is_lead and request.depth != logistic_table.person_depth(table):
        raise Refusal("The rows of a person are not counted as it said.")
    width, least = len(session.features.terms), session.study.privacy.min_group
    used = session.name not in plan.left_out
    if used and session.plan.any_partner and not session.is_lead:
        logistic_table.require_no_wild_value(session.features, session.rows, least)
    groups = tuple(group for group in plan.groups if group[0] < width)
    terms, scaling = logistic_table.standardised_design(own.matrix, own.terms[:width], groups)

    def design(rows: Integers) -> Integers:
        rest = [np.full(len(rows), logistic_table.TERM_UNIT * (used and request.presence))]
        if session.is_lead:  # whose table is one batch
            rest = logistic_table.lead_columns(table)
        return np.column_stack([terms(rows), *rest]).astype(np.int32)

    keep_input(session, own.model_copy(update={"matrix": mapped(own.matrix, design)}))
    session.keep(plan.model_copy(update={"groups": ungrouped(own.terms)}))
    session.keep(scaling)
    session.keep(request)


@handles
def keep_estimates(session: Session, request: KeepEstimates) -> bool:
    problem, scaling, features = _problem(session), session.recall(DesignScaling), session.features
    opened = opened_by(session, LINKED_LOGISTIC.name)[session.name].astype(np.float64)
    presence = session.recall(StandardiseDesign).presence
    found = Estimates.read(opened, problem, np.append(scaling.spans, presence))
    if np.abs(found.coefficients).max() > _LARGEST_COEFFICIENT:
        raise Refusal("The arithmetic on shares went wrong, which is rare and random. Run again.")
    weights = scaling.on_terms(found.coefficients[:-1], 0)
    errors = scaling.on_terms(found.standard_errors[:-1], np.nan)
    intercept = found.coefficients[-1] - found.coefficients[:-1] @ (scaling.mean / scaling.spread)
    if not problem.binary:
        unit = session.open_for_all(_UNIT, request.label_unit, LabelUnit).value
        centre = logistic_table.label_scale(session.table)[0] if session.is_lead else 0.0
        weights, errors, intercept = weights * unit, errors * unit, intercept * unit + centre
    doubtful = found.doubtful[scaling.columns] & (scaling.columns >= 0)
    if doubtful.any():  # a term's name may quote a cell, so only the columns are named
        columns = dict.fromkeys(features.terms[i].column for i in np.flatnonzero(doubtful))
        log.warning(
            "%s: the data do not fix the coefficients of %s.", session.name, listing(columns)
        )
    joint = Scorer.from_weights(features, weights, intercept, errors)
    if session.is_lead and not problem.binary:
        [explained] = opened_by(session, LINKED_LOGISTIC.name)[logistic.EXPLAINED].tolist()
        outline = logistic.score_outline(explained, problem, session.table)
        joint = joint.never_negative(session.table, outline)
    save_part(session, joint, request.linkage)
    return bool(doubtful.any() or ((session.is_lead or presence) and found.doubtful[-1]))
