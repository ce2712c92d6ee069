"""A party's steps on the ``clear`` engine, which no real party serves."""

from clients.protocols.join import own_marks, own_rows
from clients.registry import handles
from clients.session import Session
from fedvrl.messages.join_clear import ClearMarks, ClearRows, ShowMarks, ShowRows
from fedvrl.methods import CLEAR, Need


@handles(Need.LINKS, engine=CLEAR)
def show_marks(session: Session, request: ShowMarks) -> ClearMarks:
    return ClearMarks(marks=own_marks(session))


@handles(Need.MOMENTS | Need.NOISY_MOMENTS | Need.CIRCUIT, engine=CLEAR)
def show_rows(session: Session, request: ShowRows) -> ClearRows:
    return ClearRows(matrix=own_rows(session))
