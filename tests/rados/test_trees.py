"""rados-trees: its bags, its weights, and the whole method against known truths."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from clients.policy.accounts import Accounts
from fedvrl import InputError, Model, Study, compare, predict, train
from fedvrl.advice.review import review
from fedvrl.errors import Refusal
from fedvrl.messages.bags import CutBags
from fedvrl.messages.opening import Hello
from fedvrl.privacy.ledger import Budget, Ledger
from fedvrl.rados.bag_model import noisy_proportions
from fedvrl.rados.bags import BagTree
from fedvrl.rados.stacking import PartOutline, labelled_weights, rados_of
from simulations import split
from simulations.federation import Federation
from strategies import strategy_for
from strategies.scoring import EvaluationStrategy
from tests import studies


def people(rows, seed=0):
    """Each party's column moves the log-odds by itself, and ``again`` is the lead's with noise."""
    rng = np.random.default_rng(seed)
    names = ["age", "wealth", "own", "b", "c", "noise"]
    frame = pd.DataFrame(rng.normal(size=(rows, 6)), columns=names)
    frame["again"] = frame["own"] + 0.3 * rng.normal(size=rows)
    frame["b again"] = frame["b"] + 0.2 * rng.normal(size=rows)
    frame["odds"] = 0.5 * frame["age"] + frame["own"] + frame["b"] + 0.7 * frame["c"] - 1
    return frame.assign(y=(rng.random(rows) < expit(frame["odds"])).astype(int))


def dealt(frame, partners, labelled=None, shared=("age", "wealth"), apart=False, **settings):
    """A study without identifiers, whose partners have the same people unless they are apart."""
    half = len(frame) // 2
    ours, theirs = (frame[:half], frame[half:]) if apart else (frame, frame)
    parties = {"lead": {"data": ours[["y", "own", *shared]], "labels": True}}
    for name, columns in partners.items():
        labels = labelled is None or name in labelled
        parties[name] = {"data": theirs[[*["y"] * labels, *columns, *shared]], "labels": labels}
    return Study(label="y", shared=shared, holdout=0, parties=parties, **settings)


def judged(model, new):
    """The gain in AUC over the lead's own trees, and the calibration slope."""
    scores = model.decision_function(new)
    gain = roc_auc_score(new["y"], scores) - roc_auc_score(new["y"], model.unlinked_scores(new))
    return gain, LogisticRegression(C=1e6).fit(scores[:, None], new["y"]).coef_.item()


NEW = people(20_000, seed=1)


def test_no_bag_is_small_and_a_partner_finds_the_same_ones_however_it_spells():
    rng = np.random.default_rng(0)
    shared = pd.DataFrame(
        {"age": rng.normal(40, 9, 900), "town": rng.choice(["Ely", "Rye", "Wye"], 900)}
    )
    shared.loc[:40, "age"] = np.nan
    bags = BagTree.grow(shared, 10, 600, rng)
    members = bags.members(shared)
    assert len(bags) > 40
    assert bags.counts(members).min() >= 10
    assert (bags.members(shared.assign(town=shared["town"].str.upper())) == members).all()
    cuts = bags.axes[0].rule.cuts
    assert not np.isin(cuts, shared["age"]).any()
    assert len(BagTree.grow(shared, 10, 8, rng)) <= 8


@pytest.mark.parametrize("common", [0, 2000, 4000])
def test_the_bags_counts_show_the_overlap(common):
    shared = people(8000)[["age", "wealth"]]
    bags = BagTree.grow(shared[:4000], 10, 600, np.random.default_rng(0))
    found = bags.overlap(bags.members(shared[4000 - common : 8000 - common]))
    assert found == pytest.approx(common / 4000, abs=0.15)


def test_the_proportions_have_the_noise_of_their_epsilon():
    frame = people(4000)
    bags = BagTree.grow(frame[["age", "wealth"]], 10, 600, np.random.default_rng(0))
    members = bags.members(frame)
    exact = np.bincount(members, frame["y"])
    shares = noisy_proportions(bags, members, frame["y"].to_numpy() > 0, 0.5, seed=0)
    assert np.abs(shares * bags.counts(members) - exact).mean() == pytest.approx(2, rel=0.15)


def test_a_lone_row_in_a_bag_leaves_no_trace_in_the_rados():
    assert rados_of(np.array([400.0, 1]), np.array([[40.0], [3]]), 10).tolist() == [[2], [0]]
    assert rados_of(np.ones(12), np.ones((12, 1)), 10).all()


