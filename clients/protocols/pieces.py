"""A large reply that a party holds back, and makes a piece at a time as it is asked."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from clients.session import Session
from fedvrl.errors import Refusal
from fedvrl.messages.steps import Step

T = TypeVar("T")


class _Unsent(NamedTuple):
    pieces: Iterator[tuple[int, Any]]
    rows: int


def hold_back(session: Session, step: type[Step[Any]], pieces: Iterable[Any], rows: int) -> None:
    """Keep ``pieces`` of so many ``rows`` in all, each made when this ``step`` asks for it."""
    if rows:
        assert session.party.workspace is not None
        session.party.workspace[step.kind] = _Unsent(enumerate(pieces), rows)


def next_piece(session: Session, kind: str, wanted: int, rows: Callable[[T], int] = len) -> T:  # type: ignore[assignment]
    workspace = session.party.workspace
    if workspace and isinstance(unsent := workspace.pop(kind, None), _Unsent):
        number, piece = next(unsent.pieces)
        if number == wanted:
            if left := unsent.rows - rows(piece):
                workspace[kind] = _Unsent(unsent.pieces, left)
            return cast(T, piece)
    raise Refusal("A request came out of order: it holds no such piece.")
