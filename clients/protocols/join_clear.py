"""A party's steps on the ``clear`` engine, which no real party serves."""

from clients.protocols.join import own_marks, own_rows
from clients.registry import handles
from clients.session import Session
from fedvrl.messages.join import JOINING_METHODS
from fedvrl.messages.join_clear import ClearMarks, ClearRows, ShowMarks, ShowRows
from fedvrl.methods import LINKED


@handles(methods=LINKED, engines=["clear"])
def show_marks(session: Session, request: ShowMarks) -> ClearMarks:
    return ClearMarks(marks=own_marks(session))


@handles(methods=JOINING_METHODS, engines=["clear"])
def show_rows(session: Session, request: ShowRows) -> ClearRows:
    return ClearRows(matrix=own_rows(session))
