"""``linked`` for a number, for classes and with weights, against scikit-learn on the true join."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.metrics import get_scorer, roc_auc_score

from fedvrl import Model, predict, train
from fedvrl.errors import InputError
from fedvrl.learning.tasks import clip_outliers
from fedvrl.linkage.loading import load_party
from fedvrl.messages.join import JoinShape
from simulations.evaluation.ideal import ideal
from strategies.scoring import EvaluationStrategy
from tests.learning.studies import CLASSES, fitted, people, study_of
from tests.scoring.trained import sent

pytestmark = pytest.mark.slow  # whole runs, from tables to results

PLAIN = {"ridge": 0, "privacy": {"min_group": 1}}
TASKS = ["binary", "regression", "multiclass"]


def design(table):
    return pd.get_dummies(table[["income", "job", "claims", "calls"]], drop_first=True, dtype=float)


@pytest.mark.parametrize("scale", [1e-6, 1e7])
def test_a_number_is_least_squares_and_is_scored_in_its_own_units(tmp_path, scale):
    table = people("regression", scale=scale)
    study, known = study_of(table, "regression", **PLAIN), table[table.known]
    model, _ = fitted(study, tmp_path)
    due = LinearRegression().fit(design(known), known.y).predict(design(known))
    np.testing.assert_allclose(model.predict(known), due, atol=1e-3 * scale)
    scores = predict(study, tmp_path)
    assert list(scores) == ["id", "score", "prediction", "linked", "match", "model", "outside"]
    np.testing.assert_allclose(scores.prediction[table.known], due, atol=0.005 * table.y.std())


def test_classes_are_those_of_linear_discriminant_analysis(tmp_path):
    table = people("multiclass")
    study, known = study_of(table, "multiclass", **PLAIN), table[table.known]
    model, _ = fitted(study, tmp_path)
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(design(known), known.y)
    due = reference.predict_proba(design(known))
    assert list(model.classes_) == list(reference.classes_)
    np.testing.assert_allclose(model.predict_proba(known), due, atol=1e-3)
    scores = predict(study, tmp_path)[table.known]
    chances = scores[[f"probability_{name}" for name in model.classes_]]
    np.testing.assert_allclose(chances, due, atol=0.005)
    assert (scores.prediction == model.predict(known)).mean() > 0.99
    assert set(model.summary()["class"]) == set(model.classes_)


def test_logits_are_tempered_on_skewed_columns(tmp_path):
    table, rng = people("multiclass", 1500, strangers=0), np.random.default_rng(0)
    codes = rng.choice(3, len(table), p=[0.9, 0.05, 0.05])
    income, claims = (np.exp(rng.normal(2.0 * (codes == code), 1.3)) for code in (1, 2))
    table = table.assign(y=CLASSES[codes], income=income, claims=claims)
    model, federation = fitted(study_of(table, "multiclass"), tmp_path)
    factor = sent(federation, JoinShape)[0].payload.sharpness
    logits = model.decision_function(table)
    tempered, plain = (model.task.loss(codes, logits / by).mean() for by in (1, factor))
    assert tempered < 0.95 * plain


def test_a_class_of_few_linked_people_is_pooled_and_keeps_its_share(tmp_path):
    table = people("multiclass")
    table.loc[table.index[table.known][:4], "y"] = "rare"
    model, _ = fitted(study_of(table, "multiclass"), tmp_path)
    chances = model.predict_proba(table[table.known]).mean(axis=0)
    assert chances[list(model.classes_).index("rare")] == pytest.approx(4 / 600, rel=0.3)


@pytest.mark.parametrize("task", TASKS[1:])
def test_every_engine_and_the_true_join_give_one_model_with_several_rows_a_person(tmp_path, task):
    table = people(task, 150)
    table = pd.concat([table, table[:40].assign(income=0.5), table[:9].assign(income=-1)])
    study = study_of(table, task)
    scores = [
        fitted(study, tmp_path / engine, engine)[0].decision_function(table)
        for engine in ("clear", "shares", "paillier")
    ]
    assert (scores[0] == scores[1]).all() and (scores[0] == scores[2]).all()
    tables = {name: load_party(study, name) for name in study.names}
    for own in tables.values():
        object.__setattr__(own, "truth", own.identifiers["key"].to_numpy(object))
    scorers = ideal(study, tables).values()
    opened, _ = fitted(study.replace(privacy={"blind_solve": False}), tmp_path / "opened")
    true_join = sum(scorer.score(table) for scorer in scorers)
    np.testing.assert_allclose(true_join, opened.decision_function(table), atol=1e-6)


def test_a_blind_solve_serves_a_number_with_several_rows_a_person(tmp_path):
    table = people("regression", 120)
    table = pd.concat([table, table[:30].assign(income=0.5)])
    study = study_of(table, "regression", ridge=1e-6)
    opened, _ = fitted(study.replace(privacy={"blind_solve": False}), tmp_path / "opened")
    blind, _ = fitted(study, tmp_path / "blind", "paillier")
    np.testing.assert_allclose(blind.predict(table), opened.predict(table), atol=0.01)


@pytest.mark.parametrize("engine", ["clear", "paillier"])
def test_weights_give_weighted_least_squares_though_the_heavy_rows_differ(tmp_path, engine):
    table = people("regression")
    heavy = np.arange(len(table)) % 3 == 0
    table = table.assign(w=np.where(heavy, 8.0, 1.0), claims=table.claims * (1 + 2 * heavy))
    study = study_of(
        table, "regression", {"insurer": ["claims"], "telco": ["calls"]}, weight="w", **PLAIN
    )
    (model, federation), known = fitted(study, tmp_path, engine), table[table.known]
    due = LinearRegression().fit(design(known), known.y, known.w).predict(design(known))
    np.testing.assert_allclose(model.predict(known), due, atol=2e-3)
    kinds = {message.payload.kind for message in federation.sent}
    assert "weigh-padded" in kinds and ("clear-rows" in kinds) == (engine == "clear")


def test_weights_undo_a_case_control_sample(tmp_path):
    everybody = people(rows=4000, strangers=0)
    sample = everybody[(everybody.y == 1) | (everybody.index % 5 == 0)]
    model, _ = fitted(study_of(sample.assign(w=5 - 4 * sample.y), weight="w"), tmp_path)
    for scores in model.decision_function(everybody), model.unlinked_scores(everybody):
        assert model.task.expected(scores).mean() == pytest.approx(everybody.y.mean(), abs=0.02)


@pytest.mark.parametrize("method", ["rados", "dp-rados", "drl", "radoboost", "dp-linked"])
def test_a_method_that_cannot_weigh_is_refused(method):
    with pytest.raises(InputError, match='cannot train with the weight "w"') as refusal:
        train(study_of(people(rows=200).assign(w=2), weight="w"), method, engine="clear")
    assert refusal.value.code == "weight"


def test_classes_out_of_sorted_order_are_warned_of_and_can_be_numbered(tmp_path):
    table = people()
    words = table.assign(y=np.where(table.y, "bad", "good"))
    model, _ = fitted(study_of(words, positive="bad"), tmp_path)
    with pytest.warns(UserWarning, match="numbered"):
        get_scorer("roc_auc")(model, words, words.y)
    with pytest.raises(InputError, match="numbered"):
        model.score(table, table.y)
    area, numbered = roc_auc_score(table.y, model.predict_proba(table)[:, 1]), model.numbered()
    assert get_scorer("roc_auc")(numbered, table, table.y) == pytest.approx(area) and area > 0.8
    assert numbered.score(table, table.y) == model.score(words, words.y)
    recalibrated = CalibratedClassifierCV(FrozenEstimator(numbered)).fit(table, table.y)
    assert recalibrated.predict_proba(table)[:, 1].mean() == pytest.approx(table.y.mean(), abs=0.01)


def test_only_a_wild_label_is_clipped():
    values = np.random.default_rng(0).normal(size=500)
    assert (clip_outliers(values, 10) == values).all()
    assert clip_outliers(np.append(values, 999_999_999), 10).max() < 7


@pytest.mark.parametrize(
    ("task", "scorer"), [("binary", "roc_auc"), ("regression", "r2"), ("multiclass", "roc_auc_ovr")]
)
def test_scikit_learns_tools_accept_a_model_and_the_parties_can_measure_it(tmp_path, task, scorer):
    table = people(task)
    study = study_of(table, task, holdout=0.3)
    model, federation = fitted(study, tmp_path)
    rows = table[["income", "job", "claims", "calls"]]
    figure = get_scorer(scorer)(model, rows, table.y)
    found = permutation_importance(model, rows, table.y, n_repeats=1, random_state=0)
    assert rows.columns[found.importances_mean.argmax()] == "claims"
    if task != "regression":
        recalibrated = CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(rows, table.y)
        chances = recalibrated.predict_proba(rows)[:, 1]
        seen, said = calibration_curve(table.y == model.classes_[1], chances, n_bins=2)
        assert seen[0] == pytest.approx(said[0], abs=0.1)
    held_out = federation.run(EvaluationStrategy(study, ["local", "linked"])).value
    metrics = held_out.qualities["linked"].metrics
    assert metrics[model.task.metric] == pytest.approx(figure, abs=0.12)


def test_a_party_reads_odds_ratios_and_intervals_from_its_own_part(tmp_path):
    model, _ = fitted(study_of(people()), tmp_path)
    assert model.summary().standard_error.isna().all()
    part = model.parts["insurer"]
    scorer, scale = part.joint, part.joint.features.units()[0]
    joint = scorer.from_weights(scorer.features, scorer.weights, 0, scale * [0.1, np.nan])
    part.model_copy(update={"joint": joint}).save(tmp_path / "alone")
    row = Model.load_part(tmp_path / "alone", "insurer").summary().iloc[0]
    due = np.exp(scorer.values[0] + np.array([0, -0.196, 0.196]))
    assert [row.odds_ratio, row.odds_ratio_low, row.odds_ratio_high] == pytest.approx(due, rel=1e-4)
