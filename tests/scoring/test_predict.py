import shutil

import numpy as np
import pandas as pd
import pytest

from clients.policy.consent import Consent
from fedvrl import Model
from fedvrl.errors import InputError
from fedvrl.learning.joint import GRID
from fedvrl.learning.metrics import auc
from fedvrl.learning.scorer import Scorer
from simulations import predict, train
from simulations.data.splitting import save_study
from strategies.scoring import ScoringStrategy
from tests.scoring.trained import KEY_BITS, KNOWN, trained
from tests.trees.tables import people, study_of

pytestmark = pytest.mark.slow  # whole runs, from tables to results


@pytest.mark.parametrize(
    ("method", "linkage", "parties"),
    [
        ("linked", "exact", 2),
        ("linked", "exact", 3),
        ("linked", "clk", 2),
        ("linked-labels", "exact", 2),
        ("rados", "exact", 3),
        ("rados", "clk", 2),
    ],
)
def test_linked_rows_get_the_joint_model_and_the_rest_the_local_one(method, linkage, parties):
    case = trained(method, linkage, parties)
    scores = predict(case.study, case.folder, {"bank": case.rows("bank").drop(columns="default")})
    assert list(scores.columns) == [
        "id",
        "score",
        "probability",
        "linked",
        "match",
        "model",
        "outside",
    ]
    assert scores["id"].tolist() == case.joined["no"].tolist()
    linked = scores["linked"].to_numpy()
    assert linked[:KNOWN].all()
    assert linked[KNOWN:].mean() <= (0.03 if linkage == "clk" else 0)  # clk may link a stranger
    gap = np.abs(scores["score"] - case.model.decision_function(case.joined))[:KNOWN]
    assert GRID / 4 < gap.max() <= (parties - 1) * GRID / 2 + 1e-9
    local = case.model.parts["bank"].local.score(case.joined[~linked])
    np.testing.assert_allclose(scores["score"][~linked], local)
    np.testing.assert_allclose(scores["probability"], 1 / (1 + np.exp(-scores["score"])))


def test_the_grid_moves_the_auc_by_under_a_thousandth():
    case = trained(parties=3)
    labels = np.where(case.joined["default"][:KNOWN] == "yes", 1, -1)
    exact = case.model.decision_function(case.joined[:KNOWN])
    rounded = predict(case.study, case.folder)["score"][:KNOWN]
    assert abs(auc(labels, rounded) - auc(labels, exact)) < 0.001


@pytest.mark.parametrize("linkage", ["clk", "cosine"])
def test_scores_repeat_under_fresh_secrets_though_a_partner_has_duplicates(linkage):
    case = trained(linkage=linkage)
    rows = case.rows("insurer").head(60)
    doubled = pd.concat([rows, rows.assign(claims=-rows["claims"])])
    bank = case.rows("bank").loc[rows.index[rows.index < KNOWN]]

    def score():
        delivered = []
        federation = case.unseeded(delivered, bank=bank, insurer=doubled)
        strategy = ScoringStrategy(case.study)
        strategy.key_bits = KEY_BITS
        federation.run(strategy)
        return delivered[0]

    first = score()
    assert first["linked"].all()
    pd.testing.assert_frame_equal(first, score(), check_exact=True)


@pytest.mark.parametrize("method", ["linked", "rados"])
@pytest.mark.parametrize("linkage", ["exact", "clk"])
def test_a_single_person_gets_the_score_that_a_batch_gives(method, linkage):
    case = trained(method, linkage)
    batch = predict(case.study, case.folder)
    for row in 0, 1, KNOWN + 1:
        alone = predict(case.study, case.folder, {"bank": case.rows("bank").iloc[[row]]})
        assert alone.iloc[0].tolist() == batch.iloc[row].tolist()


@pytest.mark.parametrize("method", ["linked", "rados"])
def test_a_person_is_found_despite_a_typo_and_as_often_as_listed(method):
    case = trained(method, "clk")
    rows = case.rows("bank").iloc[[5, 5, 5]].reset_index(drop=True)
    rows.loc[2, "surname"] += "e"
    scores = predict(case.study, case.folder, {"bank": rows})
    assert scores["linked"].all()
    assert scores["score"].nunique() == 1


