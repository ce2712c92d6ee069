"""Real parties and a real coordinator, through a relay that keeps cutting their connections."""

import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from benchmarks.relay import Cut, Relay, relaying
from clients import run_party
from clients.hosting import connection
from fedvrl import Model
from fedvrl.deployment import network
from fedvrl.deployment.processes import in_background
from fedvrl.learning.joint import GRID
from simulations.runtimes.rehearsal import LOOPBACK
from simulations.training import train
from strategies.hosting import coordinator as hosting
from strategies.hosting.run_plan import RunPlan
from tests.deployment.stage import real_party, staged


@pytest.mark.slow
def test_a_run_outlasts_its_outages_and_each_use_is_charged_once(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(connection, "_BEAT_SECONDS", 0.2)
    monkeypatch.setattr(network, "HOLD_SECONDS", 0.5)
    study, rng = staged(tmp_path, ["linked", "dp-rados"]), random.Random(0)
    new = pd.read_csv(tmp_path / "bank.csv")[:20]
    cuts = {moment: Cut(rng.uniform(0, 0.05)) for moment in rng.sample(range(1, 3000), 100)}
    plan = RunPlan.of(study, "linked,dp-rados", "shares", "linked")
    with (
        hosting.coordinate(study, tmp_path / "coordinator", LOOPBACK) as coordinator,
        relaying(Relay(coordinator.address, cuts)) as relay,
    ):
        parties = [
            in_background(
                lambda name=name: run_party(
                    study,
                    name,
                    connect=str(relay.address),
                    keys=tmp_path / name,
                    out=tmp_path / name / "out",
                    data=new if name == "bank" else None,
                )
            )
            for name in study.names
        ]
        coordinator.wait_for_parties(120, lambda: [p.result() for p in parties if p.done()])
        before = len(relay.made)
        results = plan.follow(coordinator)
        assert len(relay.made) - before >= 3
        cuts.clear()
        coordinator.finish()
    assert [len(party.result(120)) for party in parties] == [2, 2]

    entries = [e for result in results.methods.values() for e in result.transcript]
    for name in study.names:
        uses = real_party(study, tmp_path, name).consent.ledger.uses()
        assert [use.method for use in uses] == ["linked", "dp-rados", "scoring"]
        lines = (tmp_path / f"{name}/out/{name}.sent.log").read_text().splitlines()[2:]
        sent = Counter(line.split()[4] for line in lines)
        received = Counter(e.kind for e in [*entries, *results.scoring] if e.sender == name)
        between_runs = Counter(holdings=1, done=2)
        assert sent == received + between_runs
    expected = train(study, "linked", engine="clear")
    for file in (tmp_path / "insurer/out/linked").iterdir():
        file.rename(tmp_path / "bank/out/linked" / file.name)
    deployed = Model.load(tmp_path / "bank/out/linked")
    pd.testing.assert_frame_equal(deployed.coefficients(), expected.coefficients())
    joined = new.merge(pd.read_csv(tmp_path / "insurer.csv")[["person", "claims"]])
    scores = pd.read_csv(tmp_path / "bank/out/scores.csv")["score"]
    np.testing.assert_allclose(scores, expected.decision_function(joined), rtol=0, atol=GRID)