def test_independent_parts_add_up_and_a_repeated_one_counts_once():
    def weights(spreads, cosine):
        outlines = {
            name: PartOutline(spread=spread, lengths=(21 * spread, 12 * spread), overlap=1)
            for name, spread in zip("ab", spreads, strict=True)
        }
        return list(labelled_weights(outlines, {("a", "b"): (cosine, cosine)}, 600)[0].values())

    assert weights((1, 1), 0) == pytest.approx([1, 1], abs=0.03)
    assert weights((1, 1), 1) == pytest.approx([0.5, 0.5], abs=0.03)
    assert weights((1, 0.6), 0.6) == pytest.approx([1, 0], abs=0.03)
    assert weights((1, 0), 0.3) == [1, 0]
    assert weights((0, 1), 0.3) == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("apart", [False, True], ids=["same people", "nobody in common"])
def test_it_keeps_most_of_what_a_join_would_gain(apart):
    gain, slope = judged(
        train(dealt(people(8000), {"p": ["b", "c"]}, apart=apart), "rados-trees"), NEW
    )
    best = roc_auc_score(NEW["y"], NEW["odds"])
    best -= roc_auc_score(NEW["y"], 0.5 * NEW["age"] + NEW["own"])
    assert gain > 0.85 * best
    assert 0.9 < slope < (1.8 if apart else 1.25)


@pytest.mark.slow
@pytest.mark.parametrize(
    "partners",
    [{"p": ["again"]}, {"p": ["b"], "q": ["b again"]}, {"p": ["noise"]}],
    ids=["the lead's", "each other's", "noise"],
)
def test_what_two_parties_both_know_is_not_counted_twice(partners):
    gain, slope = judged(train(dealt(people(6000), partners), "rados-trees"), NEW)
    assert gain > -0.002
    assert 0.88 < slope < 1.2


@pytest.mark.slow
def test_a_partner_without_labels_learns_from_the_proportions_beside_one_with_them():
    frame, partners = people(8000), {"p": ["b", "noise"], "q": ["c"]}
    alone = judged(train(dealt(frame, {"q": ["c"]}), "rados-trees"), NEW)[0]
    model = train(dealt(frame, partners, labelled=["q"]), "rados-trees")
    gain, slope = judged(model, NEW)
    assert gain > alone + 0.03
    assert 0.8 < slope < 1.4
    assert model.predict_proba(NEW)[:, 1].mean() == pytest.approx(NEW["y"].mean(), abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["no shared columns", "other units", "noise"])
def test_a_partner_without_labels_gets_no_weight_where_the_bags_say_too_little(trouble, caplog):
    shared = () if trouble == "no shared columns" else ("age", "wealth")
    columns = ["noise"] if trouble == "noise" else ["b"]
    study = dealt(people(4000), {"p": columns}, labelled=[], shared=shared)
    if trouble == "other units":
        theirs = study.parties["p"].data.assign(age=lambda own: 12 * own["age"] + 400)
        study = study.replace(parties=study.parties | {"p": {"data": theirs}})
    model = train(study, "rados-trees")
    assert model.decision_function(NEW) == pytest.approx(model.unlinked_scores(NEW))
    assert "p's columns get no weight" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "amount", "claim"])
def test_a_number_is_predicted_in_its_units_and_keeps_its_total(kind):
    def labelled(frame, seed):
        rng, odds = np.random.default_rng(seed), frame["odds"]
        mean = {"number": 100 * odds, "amount": 100 * odds + 1500, "claim": 80 * np.exp(odds / 2)}
        noise = rng.gamma(2, 0.5, len(frame)) if kind == "claim" else 1
        added = 0 if kind == "claim" else rng.normal(0, 100, len(frame))
        return frame.assign(y=mean[kind] * noise + added, mean=mean[kind])

    frame, new = labelled(people(6000), 0), labelled(NEW, 1)
    model = train(dealt(frame, {"p": ["b", "c"]}, task="regression"), "rados-trees")
    found = model.predict(new)
    assert r2_score(new["mean"], found) > 0.85 > r2_score(new["mean"], model.unlinked_scores(new))
    assert found.mean() == pytest.approx(new["mean"].mean(), abs=0.06 * new["mean"].std())
    assert np.polyfit(found, new["mean"], 1)[0] == pytest.approx(1, abs=0.2)


@pytest.mark.slow
def test_a_label_in_pounds_beside_one_in_kilograms_does_not_inflate_the_part():
    frame = people(2000).assign(y=lambda own: own["odds"] + own["noise"])
    study = dealt(frame, {"p": ["b", "c"]}, task="regression")
    theirs = study.parties["p"].data.assign(y=lambda own: 2.2 * own["y"])
    study = study.replace(parties=study.parties | {"p": {"data": theirs, "labels": True}})
    assert r2_score(NEW["odds"], train(study, "rados-trees").predict(NEW)) > 0.85


