from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clients.assessment import own_figures
from clients.party import ScoringContext
from fedvrl.errors import Refusal
from fedvrl.evaluation.assessor import Assessor, OwnModels
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.metrics import auc
from fedvrl.learning.tasks import BINARY
from fedvrl.linkage.loading import load_party
from fedvrl.messages.join import BeginJoin
from simulations.federation import Federation
from strategies.scoring import EvaluationStrategy
from tests.scoring.trained import KNOWN, PEOPLE, sent, trained


def seated(study, parties=2):
    federation = Federation(study, trained().folder, record=True)
    for party in federation.parties.values():
        party.scoring = ScoringContext(lambda method: trained(method, "exact", parties).folder)
    return federation


def evaluate(study, methods, parties=2):
    federation = seated(study, parties)
    return federation.run(EvaluationStrategy(study, methods)).value, federation


@pytest.mark.slow
def test_every_method_is_measured_on_the_linked_rows_of_three_parties():
    case = trained(parties=3)
    figures, federation = evaluate(case.study, "local,local-trees,linked,rados", 3)
    held = federation.parties["bank"].table.held_out
    linked, labels = np.arange(PEOPLE) < KNOWN, np.where(case.joined["default"] == "yes", 1, -1)
    both, scored = held & linked, figures.evaluation
    assert (scored.held_out, scored.joined_by) == (held.sum(), "linkage")
    counts = both.sum(), (labels[both] > 0).sum()
    assert (scored.rows, scored.positives) == pytest.approx(counts, abs=10)
    local = case.model.parts["bank"].local.score(case.joined)
    noise = 0.02  # with only 60 linked cases, each of whom moves an AUC by up to 0.01
    assert figures.qualities["local"].auc == pytest.approx(
        auc(labels[both], local[both]), abs=noise
    )
    assert figures.qualities["local-trees"].auc > 0.55
    for method in "linked", "rados":
        joint = trained(method, "exact", 3).model.decision_function(case.joined)
        deployed, quality = np.where(linked, joint, local), figures.qualities[method]
        assert quality.auc == pytest.approx(auc(labels[both], joint[both]), abs=noise)
        assert quality.auc_deployed == pytest.approx(auc(labels[held], deployed[held]), abs=noise)
        assert quality.gain.low > 0
        assert list(quality.contributions) == ["bank", "insurer + telco"]


def test_no_message_has_a_size_that_depends_on_who_is_linked():
    study, sizes = trained().study, []
    for strangers in 0, 300:
        federation = seated(study)
        table = federation.parties["insurer"].table
        table.identifiers.iloc[:strangers] = table.identifiers.iloc[:strangers].to_numpy()[
            ::-1, ::-1
        ]
        outcome = federation.run(EvaluationStrategy(study, "linked"))
        sizes.append([(e.kind, e.bytes) for e in outcome.transcript if e.receiver in study.names])
        [begun, _] = sent(federation, BeginJoin)
        assert (begun.payload.links, begun.payload.people) == (outcome.value.evaluation.held_out, 0)
        assert (outcome.value.evaluation.coverage < 0.6) == bool(strangers)
        assert (outcome.warnings, outcome.linkage) == ((), None)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("consent", "why"),
    [
        ({"evaluation": False}, "evaluation = true"),
        ({"evaluation": None, "methods": frozenset({"linked"})}, "evaluation = true"),
        ({"methods": frozenset({"dp-rados"})}, "only differentially private methods"),
        ({"engines": frozenset({"paillier"})}, 'adds "shares" to engines'),
    ],
)
def test_a_party_that_has_not_consented_refuses_at_the_greeting(consent, why):
    study = trained(parties=3).study
    federation, strategy = seated(study, 3), EvaluationStrategy(study, "linked")
    telco = federation.parties["telco"]
    telco.consent = replace(telco.consent, **consent)
    with pytest.raises(Refusal, match=why):
        federation.run(strategy)
    assert {entry.round for entry in strategy.transcript} == {1}


@given(
    st.integers(4, 400),
    st.integers(2, 30),
    st.integers(0, 3),
    st.integers(1, 5),
    st.integers(0, 99),
)
def test_no_two_points_of_the_curves_differ_by_a_small_group(count, least, digits, each, seed):
    rng = np.random.default_rng(seed)
    labels, people = rng.permutation(np.resize([1, -1], count)), np.arange(count) // each
    scores = (labels + rng.normal(size=count)[people]).round(digits)
    own = OwnModels({"local": scores})
    sample = LabelledRows(BINARY, labels, np.ones(count), people)
    coarse = Assessor(sample, own, np.ones(count, bool), None, least).alone("local")
    assert "lift_10" not in coarse.metrics_deployed
    if count < 2 * least:
        assert coarse.roc == coarse.calibration == coarse.deciles == ()
        assert "lift_10" not in coarse.metrics
    if coarse.roc:
        above = np.rint(np.array(coarse.roc) @ [(labels < 0).sum(), (labels > 0).sum()])
        bins = np.cumsum([decile.rows for decile in coarse.deciles])
        assert (above[0], above[-1], bins[-1]) == (0, count, count)
        cuts = np.unique([*above, *bins]).astype(int)[1:-1]
        between = np.split(people[np.argsort(-scores)], cuts)
        assert min(len(set(group)) for group in between) >= least
        for (false, true), rows in zip(coarse.roc[1:], above[1:], strict=True):
            flagged = scores >= np.sort(scores)[-int(rows)]
            rates = flagged[labels < 0].mean(), flagged[labels > 0].mean()
            assert (false, true) == pytest.approx(rates, abs=1e-4)


def test_people_who_have_a_training_row_move_no_figure():
    study = trained().study
    table = load_party(study, "bank")
    training, held = table.take(~table.held_out), table.take(table.held_out)
    held.people[:3] = training.people[0]
    before = own_figures(study, training, held, ["local"])
    held.labels[:3] *= -1
    assert own_figures(study, training, held, ["local"]) == before
    assert before.evaluation.rows == len(held) - 3


def test_the_leads_own_models_take_nothing_from_a_partner():
    figures, federation = evaluate(trained().study, "local")
    assert figures.evaluation.joined_by == "nothing"
    assert figures.evaluation.rows == figures.evaluation.held_out
    kinds = [m.payload.kind for m in federation.sent if m.sender == "insurer"]
    assert kinds == ["greeting"]


@pytest.mark.parametrize(
    ("changes", "measured", "why"),
    [
        ({"holdout": 0}, [], "No rows are held out"),
        ({"holdout": 0.004}, [], "Too few rows are held out"),
        ({"linkage": {"identifiers": []}}, ["local"], "no identifiers"),
    ],
)
def test_what_cannot_be_measured_is_skipped_with_the_reason(changes, measured, why):
    figures, _ = evaluate(trained().study.replace(**changes), "local,linked")
    assert list(figures.qualities) == measured
    assert why in figures.skipped["linked"]


def test_too_few_linked_rows_give_no_figures_for_the_joint_model():
    study = trained().study
    federation = seated(study)
    insurer = federation.parties["insurer"]
    insurer.table = insurer.table.take(np.arange(12))
    figures = federation.run(EvaluationStrategy(study, "local,linked")).value
    assert list(figures.qualities) == ["local"]
    assert "Too few of the held-out rows were linked" in figures.skipped["linked"]
