import json

import numpy as np
import pandas as pd
import pytest

from fedvrl import Model
from fedvrl.learning.joint import GRID
from simulations.training import train
from tests.deployment.stage import write_study


@pytest.mark.slow
def test_a_rehearsal_gives_the_in_process_linked_model(cli, tmp_path):
    joined = write_study(tmp_path)
    ran = cli("rehearse", tmp_path / "study.toml", "--json", "--out", tmp_path / "out")
    assert ran.status == 0, ran.err

    deployed = Model.load(tmp_path / "out/linked")
    expected = train(tmp_path / "study.toml", "linked", engine="clear")
    # Real parties draw the blind solve's rotation and its noise in the low bits afresh.
    pd.testing.assert_frame_equal(deployed.coefficients(), expected.coefficients(), rtol=1e-7)
    scores = expected.decision_function(joined)
    assert deployed.decision_function(joined) == pytest.approx(scores, abs=1e-7)

    results = json.loads(ran.out)
    assert results == json.loads((tmp_path / "out/results.json").read_text())
    assert results["methods"]["linked"]["linkage"]["links"] == 160
    assert "holdout" in results["skipped"]["local"]
    assert not (tmp_path / "out/linked/bank.key").stat().st_mode & 0o077

    for name in "bank", "insurer":
        lines = (tmp_path / f"out/{name}.sent.log").read_text().splitlines()
        logged = [line.split()[3:5] for line in lines if not line.startswith("#")]
        received = [
            [f"{entry['bytes']:,}", entry["kind"]]
            for entry in results["methods"]["linked"]["transcript"]
            if entry["sender"] == name
        ]
        assert [line for line in logged if line[1] != "holdings"][:-2] == received
        assert [kind for _, kind in logged[-2:]] == ["done", "done"]  # its part kept, its sheet
        assert f"Privacy sheet for {name}" in (tmp_path / f"out/{name}.privacy.html").read_text()
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.slow
def test_every_method_is_evaluated_and_new_rows_are_scored(cli, tmp_path):
    joined = write_study(tmp_path, rows=2000, holdout=0.25)
    new = joined[1790:1810]  # the insurer knows the first ten
    new[["person", "band", "income"]].to_csv(tmp_path / "new.csv", index=False)
    ran = cli(
        *("rehearse", tmp_path / "study.toml", "--methods", "local,linked,rados,dp-rados"),
        *("--engine", "shares", "--score", "linked", "--data", f"bank={tmp_path / 'new.csv'}"),
        *("--json", "--out", tmp_path / "out"),
    )
    assert ran.status == 0, ran.err

    results = json.loads(ran.out)
    assert (results["runtime"], results["verdict"]["answer"]) == ("nodes", "worth it")
    for method in "linked", "rados", "dp-rados":
        assert results["methods"][method]["auc"] > results["methods"]["local"]["auc"] + 0.1
    for guarantee in results["methods"]["dp-rados"]["facts"]["privacy"].values():
        assert not guarantee["seeded"]
        assert not guarantee["holds"]  # the same rows served linked, rados and scoring

    assert not (tmp_path / "out/scores.csv").stat().st_mode & 0o077
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert scores["id"].tolist() == new["person"].tolist()
    assert scores["linked"].tolist() == [True] * 10 + [False] * 10
    expected = Model.load(tmp_path / "out/linked").decision_function(new)
    np.testing.assert_allclose(scores["score"][:10], expected[:10], rtol=0, atol=GRID / 2 + 1e-9)


@pytest.mark.slow
def test_a_reason_that_stays_at_a_party_is_shown_once(cli, tmp_path):
    rows, new = write_study(tmp_path, rows=600), tmp_path / "new.csv"
    rows.assign(claims=rows["claims"] * 1000).drop(columns="income").to_csv(new, index=False)
    options = "--methods", "linked", "--engine", "shares", "--score", "linked"
    ran = cli("rehearse", tmp_path / "study.toml", *options, "--data", f"insurer={new}")
    assert (ran.status, ran.err.count("--accept-changes")) == (2, 1), ran.err


@pytest.mark.slow
def test_a_party_whose_file_is_missing_ends_the_rehearsal_with_its_reason(cli, tmp_path):
    write_study(tmp_path)
    (tmp_path / "insurer.csv").unlink()
    ran = cli("rehearse", tmp_path / "study.toml")
    assert ran.status == 2
    assert "Error: insurer: " in ran.err
    assert "insurer.csv" in ran.err


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--engine", "clear"], "protects nothing"),
        (["--methods", "ideal"], "only fedvrl compare"),
        (["--methods", "linkd"], 'Did you mean "linked"'),
        (["--score", "rados"], "Add rados to --methods"),
        (["--data", "bank=new.csv"], "needs --score"),
        (["--score", "linked", "--data", "new.csv"], "PARTY=FILE"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(cli, tmp_path, options, reason):
    write_study(tmp_path)
    ran = cli("rehearse", tmp_path / "study.toml", *options)
    assert ran.status == 2
    assert reason in ran.err


@pytest.mark.slow
def test_trees_between_two_parties_are_trained_evaluated_and_scored(cli, tmp_path):
    joined, file = write_study(tmp_path, rows=2000, holdout=0.25), tmp_path / "study.toml"
    text = file.read_text().replace("[study]", '[study]\ncoordinator = "bank"')
    file.write_text(text.replace('"exact"', '"keys"') + "[trees]\ncount = 12\n")
    new = joined[1790:1810]  # the insurer knows the first ten
    new[["person", "band", "income"]].to_csv(tmp_path / "new.csv", index=False)
    ran = cli(
        *("rehearse", file, "--methods", "local-trees,linked-trees", "--score", "linked-trees"),
        *("--data", f"bank={tmp_path / 'new.csv'}", "--json", "--out", tmp_path / "out"),
    )
    assert ran.status == 0, ran.err
    assert json.loads(ran.out)["verdict"]["answer"] == "worth it"
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert scores["linked"].tolist() == [True] * 10 + [False] * 10
    expected = Model.load(tmp_path / "out/linked-trees").decision_function(new)
    np.testing.assert_allclose(scores["score"][:10], expected[:10], rtol=0, atol=1e-9)
    sheet = (tmp_path / "out/insurer.privacy.html").read_text()
    assert "no outside audit" in sheet and "coefficients" not in sheet
