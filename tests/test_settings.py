"""No setting is ignored, and every table of results has the verdict's own gain."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, Model, Study
from fedvrl.study.sections import PERSON_ROWS
from simulations import compare, predict, sweep, train
from strategies import LinkedStrategy
from strategies.hosting.run_plan import RunPlan
from tests.deployment.stage import staged
from tests.deployment.test_reporting import connected
from tests.studies import study as small_study
from tests.studies import table

pytestmark = pytest.mark.slow  # whole runs


def follow(study, root, methods="", score=None, **at_the_lead):
    plan = RunPlan.of(study, methods, "shares", score)
    return plan.follow(connected(study, root, **at_the_lead))


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_a_partys_data_trains_or_is_scored_and_scoring_needs_no_training_file(form, tmp_path):
    study = staged(tmp_path, rows=600)
    own = study.parties["bank"].data
    rows = pd.read_csv(own, dtype=str).sample(frac=0.7, random_state=len(form))
    data = rows if form == "frame" else tmp_path / f"other.{form}"
    if form != "frame":
        getattr(rows, f"to_{form}")(data, index=False)

    def trained_on(**options):
        return follow(study, tmp_path, "linked", **options).methods["linked"].facts["rows"]["bank"]

    whole = trained_on()
    assert trained_on(data=data, score="linked") == whole
    own.unlink()
    assert trained_on(data=data) == pytest.approx(0.7 * whole, rel=0.1)
    (scores := tmp_path / "bank/out/scores.csv").unlink()
    follow(study, tmp_path, score="linked", data=data)
    assert len(pd.read_csv(scores)) == len(rows)
    with pytest.raises(InputError, match="--reasons"):
        trained_on(data=data, reasons=2)


def test_train_takes_a_strategy_class():
    class OwnLearner(LinkedStrategy):
        pass

    assert train(small_study(), OwnLearner, engine="clear").method == "own-learner"


@pytest.mark.parametrize(("seed", "method"), [(0, "linked"), (1, "linked-trees")])
def test_a_joined_table_scores_as_predict_does_when_a_partners_rows_repeat(seed, method, tmp_path):
    rng = np.random.default_rng(seed)
    counts, risk = rng.geometric(0.6, 600), rng.normal(size=600)
    who = rng.permutation(np.repeat(np.arange(600), counts))
    key = np.array([f"k{number:04}" for number in range(600)])
    label = risk + counts + rng.logistic(size=600) > 2
    lead = pd.DataFrame({"key": key, "own": rng.normal(size=600), "y": label})
    rows = pd.DataFrame({"key": key[who], "amount": risk[who] + rng.normal(size=len(who))})
    rows["channel"] = rng.choice(["web", "shop", "phone"], len(who))
    study = Study(
        label="y",
        trees={"count": 10},
        linkage={"method": "exact", "identifiers": ["key"]},
        parties={"bank": {"data": lead, "labels": True}, "shop": {"data": rows}},
    )
    train(study, method, engine="clear", out=tmp_path)
    model = Model.load(tmp_path)
    scores = model.decision_function(lead.merge(model.one_row_each(study, "shop"), on="key"))
    np.testing.assert_allclose(scores, predict(study, tmp_path)["score"], atol=0.0051)
    with pytest.raises(InputError, match=PERSON_ROWS):
        model.decision_function(lead.merge(rows, on="key"))


def curved(seed):
    """The lead's trees find what a line cannot, and the partner only repeats it."""
    rng, frame = np.random.default_rng(seed), table(2000, seed)
    bent = (frame["x0"] - 500).abs() / 100
    frame["x2"] = bent + rng.normal(0, 0.8, len(frame))
    frame["outcome"] = np.where(3 * bent + rng.logistic(size=len(frame)) > 2.5, "insolvent", "fine")
    return frame


@pytest.mark.parametrize("seed", range(2))
def test_the_leads_trees_are_a_rival_unasked_and_the_frame_has_the_verdicts_gain(seed):
    results = compare(small_study(frame=curved(seed)), "local,linked", engine="clear")
    frame, verdict = results.to_frame(), results.verdict
    assert (verdict.baseline, verdict.answer) == ("local-trees", "cannot tell")
    assert frame.loc["linked", "net_gain"] == verdict.gain.value < 0 < frame.loc["linked", "gain"]
    assert frame.columns[0] == "net_gain"
    assert frame["net_gain"].is_monotonic_decreasing
    assert results.model_dump()["methods"]["linked"]["net_gain"] == verdict.gain.model_dump()


def test_a_sweep_takes_a_dict_and_names_no_loser_best(tmp_path):
    holds = {"bank": ["x0", "x1"], "insurer": ["x2", "x3"]}
    setup = {"table": curved(0), "label": "outcome", "positive": "insolvent", "holds": holds}
    plan = {"sweep": setup | {"ignore": ["zone", "shade"]}}
    plan["grid"] = {"methods": ["local", "linked"], "seeds": range(2)}
    runs = sweep(plan, tmp_path, workers=1).set_index("method").loc["linked"]
    assert (runs["net_gain"] < 0).all()
    assert (runs["gain"] > 0).all()
    assert pd.read_csv(tmp_path / "best.csv")["best"].tolist() == ["local-trees"]
    with pytest.raises(InputError, match="typo"):
        sweep(plan | {"grid": {"typo": 0.1}}, tmp_path)


def test_only_maximum_likelihood_gives_odds_ratios():
    for method, valid in ("linked", False), ("rados", False), ("linked-logistic", True):
        summary = train(small_study(), method, engine="clear").summary()
        assert summary["odds_ratio"].notna().tolist() == [valid] * len(summary)
