"""Which function answers which step, and whether the run's plan lets the party serve it."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from clients.session import Session
from fedvrl.errors import Refusal
from fedvrl.lazy import load_all
from fedvrl.messages.opening import Hello
from fedvrl.messages.payload import Payload
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import BackEnd
from fedvrl.records import Record

Handler = TypeVar("Handler", bound=Callable[[Session, Any], object])

_handlers: dict[type[Step[Any]], Callable[[Session, Any], object]] = {}


class Served(Record):
    """Marks a step as answered in this run."""


def handles(handler: Handler) -> Handler:
    """Register a function ``(session, request)`` for the step that annotates ``request``."""
    _handlers[get_type_hints(handler)["request"]] = handler
    return handler


def load_handlers() -> None:
    load_all("clients.protocols")


def serve(session: Session, request: Step[Any]) -> Payload:
    """The reply, if the step's declaration lets this party serve it now."""
    if (handler := _handlers.get(type(request))) is None:
        raise Refusal(f'It does not answer "{request.kind}".')
    if not isinstance(request, Hello):
        _require_planned(session, request)
        slot = f"{request.kind}/{[getattr(request, name) for name in request.serving.once_for]}"
        if session.has(Served, slot):
            raise Refusal(
                f'It has already answered "{request.kind}" in this run, and does so only once.'
            )
        session.keep(Served(), slot)
    return request.message_of(handler(session, request))


def _require_planned(session: Session, request: Step[Any]) -> None:
    plan, when, kind = session.plan, request.serving, request.kind
    if plan.back_end not in when.back_end:
        raise Refusal(
            f'"{kind}" counts on a coordinator that is not a party, and here the lead is the '
            "coordinator."
            if plan.back_end is BackEnd.TWO_PARTIES
            else f'"{kind}" is only for a study whose lead is the coordinator.',
            code="other-back-end",
        )
    if not when.is_part_of(plan):
        raise Refusal(
            f'"{kind}" is no part of a {plan.method.name} run on {plan.engine.title}, as this '
            "study sets it up.",
            code="not-in-plan",
        )
    if (Role.LEAD if session.is_lead else Role.PARTNER) not in when.by:
        who = "a partner" if session.is_lead else "the lead"
        raise Refusal(f'Only {who} answers "{kind}".', code="other-role")
