"""The value of partners and columns, and the verdict's advice."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from benchmarks.evaluation import Trained, made_up, made_up_scores, opened_by_the_twin
from benchmarks.value import (
    PARTNERS,
    beside_scikit_learn,
    in_the_clear,
    largest_gap,
    noise_partner,
    on_nodes,
    partnership,
)
from fedvrl import InputError, compare
from fedvrl.evaluation.columns import column_sets, redrawn
from fedvrl.evaluation.quality import PartnerValue, Value, Values
from fedvrl.evaluation.results import Evaluation, Verdict
from fedvrl.evaluation.value import advice, to_drop
from fedvrl.learning.tasks import BINARY, REGRESSION
from fedvrl.linkage.loading import load_party
from fedvrl.report.page import report_page
from simulations import split
from strategies import EvaluationStrategy


def advised(answer="worth it", cases=500, gain=None, task=BINARY, **partners):
    parties = {
        name: PartnerValue(value=value, low=value - reach, high=value + reach, coverage=0.5)
        for name, (value, reach) in partners.items()
    }
    verdict, values = (
        Verdict(answer=answer, method="linked", reason="", min_gain=0.01, gain=gain),
        Values(parties=parties),
    )
    rows = Evaluation(rows=1000, positives=cases, held_out=2000, joined_by="truth", cases=cases)
    verdict = verdict.model_copy(update={"drop": to_drop(verdict, values, rows)})
    return advice(verdict, values, task)


def test_cheap_partners_are_dropped_unless_they_may_be_dear_together():
    found = advised(a=(0.05, 0.01), b=(0.008, 0.005), c=(0.002, 0.001), d=(0, 0.002))
    assert found == {"a": "sign", "b": "undecided", "c": "drop", "d": "drop"}
    twins = advised(a=(0.05, 0.01), b=(0.006, 0.002), c=(0.005, 0.002))
    assert twins == {"a": "sign", "b": "undecided", "c": "drop"}
    assert advised(a=(0.002, 0.001), b=(0.001, 0.001)) == {"a": "sign", "b": "drop"}


@pytest.mark.parametrize(
    ("task", "copy", "own"), [(BINARY, 0.016, 0.035), (REGRESSION, 0.025, 0.05)]
)
def test_of_two_copies_only_one_is_signed(task, copy, own):
    gain = Value(value=0.1, low=0.08, high=0.12)
    for value, second in (copy, "undecided"), (own, "sign"):
        found = advised(gain=gain, task=task, a=(value, 0.005), b=(value, 0.005))
        assert found == {"a": "sign", "b": second}


def test_the_advice_follows_the_answer_and_needs_enough_cases():
    partners = {"a": (0.004, 0.003), "b": (0, 0.002)}
    assert set(advised("not worth it", **partners).values()) == {"drop"}
    assert advised("cannot tell", **partners) == {"a": "undecided", "b": "drop"}
    assert set(advised("cannot tell", cases=10, **partners).values()) == {"undecided"}


def test_columns_that_repeat_each_other_form_a_set_whatever_their_types():
    x, y, z, w = np.random.default_rng(0).normal(size=(4, 2000))
    blank = np.where(w > 0, np.nan, 1)
    frame = pd.DataFrame(
        {"x": x, "band": pd.cut(x, 6).astype(str), "y": y * blank, "z": z * blank, "size": x * x}
    )
    assert column_sets(frame)[5:] == (("x", "band", "size"),)


def test_a_persons_redrawn_cell_is_anothers_whatever_the_order_of_the_rows():
    table = load_party(partnership(2000), "telco")
    order, columns = np.random.default_rng(0).permutation(len(table)), ["arrears", "reminders"]
    drawn = redrawn(table, columns, 0)
    assert redrawn(table.take(order), columns, 0).equals(drawn.take(order).reset_index(drop=True))
    assert abs(drawn["arrears"].corr(table.features["arrears"])) < 0.1
    assert drawn["arrears"].corr(drawn["reminders"]) > 0.95
    assert drawn["arrears"].isin(table.features["arrears"]).all()


def test_a_columns_value_is_opened_with_noise_that_its_interval_allows_for():
    rows, own, joint = made_up_scores(BINARY, 1000)
    half, study = joint.partners["linked"] / 2, made_up("binary", 10)
    exact = rows.gain(joint.deployed["linked"], own.scores["local"] + half)
    found = [
        opened_by_the_twin(study, rows, own, joint, seed, removed=[half])
        .joint(0, study.names, {"partner": [("c",)]})
        .value.columns["partner.c"]
        for seed in range(2)
    ]
    assert found[0].value != found[1].value
    for each in found:
        assert each.value == pytest.approx(exact.value, abs=0.003)
        assert each.high - each.value == pytest.approx(2 * exact.standard_error, rel=0.2)


def test_columns_are_valued_only_on_request_and_with_consent(tmp_path):
    trained = Trained.of(made_up("binary", 400), ("linked",), tmp_path)
    for value, consents in ("columns", True), ("columns", False), ("parties", True):
        federation = trained.federation(record=True)
        partner = federation.parties["partner"]
        partner.consent = replace(partner.consent, reveal_value=consents)
        outcome = federation.run(EvaluationStrategy(trained.study, "linked", value))
        found, told = outcome.value.qualities["linked"].value, consents and value == "columns"
        assert set(found.columns) == ({"partner.c", "partner.d"} if told else set())
        assert list(found.parties) == ["partner"]
        assert any("reveal_value = true" in said for said in outcome.warnings) == (not consents)
        assert any(getattr(sent.payload, "sets", ()) for sent in federation.sent) == told
    with pytest.raises(InputError, match='Did you mean "columns"'):
        compare(trained.study, value="column")


@pytest.mark.slow
def test_the_report_says_whom_to_sign_with_and_values_a_set_together():
    study = partnership(8000)
    results = compare(study, "linked", engine="clear", value="columns")
    assert results.verdict.drop == ("shop", "gym")
    assert "Sign with telco. Drop " in report_page(results).partition("<nav")[0]
    assert results.value.parties["gym"].coverage == pytest.approx(0.35, abs=0.03)
    together = results.value.sets["telco.arrears + telco.reminders"].value
    telco = study.parties["telco"].model_copy(update={"ignore": ("reminders",)})
    once = compare(
        study.replace(parties=study.parties | {"telco": telco}),
        "linked",
        engine="clear",
        value="columns",
    )
    alone = once.value.columns["telco.arrears"]
    assert alone.low < together < alone.high
    assert (
        min(results.value.columns[f"telco.{c}"].high for c in ("arrears", "reminders")) < alone.low
    )
    assert "Columns that repeat each other each look cheap" in str(results)


@pytest.mark.slow
def test_two_partners_with_the_same_columns_are_not_both_dropped():
    study = partnership(8000, partners=("telco", "twin", "gym")).replace(min_gain=0.05)
    verdict = compare(study, "linked", engine="clear").verdict
    assert verdict.answer == "worth it"
    assert "gym" in verdict.drop
    assert not {"telco", "twin"} <= set(verdict.drop)


@pytest.mark.slow
def test_a_partner_of_noise_is_worth_nothing_and_is_dropped():
    assert min(noise_partner(6000, "linked", 20).values()) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linked", "linked-trees"])
@pytest.mark.parametrize(
    ("partners", "coordinator"), [(PARTNERS, None), (("telco",), None), (("telco",), "bank")]
)
def test_real_parties_get_the_simulations_values(tmp_path, method, partners, coordinator):
    study = partnership(10_000, 0, partners)
    plain = compare(study, method, engine="clear", value="columns").value
    found = on_nodes(study.replace(coordinator=coordinator), method, tmp_path)
    assert largest_gap(found, in_the_clear(study, tmp_path / method)) < 0.003
    if method == "linked":
        assert largest_gap(found, plain) < 0.003
    for kind in "parties", "columns", "sets":  # no two trainings grow the same trees
        for name, simulated in getattr(plain, kind).items():
            reach = max(0.003, simulated.high - simulated.value)
            assert getattr(found, kind)[name].value == pytest.approx(simulated.value, abs=reach)
    for name, partner in plain.parties.items():
        assert found.parties[name].coverage == pytest.approx(partner.coverage, abs=0.01)


@pytest.mark.slow
def test_a_partners_own_trees_are_valued_by_folds_that_saw_none_of_the_held_out(tmp_path):
    study = partnership(8000, partners=("telco", "gym"))
    labels = study.parties["bank"].data[["code", "default"]]
    parties = {
        name: {"data": spec.data if spec.labels else spec.data.merge(labels), "labels": True}
        for name, spec in study.parties.items()
    }
    study = study.replace(parties=parties)
    plain = compare(study, "rados-trees", engine="clear", value="columns").value
    for found in plain, on_nodes(study, "rados-trees", tmp_path):
        assert abs(found.parties["gym"].value) < 0.004 < 0.02 < found.parties["telco"].value
        assert (
            abs(found.columns["telco.handset"].value) < 0.004 < found.columns["telco.tenure"].value
        )


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_so_they_do_for_numbers_and_classes(tmp_path, task):
    study = partnership(8000, task=task)
    plain = compare(study, "linked", engine="clear", value="columns").value
    assert largest_gap(on_nodes(study, "linked", tmp_path), plain) < 0.003


@pytest.mark.slow
def test_columns_rank_as_by_scikit_learns_permutation_importance(public_data):
    studies = (split(name, data=public_data, typos=0) for name in ("magic_gamma", "phishing"))
    both = pd.concat(beside_scikit_learn(study, "linked") for study in studies)
    both = both[both["theirs"] > 0.002]
    assert len(both) >= 6
    assert spearmanr(both["ours"], both["theirs"]).statistic >= 0.9
