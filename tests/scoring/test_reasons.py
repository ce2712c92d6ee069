"""What raised each score most, and how little of a partner that shows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedvrl import predict
from fedvrl.errors import InputError, Refusal
from fedvrl.learning.joint import unmask_sums
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.messages.payload import encode
from fedvrl.privacy.ledger import Budget, Ledger
from simulations.prediction import scoring_federation
from strategies.scoring import ScoringStrategy
from tests.learning.studies import fitted, people, study_of

TWO = {"insurer": ["claims"], "telco": ["calls"]}
REASONS = ["reason_1", "reason_2"]


def raised_most(model, table, causes):
    """The plain reference: set each cause's columns to those of the average row, and see."""
    scores, drops = model.decision_function(table), {}
    for name, columns in causes.items():
        if columns == ["job"]:
            shares = table.job.value_counts(normalize=True)
            others = sum(
                model.decision_function(table.assign(job=j)) * s for j, s in shares.items()
            )
        else:
            others = model.decision_function(table.assign(**table[table.known][columns].mean()))
        drop = scores - others
        if drop.ndim == 2:
            drop = (drop - drop.mean(axis=1)[:, None])[np.arange(len(drop)), scores.argmax(axis=1)]
        drops[name] = drop
    least = 10 * model.parts["bank"].step
    drops = pd.DataFrame({"": least, "none": least} | drops)
    return drops.columns.str.replace("none", "").to_numpy()[np.argsort(-drops.to_numpy())[:, :2]]


