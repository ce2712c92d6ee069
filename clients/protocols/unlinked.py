"""A party's side of calibrating for the unlinked between two parties."""

from typing import Any

import numpy as np

from clients.protocols.circuit import install, opened_by
from clients.protocols.matching import KeptPeople
from clients.protocols.models import own_residuals
from clients.protocols.oblivious import join_inputs
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.messages.models import ShiftUnlinked
from fedvrl.messages.oblivious import BlurUnlinked, FindShifts, KeepPairs, TotalResiduals
from fedvrl.records import IntMatrix, Record
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.unlinked import (
    NOISE,
    SUMMING_UNLINKED,
    TOTALS,
    PersonResiduals,
    noise,
    summing_schedule,
)


class KeptResiduals(Record):
    residuals: IntMatrix


@handles
def total_residuals(session: Session, request: TotalResiduals) -> int:
    session.keep(KeptResiduals(residuals=own_residuals(session)))
    outputs: int = _by_person(session).sums.shape[1]
    session.keep(BlurUnlinked(outputs=outputs))
    return outputs


@handles
def blur_unlinked(session: Session, request: BlurUnlinked) -> None:
    session.keep(request)


@handles
def find_shifts(session: Session, request: FindShifts) -> None:
    unlinked = int(np.count_nonzero(session.recall(KeepPairs).pairs < 0))
    if unlinked >= max(1, 2 * session.study.privacy.min_group):
        totals = opened_by(session, SUMMING_UNLINKED)[TOTALS]
        session.keep(ShiftUnlinked(shifts=_by_person(session).shifts(totals, unlinked)))


def _by_person(session: Session) -> PersonResiduals:
    residuals = session.recall(KeptResiduals).residuals
    return PersonResiduals.of(residuals, session.recall(KeptPeople).people, session.table.people)


def _schedule(session: Session) -> Schedule:
    outputs = session.recall(BlurUnlinked).outputs
    return summing_schedule(session.recall(LinkCounts), outputs, session.study.names)


def _inputs(session: Session) -> dict[str, Any]:
    outputs = session.recall(BlurUnlinked).outputs
    if session.is_lead:
        columns, added = _by_person(session).columns(), np.zeros(2 * outputs, np.int64)
    else:
        columns = np.zeros((session.recall(LinkCounts).partner_people, 0), np.int64)
        added = noise(session.own_key(SUMMING_UNLINKED), outputs)
    return join_inputs(session, columns, of_people=True) | {NOISE: added.view(np.uint64)}


install(SUMMING_UNLINKED, _schedule, _inputs)
