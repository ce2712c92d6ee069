"""A party's side of ``linked`` between two parties: its rows for the circuit, and its own part."""

from typing import Any

import numpy as np

from clients.protocols.circuit import install, opened_by
from clients.protocols.linkage import expect
from clients.protocols.matching import KeptPeople, expect_own_settings
from clients.protocols.models import MergedTerms, keep_model
from clients.protocols.oblivious import order_inputs
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Floats
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.features.terms import uneven
from fedvrl.learning.tasks import capped_labels, weight_effect
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.ridge import (
    AgreeOnTerms,
    FindLine,
    KeepCoefficients,
    OutlineTerms,
    SumSquares,
    TermOutline,
)
from fedvrl.tables.matrices import matrix_of
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.line import Line, LinkedTotals, Solved, sums_of_squares
from fedvrl.two_party.ridge import (
    OWN,
    SMALL,
    SOLVING,
    SYSTEM,
    THETA,
    TOTALS,
    UNIT,
    RidgeDesign,
    ridge_schedule,
    solve_mixed,
)
from fedvrl.two_party.table import WEIGHT_UNIT, OwnRows, row_weights


@handles
def outline_terms(session: Session, request: OutlineTerms) -> TermOutline:
    terms, table = session.features.terms, session.rows.sample
    outline = TermOutline(terms=len(terms), uneven=int(uneven(terms).sum()))
    if not session.is_lead:
        session.plan.require_partner_terms(len(terms))
    elif len(table):
        weights = row_weights(table, session.study.privacy.min_group)
        heaviest = int(np.bincount(table.people, weights).max())
        unit = 1 if table.weights is None else WEIGHT_UNIT
        heavy = {"unit": unit, "heaviest": 1 << (heaviest - 1).bit_length()}
        outline = outline.model_copy(update=heavy)
    session.keep(outline)
    return outline


@handles
def agree_on_terms(session: Session, request: AgreeOnTerms) -> None:
    expect((request.lead if session.is_lead else request.partner) == session.recall(TermOutline))
    terms = request.lead.terms + request.partner.terms
    session.plan.require_between_two(terms, session.recall(LinkCounts).sure_people)
    session.keep(request)


@handles
def sum_squares(session: Session, request: SumSquares) -> tuple[float, float]:
    expect(_design(session).calibrates)
    plain, others = sums_of_squares(_theta(session), uneven(session.features.terms))
    return float(plain), float(others)


@handles
def find_line(session: Session, request: FindLine) -> Line:
    design, own, opened = _design(session), _own_rows(session), opened_by(session, SOLVING)
    (mean, spread), theta, system = own.label_scale, _theta(session), opened[SYSTEM] / UNIT
    totals = LinkedTotals(design.expected_rows, 0.0)
    if design.calibrates:
        totals = LinkedTotals.estimated(opened[TOTALS] / UNIT * design.divisor, design, spread)
    assert own.weights is not None
    solved = Solved(
        design,
        constant=float(theta[-1]),
        squares=sums_of_squares(theta[:-1], uneven(own.terms)) + request.squares,
        explained=float(solve_mixed(system) @ system[:, -1]) * design.divisor,
        totals=totals,
        label_mean=mean,
        label_spread=spread,
        design_effect=weight_effect(session.table)
        * float(np.mean((own.weights / own.weights.mean()) ** 2)),
    )
    partner = session.recall(AgreeOnTerms).partner
    return (
        solved.to_log_odds()
        if design.calibrates
        else solved.to_units(partner.uneven / partner.terms)
    )


@handles
def keep_coefficients(session: Session, request: KeepCoefficients) -> None:
    expect_own_settings(session, request.linkage)
    scaled = _own_rows(session).scaled(opened_by(session, SOLVING)[SMALL[not session.is_lead]])
    session.keep(scaled.scaling)
    session.keep(MergedTerms(groups=scaled.groups))
    line, theta = request.line, _theta(session)[: len(session.features.terms)]
    told = {"intercept": line.intercept, "outline": line.outline, "linkage": request.linkage}
    keep_model(session, DeliverModel(weights=line.scale * theta, **told))


def _design(session: Session) -> RidgeDesign:
    return session.recall(AgreeOnTerms).design(session.study, session.recall(LinkCounts))


def _theta(session: Session) -> Floats:
    return opened_by(session, SOLVING)[THETA[not session.is_lead]] / UNIT


def _own_rows(session: Session) -> OwnRows:
    table, features, design = session.rows.sample, session.features, _design(session)
    people, least = session.recall(KeptPeople).people, design.min_group
    doing = f"{session.name} encodes its columns"
    encoded = matrix_of(session.rows, lambda batch: features.encode(batch.features), doing)
    own = encoded, features.terms, people, design.counts.linked, least
    persons = session.people if session.study.as_of else None
    if not session.is_lead:
        return OwnRows(*own, require_terms=session.plan.require_partner_terms, persons=persons)
    labels = table.labels if design.calibrates else capped_labels(table, session.study)
    return OwnRows(*own, labels, row_weights(table, least), design.unit, persons=persons)


def _schedule(session: Session) -> Schedule:
    return ridge_schedule(_design(session), session.study.names)


def _inputs(session: Session) -> dict[str, Any]:
    return order_inputs(session) | {OWN: _own_rows(session)}


install(SOLVING, _schedule, _inputs)
