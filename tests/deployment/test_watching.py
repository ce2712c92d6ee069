"""The coordinator's watch over nodes that sign in and then misbehave as a bad network would."""

import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from flwr.proto.fleet_pb2 import PullMessagesRequest
from flwr.proto.node_pb2 import Node

from clients.hosting.connection import reach
from clients.hosting.supernode import FleetLine
from fedvrl.deployment.keys import PartyKeys, load_certificate, make_certificate
from fedvrl.deployment.processes import in_background
from fedvrl.errors import RunError
from simulations.runtimes.rehearsal import LOOPBACK
from strategies import LinkedStrategy
from strategies.hosting import coordinator as hosting
from strategies.hosting import gate
from tests.deployment.stage import staged


def line_for(root, name, address):
    key = PartyKeys.load(root / name, name).node_key
    return FleetLine(address, load_certificate(root / "coordinator"), key, 30)


@contextmanager
def signed_in(root, timeout=60):
    study = staged(root)
    with hosting.coordinate(study, root / "coordinator", LOOPBACK, timeout=timeout) as coordinator:
        lines = {name: line_for(root, name, coordinator.address) for name in study.names}
        try:
            for line in lines.values():
                line.try_signing_in()
                line.heartbeat()
            coordinator.wait_for_parties(30)
            yield coordinator, LinkedStrategy(study), lines
        finally:
            for line in lines.values():
                line.close()


@pytest.fixture(autouse=True)
def no_lingering(monkeypatch):
    monkeypatch.setattr(hosting, "_FAREWELL_SECONDS", {"failed": 0, "finished": 0})
    monkeypatch.setattr(gate, "_HOLD_SECONDS", 0.2)


def test_a_silent_party_is_named(tmp_path):
    reason = "bank is missing: it was silent for 1 seconds in round 1 of linked"
    with pytest.raises(RunError, match=reason), signed_in(tmp_path, 1) as (coordinator, linked, _):
        coordinator.run(linked)


def test_a_lost_message_ends_the_run_though_heartbeats_go_on(tmp_path):
    reason = "insurer is missing: a message to or from it was lost"
    with pytest.raises(RunError, match=reason), signed_in(tmp_path) as (coordinator, linked, lines):
        running, line = in_background(lambda: coordinator.run(linked)), lines["insurer"]
        while not running.done():
            line._client.PullMessages(PullMessagesRequest(node=Node(node_id=line._node)))
        running.result()


def test_a_party_that_does_not_confirm_the_end_fails_the_sitting(tmp_path):
    reason = "^insurer is missing: it did not confirm"
    with pytest.raises(RunError, match=reason), signed_in(tmp_path) as (_, _, lines):
        lines["bank"].heartbeat(heard_the_end=True)


def test_a_party_that_vanished_before_the_run_may_come_back(tmp_path, monkeypatch):
    study = staged(tmp_path)
    with (
        pytest.raises(RunError, match="insurer did not connect"),
        hosting.coordinate(study, tmp_path / "coordinator", LOOPBACK) as coordinator,
        closing(line_for(tmp_path, "bank", coordinator.address)) as line,
    ):
        line.try_signing_in()
        line.heartbeat()
        with monkeypatch.context() as patch, pytest.raises(RunError, match="already has a node"):
            patch.setattr("clients.hosting.connection._KEY_IN_USE_SECONDS", 0)
            reach(line, coordinator.address, 30)
        monkeypatch.setattr(hosting, "_REJOIN_SECONDS", 0)
        try:
            coordinator.wait_for_parties(0)
        finally:
            reach(line, coordinator.address, 30)


def test_a_certificate_for_another_host_is_explained(tmp_path):
    study = staged(tmp_path)
    (tmp_path / "coordinator/coordinator.secret").unlink()
    make_certificate(tmp_path / "coordinator", ["localhost"])
    with (
        pytest.raises(RunError, match=r'not made for "127\.0\.0\.1"'),
        hosting.coordinate(study, tmp_path / "coordinator", LOOPBACK) as coordinator,
        closing(line_for(tmp_path, "bank", coordinator.address)) as line,
    ):
        reach(line, coordinator.address, 30)


def test_a_failed_command_does_not_wait_for_its_thread_pools():
    program = """
import threading
from concurrent.futures import ThreadPoolExecutor
from fedvrl.deployment.processes import exit_without_waiting, in_background
for_ever = ThreadPoolExecutor(1).submit(threading.Event().wait)
in_background(for_ever.result)
exit_without_waiting(7)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 7
