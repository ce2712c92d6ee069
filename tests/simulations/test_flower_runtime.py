"""Flower's real simulation runtime gives the in-process results, and stays on this machine."""

import os
import re
import shutil
import socket
import subprocess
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
from tests.docs.programs import prepare_children, shown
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

# Loaded likewise, to save time: the demo has few people and few trees.
SMALL_DEMO = """
from importlib.machinery import PathFinder

class SmallDemo:
    def find_spec(name, path, target=None):
        if name == "simulations.data.demo":
            spec = PathFinder.find_spec(name, path)
            load = spec.loader.exec_module

            def shrunk(demo):
                load(demo)
                demo._PEOPLE, usual = 600, demo.demo_study
                demo.demo_study = lambda: usual().replace(trees={"count": 2, "depth": 2})

            spec.loader.exec_module = shrunk
            return spec

sys.meta_path.insert(0, SmallDemo)
"""


@pytest.fixture
def hosts_contacted(tmp_path, monkeypatch):
    log = tmp_path / "hosts"
    prepare_children(tmp_path, monkeypatch, WATCH.format(log=str(log), own=OWN) + SMALL_DEMO)
    return lambda: set(log.read_text().split()) if log.exists() else set()


@pytest.fixture
def make(tmp_path, monkeypatch, hosts_contacted):
    """Runs a page's line in a copy of the clone. This environment stands in for its install."""
    clone = tmp_path / "clone"
    shutil.copytree(PROJECT / "examples", clone / "examples")
    for folder in ".venv", "simulations":
        (clone / folder).mkdir()
    for file in "Makefile", "pyproject.toml", "constraints.txt", "LICENSE", "simulations/app.py":
        shutil.copy(PROJECT / file, clone / file)
    monkeypatch.chdir(clone)
    monkeypatch.setenv("MAKEFLAGS", f"BIN={sysconfig.get_path('scripts')} INSTALL=true")

    def run(name):
        words = shown(name, {"/whole/path": tmp_path})
        done = subprocess.run(words, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
        assert hosts_contacted() <= OWN
        assert survivors(tmp_path) == []
        return done.stdout

    return run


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
def test_make_flower_gives_the_figures_of_make_demo(make, hosts_contacted):
    said = make("flower")
    assert said.index("Trying linked-trees ...") < said.index("Predicting")
    assert "127.0.0.1" in hosts_contacted()
    found = Results.load("fedvrl-results")
    assert (found.runtime, found.engine, found.skipped) == ("ray", "paillier", {})
    assert {"linked", "linked-trees", "dp-rados"} <= set(found.methods)
    figures = re.compile(r"(?m)^ ([a-z-]+) +(0\.\d{3} .*%)").findall
    assert [name for name, _ in figures(said)] == list(found.methods)
    assert figures(said) == figures(make("demo"))


@pytest.mark.slow
def test_flwr_run_writes_the_in_process_results_of_a_users_study(make, tmp_path):
    study = save_study(studies.study(), tmp_path)
    make("config")
    found = Results.load("fedvrl-results")
    assert found.runtime == "ray"
    assert_same_figures(found, compare(study, "local,linked"))


@pytest.mark.slow
def test_flwr_run_compares_a_strategy_of_the_users_own(make):
    make("app")
    found = Results.load("fedvrl-results").methods
    assert found["local"].auc < found["heavy-ridge"].auc != found["linked"].auc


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
