"""A model stored by the release keeps its scores and its links."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedvrl import Model, Study
from simulations import predict

MODELS = sorted(path.name for path in (Path(__file__).parent / "golden/models").iterdir())


def assert_same_scores(scores, folder):
    released = pd.read_csv(folder / "scores.csv")
    assert released["linked"].any()
    assert list(scores.columns[:4]) == list(released.columns)
    for column in "id", "linked":
        assert scores[column].tolist() == released[column].tolist()
    for column in "score", "probability":
        np.testing.assert_allclose(scores[column], released[column], rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_new_rows_get_the_released_links_and_scores(golden, name):
    folder = golden / "models" / name
    study = Study.load(folder / "study.toml")
    new = {party: golden / f"tables/{party}_new.csv" for party in study.names}
    assert_same_scores(predict(study, folder, new), folder)


@pytest.mark.parametrize("name", MODELS)
def test_a_joined_table_gets_the_released_scores(golden, name):
    folder = golden / "models" / name
    model = Model.load(folder)
    scores = model.decision_function(pd.read_csv(golden / "tables/joined.csv"))
    released = pd.read_csv(folder / "joined_scores.csv")["score"]
    np.testing.assert_allclose(scores, released, rtol=0, atol=1e-8)
    assert list(model.classes_) == ["no", "yes"]


def test_the_command_writes_the_released_scores(golden, cli, tmp_path):
    folder, out = golden / "models/linked-clk-contacts", tmp_path / "scores.csv"
    data = [f"--data={party}={golden}/tables/{party}_new.csv" for party in ("bank", "insurer")]
    done = cli("predict", folder / "study.toml", "--model", folder, *data, "--out", out)
    assert done.status == 0, done.err
    assert_same_scores(pd.read_csv(out), folder)