def with_classes(frame, seed=0):
    grade = np.digitize(
        frame["odds"] + np.random.default_rng(seed).logistic(size=len(frame)), [-2, 0, 2]
    )
    return frame.assign(y=np.take(["poor", "fair", "good", "best"], grade))


@pytest.mark.slow
def test_a_partner_may_lack_a_class_and_spell_the_others_its_own_way():
    frame, new = with_classes(people(5000)), with_classes(NEW, 1)
    study = dealt(frame, {"p": ["b", "c"]}, task="multiclass")
    theirs = study.parties["p"].data.query("y != 'fair'").assign(y=lambda own: own["y"].str.upper())
    study = study.replace(parties=study.parties | {"p": {"data": theirs, "labels": True}})
    model = train(study, "rados-trees")
    places, task = pd.Index(model.classes_).get_indexer(new["y"]), model.task
    joint, own = model.decision_function(new), model.unlinked_scores(new)
    assert task.headline(places, joint) > task.headline(places, own) + 0.04
    assert task.loss(places, joint).mean() < task.loss(places, own).mean() - 0.05


def test_a_label_in_other_units_or_one_that_a_partner_lacks_is_refused():
    frame = people(300).assign(y=lambda own: own["odds"])
    with pytest.raises(InputError, match="needs labels at every party"):
        train(dealt(frame, {"p": ["b"]}, labelled=[], task="regression"), "rados-trees")
    study = dealt(frame, {"p": ["b"]}, task="regression")
    theirs = study.parties["p"].data.assign(y=lambda own: 1000 * own["y"])
    study = study.replace(parties=study.parties | {"p": {"data": theirs, "labels": True}})
    with pytest.raises(InputError, match="varies far more than the lead's"):
        train(study, "rados-trees")


@pytest.mark.slow
def test_a_shared_column_that_the_lead_ignores_is_in_no_part():
    study = dealt(people(3000), {"p": ["b"], "q": ["c"]}, labelled=["q"])
    lead = {**dict(study.parties["lead"]), "ignore": ["age"]}
    model = train(study.replace(parties=study.parties | {"lead": lead}), "rados-trees")
    assert judged(model, NEW.drop(columns="age"))[0] > 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "labels", "host"),
    [
        ("binary", "all", "lead"),
        ("binary", "lead", None),
        ("regression", "all", None),
        ("multiclass", "all", None),
    ],
)
def test_scoring_across_the_parties_gives_the_stored_models_scores(tmp_path, task, labels, host):
    frame = people(600 if host else 1500)
    frame = frame.assign(y=np.exp(frame["odds"])) if task == "regression" else frame
    frame = (with_classes(frame) if task == "multiclass" else frame)[[*frame.columns[:4], "y"]]
    settings = {"shared": ["age", "wealth"], "parties": {"lead": ["own"], "p": ["b"]}, "typos": 0}
    study = split(frame, "y", task=task, labels=labels, **settings).replace(coordinator=host)
    train(study, "rados-trees", out=tmp_path)
    scores = predict(study, tmp_path, reasons=2)
    ours, theirs = (study.parties[name].data for name in study.names)
    joined = ours.merge(theirs[["entity", "b"]], on="entity", how="left")
    model, linked = Model.load(tmp_path), scores["linked"].to_numpy()
    right = linked == joined["b"].notna()
    assert right.mean() > 0.99
    expected = model.task.expected(model.decision_function(joined))
    expected[~linked] = model.task.expected(model.unlinked_scores(joined))[~linked]
    expected = expected.max(axis=1) if expected.ndim > 1 else expected
    found = scores["prediction" if task == "regression" else "probability"].to_numpy()
    assert found[right] == pytest.approx(expected[right], rel=0.012)
    assert {"own", "p"} <= set(scores["reason_1"])


