"""A service of real processes, over TLS."""

import signal
import subprocess
import sys
import time

import httpx
import pandas as pd
import pytest

from benchmarks.service import Deployment, free_port, records
from fedvrl import predict
from fedvrl.cli.main import main
from tests.deployment.stage import eventually, staged, write_study

pytestmark = pytest.mark.slow


def test_it_outlasts_each_roles_death_a_new_export_a_broken_one_and_an_erasure(tmp_path):
    staged(tmp_path, rows=600)
    nodes, export = Deployment(tmp_path), tmp_path / "insurer.csv"
    rows, table, answered = records(pd.read_csv(tmp_path / "bank.csv")[:2]), pd.read_csv(export), []

    def scores():
        status, body = nodes.client().score(rows)
        assert status in (0, 200, 503), body
        answered.extend(body.get("predictions", ()))
        return body.get("predictions")

    def indexed():
        return (nodes.out("insurer") / "insurer.sent.log").read_text().count("indexed-parts")

    with nodes.running("--methods", "linked", "--engine", "shares", "--serve", "linked"):
        nodes.wait_until_healthy(120)
        first, nodes.plan = scores(), ["--serve", "linked"]
        assert [row["linked"] for row in first] == [True, True]
        for role in "insurer", "coordinator", "bank":
            nodes.kill(role)
            eventually(lambda: nodes.client().ask("/health")[0] != 200, 10)
            assert scores() is None
            nodes.start(role)
            nodes.wait_until_healthy(120)
            assert scores() == first
        assert indexed() == 1

        nodes.processes["insurer"].send_signal(signal.SIGSTOP)
        began = time.monotonic()
        status, body = nodes.client().score(rows)
        assert (status, body["message"]) == (503, "No answer from insurer.")
        assert time.monotonic() - began < 30  # and not the minute after which it is missing
        nodes.processes["insurer"].send_signal(signal.SIGCONT)
        nodes.wait_until_healthy(120)

        table.assign(claims=1000 * table["claims"]).to_csv(export, index=False)
        eventually(lambda: b'refused{party="insurer"} 1' in nodes.client().ask("/metrics")[1])
        assert scores() == first and '"claims"' in nodes.said("insurer")
        assert "refused its newest export" in nodes.said("bank") and "claims" not in nodes.said(
            "bank"
        )

        table.assign(claims=-table["claims"]).to_csv(export, index=False)
        eventually(lambda: scores() not in (None, first))
        with pytest.raises(SystemExit):
            where = f"--where=person={rows[0]['person']}"
            main(["erase", str(tmp_path), "--name=insurer", where, f"--out={nodes.out('insurer')}"])
        eventually(lambda: (found := scores()) and answered.append(found) is None)
        assert [row["linked"] for row in answered.pop()] == [False, True]
        assert len(list((nodes.out("coordinator") / "index").iterdir())) == 1
        # The request that met the stopped partner was charged when it woke, and had no answer.
        assert nodes.charged("insurer") == len(answered) + 2
        for process in reversed(nodes.processes.values()):
            process.terminate()
            assert process.wait(30) == 0
    assert not [role for role in nodes.roles if rows[0]["person"] in nodes.said(role)]

    before, nodes.options = indexed(), {"bank": ["--data", str(tmp_path / "bank.csv")]}
    nodes.run("--score", "linked")
    assert indexed() == before and len(pd.read_csv(nodes.out("bank") / "scores.csv")) == 540


def test_a_rehearsal_serves_what_predict_gives(tmp_path):
    write_study(tmp_path)
    out, api = tmp_path / "out", f"127.0.0.1:{free_port()}"
    options = [
        "--methods=linked",
        "--engine=shares",
        "--serve=linked",
        f"--api={api}",
        f"--out={out}",
    ]
    process = subprocess.Popen([sys.executable, "-m", "fedvrl", "rehearse", tmp_path, *options])
    try:
        with httpx.Client(base_url=f"http://{api}", trust_env=False) as http:

            def is_up():
                assert process.poll() is None
                try:
                    return http.get("/health").is_success
                except httpx.TransportError:
                    return False

            eventually(is_up)
            http.headers["Authorization"] = f"Bearer {(out / 'api.token').read_text()}"
            rows = records(pd.read_csv(tmp_path / "bank.csv"))
            got = http.post("/invocations", json={"dataframe_records": rows}).json()["predictions"]
        pd.testing.assert_frame_equal(pd.DataFrame(got), predict(tmp_path, out / "linked"))
    finally:
        process.terminate()
    assert process.wait(30) == 0 and (out / "watch.json").exists()
