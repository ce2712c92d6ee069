"""A coordinator that runs strategies against parties on other machines."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait as wait_for
from contextlib import contextmanager
from pathlib import Path

from flwr.app import DEFAULT_TTL

from fedvrl.deployment.defaults import DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.deployment.keys import load_certificate, load_node_key
from fedvrl.deployment.network import Address, Status
from fedvrl.deployment.processes import in_background
from fedvrl.errors import FedvrlError, RunError
from fedvrl.study import Study
from strategies.base import Outcome, ProtocolStrategy
from strategies.hosting.gate import Gate, Member, listening
from strategies.rounds import T

log = logging.getLogger("fedvrl.coordinator")

_TICK_SECONDS = 0.05
_SLACK_SECONDS = 10.0
_FAREWELL_SECONDS = 10.0


class PartyMissing(RunError):
    """A party has left or fallen silent, so no further run can succeed."""


class Coordinator:
    """Made by ``coordinate``. ``address`` is where it listens."""

    def __init__(self, gate: Gate, address: Address, timeout: float) -> None:
        self.address = address
        self._gate, self._timeout = gate, timeout
        # A party is last heard a moment before an outage, and calls again a moment after it.
        self._patience = timeout + min(timeout, _SLACK_SECONDS)

    def wait_for_parties(
        self, seconds: float = DEFAULT_WAIT, check: Callable[[], None] = lambda: None
    ) -> None:
        """Return once all are connected. ``check`` may raise to end the wait."""
        deadline, before, members = time.monotonic() + seconds, set[str](), self._gate.members
        while True:
            check()
            for member in members:
                if (present := member.present) != (member.name in before):
                    before ^= {member.name}
                    log.info("%s %s.", member.name, "is connected" if present else "has left")
            absent = [member for member in members if member.name not in before]
            if not absent:
                self._gate.status = Status(phase="running", text=f"Connected: {_names(members)}.")
                return
            self._gate.status = Status(phase="waiting", text=f"Waiting for {_names(absent)}.")
            if time.monotonic() > deadline:
                raise PartyMissing(
                    f"{_names(absent)} did not connect within {seconds:g} seconds. "
                    "Start every party, or allow longer with --wait."
                )
            time.sleep(_TICK_SECONDS)

    def run(self, strategy: ProtocolStrategy[T]) -> Outcome[T]:
        """Run a strategy to its end, watching the parties even while it computes."""
        members, quiet = self._gate.members, set[str]()
        nodes = {member.name: member.node for member in members}
        # A party that is still computing sends heartbeats, so a round may be long.
        running = in_background(
            lambda: strategy.run(self._gate.grid, timeout=DEFAULT_TTL, nodes=nodes)
        )
        while True:
            tick = time.monotonic()
            if wait_for([running], _TICK_SECONDS).done:
                return running.result()
            if (stall := time.monotonic() - tick) > 1:  # this process could hear nobody
                for member in members:
                    member.heard_at = min(member.heard_at + stall, time.monotonic())
            for member in members:
                if member.silence > self._patience and not member.gone:
                    member.gone = f"it was silent for {self._timeout:g} seconds"
                if member.gone:
                    number = max((entry.round for entry in strategy.transcript), default=1)
                    raise PartyMissing(
                        f"{member.name} is missing: {member.gone} in round {number} of "
                        f"{strategy.method}. Start every role again."
                    )
                if member.present == (member.name in quiet):
                    quiet ^= {member.name}
                    news = "has gone quiet. Waiting for it" if member.name in quiet else "is back"
                    log.info("%s %s.", member.name, news)

    def finish(self) -> None:
        """Tell the parties that all went well, as leaving ``coordinate`` does."""
        self._end(Status(phase="finished"))

    def _end(self, status: Status) -> None:
        """Stay until the parties have heard how it ended."""
        self._gate.status, members = status, self._gate.members
        self._gate.grid.close()
        finished = status.phase == "finished"
        deadline = time.monotonic() + (self._patience if finished else _FAREWELL_SECONDS)
        while time.monotonic() < deadline and any(
            member.credential and not (member.gone or member.heard_the_end) for member in members
        ):
            time.sleep(_TICK_SECONDS)
        if finished and (unaware := [member for member in members if not member.heard_the_end]):
            raise PartyMissing(
                f"{_names(unaware)} is missing: it did not confirm the end of the run, and may "
                "not have kept its part of the model. Start every role again."
            )


@contextmanager
def coordinate(
    study: Study, keys: Path, listen: Address, *, timeout: float = DEFAULT_TIMEOUT
) -> Iterator[Coordinator]:
    """Listen for the study's parties. On leaving the block, tell them whether all went well.

    ``keys`` is the folder with the coordinator's own two files and each party's ``.pub`` file.
    A party counts as missing after ``timeout`` seconds of silence.
    """
    node_keys = {name: load_node_key(keys, name) for name in study.names}
    gate = Gate(node_keys, load_certificate(keys))
    with listening(gate, listen, keys) as address:
        coordinator = Coordinator(gate, address, timeout)
        log.info("Listening on %s for %s.", address, _names(gate.members))
        try:
            yield coordinator
        except BaseException as error:
            coordinator._end(Status(phase="failed", text=_public_reason(error)))
            raise
        coordinator.finish()


def _public_reason(error: BaseException) -> str:
    if isinstance(error, FedvrlError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "The coordinator is missing: it was stopped. Start every role again."
    return "The coordinator failed. Its own screen says how."


def _names(members: list[Member]) -> str:
    return ", ".join(member.name for member in members)
