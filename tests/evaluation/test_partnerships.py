"""Whole comparisons on tables where the right answer is known."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from fedvrl import InputError, Results, Study, compare, methods
from fedvrl.learning.ridge import fit
from simulations.evaluation.holdout import HoldoutSplit
from simulations.federation import load_tables
from strategies import LinkedStrategy, strategy_for, training

pytestmark = pytest.mark.slow  # whole runs, from tables to results


def people(count=1500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(count, 2)), columns=["own", "theirs"])
    risk = frame["own"] + 1.5 * frame["theirs"]
    outcome = np.where(risk + rng.logistic(size=count) > 1, "bad", "good")
    return frame.assign(key=[f"k{row}" for row in range(count)], risk=risk, y=outcome)


def study_of(frame, columns=(), known=slice(0, 1200), **settings):
    partner = frame[["key", "theirs"]].drop_duplicates("key")[known]
    lead = frame[["key", "own", "y", *columns]]
    return Study(
        label="y",
        linkage={"method": "exact", "identifiers": ["key"]},
        parties={
            "bank": {"data": lead, "labels": True},
            "insurer": {"data": partner},
        },
        **({} if "task" in settings else {"positive": "bad"}) | settings,
    )


def test_the_scores_file_gives_the_weighted_figures(tmp_path):
    frame = people().assign(w=lambda f: np.where(f["own"] > 0, 5.0, 0.5))
    results = compare(
        study_of(frame, ["w"], weight="w"), "local,linked", engine="clear", out=tmp_path
    )
    scores, ran = pd.read_csv(tmp_path / "scores.csv"), results.methods["linked"]
    assert list(scores) == ["id", "label", "weight", "is_linked", "local", "linked"]
    assert len(scores) == results.evaluation.held_out
    groups = dict(iter(scores.groupby("is_linked")))
    for rows, found in [
        (scores, ran.metrics_deployed),
        (groups[True], ran.metrics),
        (groups[False], ran.segments["unlinked"].metrics),
    ]:
        given = {"y_true": rows["label"] == "bad", "sample_weight": rows["weight"]}
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(y_score=rows["linked"], **given))
        assert found["log_loss"] == pytest.approx(metrics.log_loss(y_pred=rows["linked"], **given))
    assert [decile.share for decile in ran.deciles] == pytest.approx([0.1] * 10, abs=0.01)
    assert ran.deciles[0].lift == pytest.approx(ran.metrics["lift_10"], rel=0.02)
    assert ran.deciles[-1].captured == pytest.approx(1)


@pytest.mark.parametrize(
    "written", [lambda x: 600 - 40 * x, lambda x: 1 / (1 + np.exp(-x)), lambda x: np.exp(3 * x)]
)
def test_todays_score_is_the_baseline_on_any_scale_and_in_either_direction(written, tmp_path):
    frame = people().assign(today=lambda f: written(f["risk"]))
    study = study_of(frame, ["today"], baseline="today")
    results = compare(study, "local,linked", engine="clear", out=tmp_path)
    held = frame[load_tables(study)["bank"].held_out]
    true = metrics.roc_auc_score(held["y"] == "bad", held["risk"])
    assert results.methods["baseline"].auc_deployed == pytest.approx(true)
    assert results.methods["linked"].gain.low > 0
    assert (results.verdict.answer, results.verdict.baseline) == ("cannot tell", "baseline")
    assert results.verdict.gain.value == pytest.approx(
        results.methods["linked"].auc_deployed - true
    )
    assert "current score" in (tmp_path / "report.html").read_text()


def test_repeating_each_persons_row_does_not_narrow_the_interval():
    frame = people().assign(period=np.arange(1500) % 3)
    errors = []
    for rows in frame, frame.loc[frame.index.repeat(4)]:
        study = study_of(rows, ["period", "risk"], holdout_from={"period": 2}, baseline="risk")
        results = compare(study, "local")
        assert results.evaluation.people == 400
        errors.append(results.methods["baseline"].gain.standard_error)
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


def test_someone_held_out_by_date_trains_at_no_party():
    frame = people(300)
    loans = pd.concat([frame.assign(period=0), frame[:100].assign(period=1, own=0.5)])
    study = study_of(loans, ["period"], holdout_from={"period": 1})
    split = HoldoutSplit(study, load_tables(study))
    assert split.returning == 100
    for table in split.training.values():
        assert set(table.identifiers["key"]) == set(frame["key"][100:])
    everyone = study_of(
        pd.concat([frame.assign(period=0), frame.assign(period=1)]),
        ["period"],
        holdout_from={"period": 1},
    )
    with pytest.raises(InputError, match="too few are left to train on"):
        compare(everyone, "local")


def test_a_strategy_class_is_scored_like_the_others(monkeypatch, tmp_path):
    study = study_of(people(600))
    strategy_for(study, "linked")  # the built-in ones outlast this test
    monkeypatch.setattr(methods, "_methods", dict(methods._methods))
    monkeypatch.setattr(training, "_strategies", dict(training._strategies))
    for ridge in 7.0, 9.0:

        class HeavyRidge(LinkedStrategy):
            penalty = ridge

            def learn(self, run, table):
                return fit((yield from table.moments()), self.penalty)

        results = compare(study, ["local", HeavyRidge], engine="shares", out=tmp_path)
        assert results.methods["heavy-ridge"].facts["ridge"] == ridge
    assert (results.verdict.answer, results.verdict.method) == ("worth it", "heavy-ridge")
    assert "heavy-ridge" not in methods.names(lambda method: method.by_default)
    assert Results.load(tmp_path) == results

    class Local(LinkedStrategy):
        pass

    for wrong, why in (HeavyRidge(study), "class itself"), (Local, "Rename Local"):
        with pytest.raises(InputError, match=why):
            compare(study, [wrong])
    with pytest.raises(InputError, match="in this process only"):
        compare(study, [HeavyRidge], runtime="ray")


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_other_tasks_get_a_verdict_a_report_and_scores(task, tmp_path):
    frame = people(900)
    noisy = 1000 * (frame["risk"] + np.random.default_rng(1).normal(size=900))
    classes = pd.cut(noisy, [-np.inf, -1000, 1000, np.inf], labels=["low", "mid", "high"])
    frame["y"] = noisy if task == "regression" else classes.astype(str)
    study = study_of(frame, known=slice(0, 800), task=task, trees={"count": 8, "depth": 2})
    results = compare(study, "local,linked,linked-trees,rados", engine="clear", out=tmp_path)
    assert f'cannot serve task = "{task}"' in results.skipped["rados"]
    assert results.verdict.answer == "worth it"
    assert Results.load(tmp_path) == results
    scores, page = pd.read_csv(tmp_path / "scores.csv"), (tmp_path / "report.html").read_text()
    for name in "linked", "linked-trees":
        ran = results.methods[name]
        if task == "regression":
            true = metrics.r2_score(scores["label"], scores[name])
            assert (ran.auc, ran.error, ran.auc_deployed, ran.gain.auc) == (None,) * 4
        else:
            chances = scores[[f"{name}:{level}" for level in ("high", "low", "mid")]]
            true = metrics.roc_auc_score(scores["label"], chances, multi_class="ovr")
        assert ran.headline_deployed == pytest.approx(true)
        assert ran.contributions["insurer"] > 0.02
        assert f"{true:.3f}" in page
        assert f"{true:.3f}" in str(results)
        assert results.to_frame().loc[name, "gain"] == ran.gain.value


def test_trees_that_only_outdo_the_linear_model_are_not_credited_to_the_partner():
    frame = people()
    frame["y"] = np.where(
        frame["own"].abs() + frame["risk"].sample(frac=1, random_state=0).to_numpy() / 5 > 0.8,
        "bad",
        "good",
    )
    study = study_of(frame, trees={"count": 8, "depth": 2})
    results = compare(study, "local,linked-trees", engine="clear")
    assert results.methods["linked-trees"].gain.low > 0.2
    assert (verdict := results.verdict).baseline == "local-trees"
    assert (verdict.answer, verdict.shortfall) == ("not worth it", "columns")
