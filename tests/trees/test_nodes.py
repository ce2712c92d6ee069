"""Both learners on shares, on three real nodes."""

import json

import numpy as np
import pandas as pd
import pytest

from fedvrl import Model
from simulations.data.splitting import STUDY_FILE, save_study
from tests.trees.tables import people, study_of


@pytest.mark.slow
def test_a_rehearsal_of_three_parties_trains_evaluates_and_scores(cli, tmp_path):
    frame = people(1200)
    label = 2 * frame.c - 2 * frame.d + frame.noise > 0
    settings = {"parties": 3, "known": slice(1100), "trees": {"count": 12, "depth": 2}}
    save_study(study_of(frame, label, holdout=0.3, **settings), tmp_path)
    new = frame[1090:1110]
    new[["code", "a", "b"]].to_csv(tmp_path / "new.csv", index=False)
    ran = cli(
        *(
            "rehearse",
            tmp_path / STUDY_FILE,
            "--methods",
            "local-trees,linked-trees,linked-logistic",
        ),
        *("--score", "linked-trees", "--data", f"bank={tmp_path / 'new.csv'}"),
        *("--json", "--out", tmp_path / "out"),
    )
    assert ran.status == 0, ran.err

    results = json.loads(ran.out)
    assert (results["runtime"], results["verdict"]["answer"]) == ("nodes", "worth it")
    for method in "linked-trees", "linked-logistic":
        assert results["methods"][method]["auc"] > results["methods"]["local-trees"]["auc"] + 0.2
    assert "Joint trees stay hidden" in (tmp_path / "out/telco.privacy.html").read_text()

    scores, model = (
        pd.read_csv(tmp_path / "out/scores.csv"),
        Model.load(tmp_path / "out/linked-trees"),
    )
    assert scores["linked"].tolist() == [True] * 10 + [False] * 10
    expected = np.r_[model.decision_function(new[:10]), model.unlinked_scores(new[10:])]
    np.testing.assert_allclose(scores["score"], expected, rtol=0, atol=1e-9)
