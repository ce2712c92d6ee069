"""A party's steps in an as-of join. The lead learns the partners' months, and sends them none."""

from clients.party import log
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.linkage.as_of import snapshot_months
from fedvrl.messages.linkage import AcceptCalendars, SealCalendar
from fedvrl.messages.payload import decode, encode
from fedvrl.methods import SCORING
from fedvrl.tables.months import Calendar

_PURPOSE = "calendar"


@handles
def seal_calendar(session: Session, request: SealCalendar) -> bytes:
    if (calendar := session.table.calendar) is None:
        raise Refusal("Its rows are not joined as of a date.")
    return session.seal_for(session.study.lead, _PURPOSE, encode(calendar))


@handles
def accept_calendars(session: Session, request: AcceptCalendars) -> None:
    """What the calendars show of the lead's own dates goes to its log, and to nobody else."""
    if set(request.sealed) != set(session.study.timed) or session.table.months is None:
        raise MalformedMessage("The calendars are not those of the partners with time.")
    for name, sealed in request.sealed.items():
        session.keep(calendar := decode(session.open_from(name, _PURPOSE, sealed), Calendar), name)
        if session.party.seed is None or session.method is SCORING:  # a simulation has its warnings
            for caution in calendar.cautions(session.table.months, session.name, name):
                log.warning("%s", caution)


def calendars(session: Session) -> dict[str, Calendar]:
    """At the lead, those that it was sent."""
    timed = session.study.timed if session.is_lead else ()
    return {name: session.recall(Calendar, name) for name in timed}


def own_months(session: Session) -> Int64s | None:
    """Between two parties: the month of the snapshot that each row is, or is to be joined to."""
    return snapshot_months(session.table, calendars(session)).get(session.study.names[1])