@pytest.mark.parametrize(
    "task",
    [
        "binary",
        pytest.param("regression", marks=pytest.mark.slow),
        pytest.param("multiclass", marks=pytest.mark.slow),
    ],
)
def test_a_reason_is_a_column_of_the_lead_or_a_partner_as_a_whole(tmp_path, task):
    table = people(task)
    study = study_of(table, task, TWO)
    model, _ = fitted(study, tmp_path)
    scores = predict(study, tmp_path, reasons=2)
    due = raised_most(model, table, {"income": ["income"], "job": ["job"]} | TWO)
    assert (scores[REASONS].to_numpy() == due)[table.known].mean() > 0.95
    assert set(scores[REASONS][~table.known].to_numpy().ravel()) == {"income", "job", ""}
    assert scores.drop(columns=REASONS).equals(predict(study, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(("task", "scale"), [("binary", 1), ("regression", 1e-4)])
def test_a_column_or_a_partner_that_hardly_moves_the_score_is_no_reason(tmp_path, task, scale):
    table, rng = people(task, 6000, scale=scale), np.random.default_rng(1)
    table = table.assign(job=rng.normal(size=6000), calls=rng.normal(size=6000))
    study = study_of(table, task, TWO)
    fitted(study, tmp_path)
    given = predict(study, tmp_path, reasons=2)[REASONS].to_numpy()
    assert np.isin(given, ["job", "telco"]).any(axis=1).mean() < 0.03
    assert (given == "income").any(axis=1)[table.income > 0.5].all()


@pytest.mark.parametrize("consents", [False, True])
def test_only_a_partner_that_consents_tells_of_its_columns(tmp_path, monkeypatch, consents):
    table = people()
    study, delivered, opened = study_of(table), [], []
    model, _ = fitted(study, tmp_path)
    tables = {
        name: open_for_scoring(study, name)(part.profile) for name, part in model.parts.items()
    }
    federation = scoring_federation(
        study, tmp_path, tables, delivered.append, record=True, reasons=2
    )
    insurer = federation.parties["insurer"]
    insurer.consent = replace(insurer.consent, reveal_reasons=consents)
    monkeypatch.setattr(
        "clients.protocols.scoring.unmask_sums",
        lambda *given: opened.append(unmask_sums(*given)) or opened[0],
    )
    federation.run(ScoringStrategy(study))
    named = {f"insurer.{column}": [column] for column in ("claims", "calls")}
    theirs = named if consents else {"insurer": ["claims", "calls"]}
    due = raised_most(model, table, {"income": ["income"], "job": ["job"]} | theirs)
    assert (delivered[0][REASONS].to_numpy() == due)[table.known].mean() > 0.95
    share, first, *more = opened[0].T
    nothing_new = np.ptp(share - first) <= 1 and not np.any(more)
    assert nothing_new != consents
    assert any(b"claims" in encode(message.payload) for message in federation.sent) == consents


@pytest.mark.slow
def test_one_row_has_the_reasons_that_it_has_among_many_and_trees_have_reasons_too(tmp_path):
    table = people()
    study = study_of(table, trees={"count": 6, "depth": 2})
    for method in "linked", "linked-trees":
        fitted(study, tmp_path / method, method=method)
        many = predict(study, tmp_path / method, reasons=2)
        row = table.income.idxmax()
        one = predict(study, tmp_path / method, {"bank": table.loc[[row]]}, reasons=2)
        assert one[REASONS].to_numpy().tolist() == many.loc[[row], REASONS].to_numpy().tolist()
        assert "income" in one[REASONS].to_numpy()
        assert "insurer" in set(many.reason_1[table.known]) - set(many.reason_1[~table.known])
    with pytest.raises(InputError, match="up to 10"):
        predict(study, tmp_path / "linked", reasons=11)


def scoring_with(study, folder, reasons=0, method="linked", **consents):
    """The scores, under each partner's changes to its consent; and what each was charged."""
    tables, delivered = {name: open_for_scoring(study, name)(None) for name in study.names}, []
    federation = scoring_federation(study, folder, tables, delivered.append, reasons=reasons)
    for name in study.names[1:]:
        ledger = Ledger(folder / f"{name}.ledger", Budget(scored_rows=10**6))
        ledger.path.unlink(missing_ok=True)
        party = federation.parties[name]
        party.consent = replace(party.consent, ledger=ledger, **consents.get(name, {}))
    federation.run(ScoringStrategy(study, method))
    ledgers = (federation.parties[name].consent.ledger for name in study.names[1:])
    return delivered[0], [ledger.uses()[-1].scored_rows for ledger in ledgers]


def test_one_partner_that_keeps_its_share_back_hides_every_partners(tmp_path, monkeypatch):
    """With another's share and the sum, the lead would have its share too."""
    table, opened = people(), []
    study = study_of(table, "binary", TWO)
    model, _ = fitted(study, tmp_path)
    monkeypatch.setattr(
        "clients.protocols.scoring.unmask_sums",
        lambda *given: opened.append(unmask_sums(*given)) or opened[0],
    )
    consents = {"insurer": {"reveal_reasons": True}, "telco": {"reveal_share": False}}
    scores, charged = scoring_with(study, tmp_path, 2, **consents)
    causes = {"income": ["income"], "job": ["job"], "insurer + telco": ["claims", "calls"]}
    due = raised_most(model, table, causes)
    assert (scores[REASONS].to_numpy() == due)[table.known].mean() > 0.95
    assert opened[0].shape[1] == 1  # a second sum would show which partners are present
    assert charged == [len(table)] * 2


def test_a_partner_refuses_a_place_of_its_own_that_it_did_not_allow(tmp_path, monkeypatch):
    study = study_of(people(), "binary", TWO)
    fitted(study, tmp_path)
    monkeypatch.setattr("strategies.scoring.all", lambda _: True, raising=False)
    with pytest.raises(Refusal, match=r"telco declined.*reveal_share = true"):
        scoring_with(study, tmp_path, 2, telco={"reveal_share": False})


@pytest.mark.parametrize("method", ["linked", "linked-trees"])
def test_classes_need_their_own_consent_and_each_is_charged(tmp_path, method):
    table = people("multiclass")
    study = study_of(table, "multiclass", trees={"count": 3, "depth": 2})
    model, _ = fitted(study, tmp_path, method=method)
    with pytest.raises(Refusal, match=r"insurer declined.*score_classes = true"):
        scoring_with(study, tmp_path, method=method, insurer={"score_classes": False})
    assert scoring_with(study, tmp_path, method=method)[1] == [len(table) * len(model.classes_)]


def test_each_column_that_a_reason_may_name_is_charged(tmp_path):
    table = people()
    study = study_of(table)
    fitted(study, tmp_path)
    assert scoring_with(study, tmp_path, 5)[1] == [len(table)]
    assert scoring_with(study, tmp_path, 5, insurer={"reveal_reasons": True})[1] == [3 * len(table)]
