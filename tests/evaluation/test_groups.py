"""Results by group: against scikit-learn, on shares, and what they must not show."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from benchmarks.evaluation import Joint, Trained, made_up, made_up_scores, opened_by_the_twin
from benchmarks.groups import adult, alarms, by_group
from fedvrl import InputError, compare
from fedvrl.evaluation.grouping import OTHER, cut_into_groups
from fedvrl.evaluation.on_shares.design import noise_people
from fedvrl.evaluation.on_shares.inputs import LeadView, tamed
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION
from fedvrl.linkage.loading import load_party
from strategies import EvaluationStrategy

STUDY = made_up("binary", 10)


def with_sex(study, **more):
    """It goes with the partner's column c, and the partner has it too."""
    lead, partner = (spec.data for spec in study.parties.values())
    low = lead["code"].map(partner.set_index("code")["c"]) < 0
    sex = np.where(low ^ (np.arange(len(lead)) % 5 == 0), "f", "m")
    parties = {
        "lead": {"data": lead.assign(sex=sex), "labels": True, **more},
        "partner": {"data": partner.assign(Sex=np.where(partner["c"] < 0, "f", "m"))},
    }
    return study.replace(parties=parties, groups="sex")


def groups_of(least=10, linked=None, **columns):
    frame = pd.DataFrame(columns)
    rows = LabelledRows(BINARY, np.ones(len(frame)), np.ones(len(frame)), np.arange(len(frame)))
    return cut_into_groups(STUDY, frame, rows, least, linked)


def sizes(groups):
    return {name: rows.sum() for name, rows in groups.items()}


def test_a_group_column_is_a_feature_only_where_it_is_listed():
    study = with_sex(made_up("binary", 100))
    assert [list(load_party(study, name).features) for name in study.names] == [
        ["a", "b"],
        ["c", "d"],
    ]
    listed = with_sex(made_up("binary", 100), features=["a", "sex"])
    assert list(load_party(listed, "lead").features) == ["a", "sex"]
    with pytest.raises(InputError, match=r'no column "age", which groups under \[study\] names'):
        load_party(study.replace(groups=["age"]), "lead")


@pytest.mark.parametrize("hard", [False, True], ids=["", "weights and repeats"])
def test_the_figures_are_scikit_learns(hard):
    rows, own, joint = made_up_scores(BINARY, 600, hard=hard)
    sex = np.where(rows.people % 3, "m", "f")
    found = by_group(rows, own, joint, pd.DataFrame({"sex": sex})).groups["sex"]
    for name, group in found.items():
        mine = sex == name
        labels, weights = rows.labels[mine] > 0, rows.weights[mine]
        assert group.rows == mine.sum()
        assert group.observed == pytest.approx(np.average(labels, weights=weights))
        assert group.coverage == pytest.approx(np.average(joint.linked[mine], weights=weights))
        for prefix, scores in ("", joint.deployed["linked"]), ("baseline_", own.scores["local"]):
            chances = 1 / (1 + np.exp(-scores[mine]))
            figures = {k.removeprefix(prefix): v for k, v in group if k.startswith(prefix)}
            for key, reference in (
                ("auc", metrics.roc_auc_score),
                ("brier", metrics.brier_score_loss),
                ("log_loss", metrics.log_loss),
                ("pr_auc", metrics.average_precision_score),
            ):
                expected = reference(labels, chances, sample_weight=weights)
                assert figures["metrics"][key] == pytest.approx(expected)
            means = np.average([chances, chances > 0.5], axis=1, weights=weights)
            assert [figures["predicted"], figures["selection_rate"]] == pytest.approx(means)


def test_a_small_group_cannot_be_had_by_subtraction_from_everybody():
    found = groups_of(kind=["a"] * 100 + ["b"] * 40 + ["c"] * 30 + ["rare"] * 3)
    assert sizes(found["kind"]) == {"a": 100, "b": 40, f"c + {OTHER}": 33}
    assert groups_of(kind=["a"] * 100 + ["rare"] * 3) == {}


@pytest.mark.parametrize("seed", range(8))
def test_no_small_set_is_the_difference_of_two_columns_groups(seed):
    rng = np.random.default_rng(seed)
    first = rng.integers(4, size=200)
    second = np.where(rng.random(200) < 0.01 * seed, rng.integers(4, size=200), first)
    found = groups_of(first=first * 1.0, second=second * 1.0)
    assert len(found["first"]) == 4
    unions = [
        [np.dot(chosen, list(groups.values())) for chosen in product([0, 1], repeat=len(groups))]
        for groups in found.values()
    ]
    apart = {int((a != b).sum()) for a, b in product(unions[0], unions[-1])}
    assert min(apart - {0}) >= 10


def test_a_level_with_the_name_of_the_pool_or_of_the_blanks_loses_no_group():
    found = groups_of(kind=[OTHER] * 50 + ["(blank)"] * 40 + [None] * 30 + list("abcdefghijkl"))
    assert sizes(found["kind"]) == {OTHER: 50, "(blank)": 40, "(blank)*": 30, f"{OTHER}*": 12}


def test_people_are_counted_and_not_rows():
    rows = LabelledRows(BINARY, np.ones(90), np.ones(90), np.r_[np.arange(60), [60] * 30])
    frame = pd.DataFrame({"kind": ["a"] * 35 + ["b"] * 25 + ["one person"] * 30})
    assert sizes(cut_into_groups(STUDY, frame, rows, 10)["kind"]) == {"a": 35, f"b + {OTHER}": 55}


