"""People whom the partner does not know are calibrated as a group, and nobody is shown who."""

import numpy as np
import pytest

from fedvrl import predict
from fedvrl.errors import Refusal
from fedvrl.learning.scorer import Scorer
from fedvrl.linkage.loading import load_party
from fedvrl.messages.join import BeginJoin
from fedvrl.messages.models import DeliverModel, MaskedResiduals, ShiftUnlinked, SumMask
from strategies.rounds import ask_one
from tests.join.test_shares_messages import looks_uniform
from tests.learning.studies import fitted, people, study_of
from tests.scoring.trained import sent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "strangers", "risk"),
    [("linked", 0.25, 1.5), ("linked-logistic", 0.6, -2.0), ("linked", 0.1, 4.0)],
)
def test_the_unlinked_are_given_their_own_rate(tmp_path, method, strangers, risk):
    table = people(rows=4000, strangers=strangers, risk=risk)
    study, rate = study_of(table), table.y[~table.known].mean()
    fitted(study, tmp_path, method=method)
    scores = predict(study, tmp_path)
    assert abs(rate - table.y.mean()) > 0.05
    assert scores.probability[~scores.linked].mean() == pytest.approx(rate, abs=0.01)
    assert scores.probability[scores.linked].mean() == pytest.approx(
        table.y[table.known].mean(), abs=0.02
    )


@pytest.mark.slow
def test_so_are_their_number_and_their_classes(tmp_path):
    table = people("regression", 2000, risk=3, scale=1000)
    model, _ = fitted(study_of(table, "regression"), tmp_path / "number")
    strangers = table[~table.known]
    assert model.unlinked_scores(strangers).mean() == pytest.approx(strangers.y.mean(), abs=60)
    table = people("multiclass", 2000, risk=2)
    model, _ = fitted(study_of(table, "multiclass"), tmp_path / "classes")
    chances = model.task.expected(model.unlinked_scores(strangers)).mean(axis=0)
    shares = table.y[~table.known].value_counts(normalize=True)[model.classes_]
    np.testing.assert_allclose(chances, shares, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strangers", "risk", "asked"), [(0.25, 0, True), (0.005, 9, False), (0.02, 9, True)]
)
def test_a_group_like_the_rest_or_too_small_keeps_the_leads_model(tmp_path, strangers, risk, asked):
    table = people(strangers=strangers, risk=risk)
    study = study_of(table)
    model, federation = fitted(study, tmp_path)
    alone = Scorer.train(load_party(study, "bank"), study)
    np.testing.assert_allclose(model.unlinked_scores(table), alone.score(table), atol=1e-9)
    assert bool(sent(federation, MaskedResiduals)) == asked


def test_the_lead_gets_one_number_and_the_others_no_row(tmp_path):
    _, federation = fitted(study_of(people(risk=2)), tmp_path, "shares")
    [dealt], [summing], [shift] = (
        sent(federation, kind) for kind in (MaskedResiduals, SumMask, ShiftUnlinked)
    )
    assert looks_uniform(dealt.payload.words) and summing.receiver == "insurer"
    assert shift.payload.shifts.shape == (1,) and shift.payload.shifts > 0
    _, again = fitted(study_of(people(risk=2)), tmp_path, "shares")  # the same seed and shuffles
    assert set(sent(again, SumMask)[0].payload.positions) != set(summing.payload.positions)


@pytest.mark.parametrize("engine", ["shares", "clear"])
def test_every_loan_of_a_known_person_trains_and_is_scored_with_that_persons_data(tmp_path, engine):
    customers, rng = people(rows=200), np.random.default_rng(1)
    loans = customers.loc[rng.permutation(customers.index.repeat(rng.integers(1, 8, 200)))]
    loans = loans.assign(income=rng.normal(size=len(loans))).reset_index(drop=True)
    study = study_of(loans)
    model, federation = fitted(study, tmp_path, engine)
    [told] = {message.payload.links for message in sent(federation, BeginJoin)}
    assert loans.known.sum() < told <= len(loans)
    scores = predict(study, tmp_path)
    assert (scores.linked == loans.known).all()
    due = np.where(loans.known, model.decision_function(loans), model.unlinked_scores(loans))
    np.testing.assert_allclose(scores.score, due, atol=0.0051)


def test_linked_logistic_takes_no_model_from_the_coordinator(tmp_path, monkeypatch):
    def deliver(run, *_, **__):
        yield from ask_one("insurer", DeliverModel(weights=np.zeros(2)))

    monkeypatch.setattr("strategies.methods.linked_logistic.run_circuit", deliver)
    with pytest.raises(Refusal, match=r"deliver-weights. is no part"):
        fitted(study_of(people()), tmp_path, method="linked-logistic")
