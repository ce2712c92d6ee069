"""Real processes, stopped in the middle of a run. test_any_round.py covers each round."""

import json
import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedvrl import Results
from fedvrl.deployment.network import Address
from fedvrl.deployment.processes import child
from simulations.runtimes.rehearsal import party_process
from tests.deployment.stage import descendants, eventually, is_running, model_files, staged

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds child processes in /proc")

SILENCE = 4


def read_until(lines, pattern):
    said = []
    for line in lines:
        said.append(line)
        if found := re.search(pattern, line):
            return found
    pytest.fail("\n".join(said))


def run_roles(root, victim=None, how=signal.SIGKILL):
    """Each role's exit status and lines, with ``victim`` stopped in the second method."""
    arguments = [root / "study.toml", "--keys", root / "coordinator", "--listen", "127.0.0.1:0"]
    arguments += ["--methods", "linked,rados", "--engine", "shares"]
    program = ["pausing", "rados, round 3"] if victim else ["fedvrl"]
    timeout = SILENCE if (victim, how) == ("coordinator", signal.SIGKILL) else 300
    with ExitStack() as stack:
        coordinator, lines = stack.enter_context(
            child(program[0], [*program[1:], "coordinator", *map(str, arguments)])
        )
        address = Address.parse(read_until(lines, r"Listening on (\S+)")[1])
        parties = {
            name: stack.enter_context(
                party_process(root / "study.toml", name, root / name, address, timeout=timeout)
            )
            for name in ("bank", "insurer")
        }
        processes = {"coordinator": coordinator} | {n: p.process for n, p in parties.items()}
        started = []
        if victim:
            read_until(lines, "Paused")
            started = [pid for process in processes.values() for pid in descendants(process.pid)]
            assert len(started) >= 2
            processes[victim].send_signal(how)
        said = {"coordinator": list(lines)} | {n: p.said.result(120) for n, p in parties.items()}
        statuses = {name: process.wait(60) for name, process in processes.items()}
    eventually(lambda: not any(map(is_running, started)))
    for unwanted in "Traceback", "answers ...", "\x1b":
        assert not any(unwanted in line for lines in said.values() for line in lines)
    return statuses, said


@pytest.mark.slow
def test_after_a_role_is_killed_the_others_say_who_and_running_again_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    staged(tmp_path, ["linked", "rados"], rows=600)
    parts = [
        f"{n}/out/linked/{n}.{end}" for n in ("bank", "insurer") for end in ("key", "part.json")
    ]
    for victim, how, own_status in [
        ("insurer", signal.SIGKILL, -signal.SIGKILL),
        ("bank", signal.SIGKILL, -signal.SIGKILL),
        ("coordinator", signal.SIGKILL, -signal.SIGKILL),
        ("coordinator", signal.SIGINT, 1),
    ]:
        statuses, said = run_roles(tmp_path, victim, how)
        assert statuses.pop(victim) == own_status
        for name, status in statuses.items():
            assert status == 1
            assert f"{victim} is missing" in said[name][-1]
        assert model_files(tmp_path) == parts

    statuses, said = run_roles(tmp_path)
    assert set(statuses.values()) == {0}
    assert len(model_files(tmp_path)) == 8
    for name in "bank", "insurer":
        uses = json.loads((tmp_path / name / f"{name}.ledger").read_text())["uses"]
        assert [use["method"] for use in uses].count("linked") == 1
    assert list(Results.load(tmp_path / "bank/out").methods) == ["linked", "rados"]
    told = [name for name in said if any("Nothing was evaluated" in line for line in said[name])]
    assert told == ["coordinator", "bank"]
    assert not (tmp_path / "coordinator/unfinished.json").exists()