def test_unseen_categories_blanks_and_extremes_are_scored_as_the_whole_model_does():
    case = trained()
    odd = case.joined.head(3).assign(
        job="pilot", cover=["gold", None, "basic"], income=[1e9, None, 0], claims=[None, -1e9, 0]
    )
    data = {name: odd[case.rows(name).columns] for name in case.study.names}
    scores = predict(case.study, case.folder, data, accept_changes=True)
    assert scores["linked"].all()
    np.testing.assert_allclose(scores["score"], case.model.decision_function(odd), atol=GRID / 2)


def test_a_person_whom_one_of_two_partners_lacks_is_linked_all_the_same():
    case = trained(parties=3)
    data = {"bank": case.rows("bank").head(2), "telco": case.rows("telco").drop(index=0)}
    assert predict(case.study, case.folder, data)["linked"].tolist() == [True, True]


def test_parts_of_two_trainings_are_refused(tmp_path):
    case = trained()
    train(case.study, engine="clear", out=tmp_path)
    for name in "insurer.part.json", "insurer.key":
        shutil.copy(case.folder / name, tmp_path)
    with pytest.raises(InputError, match="one training"):
        Model.load(tmp_path)
    federation = case.federation([])
    scoring = federation.parties["bank"].scoring
    federation.parties["bank"].scoring = type(scoring)(
        lambda _: tmp_path, scoring.rows, scoring.deliver
    )
    with pytest.raises(InputError, match="bank and insurer are not from one training"):
        federation.run(ScoringStrategy(case.study))


def test_a_study_without_identifiers_is_told_how_else_to_score():
    case = trained("rados")
    with pytest.raises(InputError, match=r"identifiers = .*Model\.load"):
        predict(case.study.replace(linkage={"identifiers": []}), case.folder)


def test_a_model_of_other_parties_is_refused():
    with pytest.raises(InputError, match="trained by bank, insurer, telco"):
        predict(trained().study, trained(parties=3).folder)


def test_a_study_whose_linkage_changed_since_training_is_refused():
    with pytest.raises(InputError, match='links rows by "exact"'):
        predict(trained().study.replace(linkage={"method": "clk"}), trained().folder)


@pytest.fixture
def on_disk(tmp_path):
    save_study(trained().study, tmp_path)
    return "predict", tmp_path / "study.toml", "--model", trained().folder


def test_the_command_writes_a_csv_in_which_ids_stay_text(cli, on_disk, tmp_path):
    rows = trained().rows("bank").iloc[[0, KNOWN]].drop(columns="default")
    rows.assign(no=["=1+1", "007"]).to_csv(tmp_path / "new.csv", index=False)
    out = tmp_path / "deep" / "scores.csv"
    ran = cli(*on_disk, "--data", f"bank={tmp_path / 'new.csv'}", "--out", out)
    assert ran.status == 0
    assert f"grid of {GRID}" in ran.out
    written = pd.read_csv(out, dtype={"id": str})
    assert written["id"].tolist() == ["'=1+1", "007"]
    assert written["linked"].tolist() == [True, False]
    assert written["score"].dtype == float


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--data", "new.csv"], "PARTY=FILE"),
        (["--data", "bnak=new.csv"], 'Did you mean "bank"'),
        (["--data", "bank=a.csv", "--data", "bank=b.csv"], "twice"),
        (["--data", "bank=absent.csv"], "absent.csv"),
        (["--data", "bank=insurer.csv"], '"no"'),
        (["--model", "."], "holds no model"),
        (["--out", "bank.csv"], "an input"),
    ],
)
def test_bad_input_gets_one_message(cli, on_disk, tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    ran = cli(*on_disk, "--out", "scores.csv", *arguments)
    assert (ran.status, complaint in ran.err) == (2, True), ran.err
    assert not (tmp_path / "scores.csv").exists()


@pytest.mark.parametrize("method", ["linked", "dp-linked"])
def test_no_partner_is_charged_for_a_file_that_lacks_a_column(method, tmp_path, monkeypatch):
    frame, charged = people(300), []
    bounds = {name: {"bounds": [-3, 3]} for name in "abc"} | {"shade": {"categories": ["red"]}}
    study = study_of(frame, frame.a + frame.c > 0, columns=bounds, privacy={"epsilon": 50})
    if method == "dp-linked":  # which does without a local model, if none can be fitted
        monkeypatch.setattr(Scorer, "train", None)
    train(study, method, engine="clear", out=tmp_path)
    monkeypatch.setattr(Consent, "charge_scoring", lambda _self, _hello, n: charged.append(n))
    with pytest.raises(InputError, match='lack "b"'):
        predict(study, tmp_path, {"bank": frame[["code", "a"]]})
    assert not charged
