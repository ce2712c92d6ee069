"""Which function answers which request, in which runs, and how often."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

from clients.policy import two_party
from clients.session import Session
from fedvrl.errors import Refusal
from fedvrl.lazy import load_all
from fedvrl.messages.opening import Hello
from fedvrl.messages.payload import Payload, Request
from fedvrl.methods import Engine, Method, Need, choose_engine
from fedvrl.records import Record
from fedvrl.two_party.rules import between_two

Answer = TypeVar("Answer", bound=Callable[[Session, Any], Payload])


class Served(Record):
    """Marks a kind of request as answered in this run."""


@dataclass(frozen=True)
class Handler:
    answer: Callable[[Session, Any], Payload]
    needed_for: Need | Method | None
    engine: Engine | None
    once_for: Callable[[Any], object] | None

    def serves(self, method: Method) -> bool:
        if isinstance(self.needed_for, Need):
            return bool(self.needed_for & method.needs)
        return self.needed_for in (None, method)


_handlers: dict[type[Payload], Handler] = {}


def handles(
    needed_for: Need | Method | None,
    *,
    engine: Engine | None = None,
    once_for: Callable[[Any], object] | None = None,
) -> Callable[[Answer], Answer]:
    """Register a function ``(session, request)`` for the type that annotates ``request``.

    It is served only in runs with any of the needs in ``needed_for``, or of that one method; None
    is for every run. It is served once a run; or, with ``once_for``, once for each value that this
    gives for a request. The handler must then refuse the values that the run does not need.
    """

    def register(answer: Answer) -> Answer:
        _handlers[get_type_hints(answer)["request"]] = Handler(answer, needed_for, engine, once_for)
        return answer

    return register


def load_handlers() -> None:
    load_all("clients.protocols")


def serve(session: Session, request: Request[Any]) -> Payload:
    kind, handler = request.kind, _handlers.get(type(request))
    if handler is None:
        raise Refusal(f'It does not answer "{kind}".')
    if not isinstance(request, Hello):
        plan = session.plan
        if not handler.serves(session.method) or handler.engine not in (
            None,
            choose_engine(plan.engine),
        ):
            raise Refusal(f'"{kind}" is no part of a {plan.method} run on {plan.engine}.')
        two_party.check_request(
            request,
            session.method,
            oblivious=handler.needed_for is Need.OBLIVIOUS,
            between_two=between_two(session.study, choose_engine(plan.engine)),
            at_lead=session.is_lead,
        )
        slot = f"{kind}/{handler.once_for(request) if handler.once_for else ''}"
        if session.has(Served, slot):
            raise Refusal(f'It has already answered "{kind}" in this run, and does so only once.')
        session.keep(Served(), slot)
    return handler.answer(session, request)
