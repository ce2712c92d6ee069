"""``check``, ``link`` and ``compare`` say of a partner in batches what they say of it whole."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study, compare
from fedvrl.advice.review import review
from fedvrl.tables.batches import BatchedTable
from simulations.data.splitting import save_study
from simulations.evaluation.holdout import HoldoutSplit
from simulations.federation import load_tables
from tests.large.cases import in_batches

ROWS, LEADS = 3000, 700


def study_of(*, truth=True, leak=False, **settings):
    rng = np.random.default_rng(0)
    own, theirs = rng.normal(size=(2, ROWS))
    people = pd.DataFrame({"code": [f"C{n:05}" for n in range(ROWS)], "no": np.arange(ROWS)})
    label = (own + 2 * theirs + rng.logistic(size=ROWS) > 0) * 1
    lead = people.assign(own=own, y=label)[:LEADS]
    partner = people.assign(theirs=label * 1.0 if leak else theirs)[100:]
    named = {"truth": "no"} if truth else {"id": "no"}
    parties = {"bank": {"data": lead, "labels": True, **named}, "telco": {"data": partner, **named}}
    return Study(label="y", linkage={"identifiers": ["code"]}, parties=parties, **settings)


@pytest.mark.parametrize("truth", [True, False])
def test_no_held_out_person_trains_at_the_partner(truth):
    with in_batches(batch=700):
        split = HoldoutSplit(study := study_of(truth=truth), load_tables(study))
    training = split.all_training["telco"]
    assert isinstance(training, BatchedTable) and len(split.tables["telco"]) < 1000
    held = set(split.held_out.identifiers["code"])
    everybody = set(study.parties["telco"].data["code"])
    assert held & everybody
    assert set(training.in_memory().identifiers["code"]) == everybody - held


@pytest.mark.slow
def test_a_comparison_has_the_figures_of_the_whole_table():
    methods = ["local", "ideal", "linked"]
    whole = compare(study := study_of(), methods, engine="shares")
    with in_batches(batch=700):
        found = compare(study, methods, engine="shares")
    assert found.parties == whole.parties
    assert found.methods["linked"].linkage == whole.methods["linked"].linkage
    assert found.methods["linked"].linkage["f1"] == 1
    gains = [results.to_frame()["net_gain"] for results in (found, whole)]
    assert np.allclose(*gains, atol=0.003, equal_nan=True) and gains[0].max() > 0.05


@pytest.mark.slow
def test_check_finds_a_leak_outside_the_sample_and_counts_all_the_rows():
    whole = review(study := study_of(truth=False, leak=True, coordinator="bank"))
    with in_batches(sample=20, batch=700):
        found = review(study)
    assert found.rows == whole.rows
    assert found.warnings[0] == whole.warnings[0] and '"theirs"' in found.warnings[0]
    for method in "linked", "linked-trees":
        for engine, cost in whole.methods[method].costs.items():
            assert found.methods[method].costs[engine].seconds == pytest.approx(cost.seconds, 0.2)


def test_link_writes_the_same_file(cli, tmp_path):
    save_study(study_of(truth=False), tmp_path)
    assert cli("link", tmp_path / "study.toml", "--out", tmp_path / "whole.csv").status == 0
    with in_batches(batch=700):
        assert cli("link", tmp_path / "study.toml", "--out", tmp_path / "batched.csv").status == 0
    assert len(pd.read_csv(tmp_path / "whole.csv")) == LEADS - 100
    assert (tmp_path / "batched.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_ids_in_common_are_seen_wherever_they_sort(monkeypatch):
    monkeypatch.setattr("fedvrl.advice.pitfalls.ENOUGH_ROWS", 50)
    assert not any("in common" in said for said in review(study_of(), methods="local").warnings)
