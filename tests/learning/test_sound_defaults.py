"""Under default settings the model is right, whatever the columns, the label and the weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedvrl import InputError, Model, Study, predict, train
from fedvrl.features.encoding import Features
from fedvrl.features.knots import choose_knots
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import fit_task, stacked
from fedvrl.learning.scorer import Scorer
from fedvrl.learning.tasks import capped_labels
from fedvrl.linkage.loading import load_party
from tests.learning import troubles
from tests.learning.troubles import study_of
from tests.two_party import pair


def reported(public_data, folder, method):
    """The lead's rows with their partner's columns, any true risk, and the model's predictions."""
    folder = public_data / "reported" / folder
    model = train(Study.load(folder), method)
    table = pd.read_csv(folder / "a.csv").merge(
        pd.read_csv(folder / "b.csv").drop(columns="row"), on="key"
    )
    if (folder / "risk.csv").exists():
        table = table.merge(pd.read_csv(folder / "risk.csv"), on="row")
    return table.assign(predicted=predicted(model, table))


def predicted(model, table):
    return model.task.expected(model.decision_function(table))


def local(table, **settings):
    study = study_of(table, **settings)
    return Scorer.train(load_party(study, "a"), study)


@pytest.mark.parametrize("kind", troubles.WILD)
def test_wild_values_and_heavy_tails_do_not_hide_a_column(kind):
    table = troubles.wild(kind, "u")
    usual = table.u.between(*table.u[table.u.map(table.u.value_counts()) < 60].agg(["min", "max"]))
    usual |= kind in ("-1 in most", "99 in a scale") and ~table.u.isin([-1, 99])
    scores = local(table).score(table)
    best = roc_auc_score(table.y[usual], table.clean[usual])
    assert roc_auc_score(table.y[usual], scores[usual]) > best - 0.01
    assert roc_auc_score(table.y, scores) > roc_auc_score(table.y, table.clean * usual) - 0.02


@pytest.mark.parametrize("rows", [60, 400, 5000])
def test_a_clean_number_keeps_one_term(rows):
    rng = np.random.default_rng(rows)
    columns = rng.normal(size=rows), rng.random(rows), rng.exponential(size=rows)
    for values in *columns, rng.poisson(0.5, rows), rng.choice([1, 2, 5, 10], rows):
        assert choose_knots(np.sort(values * 1.0), 10) == ()


@pytest.mark.parametrize("kind", troubles.WILD)
def test_no_piece_of_a_spline_rests_on_fewer_than_min_group_people(kind):
    table = troubles.wild(kind, "u")
    table.loc[:2, "u"] = [-1e15, 3e5, 1e15]
    study = study_of(table, privacy={"min_group": 20})
    [coding] = Features.fit(table[["u"]], study).codings
    assert coding.knots and np.bincount(np.searchsorted(coding.knots, table.u)).min() >= 20
    encoded = Features(codings=(coding,)).encode(table).astype(float)
    squares = (encoded - encoded.mean(axis=0)) ** 2
    assert (squares.max(axis=0) / squares.sum(axis=0)).max() <= 1 / 20


def test_fewer_wild_values_than_min_group_leave_the_terms_as_they_were():
    values = np.random.default_rng(0).normal(size=1000)
    assert choose_knots(np.sort(np.append(values, [1e9] * 9)), 10) == ()
    assert choose_knots(np.sort(np.append(values, [1e9] * 10)), 10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["999999999", "-9999 in a third", "low tail"])
@pytest.mark.parametrize(
    ("method", "engine", "settings"),
    [
        ("linked", "paillier", {}),
        ("linked", "shares", {"privacy": {"blind_solve": False}}),
        ("linked", "paillier", {"coordinator": "a"}),
        ("linked-logistic", "shares", {}),
        ("linked-trees", "clear", {}),
    ],
)
def test_every_method_is_near_the_truth_with_wild_values_at_a_partner(
    kind, method, engine, settings
):
    table = troubles.wild(kind, rows=2000)
    chances = predicted(train(study_of(table, **settings), method, engine=engine), table)
    usual = ~table.v.isin([999_999_999, -9999])
    best = roc_auc_score(table.y[usual], table.truth[usual])
    assert roc_auc_score(table.y[usual], chances[usual]) > best - 0.015
    assert chances.mean() == pytest.approx(table.y.mean(), rel=0.1)


def test_the_reported_wild_values(public_data):
    table = reported(public_data, "wild-values-in-train", "linked")
    assert roc_auc_score(table.y, table.predicted) == pytest.approx(0.83, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "column", "low"), [(0.01, "v", True), (0.015, "v", False), (0.01, "u", False)]
)
def test_trees_find_a_risky_tail(share, column, low):
    table = troubles.risky_tail(share, column, low)
    chances = predicted(train(study_of(table), "linked-trees", engine="clear"), table)
    assert chances[table.truth == 0.85].mean() > 0.6


def test_the_reported_rare_high_values(public_data):
    table = reported(public_data, "rare-high-values", "linked-trees")
    assert table.predicted[table.risk > 0.5].mean() >= 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("negatives", "positives", "intercept", "known"),
    [(5, 1, -3, 0.7), (20, 1, -4.5, 1), (50, 1, -5, 0.8), (1, 8, 3, 0.7)],
)
def test_two_parties_are_calibrated_under_weights_that_follow_the_label(
    negatives, positives, intercept, known, tmp_path
):
    table = troubles.case_control(negatives, positives, intercept)
    pair.train(study := study_of(table, known, weight="w", coordinator="a"), tmp_path)
    table = table[table.key.isin(study.parties["b"].data.key)]
    scores, rare = Model.load(tmp_path).decision_function(table), -np.sign(intercept)
    rate = np.average(table.y == (rare > 0), weights=table.w)
    assert np.average(expit(rare * scores), weights=table.w) == pytest.approx(rate, rel=0.1)
    assert (
        0.8 < LogisticRegression(C=1e6).fit(scores[:, None], table.y, table.w).coef_.item() < 1.25
    )


