"""A party's steps in every hidden join."""

from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Integers
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import AMOUNT, Groups, JoinDimensions, merge
from fedvrl.join import small_groups
from fedvrl.join.blind_rows import standardised, within_classes
from fedvrl.join.clear import check_bounds
from fedvrl.messages.join import AcceptPlan, BeginJoin, JoinBegun
from fedvrl.messages.payload import Done
from fedvrl.messages.rows import JoinInput
from fedvrl.methods import Need
from fedvrl.records import Record


class JoinChecks(Record):
    """Each count is over one row of each of ``people``. The checks' values are cell values."""

    people: int
    checks: tuple[small_groups.Check, ...]


class JoinPlan(Record):
    groups: Groups
    outlines: tuple[JoinDimensions, ...]


@handles(Need.JOIN | Need.SCORES)
def begin_join(session: Session, request: BeginJoin) -> JoinBegun:
    own, links, min_group = (
        session.recall(JoinInput),
        request.links,
        session.study.privacy.min_group,
    )
    people = links if request.people is None else request.people
    if not people <= links or (links if session.is_lead else people) > len(own.matrix):
        raise Refusal(f"It was told of {links} links, which is more than it has rows.")
    exact = session.method.linked and not session.method.private
    if request.guard != (exact and not own.shut):
        raise Refusal("The small-group step belongs to linked runs without noise, and no other.")
    if request.people is not None and not (exact or Need.SCORES in session.method.needs):
        raise Refusal("In this run a row may be in one link at most.")
    check_bounds(own.matrix, own.terms)
    checks: tuple[small_groups.Check, ...] = ()
    if session.method.linked:
        session.consent.check_links(people)
        if exact and people < 2 * min_group:
            raise Refusal(f"{people} links are too few for min_group = {min_group}.")
    if request.guard:
        checks = small_groups.needed_checks(own.matrix, own.terms, people, min_group)
    session.keep(JoinChecks(people=people, checks=checks))
    session.keep(request)
    bounds = tuple(term.bound for term in own.terms)
    outline = JoinDimensions(
        links=links,
        rows=len(own.matrix),
        bounds=bounds,
        word_bytes=own.word_bytes,
        people=request.people,
    )
    return JoinBegun(
        outline=session.seal_for_all(f"outline/{session.name}", outline),
        checked=tuple(check.term for check in checks),
    )


@handles(Need.JOIN | Need.SCORES)
def accept_plan(session: Session, request: AcceptPlan) -> Done:
    begun, names = session.recall(JoinChecks), session.study.names
    checked = [check.term for check in begun.checks]
    small_groups.check_groups(request.groups, session.recall(JoinInput).terms, checked)
    if set(request.outlines) != set(names):
        raise MalformedMessage("The plan of the join does not have one outline for each party.")
    outlines = tuple(
        session.open_for_all(f"outline/{name}", request.outlines[name], JoinDimensions)
        for name in names
    )
    told = session.recall(BeginJoin)
    if any((outline.links, outline.people) != (told.links, told.people) for outline in outlines):
        raise Refusal("The parties were told different numbers of links.")
    session.keep(JoinPlan(groups=request.groups, outlines=outlines))
    return Done()


def own_marks(session: Session, rows: slice = slice(None)) -> Bools:
    """Shape (rows, checks): the rows that each small-group check counts."""
    own, checks = session.recall(JoinInput), session.recall(JoinChecks).checks
    if own.people is None or session.recall(BeginJoin).people is None:
        return small_groups.marks(own.matrix[rows], checks)
    return small_groups.marks_by_person(own.matrix, own.terms, checks, own.people)[rows]


def own_rows(session: Session) -> Integers:
    """The matrix to join, once its small groups are merged; in a blind solve, as that needs it."""
    own = session.recall(JoinInput)
    matrix, groups = own.matrix, session.recall(JoinPlan).groups
    blind, method = session.study.privacy.blind_solve, session.method
    if blind and method.linked and Need.MOMENTS in method.needs:
        amounts = [at for at, term in enumerate(own.terms) if term == AMOUNT]
        rows, scaling = standardised(matrix, groups, len(session.features.terms), amounts)
        session.keep(scaling)
        return rows
    return (
        within_classes(matrix)
        if blind and Need.OWN_MOMENTS in method.needs
        else merge(matrix, groups)
    )
