"""A party's steps about dates. The lead learns when the partners' rows are, and tells none."""

from clients.party import log
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.evaluation.leaks import Leak, future_rows, uncut_history
from fedvrl.linkage.as_of import snapshot_months
from fedvrl.messages.evaluation import CompareHistories, SealHistory
from fedvrl.messages.index import IndexNote
from fedvrl.messages.linkage import AcceptCalendars, SealCalendar
from fedvrl.messages.payload import decode, encode
from fedvrl.messages.scoring import OpenScoring
from fedvrl.methods import SCORING
from fedvrl.tables.history import History
from fedvrl.tables.months import Calendar

_CALENDAR, _HISTORY = "calendar", "history"


@handles
def seal_calendar(session: Session, request: SealCalendar) -> bytes:
    kept = session.recall(IndexNote) if session.method is SCORING else session.rows.sample
    if (calendar := kept.calendar) is None:
        raise Refusal("Its rows are not joined as of a date.")
    return session.seal_for(session.study.lead, _CALENDAR, encode(calendar))


@handles
def accept_calendars(session: Session, request: AcceptCalendars) -> None:
    """What the calendars show of the lead's own dates goes to its log, and to nobody else."""
    if set(request.sealed) != set(session.study.timed):
        raise MalformedMessage("The calendars are not those of the partners with time.")
    tells = session.party.seed is None  # a simulation has its warnings
    if session.method is SCORING:
        tells = not session.recall(OpenScoring).serves
    for name, sealed in request.sealed.items():
        session.keep(calendar := decode(session.open_from(name, _CALENDAR, sealed), Calendar), name)
        if tells and (months := session.table.months) is not None:
            for caution in calendar.cautions(months, session.name, name):
                log.warning("%s", caution)


@handles
def seal_history(session: Session, request: SealHistory) -> bytes:
    history = uncut_history(session.study, session.rows.sample)
    return session.seal_for(session.study.lead, _HISTORY, encode(history)) if history else b""


@handles
def compare_histories(session: Session, request: CompareHistories) -> tuple[Leak, ...]:
    histories = {
        name: decode(session.open_from(name, _HISTORY, sealed), History)
        for name, sealed in request.sealed.items()
    }
    return tuple(future_rows(session.study, session.party.table.sample, histories))


def calendars(session: Session) -> dict[str, Calendar]:
    """At the lead, those that it was sent."""
    timed = session.study.timed if session.is_lead else ()
    return {name: session.recall(Calendar, name) for name in timed}


def own_months(session: Session) -> Int64s | None:
    """Between two parties: the month of the snapshot that each row is, or is to be joined to."""
    return snapshot_months(session.table, calendars(session)).get(session.study.names[1])
