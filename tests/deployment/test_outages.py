"""Real parties and a real coordinator, through a relay that keeps cutting their connections."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.relay import Cut, Relay, relaying
from clients import run_party
from clients.hosting import connection
from fedvrl import Model, Study
from fedvrl.crypto.oblivious.machine import Machine
from fedvrl.deployment import network
from fedvrl.deployment.processes import in_background
from fedvrl.learning.joint import GRID
from simulations.runtimes.rehearsal import LOOPBACK, prepare_roles
from simulations.training import train
from strategies.hosting import coordinator as hosting
from strategies.hosting.run_plan import RunPlan
from tests.deployment.stage import real_party, staged, write_study


def parties_behind(relay, study, root, scored):
    """The bank is ready to score the rows ``scored``."""
    return [
        in_background(
            lambda name=name: run_party(
                study,
                name,
                connect=str(relay.address),
                keys=root / name,
                out=root / name / "out",
                data=scored if name == "bank" else None,
            )
        )
        for name in study.names
    ]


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
        parties = parties_behind(relay, study, tmp_path, new)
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


@pytest.mark.slow
def test_trees_between_two_outlast_outages_and_a_second_run_repeats_no_message(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(connection, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(connection, "_BEAT_SECONDS", 0.2)
    monkeypatch.setattr(network, "HOLD_SECONDS", 0.5)
    joined, rng, turns = write_study(tmp_path, rows=400), random.Random(0), []
    study = Study.load(tmp_path).replace(
        coordinator="bank", linkage={"method": "keys"}, trees={"count": 6, "depth": 2}
    )
    prepare_roles(study, tmp_path, ["linked-trees"], "paillier")
    advance, new = Machine.advance, joined[100:120]

    def noted(machine, arrays):
        sent = advance(machine, arrays)
        turns.extend(hash(array.tobytes()) for array in sent or () if len(array) >= 16)
        return sent

    monkeypatch.setattr(Machine, "advance", noted)
    cuts = {moment: Cut(rng.uniform(0, 0.05)) for moment in rng.sample(range(1, 5000), 100)}
    plan = RunPlan.of(study, "linked-trees", "paillier", "linked-trees")
    with (
        hosting.coordinate(study, tmp_path / "coordinator", LOOPBACK) as coordinator,
        relaying(Relay(coordinator.address, cuts)) as relay,
    ):
        parties = parties_behind(relay, study, tmp_path, new.drop(columns="claims"))
        coordinator.wait_for_parties(120, lambda: [p.result() for p in parties if p.done()])
        before = len(relay.made)
        plan.follow(coordinator)
        replace(plan, outright=plan.methods).follow(coordinator)
        assert len(relay.made) - before >= 3
        cuts.clear()
        coordinator.finish()
    assert [len(party.result(120)) for party in parties] == [1, 1]
    assert len(set(turns)) == len(turns) > 1000
    for file in (tmp_path / "insurer/out/linked-trees").iterdir():
        file.rename(tmp_path / "bank/out/linked-trees" / file.name)
    scores = pd.read_csv(tmp_path / "bank/out/scores.csv")["score"]
    expected = Model.load(tmp_path / "bank/out/linked-trees").decision_function(new)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-9)
