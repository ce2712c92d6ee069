"""The evaluation's circuit, against the plain figures and against its plain twin."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.evaluation import (
    Joint,
    Trained,
    by_the_twin,
    gaps,
    made_up,
    made_up_scores,
    opened_by_the_twin,
    plain_figures,
)
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.evaluation.assessor import OwnModels
from fedvrl.evaluation.on_shares.circuit import draw_noise, evaluation_program, stored_shapes
from fedvrl.evaluation.on_shares.design import STEPS_A_DEVIATION
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION
from tests.learning import troubles
from tests.sharing.three_roles import run_on_shares


def both(rows, own, joint, seed=0):
    return by_the_twin(made_up(rows.task.name, 10), rows, own, joint, seed), plain_figures(
        rows, own, joint
    )


@pytest.mark.parametrize("task", [BINARY, REGRESSION, MULTICLASS], ids=lambda task: task.name)
@pytest.mark.parametrize("hard", [False, True], ids=["", "weights and repeats"])
def test_its_figures_are_the_plain_ones_within_the_noise(task, hard):
    found, exact = both(*made_up_scores(task, 3000, hard=hard))
    gap = gaps(found, exact)
    assert max(gap["headline"], gap["gain"]) < 0.003
    assert gap["error"] < 0.15
    assert found.evaluation.coverage == pytest.approx(exact.evaluation.coverage, abs=0.02)
    assert found.evaluation.people == pytest.approx(exact.evaluation.people, abs=20)
    ours, theirs = found.qualities["linked"], exact.qualities["linked"]
    assert ours.added.value == pytest.approx(theirs.added.value, abs=0.005)
    assert ours.contributions == pytest.approx(theirs.contributions, abs=0.006)
    assert ours.metrics == pytest.approx(theirs.metrics, rel=0.1)
    for at in 0, -1:
        assert ours.deciles[at].predicted == pytest.approx(theirs.deciles[at].predicted, rel=0.2)


def test_scores_that_crowd_into_one_bin_keep_their_order():
    rows, own, joint = made_up_scores(BINARY, 2000)
    crowded = own.scores["local"] / 1e4
    joint = Joint(joint.linked, {"linked": crowded}, {"linked": crowded * 0})
    found, exact = both(rows, own, joint)
    assert gaps(found, exact)["headline"] < 0.004
    assert found.qualities["linked"].contributions["partner"] == 0


def test_a_class_that_no_linked_row_has_is_left_out_of_the_linked_auc():
    rows, own, joint = made_up_scores(MULTICLASS, 2000)
    linked = joint.linked & (rows.labels != 2)
    added = joint.partners["linked"] * linked[:, None]
    joint = Joint(linked, {"linked": own.scores["local"] + added}, {"linked": added})
    assert gaps(*both(rows, own, joint))["headline"] < 0.003


def test_one_very_heavy_person_does_not_show_in_the_coverage():
    rows, own, joint = made_up_scores(BINARY, 1000)
    heavy = replace(rows, weights=np.where(np.arange(1000) == joint.linked.argmin(), 1e6, 1))
    found = by_the_twin(made_up("binary", 10), heavy, own, joint, 0)
    assert found.evaluation.coverage == pytest.approx(joint.linked.mean(), abs=0.05)


def test_with_few_linked_people_only_the_noisy_tallies_are_opened():
    rows, own, joint = made_up_scores(BINARY, 300)
    few = replace(joint, linked=np.arange(300) < 5)
    opened = opened_by_the_twin(made_up("binary", 10), rows, own, few, 0).opened
    assert [name for name, values in opened.items() if values.any()] == ["tallies"]


@pytest.mark.parametrize("task", [BINARY, REGRESSION, MULTICLASS], ids=lambda task: task.name)
def test_every_number_that_is_opened_has_noise(task):
    given = made_up(task.name, 10), *made_up_scores(task, 300), 0
    noisy, exact = (opened_by_the_twin(*given, noise).opened for noise in (True, False))
    assert all((noisy[name] != exact[name]).all() for name in exact)


def test_the_three_roles_open_what_the_twin_does():
    rows, own, joint = made_up_scores(BINARY, 100, hard=True)
    twin = opened_by_the_twin(
        made_up("binary", 10), rows, OwnModels({"local": own.scores["local"]}), joint, 0
    )
    program = evaluation_program(twin.design, "lead")
    table = [joint.linked, joint.linked, np.rint(100 * joint.partners["linked"])]
    known = twin.view.inputs() | draw_noise(program, bytes(32))
    stored = {name: known[name] for name in stored_shapes(program)}
    inputs = {TABLE: np.array(table, np.int64)} | stored
    (found, _), clear = run_on_shares(program, inputs, bytes(32)), run_in_clear(program, inputs)
    assert clear["values"].any()
    for name, values in clear.items():
        np.testing.assert_array_equal(found[name], values)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
@pytest.mark.parametrize("hard", [False, True], ids=["", "weights and repeats"])
def test_lines_and_trees_are_measured_by_the_real_protocol(tmp_path, task, hard):
    study = made_up(task, 6000, weights=hard, repeats=hard, seed=1)
    trained, own = Trained.of(study, ("linked", "linked-trees"), tmp_path), "local,local-trees"
    gap = gaps(trained.on_shares(own).value, trained.plain())
    assert gap["headline"] < 0.003
    assert gap["error"] < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["counts", "costs"])
def test_amounts_pass_through_the_leads_softplus_on_shares_too(tmp_path, kind, monkeypatch):
    """Without the noise, which is large for a long tail."""
    monkeypatch.setattr(
        "clients.protocols.evaluation.draw_noise",
        lambda *given: {name: 0 * drawn for name, drawn in draw_noise(*given).items()},
    )
    table = troubles.amounts(kind, 1.0)
    table["y"] = table.y.clip(upper=15)  # or the circuit would cap labels that the plain one keeps
    study = troubles.study_of(table, 0.8, task="regression")
    trained = Trained.of(study.replace(holdout=0.5), ("linked", "linked-trees"), tmp_path)
    found, exact = trained.on_shares().value, trained.plain()
    for method in trained.methods:
        ours, theirs = found.qualities[method], exact.qualities[method]
        assert ours.metrics["r2"] == pytest.approx(theirs.metrics["r2"], abs=0.003)
        for at in 0, -1:
            expected, step = theirs.deciles[at].predicted, table.y.std() / STEPS_A_DEVIATION
            assert ours.deciles[at].predicted == pytest.approx(expected, rel=0.2, abs=step)


def test_a_shrunken_model_far_from_the_leads_own_keeps_its_partners_share():
    rows, own, joint = made_up_scores(BINARY, 2000)
    added = np.round(joint.partners["linked"] * 0.05, 2)
    shrunken = own.scores["local"] * 0.05 + 2 + added
    joint = Joint(joint.linked, {"linked": shrunken}, {"linked": added})
    assert gaps(*both(rows, own, joint))["gain"] < 0.004


def test_the_interval_of_a_gain_over_a_lesser_rival_allows_for_the_noise():
    """The joint model is that rival, so all of its gain is noise."""
    rows, own, joint = made_up_scores(BINARY, 600)
    lesser = own.scores["local"]
    scores = {"local": lesser, "local-trees": lesser + joint.partners["linked"]}
    joint = Joint(joint.linked, {"linked": lesser}, {"linked": lesser * 0})
    for seed in range(3):
        rivals = OwnModels(scores)
        found = by_the_twin(made_up("binary", 10), rows, rivals, joint, seed).qualities["linked"]
        for gain in found.gains["local"], found.gains_deployed["local"]:
            assert gain.low < 0 < gain.high


@pytest.mark.parametrize("scale", [1, 0.05])
def test_it_does_not_matter_which_party_has_the_intercept(scale):
    rows, own, joint = made_up_scores(BINARY, 2000)
    added = np.round(joint.partners["linked"] * scale, 2)
    scores = own.scores["local"] * scale + added
    joint = Joint(joint.linked, {"linked": scores}, {"linked": added - 20 * joint.linked})
    assert gaps(*both(rows, own, joint))["gain"] < 0.004
