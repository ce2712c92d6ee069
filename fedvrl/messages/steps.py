"""A protocol step: one request from the coordinator, and a party's reply.

A step is declared once, as a subclass of ``Step``. The declaration holds the request's fields, the
reply's type, what each of the two discloses, and the runs in which a party serves it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from inspect import isclass
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from fedvrl.messages.payload import Payload
from fedvrl.methods import BackEnd, Engine, Method, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record

if TYPE_CHECKING:  # reading a stored transcript needs the steps, and none of the mathematics
    from fedvrl.plan import Plan

R = TypeVar("R")

EVERY_RUN = ~Need.NOTHING
DONE = routine("done", "An acknowledgement")

_replies: dict[tuple[Disclosure, object], type[Payload]] = {}
"""Steps that return the same thing share one message class."""


class Role(Flag):
    LEAD = auto()
    PARTNER = auto()


@dataclass(frozen=True, kw_only=True)
class Serving:
    """When a party serves a step. Every condition must hold, and a flag holds if any member does.

    ``need`` is what the run's method must need, or the one method that has the step. A step counts
    on a coordinator that is not a party, unless its ``back_end`` says otherwise. It is served once
    a run, or once for each value of the request's fields ``once_for``. Its handler must then
    refuse the values that the run does not need.
    """

    need: Need | Method = EVERY_RUN
    solver: Solver = ~Solver(0)
    engine: Engine | None = None
    back_end: BackEnd = BackEnd.PLAIN | BackEnd.THREE_ROLES
    by: Role = Role.LEAD | Role.PARTNER
    only_if: Callable[["Plan"], bool] = bool
    once_for: tuple[str, ...] = ()

    def is_part_of(self, plan: "Plan") -> bool:
        """Whether some party serves the step in a run with this plan."""
        method, need = plan.method, self.need
        return (
            bool(need & method.needs if isinstance(need, Need) else need == method)
            and plan.solver in self.solver
            and self.engine in (None, plan.engine)
            and plan.back_end in self.back_end
            and self.only_if(plan)
        )


class Step(Payload, Generic[R]):
    """A request, which a party answers with an ``R``: any type that a record's field may have.

    A subclass gives the fields of ``Serving`` as class keywords. Its ``disclosure`` is the
    request's, and ``returns`` is the reply's, which only ``Step[None]`` may leave out. ``Reply`` is
    the message class that follows from those.
    """

    disclosure = Disclosure("request", Protection.UNKNOWN, "Any request")
    returns: ClassVar[Disclosure]
    serving: ClassVar[Serving]
    Reply: ClassVar[type[Payload]]

    def __init_subclass__(cls, **conditions: Any) -> None:
        """Pydantic passes the same keywords to the hook below, once the fields are known."""
        super().__init_subclass__()

    @classmethod
    def __pydantic_init_subclass__(cls, **conditions: Any) -> None:
        super().__pydantic_init_subclass__()
        if cls.__pydantic_generic_metadata__["parameters"] or not cls.__name__.isidentifier():
            return  # Step itself, or a parametrised base such as Step[bytes]
        if not conditions.keys() & {"need", "solver"}:
            raise TypeError(f"{cls.__name__} must say which runs it is part of: need=...")
        [value] = cls.__base__.__pydantic_generic_metadata__["args"]  # type: ignore[union-attr]
        if value in (None, NoneType):
            cls.returns = DONE
        if "returns" not in vars(cls):
            raise TypeError(f"{cls.__name__} must declare what its reply reveals: returns = ...")
        if (cls.returns, value) not in _replies:
            _replies[cls.returns, value] = _reply_class(cls, value)
        cls.serving, cls.Reply = Serving(**conditions), _replies[cls.returns, value]

    @classmethod
    def message_of(cls, value: R) -> Payload:
        """A handler's answer as the message that carries it."""
        return cls.Reply(**dict(value) if isinstance(value, Record) else {"value": value})

    @classmethod
    def value_of(cls, message: Payload) -> R:
        return cast(R, vars(message)["value"] if type(message).__base__ is Payload else message)


def _reply_class(step: type[Step[Any]], value: Any) -> type[Payload]:
    """A record's fields are the message's own. Any other value travels in the field ``value``."""
    body = {"__module__": step.__module__, "disclosure": step.returns}
    if isclass(value) and issubclass(value, Record):
        return type(f"{step.__name__}Reply", (value, Payload), body)
    return type(f"{step.__name__}Reply", (Payload,), body | {"__annotations__": {"value": value}})
