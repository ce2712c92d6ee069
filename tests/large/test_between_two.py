"""Between two parties, a partner in batches is matched in pieces, and as if it were whole."""

import secrets
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fedvrl import Model, Study
from fedvrl.crypto import curve
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Machine
from fedvrl.crypto.oblivious.one_sided import Side
from fedvrl.errors import PublicInputError
from fedvrl.tables.batches import BatchedTable
from fedvrl.two_party import alignment, join, ridge, table
from fedvrl.two_party.counts import LinkCounts
from simulations.app import evaluate_on_grid
from simulations.data.splitting import STUDY_FILE, save_study
from simulations.federation import Federation, linked_rows, load_tables, simulated_party
from tests.large.cases import in_batches
from tests.large.test_loading import partner, study_of
from tests.oblivious.test_primitives import case, run
from tests.two_party import pair


def wide_partner():
    """With ten times the lead's people."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(3000, 4)), columns=[*"abcd"]).assign(
        code=[f"C{n:06}" for n in range(3000)],
        level=rng.choice([*"xyz"], 3000, p=[0.6, 0.39, 0.01]),
    )
    rows["y"] = (rows["a"] + rows["b"] + rng.normal(size=3000) > 0).astype(int)
    rows["no"] = rows["code"]
    own = {"bank": rows[["code", "no", "a", "y"]][::10], "insurer": rows.drop(columns=["a", "y"])}
    parties = {n: {"data": d, "truth": "no", "labels": n == "bank"} for n, d in own.items()}
    return Study(
        parties=parties,
        label="y",
        holdout=0,
        coordinator="bank",
        basis="linear",
        linkage={"identifiers": ["code"]},
    ), rows


@pytest.mark.slow
def test_runs_of_rows_give_the_model_of_the_whole(tmp_path, monkeypatch):
    study, rows = wide_partner()
    pair.train(study, tmp_path / "whole")
    monkeypatch.setattr(alignment, "KEYS_A_PIECE", 700)
    monkeypatch.setattr(join, "ROWS_A_RUN", 1024)
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 900)
    monkeypatch.setattr(BatchedTable, "in_memory", None)
    ridge.ridge_schedule.cache_clear()
    assert len(join.ObliviousJoin(300, 300, 3000, ((), ())).runs) == 3
    with in_batches(sample=2990, batch=800):
        done = pair.train(study, tmp_path / "runs")
    tables = {name: party.table for name, party in done.federation.parties.items()}
    links = linked_rows(study, tables, done.strategy)
    ours, theirs = (tables[name].take(links[name]).truth.tolist() for name in study.names)
    assert ours == theirs and len(ours) == 300
    found = [Model.load(tmp_path / name).decision_function(rows) for name in ("whole", "runs")]
    np.testing.assert_allclose(*found, atol=0.02)
    assert np.corrcoef(found[1], rows["b"])[0, 1] > 0.5


@pytest.mark.slow
def test_under_flower_the_partner_trains_on_all_its_rows(tmp_path, monkeypatch):
    def run(federation, strategy):
        sizes.append(len(federation.parties["insurer"].table))
        raise PublicInputError("That is far enough.")

    sizes = []
    monkeypatch.setattr(Federation, "run", run)
    save_study(wide_partner()[0].replace(holdout=0.25), tmp_path)
    with in_batches(batch=800):
        study_file, run_id = tmp_path / STUDY_FILE, secrets.randbits(63)
        results = evaluate_on_grid(None, run_id, study_file, ("linked",), "paillier")
    assert sizes == [3000 - results.evaluation.held_out]


def test_a_join_holds_one_run_at_a_time(monkeypatch):
    monkeypatch.setattr(join, "ROWS_A_RUN", 256)
    (oblivious, inputs, due), circuit, asked = case(True, partner=1400), TwoPartyCircuit(8), []
    matrix, flights, advance = inputs[1][join.PARTNER_ROWS] % 60, [], Machine.advance
    due[:, -1] %= 60
    monkeypatch.setattr(Machine, "advance", lambda *a: flights.append(0) or advance(*a))
    inputs[1][join.PARTNER_ROWS] = lambda span: asked.append(len(flights)) or matrix[span]
    circuit.keep("table", oblivious.all_rows(circuit))
    np.testing.assert_array_equal(run(circuit, inputs)["table"].T, due)
    assert len(set(asked)) == 6


def test_small_groups_are_counted_exactly_over_many_runs():
    rows, least, circuit = 200, 5, TwoPartyCircuit(8)
    counts = LinkCounts(rows=rows, people=rows, partner_people=rows, linked=rows, padded=rows)
    design = ridge.RidgeDesign(counts, (1, 12), 1, 1, "auto", least, calibrates=False)
    sizes = np.resize([least - 1, least], 24)
    marks = (np.arange(rows) < sizes[:, None]).astype(np.int8)
    side, own = Side(circuit, join.PARTNER), circuit.private(ridge.OWN)
    linked = circuit.constant(np.ones((1, 1), np.int64))
    first, *rest = (
        ridge._counted(design, side, own, linked, np.s_[at : at + 1]) for at in range(rows)
    )
    circuit.keep("small", ridge._are_small(design, sum(rest, first)))
    inputs = [{}, {ridge.OWN: SimpleNamespace(marks=lambda span: marks[:, span])}]
    np.testing.assert_array_equal(run(circuit, inputs)["small"], sizes < least)


def test_no_people_stay_together_from_run_to_run(tmp_path):
    with in_batches():
        study = study_of(partner()).replace(coordinator="bank")
        rows = load_tables(study)["telco"]
    party = simulated_party(study, rows, tmp_path)
    one, other = (party.training_rows(bytes([key]) * 32) for key in (1, 2))
    first = set(next(one.batches("ids")).ids)
    assert all(0 < len(first & set(batch.ids)) < 50 for batch in other.batches("ids"))
    assert one.sample.ids.tolist() == rows.sample.ids.tolist()


@pytest.mark.slow
def test_workers_do_the_same_curve_work(monkeypatch):
    keys, secret = np.arange(1, 91, dtype=np.uint64).reshape(-1, 3), bytes(range(32))

    def blinded():
        points = alignment.blinded_keys(keys, secret, "")
        pads = alignment.row_pads(np.arange(30), 2, secret)
        return points.tolist(), alignment.reblinded(points, secret, "").tolist(), pads.tolist()

    due = blinded()
    monkeypatch.setattr(alignment, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(alignment, "_A_TASK", 21)
    monkeypatch.setattr(curve, "blind", None)  # in this process
    monkeypatch.setattr("fedvrl.workers.worker_count", lambda: 2)
    assert blinded() == due