def test_many_numbers_are_cut_into_bands_and_blanks_are_a_group():
    found = groups_of(age=np.r_[np.arange(20, 80.0).repeat(2) + 0.5, [np.nan] * 12])
    assert list(found["age"]) == [
        *("under 35", "35 to under 50", "50 to under 65", "65 and over", "(blank)")
    ]


@pytest.mark.parametrize("seed", [None, 0], ids=["clear", "shares"])
@pytest.mark.parametrize("share", [0, 1])
def test_nothing_shows_that_nearly_all_or_none_of_a_group_is_linked(seed, share):
    rows, own, joint = made_up_scores(BINARY, 900)
    kind = np.take(["a", "b", "c"], np.arange(900) % 3)
    linked = np.where(
        kind == "c", np.arange(900) < 3 if share == 0 else np.arange(900) > 3, joint.linked
    )
    added = joint.partners["linked"] * linked
    joint = Joint(linked, {"linked": own.scores["local"] + added}, {"linked": added})
    found = by_group(rows, own, joint, pd.DataFrame({"kind": kind}), seed).groups["kind"]
    if share:
        assert all(group.coverage is None and group.metrics for group in found.values())
    elif seed is None:
        assert list(found) == ["b", OTHER]
    else:
        assert all(
            group.coverage is group.predicted is group.gain is None for group in found.values()
        )
        groups = pd.DataFrame({"kind": kind})
        opened = opened_by_the_twin(STUDY, rows, own, joint, 0, groups=groups).opened
        assert not any(values.any() for name, values in opened.items() if "groups" in name)
        assert not any(opened[name][-3:].any() for name in ("values", "errors", "people"))


@pytest.mark.parametrize("task", [BINARY, REGRESSION, MULTICLASS], ids=lambda task: task.name)
def test_on_shares_they_are_the_plain_ones_within_the_noise(task):
    rows, own, joint = made_up_scores(task, 2000, hard=task is BINARY)
    columns = pd.DataFrame({"sex": np.where(rows.people % 2, "m", "f")})
    exact, noisy = (by_group(rows, own, joint, columns, seed).groups["sex"] for seed in (None, 0))
    for name, ours in noisy.items():
        theirs = exact[name]
        assert abs(ours.gain.value - theirs.gain.value) < theirs.gain.standard_error / 2
        assert ours.gain.standard_error == pytest.approx(theirs.gain.standard_error, rel=0.2)
        for field in "coverage", "predicted", "selection_rate":
            assert getattr(ours, field) == pytest.approx(getattr(theirs, field), abs=0.04)
        assert ours.metrics == pytest.approx({k: theirs.metrics[k] for k in ours.metrics}, abs=0.08)


def test_uneven_weights_cost_the_last_columns_and_not_all_of_them():
    rows, own, _ = made_up_scores(BINARY, 1000)
    rng = np.random.default_rng(0)
    rows = tamed(replace(rows, weights=rng.lognormal(size=1000)), 10)
    columns = pd.DataFrame({name: rng.choice(["f", "m"], 1000) for name in "abcdefgh"})
    view = LeadView(rows, own, ()).by(STUDY, columns)
    assert 0 < len(view.groups) < 8 and list(view.groups) == list(columns)[: len(view.groups)]
    noise = noise_people(1000, len(view.groups)) * view.weight_unit
    assert all(rows.weights @ members > 8 * noise for members in view.groups["a"].values())


def test_a_gap_is_reported_where_it_widens_and_seldom_elsewhere():
    assert alarms(BINARY, 2500, "widened", 2) == 1
    assert alarms(BINARY, 500, "unrelated", 10) == 0


@pytest.mark.slow
@pytest.mark.parametrize("task", [BINARY, REGRESSION, MULTICLASS], ids=lambda task: task.name)
def test_false_alarms_are_under_one_in_twenty(task):
    assert alarms(task, 800, "unrelated", 200) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("two", [False, True], ids=["coordinator", "between two"])
def test_real_parties_get_the_simulations_figures(tmp_path, two):
    study = with_sex(made_up("binary", 6000, two=two))
    trained = Trained.of(study, ("linked",), tmp_path)
    found = trained.federation().run(EvaluationStrategy(study, "linked")).value.qualities["linked"]
    plain = compare(study, "linked", engine="clear")
    assert found.gaps[0].groups == plain.gaps[0].groups == ("f", "m")
    for name, theirs in plain.groups["sex"].items():
        ours = found.groups["sex"][name]
        assert ours.rows == theirs.rows
        assert ours.metrics["auc"] == pytest.approx(theirs.metrics["auc"], abs=0.01)
        assert ours.selection_rate == pytest.approx(theirs.selection_rate, abs=0.02)
        assert ours.coverage == pytest.approx(theirs.coverage, abs=0.02)


@pytest.mark.slow
def test_on_adult_the_report_and_the_terminal_say_that_women_are_selected_less(
    public_data, tmp_path
):
    results = adult(public_data, "linked", tmp_path)
    said = "Joining widens a gap by sex, beyond chance: the selection rate of"
    assert said in " ".join(str(results).split())
    assert said in (tmp_path / "report.html").read_text()
    assert results.gaps[0].groups == ("female", "male")