def test_the_reported_case_control_sample(public_data):
    table = reported(public_data, "case-control-between-two", "linked")
    assert table.w @ table.predicted == pytest.approx(table.w @ table.y, rel=0.03)


def assert_sound(amounts, table):
    assert amounts.min() >= 0
    assert amounts.mean() == pytest.approx(table.y.mean(), rel=0.07)


@pytest.mark.parametrize("kind", troubles.AMOUNTS)
def test_the_leads_own_amounts_add_up_and_are_never_negative(kind):
    table = troubles.amounts(kind, strength=1.5)
    model = local(table, task="regression")
    assert model.share(table).min() < 0
    assert_sound(model.score(table), table)


def test_a_long_tail_keeps_its_total_and_an_error_is_only_clipped():
    def capped(table):
        study = study_of(table, task="regression")
        return capped_labels(load_party(study, "a"), study)

    table = troubles.amounts("claims")
    for sign in 1, -1:
        labels = capped(table.assign(y=sign * table.y))
        assert abs(labels).max() < 0.7 * table.y.max()
        assert labels.sum() == pytest.approx(sign * table.y.sum())
    table.loc[0, "y"] = 123_456_789
    assert capped(table).sum() < 1.1 * table.y[1:].sum()


@pytest.mark.parametrize("code", [999_999_999, -9])
def test_a_stand_in_among_the_labels_stops_training_until_the_study_says_what_it_is(code):
    table = troubles.amounts("costs", rows=500)
    table.loc[::20, "y"] = code
    with pytest.raises(InputError, match=f"missing = .{code}."):
        local(table, task="regression")
    blank = local(table, task="regression", columns={"y": {"missing": [code]}})
    assert_sound(blank.score(table), table[table.y != code])
    real = local(table, task="regression", columns={"y": {"bounds": [-10, 10**9]}})
    assert real.score(table).mean() == pytest.approx(table.y.mean(), rel=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("kind", troubles.AMOUNTS)
@pytest.mark.parametrize(
    ("method", "engine", "settings"),
    [
        ("linked", "shares", {}),
        ("linked", "clear", {"privacy": {"blind_solve": False}, "weight": "w"}),
        ("linked", "paillier", {"coordinator": "a"}),
        ("linked-logistic", "clear", {}),
        ("linked-trees", "clear", {}),
        ("linked-trees", "shares", {"weight": "w"}),
    ],
)
def test_every_methods_amounts_add_up_and_are_never_negative(kind, method, engine, settings):
    table = troubles.amounts(kind, rows=3000, seed=2).assign(w=2)
    study = study_of(table, task="regression", **settings)
    model = train(study, method, engine=engine)
    assert_sound(amounts := model.predict(table), table)
    assert_sound(model.unlinked_scores(table), table)
    if kind in ("costs", "counts"):
        assert 0.8 < np.polyfit(amounts, table.truth, 1)[0] < 1.25


@pytest.mark.slow
def test_trees_find_a_product_of_effects_by_their_log_link():
    table = troubles.amounts("counts", strength=1.2)
    amounts = train(study_of(table, task="regression"), "linked-trees").predict(table)
    assert np.polyfit(np.log(amounts), np.log(table.truth), 1)[0] == pytest.approx(1, abs=0.2)
    line = train(study_of(table, task="regression"), "linked", engine="clear").predict(table)
    assert np.mean((amounts - table.truth) ** 2) < np.mean((line - table.truth) ** 2) / 2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linked", "linked-trees"])
def test_scoring_across_the_parties_gives_the_models_amounts(method, tmp_path):
    table = troubles.amounts("counts", rows=1500)
    study = study_of(table, 0.7, task="regression")
    model, scored = train(study, method, engine="shares", out=tmp_path), predict(study, tmp_path)
    expected = np.where(scored.linked, model.predict(table), model.unlinked_scores(table))
    np.testing.assert_allclose(scored.prediction, expected, atol=0.01)


@pytest.mark.parametrize("method", ["linked", "linked-trees"])
def test_the_reported_claims(public_data, method):
    table = reported(public_data, "claim-total", method)
    assert table.predicted.min() >= 0
    assert table.predicted.sum() == pytest.approx(table.y.sum(), rel=0.03)


@pytest.mark.parametrize("classes", [2, 3])
def test_many_terms_and_few_rows_do_not_make_the_model_too_sure(classes):
    rng, slopes = np.random.default_rng(0), []
    study = study_of(troubles.amounts("counts", rows=9), task=("binary", "multiclass")[classes - 2])
    for _ in range(5):
        y = rng.integers(classes, size=4000)
        x = rng.normal(size=(4000, 100)) + 0.12 * rng.normal(size=(classes, 100))[y]
        targets = 2 * y[:, None] - 1 if classes == 2 else np.eye(classes)[y]
        weights, _ = stacked(fit_task(Moments.of_each(x[:500], targets[:500]), study, 1.0))
        odds, rows = x @ (weights if classes == 2 else weights[:, 1] - weights[:, 0]), y < 2
        rows[:500] = False
        slopes.append(LogisticRegression().fit(odds[rows, None], y[rows]).coef_.item())
    assert 0.85 < np.mean(slopes) < 1.18
