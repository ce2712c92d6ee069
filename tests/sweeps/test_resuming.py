"""However a sweep is run, it gives one table."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pandas as pd
import pytest

from fedvrl.offline import inside_ray_home
from simulations import compare, split
from simulations.sweeps import running, runs
from simulations.sweeps.running import sweep

PLAN = """labels = "all"
[grid]
typos = [0, 0.7]
epsilon = [0.5, 5]
methods = ["ideal", "linked", "rados", "dp-rados"]
seeds = 2
"""
RUNS = 2 * 2 * (3 + 2)

posix = pytest.mark.skipif(os.name != "posix", reason="uses process groups")


@pytest.fixture(scope="module")
def plan(write_plan):
    return write_plan(PLAN)


@pytest.fixture(scope="module")
def whole(plan, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    sweep(plan, out, workers=1)
    return out


def tables(out):
    return [(out / f"{name}.csv").read_text() for name in ("results", "summary", "best")]


def kept(out):
    return {path.name: path.stat().st_ino for path in out.glob("runs/*.json")}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def started(*arguments, **options):
    """A Python process in a group of its own, all of which ends with the block."""
    with subprocess.Popen([sys.executable, *arguments], start_new_session=True, **options) as child:
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


@pytest.mark.slow
def test_the_table_holds_what_compare_gives(whole, table_file):
    table = pd.read_csv(whole / "results.csv").set_index(["typos", "epsilon", "seed", "method"])
    assert len(table) == 2 * 2 * 2 * 4
    assert table["skipped"].isna().all()
    study = split(
        table_file, "sick", shared=["age", "town"], labels="all", overlap=1, typos=0.7, seed=1
    )
    results = compare(study.replace(privacy={"epsilon": 5}), "linked,dp-rados", engine="clear")
    for method, result in results.methods.items():
        assert table.loc[(0.7, 5, 1, method), "auc"] == pytest.approx(result.auc, abs=1e-6)
    assert table.loc[(0.7, 0.5, 1, "dp-rados"), "auc"] != table.loc[(0.7, 5, 1, "dp-rados"), "auc"]
    plots = {path.stem for path in whole.glob("*.png")}
    assert plots == {"gain_by_typos", "gain_by_epsilon", "best_method", "linkage_or_not"}


@posix
@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_resumes_to_the_same_table(plan, whole, tmp_path):
    command = ("-m", "fedvrl", "sweep", plan, "--out", tmp_path, "--workers", "2")
    with started(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        wait_for(lambda: len(kept(tmp_path)) >= RUNS // 3 or child.poll() is not None)
        child.kill()
        child.communicate(timeout=120)  # the pipes close only when the last worker has ended
    before = kept(tmp_path)
    assert RUNS // 3 <= len(before) < RUNS
    sweep(plan, tmp_path, workers=1)
    assert tables(tmp_path) == tables(whole)
    assert before.items() < kept(tmp_path).items()


@pytest.mark.slow
def test_only_damaged_new_or_changed_runs_are_made_again(whole, write_plan, cli, tmp_path):
    shutil.copytree(whole / "runs", tmp_path / "runs")
    next((tmp_path / "runs").iterdir()).write_text('{"auc": 0.')

    def run(text):
        return cli("sweep", write_plan(text), "--out", tmp_path, "--workers", 1).err

    said = run(PLAN)
    assert f"Running 1 of {RUNS} runs" in said and "is damaged" in said and "other code" not in said
    assert len(kept(tmp_path)) == RUNS + 1
    assert tables(tmp_path) == tables(whole)
    one = "labels = 'all'\n[grid]\ntypos = 0\nseeds = 1\nmethods = ['ideal', 'local']\n"
    assert "Running 1 of 2 runs" in run(one)
    assert "Running 2 of 2 runs" in run(one + "[study]\nbasis = 'binned'")


@pytest.mark.slow
def test_an_upgrade_keeps_the_finished_runs_and_marks_them(
    whole, write_plan, tmp_path, monkeypatch, caplog
):
    shutil.copytree(whole / "runs", tmp_path / "runs")
    plan = write_plan("labels = 'all'\n[grid]\ntypos = 0\nseeds = 1\nmethods = ['local', 'ideal']")
    earlier, uncached = runs.this_code(), runs.this_code.__wrapped__
    monkeypatch.setattr(runs, "version", lambda _: "9.0")
    for module in runs, running:
        monkeypatch.setattr(module, "this_code", uncached)
    new, old = sweep(plan, tmp_path, workers=1)["made_by"]
    assert (new[:4], old) == ("9.0+", earlier)
    assert f"1 of the 2 runs were made by other code (fedvrl {earlier};" in caplog.text


@posix
@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_table_joined_or_through_its_client(plan, whole, tmp_path):
    pytest.importorskip("ray")
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        port, client_port = one.getsockname()[1], two.getsockname()[1]
    cluster = [
        *("-m", "ray.scripts.scripts", "start", "--head", "--block", "--include-dashboard=false"),
        *(
            "--node-ip-address=127.0.0.1",
            f"--port={port}",
            f"--ray-client-server-port={client_port}",
        ),
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        *("--num-cpus=1", "--object-store-memory=100000000"),
    ]
    shutil.copytree(whole / "runs", tmp_path / "runs")
    forking = {"GRPC_ENABLE_FORK_SUPPORT": "0"}
    with inside_ray_home(), started(*cluster, env=os.environ | forking) as head:
        for _ in range(3000):
            assert head.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", client_port)):
                break
            time.sleep(0.1)
        for address in f"127.0.0.1:{port}", f"ray://127.0.0.1:{client_port}":
            for run in sorted((tmp_path / "runs").iterdir())[::3]:
                run.unlink()
            with started("-m", "fedvrl", "sweep", plan, "--out", tmp_path, "--ray", address) as ran:
                assert ran.wait(timeout=600) == 0
            assert len(list((tmp_path / "runs").iterdir())) == RUNS
            assert tables(tmp_path) == tables(whole)
        assert head.poll() is None
        head.terminate()
        head.wait(120)


def test_a_cluster_that_does_not_answer_is_reported_at_once(plan, cli, tmp_path):
    pytest.importorskip("ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = cli("sweep", plan, "--out", tmp_path, "--ray", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (done.status, "Nothing answers" in done.err) == (1, True)
    done = cli("sweep", plan, "--out", tmp_path, "--ray", "no port")
    assert (done.status, "HOST:PORT" in done.err) == (2, True)
