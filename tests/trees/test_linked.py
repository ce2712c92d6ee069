"""``linked-trees`` from training to scores, through Flower's messages."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from fedvrl import Model, compare, predict, train
from fedvrl.errors import InputError
from tests.trees.tables import people, study_of

OLD, NEW = people(1500), people(3000, seed=1)


def crossed(frame):
    """No column tells anything alone."""
    return frame.noise + 3 * np.sign(frame.a) * np.where(frame.shade == "red", 1, -0.5) > 0


def fitted(label, engine="clear", **settings):
    return train(study_of(OLD, label(OLD), **settings), "linked-trees", engine=engine)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    study = study_of(
        OLD, crossed(OLD) | (OLD.d > 1), parties=3, known=slice(1200), trees={"count": 80}
    )
    return study, folder, train(study, "linked-trees", out=folder)


@pytest.mark.slow
def test_trees_find_what_only_three_parties_know_together(trained):
    scores = trained[2].decision_function(NEW)
    assert roc_auc_score(crossed(NEW) | (NEW.d > 1), scores) > 0.87


def test_shares_and_the_plain_twin_give_the_same_model(trained):
    study, _, model = trained
    twin = train(study, "linked-trees", engine="clear")
    np.testing.assert_array_equal(twin.decision_function(NEW), model.decision_function(NEW))
    np.testing.assert_array_equal(twin.unlinked_scores(NEW), model.unlinked_scores(NEW))


def test_scoring_on_shares_gives_the_opened_models_scores(trained):
    study, folder, model = trained
    scores = predict(study, folder)
    assert scores.linked.tolist() == [True] * 1200 + [False] * 300
    expected = np.where(scores.linked, model.decision_function(OLD), model.unlinked_scores(OLD))
    np.testing.assert_array_equal(scores.score, expected)


def test_rows_that_no_partner_knows_are_scored_with_no_circuit(trained):
    study, folder, model = trained
    scores = predict(study, folder, {"bank": NEW[:20][["code", "a", "b"]]})
    np.testing.assert_array_equal(scores.score, model.unlinked_scores(NEW[:20]))


def test_a_helpers_part_is_uniform_and_a_third_party_has_none(trained):
    parts = {name: part.joint for name, part in trained[2].parts.items()}
    for name in "bank", "insurer":
        for words in parts[name].words().values():
            assert abs(np.unpackbits(words.view(np.uint8)).mean() - 0.5) < 0.04
    assert not parts["telco"].shares and not parts["insurer"].start


@pytest.mark.parametrize("damage", [lambda text: text[8:], lambda text: text[4:8] + text[4:]])
def test_a_damaged_share_is_named(trained, tmp_path, damage):
    for path in trained[1].glob("*.part.json"):
        stored = json.loads(path.read_text())
        if stored["party"] == "insurer":
            stored["joint"]["shares"]["splits"] = damage(stored["joint"]["shares"]["splits"])
        (tmp_path / path.name).write_text(json.dumps(stored))
    with pytest.raises(InputError, match="damaged"):
        Model.load(tmp_path).predict(NEW)


def test_a_leads_part_with_a_linear_model_in_place_of_its_start_is_damaged(trained, tmp_path):
    study, folder, _ = trained
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    stored = json.loads((folder / "bank.part.json").read_text())
    stored["joint"]["start"] = None
    stored["local"] = {"intercept": 0.0, "coefficients": [], "features": {"codings": []}}
    (tmp_path / "bank.part.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="damaged"):
        predict(study, tmp_path)


@pytest.mark.slow
def test_a_label_that_the_columns_determine_does_not_diverge():
    model = fitted(lambda frame: frame.shade == "red", trees={"count": 80, "depth": 2})
    margins = model.decision_function(NEW) * np.where(NEW.shade == "red", 1, -1)
    assert margins.min() > 3 and margins.max() < 12


@pytest.mark.slow
def test_a_partner_that_adds_nothing_spoils_nothing():
    model = fitted(lambda frame: frame.a + frame.noise > 0, trees={"count": 45, "depth": 4})
    label = NEW.a + NEW.noise > 0
    joint, alone = model.decision_function(NEW), model.unlinked_scores(NEW)
    assert roc_auc_score(label, joint) > roc_auc_score(label, alone) - 0.003


@pytest.mark.slow
def test_missing_and_wild_values_tell_what_they_tell():
    def spoiled(frame):
        return frame.assign(c=frame.c.mask(frame.d > 0.8).mask(frame.d < -2.2, 999_999_999))

    def label(frame):
        return (frame.d > 0.8) | (frame.c > 1)

    model = train(study_of(spoiled(OLD), label(OLD)), "linked-trees", engine="clear")
    assert roc_auc_score(label(NEW), model.decision_function(spoiled(NEW))) > 0.97


@pytest.mark.slow
def test_regression_is_in_the_labels_units_and_one_wild_label_does_not_spoil_it():
    def amount(frame):
        return 5000 + 300 * (frame.a + 2 * abs(frame.c) + 0.1 * frame.noise)

    model = fitted(lambda frame: amount(frame).mask(frame.index == 7, 1e9), task="regression")
    assert r2_score(amount(NEW), model.predict(NEW)) > 0.88


@pytest.mark.slow
def test_copies_of_a_persons_row_are_no_evidence_for_a_partner_that_knows_nothing(monkeypatch):
    frame = OLD[:500].assign(y=OLD.a + OLD.noise > 0)
    study = study_of(frame, frame.y, trees={"count": 18})
    copies = study.parties["bank"].data.loc[frame.index.repeat(4)]
    parties = {"bank": {"data": copies, "labels": True}, "insurer": study.parties["insurer"]}

    def added():
        model = train(study.replace(parties=parties), "linked-trees", engine="clear")
        return (model.decision_function(NEW) - model.unlinked_scores(NEW)).std()

    by_people = added()
    monkeypatch.setattr("fedvrl.learning.trees.model._design_effect", lambda *_: 1.0)
    assert by_people < 0.15 and added() > 0.5


@pytest.mark.slow
def test_each_class_gets_its_own_leaves():
    def kind(frame):
        return np.where(frame.a > 0.7, "high", frame.shade)

    model = fitted(kind, task="multiclass")
    assert model.score(NEW, kind(NEW)) > 0.95
    np.testing.assert_allclose(model.predict_proba(NEW).sum(axis=1), 1)


@pytest.mark.slow
def test_weights_decide_between_rows_that_disagree():
    heavy = OLD.d > 0.5
    frame = OLD.assign(w=np.where(heavy, 2000.0, 100.0))
    study = study_of(frame, (OLD.c > 0) == heavy, weight="w", lead_also=["w"])
    scores = train(study, "linked-trees").decision_function(NEW)
    assert roc_auc_score(NEW.c > 0, scores) > 0.97


@pytest.mark.slow
def test_people_whom_no_partner_knows_are_calibrated_as_a_group():
    known = np.arange(len(OLD)) < 1000
    label = OLD.noise + 0.5 * OLD.a + np.where(known, -2, 0) > 0
    model = train(study_of(OLD, label, known=known), "linked-trees", engine="clear")
    strangers = 1 / (1 + np.exp(-model.unlinked_scores(OLD[~known])))
    assert strangers.mean() == pytest.approx(label[~known].mean(), abs=0.03)
    assert model.predict_proba(OLD[known])[:, 1].mean() == pytest.approx(
        label[known].mean(), abs=0.02
    )


@pytest.mark.slow
def test_compare_says_that_rows_were_sampled_and_which_engine_ran():
    trees = {"count": 6, "depth": 2, "max_rows": 500}
    results = compare(study_of(OLD, crossed(OLD), trees=trees, holdout=0.25), ["linked-trees"])
    ran = results.methods["linked-trees"]
    assert ran.facts["trees"] == {"count": 6, "depth": 2, "rows": 500}
    assert any("a random 500 of the linked" in warning for warning in ran.warnings)
    assert "step-answers" in {entry.kind for entry in ran.transcript}
