"""A party's side of the oblivious engine: its turns in a circuit, and its inputs to the join.

A circuit's machine lives only in the party's process. It is never stored, so no restart can make it
use a random number twice.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from clients.protocols.circuit import OTHER_STEPS, installed, keep_outputs
from clients.protocols.linkage import expect
from clients.protocols.matching import (
    KeptOtherSide,
    KeptPeople,
    first_rows,
    is_in_order,
    lead_shuffle,
)
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Integers
from fedvrl.crypto.oblivious.machine import Machine, Schedule
from fedvrl.crypto.randomness import fresh_key
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join.small_groups import require_links
from fedvrl.linkage.as_of import fewest_people
from fedvrl.linkage.counts import padded_links, rounded_down
from fedvrl.messages.oblivious import AcceptCounts, Flights, KeepPairs, TakeTurn
from fedvrl.methods import Need
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.join import LEAD_ROWS, PAIRS, PARTNER_ROWS, PEOPLE, PLACES


@handles
def take_turn(session: Session, request: TakeTurn) -> Flights:
    name, number, side = request.learner, request.number, int(not session.is_lead)
    workspace = session.party.workspace
    assert workspace is not None  # or it would have declined the greeting
    if number == side:
        workspace[name] = _new_machine(session, request)
    if not isinstance(machine := workspace.get(name), Machine):
        raise Refusal("It has no such circuit under way. If it was restarted, run again.")
    if number != (machine.flight + 1 if machine.flight else side):
        raise Refusal("It takes the steps of its own learner in order, and no other.")
    if len(request.flights) != len(range(machine.schedule.flights)[max(0, number - 2) : number]):
        raise MalformedMessage("A turn does not hold the flights that were due.")
    sent = [machine.advance(arrays) for arrays in [()] * (number == side) + list(request.flights)]
    if sent[-1] is None:
        del workspace[name]
        if session.batch:  # the next one then needs no base transfers
            session.at_hand.transfers = machine.supply
        keep_outputs(session, name, machine.results)
    return tuple(tuple(arrays) for arrays in sent if arrays is not None)


def _new_machine(session: Session, request: TakeTurn) -> Machine:
    program, inputs = installed(request.learner)
    schedule = program(session)
    if not isinstance(schedule, Schedule) or schedule.digest != request.digest:
        raise Refusal(OTHER_STEPS.format(request.learner))
    simulated = session.party.seed is not None
    key = session.own_key(f"machine/{request.learner}") if simulated else fresh_key()
    earlier, session.at_hand.transfers = session.at_hand.transfers, None
    return Machine(schedule, request.number, key, inputs(session), earlier)


@handles
def keep_pairs(session: Session, request: KeepPairs) -> LinkCounts:
    people, theirs = session.recall(KeptPeople).people, session.recall(KeptOtherSide).people
    rows_a_person, pairs = -np.sort(-np.bincount(people)), request.pairs
    matched = pairs[pairs >= 0]
    distinct = np.intersect1d(matched, np.arange(theirs))
    if (len(pairs), len(matched)) != (len(rows_a_person), len(distinct)):
        raise MalformedMessage("The pairs are not between the two lists that were matched.")
    linked = rounded_down(len(matched), 2 * session.study.privacy.min_group)
    counts = LinkCounts(
        rows=len(people),
        people=len(pairs),
        partner_people=theirs,
        linked=linked,
        padded=padded_links(linked, theirs, rows_a_person),
        fewest=fewest_people(linked, session.table.people, people) if session.study.as_of else None,
    )
    _accept(session, counts)
    session.keep(request)
    return counts


@handles
def accept_counts(session: Session, request: AcceptCounts) -> None:
    counts = request.counts
    expect(counts.people == session.recall(KeptOtherSide).people)
    expect(counts.partner_people == len(first_rows(session.recall(KeptPeople).people)))
    _accept(session, counts)


def _accept(session: Session, counts: LinkCounts) -> None:
    if Need.LINKS in session.method.needs:
        session.consent.check_links(counts.sure_people)
        require_links(counts.sure_people, 0, session.study.privacy.min_group)
    session.keep(counts)


def join_inputs(
    session: Session,
    rows: Integers | Callable[[slice], Integers],
    *,
    of_people: bool = False,
    blank: Integers | None = None,
) -> dict[str, Any]:
    """This party's inputs to ``LinkCounts.join``, from a row for each of its table's, or people.

    The ``rows`` may come as a function of a slice, so that a large partner never holds them all.

    A partner brings one row of each person. Where the lead has no more, its rows too are put in the
    order of its people. For ``linked_rows`` it gives the ``blank`` row.
    """
    counts, people = session.recall(LinkCounts), session.recall(KeptPeople).people
    if not session.is_lead and is_in_order(people):
        return order_inputs(session) | {PARTNER_ROWS: rows}
    matrix = rows(slice(None)) if callable(rows) else rows
    if not of_people and (not session.is_lead or counts.rows == counts.people):
        matrix = matrix[first_rows(people)]
    matrix = matrix if blank is None else np.vstack([matrix, blank])
    return order_inputs(session) | {LEAD_ROWS if session.is_lead else PARTNER_ROWS: matrix}


def order_inputs(session: Session) -> dict[str, Any]:
    """Those that say which rows go where."""
    if session.is_lead:
        return {PAIRS: session.recall(KeepPairs).pairs, PEOPLE: session.recall(KeptPeople).people}
    return {PLACES: np.argsort(lead_shuffle(session, session.recall(LinkCounts).people))}
