"""Which function answers which request, in which runs, and how often."""

import importlib
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, get_type_hints

from clients.session import Session
from fedvrl.errors import Refusal
from fedvrl.messages.opening import Hello
from fedvrl.messages.payload import Payload, Request, kind_of

Answer = TypeVar("Answer", bound=Callable[[Session, Any], Payload])


class Served(Payload):
    """Marks a kind of request as answered in this run."""


@dataclass(frozen=True)
class Handler:
    answer: Callable[[Session, Any], Payload]
    methods: Collection[str] | None
    engines: Collection[str] | None
    once_for: Callable[[Any], object] | None


_handlers: dict[type[Payload], Handler] = {}


def handles(
    *,
    methods: Collection[str] | None = None,
    engines: Collection[str] | None = None,
    once_for: Callable[[Any], object] | None = None,
) -> Callable[[Answer], Answer]:
    """Register a function ``(session, request)`` for the type that annotates ``request``.

    It is served only in runs of these ``methods`` and ``engines``, and once a run; or, with
    ``once_for``, once for each value that this gives for a request. The handler must then
    refuse the values that the run does not need.
    """

    def register(answer: Answer) -> Answer:
        _handlers[get_type_hints(answer)["request"]] = Handler(answer, methods, engines, once_for)
        return answer

    return register


@cache
def load_handlers() -> None:
    package = importlib.import_module("clients.protocols")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)


def serve(session: Session, request: Request[Any]) -> Payload:
    kind, handler = kind_of(type(request)), _handlers.get(type(request))
    if handler is None:
        raise Refusal(f'It does not answer "{kind}".')
    if not isinstance(request, Hello):
        plan = session.plan
        for allowed, actual in (handler.methods, plan.method), (handler.engines, plan.engine):
            if allowed is not None and actual not in allowed:
                raise Refusal(f'"{kind}" is no part of a {plan.method} run on {plan.engine}.')
        slot = f"{kind}/{handler.once_for(request) if handler.once_for else ''}"
        if session.has(Served, slot):
            raise Refusal(f'It has already answered "{kind}" in this run, and does so only once.')
        session.keep(Served(), slot)
    return handler.answer(session, request)
