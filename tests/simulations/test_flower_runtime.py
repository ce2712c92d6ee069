"""Flower's real simulation runtime gives the in-process results, and stays on this machine."""

import os
import signal
import socket
import subprocess
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest

from fedvrl import Results
from fedvrl.offline import inside_ray_home
from simulations import compare
from simulations.data.splitting import save_study
from tests import studies

pytest.importorskip("ray", reason="needs the extra: simulation")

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


@contextmanager
def superlink(environment):
    """What ``flwr run`` would start and leave running, started here so that it can be stopped."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    environment["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"] = port
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    process = subprocess.Popen([*command, "--port", port], env=environment, start_new_session=True)
    try:
        for _ in range(600):
            assert process.poll() is None
            with suppress(httpx.HTTPError):
                if httpx.get(f"http://127.0.0.1:{port}/health").is_success:
                    break
            time.sleep(0.2)
        else:
            pytest.fail("the SuperLink did not start")
        yield
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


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
    with inside_ray_home(), superlink(environment := dict(os.environ)):
        command = ["flwr", "run", ".", "--stream", "--run-config", config]
        subprocess.run(command, cwd=PROJECT, env=environment, check=True, timeout=400)
    found = Results.load(tmp_path / "out")
    assert (found.runtime, found.engine, found.skipped) == ("ray", "paillier", {})
    assert "linked-trees" in found.methods
    assert_same_figures(found, compare(study, methods))
    assert "127.0.0.1" in hosts_contacted()
    assert hosts_contacted() <= OWN
    assert survivors(tmp_path) == []


@pytest.mark.slow
def test_the_ray_runtime_takes_three_parties_dataframes(tmp_path, hosts_contacted):
    study = studies.study(parties=3).replace(columns={})
    methods = "linked,dp-rados"
    found = compare(study, methods, engine="shares", runtime="ray")
    assert list(found.skipped) == ["dp-rados"]
    assert_same_figures(found, compare(study, methods, engine="shares"))
    assert hosts_contacted() <= OWN
    assert survivors(tmp_path) == []
