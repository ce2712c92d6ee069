"""Commands under real limits of memory, disk and permission, and when they are stopped."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from simulations.federation import Federation
from strategies.hosting.coordinator import Coordinator
from tests.deployment.stage import staged, write_study
from tests.full_disk import files_of_at_most

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's limits")

LITTLE_MEMORY = """
import resource, sys
import simulations.training
from fedvrl.cli.main import main
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (30 << 20), resource.RLIM_INFINITY))
main(sys.argv[1:])
"""


def errors(text):
    assert "Traceback" not in text and "Exception ignored" not in text
    return [line for line in text.splitlines() if line.startswith("Error: ")]


@contextmanager
def without_privileges():
    root = os.geteuid() == 0
    os.seteuid(65534 if root else os.geteuid())
    try:
        yield
    finally:
        os.seteuid(0 if root else os.geteuid())


@pytest.mark.slow
def test_no_memory_gets_one_message(tmp_path):
    write_study(tmp_path)
    header, *rows = (tmp_path / "bank.csv").read_text().splitlines(keepends=True)
    (tmp_path / "bank.csv").write_text(header + "".join(rows) * 10_000)
    command = ["train", tmp_path / "study.toml", "--out", tmp_path / "out"]
    ran = subprocess.run(
        [sys.executable, "-c", LITTLE_MEMORY, *command], capture_output=True, text=True, timeout=300
    )
    [message] = errors(ran.stderr)
    assert (ran.returncode, "run out of memory" in message) == (1, True)
    assert list((tmp_path / "out").iterdir()) == []


def test_a_result_that_does_not_fit_on_the_disk_is_still_printed(cli, tmp_path):
    write_study(tmp_path, holdout=0.25)
    command = ["compare", tmp_path / "study.toml", "--methods", "local", "--json", "--out"]
    expected = json.loads(cli(*command, tmp_path / "roomy").out)["methods"]["local"]["auc"]
    with files_of_at_most(100):
        ran = cli(*command, tmp_path / "full")
    [message] = errors(ran.err)
    assert (ran.status, "Free some space" in message) == (2, True)
    assert json.loads(ran.out)["methods"]["local"]["auc"] == expected
    assert list((tmp_path / "full").iterdir()) == []


def test_output_to_a_full_disk_gets_one_message():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "fedvrl", "--version"]
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=300)
    [message] = errors(ran.stderr)
    assert (ran.returncode, "No space left" in message) == (2, True)


@pytest.mark.parametrize("trouble", ["read-only", "full"])
def test_out_is_checked_before_any_table_is_read(cli, trouble):
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        staged(root)
        for table in root.glob("*.csv"):
            table.unlink()
        for path in root, *root.rglob("*"):
            path.chmod(0o755)
        (root / "out").mkdir(0o555 if trouble == "read-only" else 0o755)
        party = ["--name", "bank", "--connect", "127.0.0.1:1", "--keys", root / "bank"]
        for command, out, *more in [
            ("compare", "out"),
            ("train", "out"),
            ("rehearse", "out"),
            ("link", "out/links.csv"),
            ("predict", "out/scores.csv", "--model", root),
            ("coordinator", "out", "--keys", root / "coordinator", "--listen", "127.0.0.1:0"),
            ("party", "out", *party),
        ]:
            cli(command, root / "absent.toml", "--out", root / "unused", *more)  # loads its code
            with without_privileges() if trouble == "read-only" else files_of_at_most(0):
                ran = cli(command, root / "study.toml", "--out", root / out, *more)
            [message] = errors(ran.err)
            assert (ran.status, f"Cannot write {root / 'out'}:" in message) == (2, True), message


def test_sigterm_leaves_no_draft_and_the_earlier_model(cli, tmp_path, monkeypatch):
    write_study(tmp_path)
    out, run = tmp_path / "out", Federation.run
    command = ["train", tmp_path / "study.toml", "--engine", "clear", "--out", out]
    cli(*command)
    earlier = {file: file.read_bytes() for file in out.rglob("*.*")}

    def stopped_at_the_last_moment(federation, strategy):
        assert not list(out.glob(".training-*"))  # so that SIGKILL leaves none either, until now
        run(federation, strategy)
        assert list(out.glob(".training-*"))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Federation, "run", stopped_at_the_last_moment)
    assert cli(*command).status == 128 + signal.SIGTERM
    assert {file: file.read_bytes() for file in out.rglob("*.*")} == earlier


def test_sigterm_ends_a_node_as_a_failed_run(cli, tmp_path, monkeypatch):
    staged(tmp_path)
    monkeypatch.setattr(
        Coordinator, "wait_for_parties", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    options = ["--keys", tmp_path / "coordinator", "--listen", "127.0.0.1:0"]
    ran = cli("coordinator", tmp_path / "study.toml", *options)
    [message] = errors(ran.err)
    assert (ran.status, "Stopped" in message) == (1, True)
