"""Flower's real simulation runtime gives the in-process results, and stays on this machine."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import psutil
import pytest
from flwr.cli.build import build_fab_from_disk
from flwr.cli.config_utils import load_and_validate

from fedvrl import Results
from simulations import compare
from simulations.data.splitting import save_study
from tests import studies
from tools.flower_run import end_with_descendants

pytest.importorskip("ray", reason="needs the extra: simulation")

publish = import_module("flwr.cli.app_cmd.publish")  # its package has a function of that name

PROJECT = Path(__file__).parents[2]

# Loaded by every Python process that the test starts: it notes each address, and stops any
# call to one that is not this machine's before it is made.
WATCH = """
import sys

def watch(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    with open({log!r}, "a") as log:
        print(host, file=log)
    if str(host) not in {own!r}:
        raise OSError("outside host")

sys.addaudithook(watch)
"""
OWN = {"127.0.0.1", "::1", "localhost", "None", socket.gethostname()}


@pytest.fixture
def hosts_contacted(tmp_path, monkeypatch):
    log = tmp_path / "hosts"
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(WATCH.format(log=str(log), own=OWN))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])
    return lambda: set(log.read_text().split()) if log.exists() else set()


def flower_run(app, config):
    command = [sys.executable, "-m", "tools.flower_run", app, "--run-config", config]
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=400)


def survivors(mark):
    """The processes that still carry ``mark`` in their environment, given time to end."""
    for _ in range(100):
        alive = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if os.fsencode(mark) in path.read_bytes():
                    alive.append(path.parent.name)
        if not alive:
            break
        time.sleep(0.2)
    return alive


def assert_same_figures(ours, theirs):
    unsteady = ["seconds", "bytes"]
    pd.testing.assert_frame_equal(*(r.to_frame().drop(columns=unsteady) for r in (ours, theirs)))
    assert (ours.verdict, ours.skipped) == (theirs.verdict, theirs.skipped)


@pytest.mark.slow
def test_flwr_run_writes_the_in_process_results(tmp_path, hosts_contacted):
    study = save_study(studies.study().replace(trees={"count": 2, "depth": 2}), tmp_path)
    methods = "local,linked,linked-trees,dp-rados"
    config = f"study='{tmp_path / 'study.toml'}' out='{tmp_path / 'out'}' methods='{methods}'"
    done = flower_run(".", config)
    assert done.returncode == 0, done.stdout
    assert done.stdout.index("Trying linked-trees ...") < done.stdout.index("Predicting")
    found = Results.load(tmp_path / "out")
    assert (found.runtime, found.engine, found.skipped) == ("ray", "paillier", {})
    assert "linked-trees" in found.methods
    assert_same_figures(found, compare(study, methods))
    assert "127.0.0.1" in hosts_contacted()
    assert hosts_contacted() <= OWN
    assert survivors(tmp_path) == []


@pytest.mark.slow
def test_flwr_run_compares_a_strategy_of_the_users_own(tmp_path, hosts_contacted):
    save_study(studies.study(), tmp_path)
    done = flower_run("examples/own-strategy", f"study='{tmp_path}/study.toml' out='{tmp_path}'")
    assert done.returncode == 0, done.stdout
    found = Results.load(tmp_path).methods
    assert found["local"].auc < found["heavy-ridge"].auc != found["linked"].auc
    assert hosts_contacted() <= OWN


@pytest.mark.parametrize("app", [".", "examples/flower-app"])
def test_the_bundles_pass_flowers_checks_for_publishing(app):
    config, warnings = load_and_validate(PROJECT / app / "pyproject.toml", check_module=False)
    assert (warnings, config["tool"]["flwr"]["app"]["fab-format-version"]) == ([], 1)
    publish._validate_description(config["project"]["description"])
    with ZipFile(BytesIO(build_fab_from_disk(PROJECT / app))) as bundle:
        names = set(bundle.namelist())
    assert "LICENSE" in names and len(names) < 7
    publish._validate_files([PROJECT / app / name for name in names if name[0] != "."])


@pytest.mark.slow
def test_the_ray_runtime_takes_three_parties_dataframes(tmp_path, hosts_contacted):
    study = studies.study(parties=3).replace(columns={})
    methods = "linked,dp-rados"
    found = compare(study, methods, engine="shares", runtime="ray")
    assert list(found.skipped) == ["dp-rados"]
    assert_same_figures(found, compare(study, methods, engine="shares"))
    assert hosts_contacted() <= OWN
    assert survivors(tmp_path) == []


def test_a_process_in_a_session_of_its_own_ends_with_the_superlink():
    script = "setsid sleep 60 & echo $!; wait"
    with psutil.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        end_with_descendants(parent)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
