"""Protocols as generators: each yields a round's requests and receives the replies.

They read top to bottom and compose with ``yield from``, or side by side with ``together``.
"""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast, overload

from fedvrl.crypto.paillier.keys import KEY_BITS
from fedvrl.evaluation.facts import RunFacts
from fedvrl.linkage.links import LinkageFacts
from fedvrl.messages.opening import Greeting
from fedvrl.messages.payload import P, Payload, Request
from fedvrl.methods import Engine, Method
from fedvrl.study import Study

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

Round = list[tuple[str, Request[Any]]]
"""Requests with the names of their receivers. A party serves its own in the order given.

Requests and replies may be large, so whoever is handed a list of them may empty it.
"""

Protocol = Generator[Round, list[Payload], T]


@dataclass
class Run:
    """The coordinator's view of one run.

    ``facts``, ``linkage`` and ``warnings`` go into the results, which every party may see.
    """

    study: Study
    method: Method
    engine: Engine
    roster: tuple[Greeting, ...]
    key_bits: int = KEY_BITS
    has_secret: bool = False
    facts: RunFacts = field(default_factory=RunFacts)
    linkage: LinkageFacts | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> tuple[str, ...]:
        """The parties, the lead first."""
        return self.study.names

    @property
    def lead(self) -> str:
        return self.study.lead

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


def ask_each(requests: Iterable[tuple[str, Request[P]]]) -> Protocol[list[P]]:
    """One round, with any number of requests for a party. Replies come in the same order."""
    listed: Round = list(requests)
    replies = (yield listed) if listed else []
    return cast(list[P], replies)


def ask_batches(batches: Iterable[tuple[str, Iterable[Request[P]]]]) -> Protocol[list[list[P]]]:
    """One round, with a list of replies for each (party, requests)."""
    listed: Round = []
    sizes = []
    for party, requests in batches:
        before = len(listed)
        listed.extend((party, request) for request in requests)
        sizes.append(len(listed) - before)
    replies = (yield listed) if listed else []
    return [cast(list[P], _take(replies, size)) for size in sizes]


def ask(requests: Mapping[str, Request[P]]) -> Protocol[dict[str, P]]:
    """One round, with one request for each party named."""
    replies = yield from ask_each(requests.items())
    return dict(zip(requests, replies, strict=True))


def ask_one(party: str, request: Request[P]) -> Protocol[P]:
    [reply] = yield from ask_each([(party, request)])
    return reply


def ask_all(run: Run, request: Request[P]) -> Protocol[dict[str, P]]:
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
