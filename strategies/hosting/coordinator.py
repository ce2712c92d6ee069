"""A coordinator that runs strategies against parties on other machines."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from concurrent.futures import wait as wait_for
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fedvrl import progress
from fedvrl.deployment import DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.deployment.channel import Objects
from fedvrl.deployment.credentials import load_certificate, load_node_key
from fedvrl.deployment.network import SILENT_SECONDS, Address, Phase, Status
from fedvrl.deployment.processes import in_background
from fedvrl.errors import FedvrlError, RunError
from fedvrl.messages.steps import R, Step
from fedvrl.study import Study
from strategies.base import ProtocolStrategy
from strategies.hosting.grid import NetworkGrid
from strategies.hosting.parties import Parties
from strategies.hosting.server import CoordinatorServer, Member, listening_for_parties
from strategies.outcome import Outcome
from strategies.rounds import T

log = logging.getLogger("fedvrl.coordinator")

_TICK_SECONDS = 0.05
_SLACK_SECONDS = 10.0
_FAREWELL_SECONDS = 10.0


class PartyMissing(RunError):
    """A party has left or fallen silent, so no further run can succeed."""


class Coordinator(Parties):
    """Made by ``coordinate``. ``address`` is where it listens.

    If it ``serves``, the parties come back after a failure. ``on_status`` hears what they would.
    """

    def __init__(
        self, server: CoordinatorServer, nodes: Mapping[str, int], address: Address, timeout: float
    ) -> None:
        super().__init__(server.grid, nodes)
        self.address, self.serves = address, False
        self.on_status: Callable[[Status], None] = lambda status: None
        self._hosted: Future[None] | None = None
        self._server, self._timeout = server, timeout
        # A party is last heard a moment before an outage, and calls again a moment after it.
        self._patience = timeout + min(timeout, _SLACK_SECONDS)

    def host(self, party: str, answer: Callable[[Objects], Objects]) -> None:
        """Serve the party that ``coordinate`` was told is ``here``, on a thread of this process."""
        with progress.step("Taking part"):  # so that its own steps are inner ones
            self._hosted = in_background(lambda: self._server.grid.serve(self.nodes[party], answer))

    def wait_for_parties(
        self, seconds: float = DEFAULT_WAIT, check: Callable[[], None] = lambda: None
    ) -> None:
        """Return once all are connected. ``check`` may raise to end the wait."""
        deadline, before, members = time.monotonic() + seconds, set[str](), self._server.members
        while True:
            check()
            for member in members:
                if (present := member.present) != (member.name in before):
                    before ^= {member.name}
                    log.info("%s %s.", member.name, "is connected" if present else "has left")
            absent = [member for member in members if member.name not in before]
            if not absent:
                self.announce("running", "Every party is connected.")
                return
            self.announce("waiting", f"Waiting for {_names(absent)}.")
            if time.monotonic() > deadline:
                raise PartyMissing(
                    f"{_names(absent)} did not connect within {seconds:g} seconds. "
                    "Start every party, or allow longer with --wait."
                )
            time.sleep(_TICK_SECONDS)

    def announce(self, phase: Phase, text: str) -> None:
        if not self._server.status.is_final:
            self._server.status = Status(phase=phase, text=text, serves=self.serves)

    def pause(self, seconds: float) -> None:
        """It ends early, as a run would, if a party leaves."""
        self._watching(partial(time.sleep, seconds), lambda: "between runs")

    def run(self, strategy: ProtocolStrategy[T]) -> Outcome[T]:
        def when() -> str:
            if self.serves:
                return "during the service"
            number = max((entry.round for entry in strategy.transcript), default=1)
            return f"in round {number} of {strategy.method}"

        return self._watching(partial(super().run, strategy), when)

    def ask(self, requests: Mapping[str, Step[R]]) -> dict[str, R]:
        return self._watching(partial(super().ask, requests), lambda: "between runs")

    def _watching(self, work: Callable[[], T], when: Callable[[], str]) -> T:
        """Do ``work`` until a party leaves or falls silent. ``when`` names the round."""
        members, quiet, running = self._server.members, set[str](), in_background(work)
        while True:
            tick = time.monotonic()
            if wait_for([running], _TICK_SECONDS).done:
                return running.result()
            if self._server.failure:
                raise self._server.failure
            if self._hosted and self._hosted.done():
                self._hosted.result()
            if (stall := time.monotonic() - tick) > 1:  # this process could hear nobody
                for member in members:
                    member.heard_at = min(member.heard_at + stall, time.monotonic())
            for member in members:
                if member.silence > self._patience and not member.gone:
                    member.gone = f"it was silent for {self._timeout:g} seconds"
                if member.gone:
                    raise PartyMissing(
                        f"{member.name} is missing: {member.gone} {when()}. Start every role again."
                    )
                if member.present == (member.name in quiet):
                    quiet ^= {member.name}
                    news = "has gone quiet. Waiting for it" if member.name in quiet else "is back"
                    log.info("%s %s.", member.name, news)
            if self.serves:
                away = _names([member for member in members if member.silence > SILENT_SECONDS])
                self._server.away = away and f"No answer from {away}."
                self.on_status(self._server.told)

    def finish(self) -> None:
        """Tell the parties that all went well, as leaving ``coordinate`` does."""
        self._end(Status(phase="finished"))

    def fail(self, error: BaseException) -> None:
        self._end(Status(phase="failed", text=public_reason(error), serves=self.serves))

    def _end(self, status: Status) -> None:
        """Announce the final status, once, and wait until the parties have heard it."""
        if self._server.status.is_final:
            return
        self._server.status, members = status, self._server.members
        self._server.grid.close()
        finished = status.phase == "finished"
        deadline = time.monotonic() + (self._patience if finished else _FAREWELL_SECONDS)
        while time.monotonic() < deadline and any(
            member.credential and not (member.gone or member.heard_the_end) for member in members
        ):
            time.sleep(_TICK_SECONDS)
        if finished and (unaware := [member for member in members if not member.heard_the_end]):
            log.warning(
                "%s did not confirm the end of the run, and may report a failure. Nothing is lost.",
                _names(unaware),
            )


@contextmanager
def coordinate(
    study: Study,
    keys: Path,
    listen: Address,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    here: str | None = None,
) -> Iterator[Coordinator]:
    """Listen for the study's parties. On leaving the block, tell them whether all went well.

    ``keys`` is the folder with the coordinator's own two files and each party's ``.pub`` file.
    A party counts as missing after ``timeout`` seconds of silence. The party that is
    ``here`` does not connect: ``Coordinator.host`` serves it.
    """
    grid = NetworkGrid(len(study.names))
    nodes = dict(zip(study.names, grid.get_node_ids(), strict=True))
    members = [Member(n, node, load_node_key(keys, n)) for n, node in nodes.items() if n != here]
    server = CoordinatorServer(grid, members, load_certificate(keys))
    with listening_for_parties(server, listen, keys) as address:
        coordinator = Coordinator(server, nodes, address, timeout)
        log.info("Listening on %s for %s.", address, _names(server.members))
        try:
            yield coordinator
        except BaseException as error:
            coordinator.fail(error)
            raise
        coordinator.finish()


def public_reason(error: BaseException) -> str:
    if isinstance(error, FedvrlError):
        return str(error)
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return "The coordinator is missing: it was stopped. Start every role again."
    return "The coordinator failed. Its own screen says how."


def _names(members: list[Member]) -> str:
    return ", ".join(member.name for member in members)
