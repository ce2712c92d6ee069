"""The coordinator's watch over parties that sign in and then fall silent or go."""

import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import pytest

from benchmarks.relay import Cut, Relay, relaying
from clients.hosting import connection
from fedvrl.deployment.credentials import PartyKeys, load_certificate, make_certificate
from fedvrl.deployment.processes import in_background
from fedvrl.errors import RunError
from simulations.runtimes.rehearsal import LOOPBACK
from strategies import LinkedStrategy
from strategies.hosting import coordinator as hosting
from tests.deployment.stage import staged


def line_for(root, name, address, timeout=30):
    key = PartyKeys.load(root / name, name).node_key
    return connection.Connection(address, load_certificate(root / "coordinator"), key, timeout)


@contextmanager
def signed_in(root, timeout=60):
    study = staged(root)
    with (
        hosting.coordinate(study, root / "coordinator", LOOPBACK, timeout=timeout) as coordinator,
        ExitStack() as stack,
    ):
        lines = {name: line_for(root, name, coordinator.address) for name in study.names}
        for line in lines.values():
            stack.enter_context(closing(line)).reach(30)
        coordinator.wait_for_parties(30)
        yield coordinator, LinkedStrategy(study), lines


@pytest.fixture(autouse=True)
def no_lingering(monkeypatch):
    monkeypatch.setattr(hosting, "_FAREWELL_SECONDS", 0)


@pytest.mark.slow
def test_a_silent_party_is_named(tmp_path):
    reason = r"bank is missing.* 0\.2 seconds in round 1"
    with pytest.raises(RunError, match=reason), signed_in(tmp_path, 0.2) as (coordinator, run, _):
        coordinator.run(run)


@pytest.mark.slow
def test_a_party_that_does_not_confirm_the_end_is_named_and_spoils_nothing(tmp_path, caplog):
    with signed_in(tmp_path, 0.2) as (coordinator, _, _):
        coordinator._server.members[0].heard_the_end = True
    assert caplog.messages[-1].startswith("insurer did not confirm")


@pytest.mark.slow
@pytest.mark.parametrize("silent", [False, True])
def test_a_party_hears_the_end_through_an_outage(tmp_path, caplog, monkeypatch, silent):
    study = staged(tmp_path)
    with (
        hosting.coordinate(study, tmp_path / "coordinator", LOOPBACK, here="bank") as coordinator,
        relaying(Relay(coordinator.address)) as relay,
        closing(line_for(tmp_path, "insurer", relay.address)) as line,
    ):
        line.reach(30)
        monkeypatch.setattr(connection, "_ANSWER_SECONDS", 2)
        relay.cuts = {relay.moment + 2: Cut(0.3, silent)}
        ending = in_background(coordinator.finish)
        assert line.follow(in_background(lambda: None)).phase == "finished"
        line.confirm_the_end()
        ending.result(60)
    assert (len(relay.made), "did not confirm" in caplog.text) == (1, False)


def test_a_message_that_never_gets_through_ends_the_run_though_heartbeats_do(tmp_path, monkeypatch):
    def no_memory(node, packet):
        raise MemoryError

    with pytest.raises(MemoryError), signed_in(tmp_path) as (coordinator, linked, lines):
        monkeypatch.setattr(coordinator.grid, "accept", no_memory)
        lines["bank"].timeout = -float("inf")  # its patience is over
        with pytest.raises(RunError, match="but a message does not"):
            lines["bank"].serve(dict)
        coordinator.run(linked)


def test_a_second_process_with_a_partys_key_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_KEY_IN_USE_SECONDS", 0)
    with (
        pytest.raises(RunError, match="already has a node"),
        signed_in(tmp_path) as (coordinator, _, _),
        closing(line_for(tmp_path, "bank", coordinator.address)) as second,
    ):
        second.reach(30)


@pytest.mark.slow
def test_a_party_gives_up_on_a_coordinator_that_is_gone_or_has_started_again(tmp_path):
    study = staged(tmp_path)
    with (
        pytest.raises(RunError, match="insurer did not connect"),
        hosting.coordinate(study, tmp_path / "coordinator", LOOPBACK) as first,
    ):
        line = line_for(tmp_path, "bank", first.address, timeout=0.2)
        line.reach(30)
        first.wait_for_parties(0)
    with closing(line):
        with pytest.raises(RunError, match=r"coordinator is missing.* 0\.2 s"):
            line.follow(in_background(lambda: None))
        with (
            pytest.raises(RunError, match="does not know this node"),
            hosting.coordinate(study, tmp_path / "coordinator", first.address),
        ):
            line.heartbeat()


def test_a_certificate_for_another_host_is_explained(tmp_path):
    study = staged(tmp_path)
    (tmp_path / "coordinator/coordinator.secret").unlink()
    make_certificate(tmp_path / "coordinator", ["localhost"])
    with (
        pytest.raises(RunError, match=r'not made for "127\.0\.0\.1"'),
        hosting.coordinate(study, tmp_path / "coordinator", LOOPBACK) as coordinator,
        closing(line_for(tmp_path, "bank", coordinator.address)) as line,
    ):
        line.reach(30)


def test_a_failed_command_does_not_wait_for_its_thread_pools():
    program = """
import threading
from fedvrl.crypto.cores import on_all_cores
from fedvrl.deployment.processes import exit_without_waiting, in_background
started = threading.Event()
in_background(lambda: list(on_all_cores(lambda _: started.set() or threading.Event().wait(), "ab")))
started.wait()
exit_without_waiting(7)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 7
