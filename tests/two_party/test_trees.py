"""``linked-trees`` where the lead coordinates, from training to scores."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from clients.party import ScoringContext
from clients.policy.consent import load_consent
from clients.protocols.circuit import opened_by
from fedvrl import Model, compare, predict, train
from fedvrl.advice.review import review
from fedvrl.errors import InputError, Refusal
from fedvrl.learning.trees.programs import STEPS
from fedvrl.linkage.loading import load_party
from fedvrl.privacy import cautions
from fedvrl.report.sheet import limits
from simulations.federation import Federation
from strategies import strategy_for
from strategies.scoring import ScoringStrategy
from tests.trees import tables

OLD, NEW = tables.people(3000), tables.people(4000, seed=1)
SMALL = {"count": 3, "depth": 2}


def between_two(frame, label, **settings):
    study = tables.study_of(frame, label, **settings)
    return study.replace(coordinator="bank", linkage={"method": "keys"})


def small():
    """Weighted, and a fifth of the people have a second row."""
    frame = pd.concat([OLD[:250], OLD[:250:5].assign(a=0.5)], ignore_index=True)
    frame["w"] = np.where(frame.b > 0, 3.0, 1.0)
    return between_two(
        frame, frame.c > 0, known=slice(200), lead_also=["w"], weight="w", trees=SMALL
    )


def run(study, folder, **consent):
    federation = Federation(study, folder, record=True)
    partner = federation.parties["insurer"]
    partner.consent = replace(partner.consent, **consent)
    return federation, federation.run(strategy_for(study, "linked-trees"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study, folder = small(), tmp_path_factory.mktemp("trees")
    return study, folder, *run(study, folder)


def partners_view(outcome):
    return [e for e in outcome.transcript if "insurer" in (e.sender, e.receiver)]


def scoring(trained, rows):
    study, folder = trained[:2]
    table, delivered = load_party(study, "bank", data=rows, need_label=False), []
    federation = Federation(study, folder)
    federation.parties["bank"].scoring = ScoringContext(
        lambda _: folder, lambda _: table, delivered.append
    )
    return federation, delivered


def test_scores_are_the_opened_models_and_the_partner_cannot_count_the_links(trained, monkeypatch):
    opened, model, views = [], Model.load(trained[1]), []
    monkeypatch.setattr(
        "clients.protocols.scoring.opened_by",
        lambda *asked: opened.append(opened_by(*asked)) or opened[-1],
    )
    assert roc_auc_score(NEW.c > 0, model.decision_function(NEW)) > 0.8
    for rows, links in (OLD.iloc[[*range(190, 205), 195]], 11), (OLD[210:226], 0):
        federation, delivered = scoring(trained, rows[["code", "a", "b"]])
        views.append(partners_view(federation.run(ScoringStrategy(trained[0], "linked-trees"))))
        [scores] = delivered
        assert scores.linked.sum() == links
        expected = np.where(
            scores.linked, model.decision_function(rows), model.unlinked_scores(rows)
        )
        np.testing.assert_array_equal(scores.score, expected)
    assert np.count_nonzero(opened[0][STEPS]) == 11
    assert views[0] == views[1]


def test_no_column_is_named(trained):
    sent = [s for s in trained[2].sent if "insurer" in (s.sender, s.receiver)]
    assert not any(b"shade" in each.data for each in sent)


@pytest.mark.slow
def test_the_partners_messages_do_not_depend_on_whose_rows_are_linked(tmp_path):
    """Its 200 people have one row each at the lead, or all 50 who have two are among them."""
    study, doubled_first, views = small(), np.argsort(np.arange(250) % 5 > 0, kind="stable"), []
    for known in doubled_first[50:], doubled_first[:200]:
        insurer = {"data": OLD.iloc[known][["code"]].assign(c=np.arange(200.0))}
        bank = {"data": study.parties["bank"].data, "labels": True}
        outcome = run(study.replace(parties={"bank": bank, "insurer": insurer}), tmp_path)[1]
        views.append([e for e in partners_view(outcome) if e.kind != "proposed-keys"])
    assert views[0] == views[1]


def test_a_consent_to_paillier_alone_allows_no_trees(trained, tmp_path):
    path = tmp_path / "consent.toml"
    path.write_text(
        'methods = ["linked", "linked-trees"]\nengines = ["paillier"]\ntwo_party = true\n'
        f'[budget]\nscored_rows = 1000\n[peers]\nbank = "SHA256:{"0" * 64}"'
    )
    consent = load_consent(path, trained[0], "insurer")
    federation, _ = scoring(trained, OLD[:5][["code", "a", "b"]])
    federation.parties["insurer"].consent = consent
    for strategy in strategy_for, ScoringStrategy:
        with pytest.raises(Refusal, match=r'insurer declined: .*consented to the "shares"'):
            federation.run(strategy(trained[0], "linked-trees"))
    assert not consent.ledger.uses()


def test_a_node_that_may_change_its_process_declines_at_the_greeting(trained, tmp_path):
    federation = Federation(trained[0], tmp_path)
    federation.parties["insurer"].workspace = None
    strategy = strategy_for(trained[0], "linked-trees")
    with pytest.raises(InputError, match="must stay in one process"):
        federation.run(strategy)
    assert {entry.round for entry in strategy.transcript} == {1}


@pytest.mark.slow
def test_the_partner_holds_the_links_to_its_own_minimum(tmp_path):
    with pytest.raises(Refusal, match="insurer declined: 200 links are too few"):
        run(small(), tmp_path, min_links=201)


@pytest.mark.slow
def test_shares_from_two_trainings_open_nothing(trained, tmp_path):
    study, folder = trained[:2]
    for path in folder.glob("*.*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    stored = json.loads((path := tmp_path / "insurer.part.json").read_text())
    stored["joint"]["shares"]["leaves"] = stored["joint"]["shares"]["leaves"].swapcase()
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="damaged"):
        predict(study, tmp_path)


def labels(frame, kind):
    score = frame.a + 1.5 * np.sign(frame.b) * frame.c
    if kind == "amount":
        return np.exp(score / 2 + frame.noise / 4)
    if kind == "multiclass":
        return np.array(list("xyz"))[np.digitize(score + frame.noise / 2, [-1, 1])]
    return score + frame.noise / 2 if kind == "regression" else score + frame.noise > 0


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["binary", "regression", "amount", "multiclass"])
def test_each_task_is_as_good_as_with_a_third_organisation(kind, weighted, tmp_path):
    frame = OLD.assign(w=np.exp(OLD.d))
    settings = {"weight": "w", "lead_also": ["w"]} if weighted else {}
    settings |= {"task": "regression" if kind == "amount" else kind, "known": slice(2500)}
    study = between_two(frame, labels(frame, kind), trees={"count": 30}, **settings)
    ours = train(study, "linked-trees", out=tmp_path)
    theirs = train(study.replace(coordinator=None), "linked-trees", engine="clear")
    assert (ours.parts["bank"].joint.start.trees.link == "log") == (kind == "amount")

    def loss(scores):
        if study.task == "regression":
            return 1 - r2_score(labels(NEW, kind), scores)
        return log_loss(labels(NEW, kind), softmax(scores, 1) if scores.ndim > 1 else expit(scores))

    alone = loss(theirs.unlinked_scores(NEW))
    gains = [alone - loss(model.decision_function(NEW)) for model in (ours, theirs)]
    assert gains[1] > 0.05 and gains[0] > 0.9 * gains[1]
    scores = predict(study, tmp_path, {"bank": OLD[:40][["code", "a", "b"]]})
    expected = ours.decision_function(OLD[:40])
    if kind == "multiclass":
        assert scores.prediction.tolist() == ours.classes_[expected.argmax(axis=1)].tolist()
    else:
        np.testing.assert_array_equal(scores.score, expected)


@pytest.mark.slow
def test_sums_do_not_overflow_where_only_the_heavy_rows_are_linked():
    frame = tables.people(40_000, seed=2)
    frame["w"] = np.where(np.arange(len(frame)) < 10_000, 50.0, 1.0)
    frame.loc[:99, "w"] = 400.0
    label, settings = labels(frame, "regression"), {"task": "regression", "known": slice(10_000)}
    study = between_two(frame, label, weight="w", lead_also=["w"], trees={"count": 30}, **settings)
    scores = train(study, "linked-trees", engine="clear").decision_function(NEW)
    assert r2_score(labels(NEW, "regression"), scores) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_people_whom_the_partner_lacks_are_calibrated_as_a_group(task):
    known = np.arange(len(OLD)) < 2000
    label = OLD.noise + 0.5 * OLD.a + np.where(known, -2, 0)
    label = label > 0 if task == "binary" else label
    model = train(between_two(OLD, label, known=known, task=task, trees=SMALL), "linked-trees")
    strangers = (expit if task == "binary" else np.asarray)(model.unlinked_scores(OLD[~known]))
    assert abs(strangers.mean() - label[~known].mean()) < 0.1 * label.std()


@pytest.mark.slow
def test_a_default_comparison_has_trees_at_the_cost_that_check_gave():
    study = between_two(OLD, labels(OLD, "multiclass"), task="multiclass", holdout=0.25)
    results = compare(study)
    ran = results.methods["linked-trees"]
    assert "Use linked-trees" in results.skipped["linked"]
    assert ran.auc > results.methods["local-trees"].auc + 0.03
    [cost] = review(study).methods["linked-trees"].costs.values()
    assert 0.8 < cost.bytes / ran.bytes < 1.25
    assert {cautions.TREES, cautions.LATTICE} <= set(limits(results))
    assert not {cautions.OWN_COEFFICIENTS, cautions.TWO_HELPERS} & set(limits(results))