def memorable():
    """Trees learn single people's labels from so many columns of noise. Also their true chances."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 12))).add_prefix("x")
    chances = expit(frame["x0"] + np.sin(3 * frame["x1"]) * frame["x2"] + frame["x3"] * frame["x4"])
    own = {"lead": ["x0"], "p": list(frame.columns[1:])}
    return frame.assign(y=(rng.random(4000) < chances).astype(int)), own, chances


@pytest.mark.slow
def test_a_partners_share_of_a_score_tells_nothing_of_its_label_for_that_person():
    frame, own, chances = memorable()
    parties = {
        name: {"data": frame[["y", *columns]], "labels": True} for name, columns in own.items()
    }
    part = train(Study(label="y", holdout=0, parties=parties), "rados-trees").parts["p"].joint
    again = np.random.default_rng(1).random(len(frame)) < chances
    share, by_all_folds = part.share(frame), part.trees.score(frame)
    assert roc_auc_score(frame["y"], by_all_folds) > roc_auc_score(again, by_all_folds) + 0.1
    assert roc_auc_score(frame["y"], share) == pytest.approx(roc_auc_score(again, share), abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("crowded", [False, True], ids=["lone rows", "cells of a dozen"])
def test_a_real_partner_earns_nothing_by_having_the_held_out_peoples_labels(tmp_path, crowded):
    frame, own, _ = memorable()
    if crowded:
        frame = frame[["x0", "y"]].join(frame[["x1", "x2"]].rank(pct=True).mul(17.99) // 1)
        own["p"] = ["x1", "x2"]
    study = split(frame, "y", parties=own, labels="all", typos=0, overlap=1)
    federation = Federation(study, tmp_path)  # as on real nodes, the partner trains on everyone
    federation.run(strategy_for(study, "rados-trees"))
    found = federation.run(EvaluationStrategy(study, ["local", "rados-trees"])).value
    honest = compare(study, "rados-trees").methods["rados-trees"].auc
    # Two trainings differ by about 0.015, and scoring by all the folds would add 0.1.
    assert found.qualities["rados-trees"].auc == pytest.approx(honest, abs=0.025)


@pytest.mark.slow
def test_it_uses_whichever_partners_know_the_person(tmp_path):
    frame = people(3000)[["age", "wealth", "own", "again", "b", "noise", "y"]]
    own = {"lead": ["own"], "copy": ["again"], "good": ["b"], "gym": ["noise"]}
    study = split(
        frame, "y", shared=["age", "wealth"], parties=own, labels="all", typos=0, overlap=1
    )
    few = {
        n: {**dict(study.parties[n]), "data": study.parties[n].data[:1000]} for n in ("copy", "gym")
    }
    study = study.replace(parties=study.parties | few, linkage={"method": "exact"})
    model = train(study, "rados-trees", out=tmp_path)
    gain, slope = judged(model, NEW.assign(again=np.nan, noise=np.nan))
    assert gain > 0.06
    assert 0.85 < slope < 1.3
    joined = study.parties["lead"].data
    for name in study.names[1:]:
        joined = joined.merge(study.parties[name].data[["entity", *own[name]]], "left", "entity")
    missed = predict(study, tmp_path)["score"] - model.decision_function(joined)
    assert missed.abs().max() < 0.021
    federation = Federation(study, tmp_path)
    found = federation.run(EvaluationStrategy(study, ["local", "rados-trees"])).value
    held = joined[federation.parties["lead"].table.held_out]
    expected = roc_auc_score(held["y"], model.decision_function(held))
    assert found.qualities["rados-trees"].auc_deployed == pytest.approx(expected, abs=0.005)


def test_only_the_lead_is_charged_and_only_for_proportions(tmp_path):
    def charged(labels, party, budget):
        study = studies.study(60, labels=labels)
        ledger = Ledger(tmp_path / f"{labels}-{party}-{budget}", Budget(epsilon=budget))
        accounts = Accounts(study, party, ledger, tmp_path / "sent.log")
        hello = Hello(
            run_id="0" * 32, study=study.digest(), method="rados-trees", engine="paillier"
        )
        accounts.open_run(hello)
        accounts.sending(hello.run_id, CutBags.returns.kind, 1)
        [use] = ledger.uses()
        assert not use.private
        return use.epsilon

    assert charged("lead", "bank", 1.0) == 1
    assert charged("lead", "insurer", 0.0) is None
    assert charged("all", "bank", 0.0) is None
    with pytest.raises(Refusal, match="budget is spent"):
        charged("lead", "bank", 0.5)


@pytest.mark.slow
def test_check_names_the_column_that_would_help_most():
    frame = people(6000)
    frame["region"] = pd.qcut(frame["own"] + frame["b"] + frame["noise"] / 2, 40, labels=False)
    frame["sex"] = frame["wealth"] > 0
    parties = {
        "lead": {"data": frame[["y", "own", "b", "c", "sex", "region"]], "labels": True},
        "p": {"data": frame[["again", "sex", "region"]]},
    }
    carried, advice, *_ = review(Study(label="y", shared=["sex"], parties=parties)).shared
    assert "They form 2 bags" in carried
    assert "next to none" in carried
    assert 'every file has, "region" would help most' in advice
