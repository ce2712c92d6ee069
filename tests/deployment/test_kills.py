"""Real processes, stopped in the middle of a run. test_any_round.py covers each round."""

import json
import re
import signal
import sys
from contextlib import ExitStack

import pytest

from fedvrl.deployment.network import Address
from fedvrl.deployment.processes import child
from simulations.runtimes.rehearsal import party_process
from tests.deployment.stage import descendants, eventually, is_running, model_files, staged

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds child processes in /proc")

SILENCE = 8


def read_until(lines, pattern):
    said = []
    for line in lines:
        said.append(line)
        if found := re.search(pattern, line):
            return found
    pytest.fail("\n".join(said))


def sitting(root, victim=None, how=signal.SIGKILL):
    """Each role's exit status and last words, with ``victim`` stopped in the third round."""
    arguments = [root / "study.toml", "--keys", root / "coordinator", "--listen", "127.0.0.1:0"]
    arguments += ["--engine", "shares", "--timeout", SILENCE]
    with ExitStack() as stack:
        coordinator, lines = stack.enter_context(
            child("fedvrl", ["coordinator", *map(str, arguments)])
        )
        address = Address.parse(read_until(lines, r"Listening on (\S+)")[1])
        parties = {
            name: stack.enter_context(
                party_process(root / "study.toml", name, root / name, address, timeout=SILENCE)
            )
            for name in ("bank", "insurer")
        }
        processes = {"coordinator": coordinator} | {n: p.process for n, p in parties.items()}
        read_until(lines, "round 3")
        started = [pid for process in processes.values() for pid in descendants(process.pid)]
        assert len(started) >= 2
        if victim:
            processes[victim].send_signal(how)
        said = {"coordinator": list(lines)} | {n: p.said.result(120) for n, p in parties.items()}
        statuses = {name: process.wait(60) for name, process in processes.items()}
    eventually(lambda: not any(map(is_running, started)))
    assert not any("Traceback" in line for lines in said.values() for line in lines)
    assert not any("answers ..." in line for lines in said.values() for line in lines)
    return statuses, {name: lines[-1] for name, lines in said.items() if lines}


def test_after_a_role_is_killed_the_others_say_who_and_running_again_succeeds(tmp_path):
    staged(tmp_path)
    for victim, how, own_status in [
        ("insurer", signal.SIGKILL, -signal.SIGKILL),
        ("coordinator", signal.SIGKILL, -signal.SIGKILL),
        ("coordinator", signal.SIGINT, 1),
    ]:
        statuses, last_words = sitting(tmp_path, victim, how)
        assert statuses.pop(victim) == own_status
        for name, status in statuses.items():
            assert status == 1
            assert f"{victim} is missing" in last_words[name]
        assert model_files(tmp_path) == []

    statuses, _ = sitting(tmp_path)
    assert set(statuses.values()) == {0}
    assert model_files(tmp_path) == [
        f"{name}/out/linked/{name}.{suffix}"
        for name in ("bank", "insurer")
        for suffix in ("key", "part.json")
    ]
    uses = json.loads((tmp_path / "insurer/insurer.ledger").read_text())["uses"]
    assert {use["method"] for use in uses} == {"linked"}
