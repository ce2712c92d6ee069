"""What a command may use: ``--memory``, and ``fedvrl.limits``."""

from unittest.mock import MagicMock

import pytest

import fedvrl
from fedvrl import machine
from fedvrl.errors import InputError
from fedvrl.machine import means, share_of_each
from fedvrl.study import Study
from simulations.comparison import compare
from simulations.runtimes import on_ray


@pytest.mark.parametrize(
    "command",
    [
        ["check"],
        ["compare"],
        ["rehearse"],
        ["coordinator"],
        ["link", "--out", "links.csv"],
        ["train", "--out", "model"],
        ["predict", "--model", "model", "--out", "scores.csv"],
        ["party", "--name", "a", "--connect", "localhost"],
    ],
)
def test_a_command_runs_within_the_memory_given(cli, monkeypatch, command):
    def load(*_):
        raise InputError(f"It may use {means().memory} bytes.")

    monkeypatch.setattr(Study, "load", load)
    monkeypatch.setattr("fedvrl.deployment.processes.exit_without_waiting", lambda _: None)
    before = means()
    assert "It may use 2684354560 bytes" in cli(*command, "study.toml", "--memory", "2.5GiB").err
    assert means() == before


@pytest.mark.parametrize(
    ("size", "reason"), [("1GB", "Give --memory 2GB or more"), ("lots", 'such as 4GB .*not "lots"')]
)
def test_a_size_that_cannot_work_is_refused(size, reason):
    with pytest.raises(InputError, match=reason), fedvrl.limits(memory=size):
        pass


def test_the_roles_of_a_rehearsal_divide_the_memory():
    with fedvrl.limits("6GB"), fedvrl.limits():
        assert share_of_each(3) == 2 * 10**9
        with pytest.raises(InputError, match=r"for 7 roles.* --memory 14GB"):
            share_of_each(7)
    assert share_of_each(10**6) == machine.LEAST_MEMORY  # a default is never refused


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/pod/job", {"pod/memory.max": 4096, "pod/job/memory.max": "max"}),
        ("0::/", {"memory.max": 4096}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 4096}),
    ],
)
def test_the_default_is_half_of_a_containers_limit(tmp_path, monkeypatch, own, files):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine._default.__wrapped__().memory == 2048


@pytest.mark.parametrize(("memory", "share"), [(None, ""), ("9GB", "3000000000")])
def test_ray_divides_only_a_limit_that_was_given(monkeypatch, memory, share):
    pytest.importorskip("ray")
    monkeypatch.setattr(on_ray, "child", child := MagicMock(side_effect=InterruptedError))
    with fedvrl.limits(memory), pytest.raises(InterruptedError):
        compare(runtime="ray")
    assert child.call_args.args[1][0] == share
