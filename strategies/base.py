"""The Flower strategy that turns a protocol's yields into rounds."""

import logging
import secrets
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic

from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedvrl import progress
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.errors import InputError, MalformedMessage, PublicInputError, Refusal, RunError
from fedvrl.messages.knowledge import Stages
from fedvrl.messages.models import RollCall
from fedvrl.messages.opening import MESSAGE_TYPE, Declined, Greeting, Hello
from fedvrl.messages.payload import Payload, decode, encode
from fedvrl.messages.steps import R, Step
from fedvrl.methods import choose_engine, method_named
from fedvrl.plan import plan
from fedvrl.privacy.disclosure import COORDINATOR, Entry
from fedvrl.study import Study
from strategies.hosting.flower import StandaloneGrid
from strategies.outcome import Outcome, ProtocolResult
from strategies.protocols.housekeeping import (
    ask_nodes,
    checked_reply,
    find_parties,
    keeping,
    settling,
)
from strategies.rounds import Protocol, Round, Run, T

log = logging.getLogger("fedvrl.coordinator")

DEFAULT_TIMEOUT = 3600.0


class ProtocolStrategy(Strategy, Generic[T]):
    """Asks the nodes who they are, then follows ``protocol``, checking every reply."""

    key_bits = KEY_BITS
    """The size of Paillier keys. Real parties refuse smaller ones."""

    use_new = False
    """Whether ``start`` puts its model into use even in place of another, unmeasured."""

    def __init__(self, study: Study, method: str, engine: str = "paillier") -> None:
        self.study = study
        self.method = method
        self.plan = plan(study, method_named(method), choose_engine(engine), self.own_learner)
        self.engine = self.plan.engine.name
        self.outcome: Outcome[T] | None = None
        self.transcript: list[Entry] = []
        self._nodes: dict[str, int] = {}
        self._unsent: list[tuple[int, Step[Any]]] = []
        self._asked: list[tuple[int, type[Step[Any]]]] = []
        self._replies: list[Any] = []
        self._stages = Stages(log.info)

    @property
    def own_learner(self) -> bool:
        """Whether it replaces its method's learner with one that reads the joined moments."""
        return False

    @abstractmethod
    def protocol(self, run: Run) -> Protocol[T]:
        """The rounds that follow the greeting."""

    def run(
        self,
        grid: Grid,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        nodes: Mapping[str, int] | None = None,
    ) -> Outcome[T]:
        """Follow the protocol to its end, waiting up to ``timeout`` seconds in each round.

        ``nodes`` gives each party's node where that is known; else all of the grid's are asked.
        """
        began = time.perf_counter()
        self.outcome, self.transcript, self._nodes = None, [], dict(nodes or {})
        hello = Hello(
            run_id=secrets.token_hex(16),
            study=self.study.digest(),
            method=self.method,
            engine=self.engine,
            reveals_moments=self.plan.reveals_moments,
            any_partner=self.plan.any_partner,
        )
        self._unsent = [(node, hello) for node in self._nodes.values() or grid.get_node_ids()]
        self._exchange(grid, 1, timeout)
        run = Run(self.plan, self._roster(), self.key_bits)
        steps, rounds = self.protocol(run), 1
        try:
            self._address(next(steps))
            while True:
                rounds += 1
                self._exchange(grid, rounds, timeout)
                self._address(steps.send(self._take_replies()))
        except Refusal:
            raise
        except InputError as error:  # raised by a role that has no cell to quote
            raise PublicInputError(str(error), error.code) from None
        except StopIteration as stop:
            self.outcome = Outcome(
                hello.run_id,
                stop.value,
                run.facts,
                run.linkage,
                tuple(run.warnings),
                tuple(self.transcript),
                rounds,
                time.perf_counter() - began,
                self.study.coordinator,
            )
        return self.outcome

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> ProtocolResult[T]:
        """Flower's entry point: wait for the parties' nodes, run, and have them keep the model.

        The protocol fixes the rounds and needs no initial model, so only ``timeout`` is used: for
        the wait, and for each round. The model goes into use if there is none, or with ``use_new``.
        """
        self.summary()
        if isinstance(grid, StandaloneGrid):  # it has its nodes, and its maker keeps the models
            return ProtocolResult.of(self.run(grid, timeout=timeout))
        nodes, holdings = find_parties(grid, self.study, timeout)

        def ask_all(request: Step[R]) -> dict[str, R]:
            return ask_nodes(grid, nodes, dict.fromkeys(nodes, request), timeout)

        if unfinished := settling(self.study, holdings):
            ask_all(unfinished)
            holdings = ask_all(RollCall.of(self.study))
        outcome = self.run(grid, timeout=timeout, nodes=nodes)
        if self.plan.method.federated:
            use = self.use_new or self.method not in holdings[self.study.lead].kept
            ask_all(keeping(self.study, self.method, outcome.run_id, use=use))
            if not use:
                log.warning(
                    "The new %s model is kept as version %s, but is NOT in use, since nothing "
                    "measured it beside the one that is. To replace that one unmeasured, set the "
                    "strategy's use_new = True.",
                    self.method,
                    outcome.run_id,
                )
        return ProtocolResult.of(outcome)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """One message for each party that has requests in this round."""
        records: dict[int, ArrayRecord] = {}
        self._asked = [(node, type(request)) for node, request in self._unsent]
        while self._unsent:  # each request is freed once it is encoded
            node, request = self._unsent.pop(0)
            record, data = records.setdefault(node, ArrayRecord()), encode(request)
            record[str(len(record))] = Array("uint8", (len(data),), "fedvrl", data)
            self._note(server_round, COORDINATOR, self._name(node), request, data)
        return [
            Message(
                RecordDict({"payloads": record}), node, MESSAGE_TYPE, group_id=str(server_round)
            )
            for node, record in records.items()
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Decode one reply for each request. A missing, refused or malformed one ends the run."""
        answers = {
            reply.metadata.src_node_id: reply.content.array_records.get("payloads", ArrayRecord())
            for reply in replies
            if not reply.has_error()
        }
        silent = {self._name(node) for node, _ in self._asked if node not in answers}
        served = dict.fromkeys(answers, 0)
        self._replies = []
        for node, request in self._asked:
            if node in answers:
                array = answers[node].pop(str(served[node]), None)
                served[node] += 1
                self._replies.append(
                    self._read(server_round, node, request, array.data if array else b"")
                )
        if silent:
            raise RunError(
                f"No answer from {' and '.join(sorted(silent))} in round {server_round}. "
                "Check that every party is running and connected, then run again."
            )
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """No party can evaluate a vertical model alone: scoring is a protocol of its own."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        engine = self.plan.engine.title
        log.info("%s on the %s engine: %s", self.method, engine, ", ".join(self.study.names))

    def _address(self, requests: Round) -> None:
        self._unsent = [(self._nodes[name], request) for name, request in requests]
        requests.clear()

    def _take_replies(self) -> list[Any]:
        replies, self._replies = self._replies, []
        return replies

    def _exchange(self, grid: Grid, number: int, timeout: float | None) -> None:
        kinds = dict.fromkeys(request.kind for _, request in self._unsent)
        log.debug("%s, round %d: %s", self.method, number, ", ".join(kinds))
        stages = [stage for kind in kinds if (stage := self._stages.reach(kind, self.method))]
        with progress.step(f"Round {number}: {stages[-1] if stages else self.method}"):
            messages = self.configure_train(number, ArrayRecord(), ConfigRecord(), grid)
            self.aggregate_train(number, grid.send_and_receive(messages, timeout=timeout))

    def _read(self, number: int, node: int, request: type[Step[Any]], data: bytes) -> Any:
        try:
            reply = decode(data, Payload)
        except MalformedMessage as error:
            raise MalformedMessage(f"From {self._name(node)}: {error}") from None
        self._note(number, self._name(node), COORDINATOR, reply, data)
        who = self._name(node)
        if isinstance(reply, Declined) and node not in self._nodes.values():
            who = reply.party
        return checked_reply(who, request, reply)

    def _roster(self) -> tuple[Greeting, ...]:
        """Match nodes to parties by their greetings, and name them in the transcript."""
        greetings: dict[str, Greeting] = {}
        names = {}
        for (node, _), reply in zip(self._asked, self._replies, strict=True):
            assert isinstance(reply, Greeting)
            names[self._name(node)] = reply.party
            if self._nodes.setdefault(reply.party, node) != node:
                raise RunError(f'More than one node says that it is "{reply.party}".')
            greetings[reply.party] = reply
        if set(greetings) != set(self.study.names):
            raise RunError(
                f"The study's parties are {', '.join(self.study.names)}, but those that answered "
                f"are: {', '.join(greetings) or 'none'}. Start one node for each party."
            )
        self.transcript = [
            Entry(
                1, names.get(e.sender, e.sender), names.get(e.receiver, e.receiver), e.kind, e.bytes
            )
            for e in self.transcript
        ]
        return tuple(greetings[name] for name in self.study.names)

    def _name(self, node: int) -> str:
        return next((name for name, known in self._nodes.items() if known == node), f"node {node}")

    def _note(self, number: int, sender: str, receiver: str, sent: Payload, data: bytes) -> None:
        self.transcript.append(Entry(number, sender, receiver, sent.kind, len(data)))
