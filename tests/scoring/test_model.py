import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import get_scorer, roc_auc_score

from fedvrl import Model
from fedvrl.errors import InputError
from tests.scoring.trained import trained


def test_it_serves_as_a_scikit_learn_classifier():
    case = trained()
    model, joined, labels = case.model, case.joined, case.joined["default"]
    assert model.classes_.tolist() == ["no", "yes"]
    area = roc_auc_score(labels == "yes", model.predict_proba(joined)[:, 1])
    assert get_scorer("roc_auc")(model, joined, labels) == pytest.approx(area)
    assert area > 0.75
    assert model.score(joined, labels) == np.mean(model.predict(joined) == labels)


def test_a_part_can_be_scored_by_hand_in_its_columns_own_units():
    case = trained()
    part = json.loads((case.folder / "insurer.part.json").read_text())["joint"]
    weights = {entry["term"]: entry["value"] for entry in part["coefficients"]}
    by_hand = part["intercept"] + 0.7 * weights["claims"] + weights["cover = full"]
    row = case.joined.head(1).assign(claims=0.7, cover="full")
    scored = case.model.part_scores({"bank": row, "insurer": row})["insurer"]
    assert scored[0] == pytest.approx(by_hand, abs=1e-3)


def test_columns_are_found_in_any_case_and_a_partys_own_comes_first():
    case = trained()
    joined = case.joined.rename(columns={"income": "INCOME", "claims": "insurer.claims"})
    np.testing.assert_array_equal(
        case.model.decision_function(joined.assign(claims=0.0)),
        case.model.decision_function(case.joined),
    )
    with pytest.raises(InputError, match='lack "claims"'):
        case.model.predict(case.joined.drop(columns="claims"))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"format": 4}, "Upgrade"), ({"local": None}, "damaged"), ({"parties": []}, "damaged")],
)
def test_a_damaged_or_newer_part_is_refused(tmp_path, change, complaint):
    shutil.copytree(trained().folder, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "bank.part.json"
    stored = json.loads(path.read_text())
    del stored["checksum"]  # as in the parts of earlier releases
    path.write_text(json.dumps(stored | change))
    with pytest.raises(InputError, match=complaint):
        Model.load(tmp_path)
