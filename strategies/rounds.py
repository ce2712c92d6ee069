"""Protocols as generators: each yields a round's requests and receives the replies.

They read top to bottom and compose with ``yield from``, or side by side with ``together``.
"""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from fedvrl.arrays import Int64s
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.evaluation.results import RunFacts
from fedvrl.linkage.links import LinkageFacts
from fedvrl.messages.opening import Greeting
from fedvrl.messages.steps import R, Step
from fedvrl.methods import Method
from fedvrl.plan import Plan
from fedvrl.study import Study

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

Round = list[tuple[str, Step[Any]]]
"""Requests with the names of their receivers. A party serves its own in the order given.

Requests and replies may be large, so whoever is handed a list of them may empty it.
"""

Protocol = Generator[Round, list[Any], T]


@dataclass
class Run:
    """The coordinator's view of one run.

    ``facts``, ``linkage`` and ``warnings`` go into the results, which every party may see.
    In linked training ``rows_a_person`` is that of the links, and sets how far a join is padded.
    With ``any_partner``, a link needs only one partner, and those ``left_out`` are in none.
    ``snapshots`` is that of the links too: one person's snapshots count as one person.
    In scoring, each score gets so many ``reasons`` that tell the partners apart.
    """

    plan: Plan
    roster: tuple[Greeting, ...]
    key_bits: int = KEY_BITS
    has_secret: bool = False
    facts: RunFacts = field(default_factory=RunFacts)
    linkage: LinkageFacts | None = None
    warnings: list[str] = field(default_factory=list)
    rows_a_person: Int64s | None = None
    any_partner: bool = field(init=False)
    left_out: tuple[str, ...] = ()
    reasons: int = 0

    def __post_init__(self) -> None:
        self.any_partner = self.plan.any_partner

    snapshots: dict[str, Int64s] = field(default_factory=dict)

    @property
    def study(self) -> Study:
        return self.plan.study

    @property
    def method(self) -> Method:
        return self.plan.method

    @property
    def names(self) -> tuple[str, ...]:
        """The parties, the lead first."""
        return self.study.names

    @property
    def lead(self) -> str:
        return self.study.lead

    @property
    def partners(self) -> tuple[str, ...]:
        """Those that the model uses."""
        return tuple(name for name in self.names[1:] if name not in self.left_out)

    def leave_out(self, reasons: Mapping[str, str]) -> None:
        """Go on without these partners."""
        self.left_out += tuple(reasons)
        if self.left_out:
            self.facts["left_out"] = list(self.left_out)
        self.warn(*(f"{name} was left out of the model. {why}" for name, why in reasons.items()))

    def warn(self, *messages: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *messages]))


def ask_each(requests: Iterable[tuple[str, Step[R]]]) -> Protocol[list[R]]:
    """One round, with any number of requests for a party. Replies come in the same order."""
    listed: Round = list(requests)
    replies = (yield listed) if listed else []
    return replies


def ask(requests: Mapping[str, Step[R]]) -> Protocol[dict[str, R]]:
    """One round, with one request for each party named."""
    replies = yield from ask_each(requests.items())
    return dict(zip(requests, replies, strict=True))


def ask_one(party: str, request: Step[R]) -> Protocol[R]:
    [reply] = yield from ask_each([(party, request)])
    return reply


def ask_all(run: Run, request: Step[R]) -> Protocol[dict[str, R]]:
    """One round, with the same request for every party."""
    return ask(dict.fromkeys(run.names, request))


@overload
def together(a: Protocol[T], b: Protocol[U], /) -> Protocol[tuple[T, U]]: ...
@overload
def together(a: Protocol[T], b: Protocol[U], c: Protocol[V], /) -> Protocol[tuple[T, U, V]]: ...
@overload
def together(*protocols: Protocol[T]) -> Protocol[tuple[T, ...]]: ...
def together(*protocols: Protocol[Any]) -> Protocol[tuple[Any, ...]]:
    """Run protocols in the same rounds. Within a round, an earlier one's requests come first."""
    results: list[Any] = [None] * len(protocols)
    due: dict[int, Any] = dict.fromkeys(range(len(protocols)))
    while True:
        listed: Round = []
        sizes = {}
        for index in list(due):
            try:
                requests = protocols[index].send(due.pop(index))
            except StopIteration as stop:
                results[index] = stop.value
            else:
                sizes[index] = len(requests)
                listed += _take(requests, len(requests))
        if not sizes:
            return tuple(results)
        replies = yield listed
        due = {index: _take(replies, size) for index, size in sizes.items()}


def _take(items: list[T], count: int) -> list[T]:
    """Move the first items out, so that the list's other holders do not keep them alive."""
    taken = items[:count]
    del items[:count]
    return taken
