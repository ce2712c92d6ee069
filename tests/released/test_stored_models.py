"""A model stored by a release keeps its scores, its links and its reasons."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from fedvrl import Model, Study
from fedvrl.linkage.rows_to_score import open_for_scoring
from simulations import predict
from simulations.prediction import scoring_federation
from strategies.scoring import ScoringStrategy
from tests.released.observed import joined_outputs, new_rows

GOLDEN = Path(__file__).with_name("golden")
MODELS = [path.relative_to(GOLDEN).as_posix() for path in sorted(GOLDEN.glob("*/models/*"))]


def assert_same(table, file):
    """``table`` starts with the file's columns, and may have more."""
    released = pd.read_csv(file)
    found = table.iloc[:, : released.shape[1]].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, released, check_dtype=False, rtol=0, atol=1e-8)


def slow_if_encrypted(name):
    """These score under full-size public keys."""
    encrypted = "cosine" in name or "two-party" in name
    return pytest.param(name, marks=[pytest.mark.slow] if encrypted else [])


@pytest.mark.slow
@pytest.mark.parametrize("name", [slow_if_encrypted(name) for name in MODELS])
def test_new_rows_get_the_released_links_scores_and_reasons(golden, name):
    folder = golden / name
    study, has_reasons = Study.load(folder / "study.toml"), (folder / "reasons.csv").exists()
    scores = predict(study, folder, new_rows(study), reasons=2 if has_reasons else 0)
    assert scores["linked"].any()
    assert_same(scores, folder / "scores.csv")
    if has_reasons:
        released = pd.read_csv(folder / "reasons.csv", dtype=str).fillna("")
        assert scores[released.columns].fillna("").to_dict("list") == released.to_dict("list")


@pytest.mark.parametrize("name", ["trees", "trees-three-parties"])
def test_released_trees_can_name_their_partners_columns(golden, name):
    study, delivered = Study.load((folder := golden / "3e56b28/models" / name) / "study.toml"), []
    files, parts = new_rows(study), Model.load(folder).parts
    tables = {n: open_for_scoring(study, n, files.get(n))(parts[n].profile) for n in parts}
    federation = scoring_federation(study, folder, tables, delivered.append, reasons=2)
    for party in federation.parties.values():
        party.consent = replace(party.consent, reveal_reasons=True)
    federation.run(ScoringStrategy(study, "linked-trees"))
    assert_same(delivered[0], folder / "scores.csv")
    given = set(delivered[0].reason_1)
    assert "insurer.claims" in given and not given & {"insurer", "insurer + telco"}


@pytest.mark.parametrize("name", MODELS)
def test_a_joined_table_gets_the_released_scores(golden, first, name):
    model, study = Model.load(golden / name), Study.load(golden / name / "study.toml")
    joined = pd.read_csv(first / "tables/joined.csv")
    assert_same(joined_outputs(model, joined), golden / name / "joined_scores.csv")
    if study.task == "binary":
        assert list(model.classes_) == ["no", "yes"]


@pytest.mark.parametrize("name", ["logistic", "logistic-number"])
def test_a_logistic_model_keeps_its_estimates_and_their_errors(golden, name):
    folder = golden / "3e56b28/models" / name
    assert_same(Model.load(folder).summary(), folder / "summary.csv")


@pytest.mark.parametrize(
    "name", ["84c2cc9/models/linked-clk-contacts", "3e56b28/models/trees-classes"]
)
def test_the_command_writes_the_released_scores(golden, cli, tmp_path, name):
    folder, out = golden / name, tmp_path / "scores.csv"
    files = new_rows(Study.load(folder / "study.toml"))
    data = [f"--data={party}={file}" for party, file in files.items()]
    done = cli("predict", folder / "study.toml", "--model", folder, *data, "--out", out)
    assert done.status == 0, done.err
    assert_same(pd.read_csv(out), folder / "scores.csv")
