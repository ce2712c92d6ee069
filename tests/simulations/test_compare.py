import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from fedvrl import InputError, Model, Results
from fedvrl.methods import names
from simulations import compare, split, train
from simulations.data.demo import demo_study
from simulations.evaluation.holdout import HoldoutSplit
from simulations.evaluation.ideal import ideal
from simulations.federation import load_tables
from tests import studies

pytestmark = pytest.mark.slow  # whole runs, from tables to results

FEW_TREES = {"count": 6, "depth": 2}


def figures(results):
    return results.to_frame().drop(columns=["seconds", "bytes", "rounds"])


@pytest.fixture(scope="module")
def study():
    return studies.study(2000).replace(trees=FEW_TREES)


@pytest.fixture(scope="module")
def results(study):
    return compare(study, engine="clear")


def test_a_partner_with_signal_is_worth_it(results):
    linked = results.methods["linked"]
    assert tuple(results.methods) == names(lambda method: method.by_default)
    assert (results.verdict.answer, results.verdict.method) == ("worth it", "linked")
    assert linked.auc == pytest.approx(results.methods["ideal"].auc, abs=0.005)
    assert linked.gain.auc == pytest.approx(linked.auc - results.methods["local"].auc)
    assert results.methods["local"].auc_deployed < linked.auc_deployed < linked.auc
    assert linked.linkage["f1"] > 0.95


def test_a_simulation_repeats_and_every_engine_gives_its_figures(study, results):
    pd.testing.assert_frame_equal(figures(compare(study, engine="shares")), figures(results))


def test_dp_linked_has_the_true_precision_of_its_links_even_alone(study, results):
    due = results.methods["linked"].linkage
    assert results.methods["dp-linked"].linkage == due
    assert compare(study, "dp-linked", engine="clear").methods["dp-linked"].linkage == due


def test_results_open_as_they_were_saved(results, tmp_path):
    results.save(tmp_path)
    assert Results.load(tmp_path) == results


def test_held_out_people_train_at_no_party_even_where_they_are_repeated(study):
    twice = {
        n: {**dict(p), "data": pd.concat([p.data, p.data.assign(record=p.data["record"] + "x")])}
        for n, p in study.parties.items()
    }
    doubled = study.replace(parties=twice)
    split = HoldoutSplit(doubled, load_tables(doubled))
    for table in split.training.values():
        assert len(table) > 1000
        assert not set(table.truth) & set(split.held_out.truth)


def test_without_a_truth_the_linkage_joins_the_held_out_rows(study, results):
    frames = {n: {**dict(p), "truth": None, "ignore": ["entity"]} for n, p in study.parties.items()}
    blind = compare(study.replace(parties=frames), "local,ideal,linked", engine="clear")
    assert blind.evaluation.joined_by == "linkage"
    assert "truth" in blind.skipped["ideal"]
    assert blind.methods["linked"].auc == pytest.approx(results.methods["linked"].auc, abs=0.02)


@pytest.mark.parametrize("apart", [{"overlap": 0}, {"identifiers": False}])
def test_parties_that_cannot_be_linked_are_scored_on_the_evaluation_table(apart, tmp_path):
    study = studies.study(2000, labels="all", out=tmp_path, **apart)
    found = compare(study, "local,linked,rados", engine="clear")
    assert found.evaluation.joined_by == "evaluation table"
    assert "linked" in found.skipped
    assert found.methods["rados"].gain.low > 0
    assert found.verdict.answer == "worth it"
    assert any("every party's columns for everyone" in text for text in found.verdict.caveats)


def test_with_nobody_to_score_jointly_the_lead_alone_still_runs():
    apart = studies.study(overlap=0).replace(evaluation=None, holdout=0.25)
    found = compare(apart, engine="clear")
    assert set(found.methods) == {"local", "local-trees"}
    assert "evaluation" in found.skipped["rados"]
    assert found.verdict.answer == "cannot tell"


def test_a_comparison_needs_held_out_rows(study):
    with pytest.raises(InputError, match="Raise holdout"):
        compare(study.replace(holdout=0))


@pytest.mark.parametrize("tails", [np.asarray, lambda x: np.exp((x - 500) / 40)])
def test_ideal_is_scikit_learns_ridge_on_the_clipped_columns(tails):
    table, columns = studies.table(3000), ["x0", "x1", "x2", "x3"]
    table[columns] = tails(table[columns])
    parties = {"bank": columns[:2], "insurer": columns[2:]}
    study = split(table, "outcome", positive="insolvent", parties=parties, overlap=1)
    study = study.replace(ridge=0.01, columns={}, holdout=0, basis="linear")
    ours = sum(scorer.score(table) for scorer in ideal(study, load_tables(study)).values())

    ordered, edge = np.sort(table[columns], axis=0), study.privacy.min_group
    x = StandardScaler().fit_transform(
        np.clip(table[columns].to_numpy(), ordered[edge - 1], ordered[-edge])
    )
    y = np.where(table["outcome"] == "insolvent", 1, -1)
    theirs = Ridge(alpha=0.01 * len(x)).fit(x, y).predict(x)
    assert np.corrcoef(ours, theirs)[0, 1] > 1 - 1e-6
    assert roc_auc_score(y, ours) == pytest.approx(roc_auc_score(y, theirs), abs=1e-4)


@pytest.mark.parametrize("parties", [2, 3])
def test_with_exact_links_the_open_solve_gives_the_ideal_model_in_ten_rounds(parties):
    study = studies.study(400, parties=parties, typos=0)
    study = study.replace(linkage={"method": "exact"}, privacy={"blind_solve": False})
    found = compare(study, "ideal,linked", engine="paillier" if parties == 2 else "shares")
    assert found.methods["linked"].rounds <= 10 + 2 * (parties > 2)  # for who knows whom
    assert found.methods["linked"].calibration == found.methods["ideal"].calibration


def test_a_failed_training_leaves_the_earlier_model(study, tmp_path):
    before = train(study, engine="clear", out=tmp_path)
    with pytest.raises(InputError):
        train(study.replace(columns={}), "dp-rados", out=tmp_path)
    assert Model.load(tmp_path).parts == before.parts
    assert len(list(tmp_path.glob("*.*"))) == 4
    assert len(list(tmp_path.glob("versions/*"))) == 1


def test_the_built_in_parties_have_five_thousand_rows_and_no_common_id():
    bank, insurer = (party.data for party in demo_study().parties.values())
    assert min(len(bank), len(insurer)) >= 5000
    assert not set(bank["record"]) & set(insurer["record"])


def test_linking_credit_default_comes_close_to_the_true_join(public_data):
    study = split(
        public_data / "uci" / "credit_default.csv.gz",
        "default payment next month",
        shared=["SEX", "EDUCATION", "MARRIAGE", "AGE"],
        overlap=0.7,
        typos=0.2,
    )
    area = compare(study, "local,ideal,linked", engine="shares").to_frame()["auc"]
    assert area["local"] < area["linked"] == pytest.approx(area["ideal"], abs=0.005)


def test_adult_links_across_three_parties(public_data):
    table = pd.read_csv(public_data / "uci" / "adult.csv.gz", nrows=6000)
    study = split(table, "income", positive=">50K", shared=["sex"], parties=3, typos=0.2)
    area = compare(study, "local,ideal,linked", engine="shares").to_frame()["auc"]
    assert area["local"] < area["linked"] == pytest.approx(area["ideal"], abs=0.01)
