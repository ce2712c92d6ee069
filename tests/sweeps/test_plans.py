from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simulations.sweeps.figures import _colours, _crossing
from simulations.sweeps.plan import AXES, Condition, Grid, SweepPlan
from simulations.sweeps.running import sweep
from simulations.sweeps.runs import PreparedSweep
from simulations.sweeps.summary import best_methods, summarise


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[grid]\ntypo = [0]", 'Did you mean "typos"'),
        ("seeds = 3", "belongs under [grid]"),
        ("[grid]\ntypos = [0, 30]", "typos under [grid] should be less than or equal to 1"),
        ("[grid]\nepsilon = []", "at least one value"),
        ("[grid]\nepsilon = inf", "finite"),
        ("[grid]\nmethods = ['rado']", 'Did you mean "rados"'),
        ("[grid]\nlabel_noise = 0.1", 'labels = "all"'),
        ("[grid]\nparties = [2, 9]", "fewer parties"),
        ("[grid]\nshared_columns = 3", "List more"),
        ("holds = { a = ['w'], b = ['x'] }\n[grid]\nparties = 3", "already fixes the parties"),
        ("holds = { a = ['w'] }", "needs 2 to"),
        ("[study]\nseed = 1", "key of [study]"),
        ("[study]\nbasis = 'cubic'", "basis under [study]"),
        ("[study.privacy]\nepsilon = 1", "under [grid]"),
        ("ignore = ['height']", 'no column "height"'),
        ("engine = 'fast'", "no engine"),
        ("[grid", "not valid TOML"),
    ],
)
def test_a_bad_sweep_file_is_refused_before_any_run(cli, write_plan, tmp_path, text, words):
    done = cli("sweep", write_plan(text), "--out", tmp_path / "out")
    assert done.status == 2
    assert words in done.err
    assert not (tmp_path / "out").exists()


def test_a_public_table_brings_its_label_and_shared_columns(public_data, tmp_path):
    (tmp_path / "sweep.toml").write_text("[sweep]\ntable = 'adult'\nrows = 300")
    prepared = PreparedSweep.of(SweepPlan.load(tmp_path / "sweep.toml"), public_data)
    study = prepared.study(next(prepared.plan.grid.conditions()))
    assert (study.label, study.shared, len(prepared.table)) == (
        "income",
        ("age", "sex", "race"),
        300,
    )
    assert "fnlwgt" not in study.columns


def test_noise_touches_only_the_partners_copies(write_plan):
    prepared, calm = (
        PreparedSweep.of(SweepPlan.load(write_plan("labels = 'all'")), None),
        Condition(0, 0, 1, 0, 0, 3, 0),
    )
    before, after = (
        prepared.study(calm),
        prepared.study(replace(calm, shared_noise=0.3, label_noise=0.05)),
    )
    pd.testing.assert_frame_equal(before.parties["a"].data, after.parties["a"].data)
    for name in "bc":
        old, new = before.parties[name].data, after.parties[name].data
        changed = (old.astype(str).fillna("") != new.astype(str).fillna("")).mean()
        assert changed[changed > 0].to_dict() == pytest.approx(
            {"age": 0.27, "town": 0.3, "sick": 0.1}, abs=0.07
        )
        assert old["age"].isna().equals(new["age"].isna())
        assert sorted(old["sick"]) == sorted(new["sick"])


@pytest.mark.slow
def test_a_method_that_cannot_run_is_recorded_and_the_rest_go_on(write_plan, tmp_path, caplog):
    plan = write_plan("[grid]\noverlap = 0\nseeds = 1\nmethods = ['ideal', 'linked', 'rados']")
    table = sweep(plan, tmp_path, workers=1).set_index("method")
    assert list(table["auc"].isna()) == list(table["skipped"] != "") == [True, True, False]
    assert "linked was skipped in 1 of its runs" in caplog.text


@pytest.mark.slow
def test_wrong_links_set_the_precision_until_rados_overtake(write_plan, tmp_path):
    plan = write_plan(
        "labels = 'all'\nholds = { clinic = ['w'], lab = ['x', 'y', 'z'] }\n"
        "[grid]\nwrong_links = [0.3, 0.95]\nseeds = 1\nmethods = ['linked', 'rados']"
    )
    table = sweep(plan, tmp_path, workers=1).set_index(["method", "wrong_links"])
    assert list(table.loc["linked", "linkage_precision"]) == pytest.approx([0.7, 0.05], abs=0.06)
    assert table.loc["rados", "auc"].nunique() == 1
    assert table.loc[("linked", 0.95), "auc"] < table.loc[("rados", 0.95), "auc"] - 0.05


def runs(**gains):
    figures = dict.fromkeys([*AXES, "auc", "error", "auc_deployed", "linkage_f1"], 0.5)
    return pd.DataFrame(
        figures
        | {"method": method, "seed": seed, "rival": "local-trees"}
        | {"gain": gain, "gain_low": -1.0, "gain_high": 1.0}
        | {"net_gain": gain - 0.05, "net_gain_low": -1.0, "net_gain_high": 1.0}
        for method, each in gains.items()
        for seed, gain in enumerate(each)
    )


def test_intervals_are_students_over_the_seeds_or_else_the_one_runs():
    gains = [0.1, 0.3, 0.25]
    summary = summarise(runs(linked=gains, rados=[0.2]))[["gain_low", "gain_high"]].to_numpy()
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    assert summary == pytest.approx(np.array([expected, (-1, 1)]), abs=1e-6)


def test_no_method_is_best_that_loses_to_the_leads_own_model_once_deployed():
    found = best_methods(runs(linked=[0.02, 0.03], rados=[0.01, 0.01])).iloc[0]
    assert (found["best"], found["net_gain"], found["next"]) == ("local-trees", 0, "linked")


def test_each_method_of_a_default_sweep_has_a_colour_of_its_own():
    table = runs(**dict.fromkeys(Grid().methods, (0.1,)))
    assert len(set(_colours(table).values())) == len(Grid().methods)


def test_an_interval_for_the_auc_stays_between_zero_and_one():
    summary = summarise(runs(linked=[0.1, 0.3]).assign(auc=[0.7, 0.99]))
    assert summary[["auc_low", "auc_high"]].to_numpy().tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("rados", "best", "clear"),
    [
        ([0.11, 0.311, 0.51], "rados", True),  # a small lead, but at every seed
        ([0.5, 0.3, 0.13], "rados", False),
        ([np.nan, np.nan, 0.6], "linked", False),  # one good run does not make up for two failures
    ],
)
def test_the_best_method_is_judged_seed_by_seed(rados, best, clear):
    found = best_methods(runs(ideal=[0.9] * 3, linked=[0.1, 0.3, 0.5], rados=rados)).iloc[0]
    assert (found["best"], found["clear"]) == (best, clear)


@pytest.mark.slow
def test_trees_between_two_parties_are_swept_and_repeat(write_plan, tmp_path):
    plan = write_plan(
        "holds = { clinic = ['w'], lab = ['x', 'y', 'z'] }\nengine = 'oblivious'\n"
        "[study]\ncoordinator = 'clinic'\n"
        "[grid]\nmethods = ['linked-trees', 'rados']\nseeds = 1\ntypos = 0"
    )
    first, second = (sweep(plan, tmp_path / out).set_index("method") for out in "ab")
    assert first.gain["linked-trees"] > 0.1 and "third organisation" in first.skipped["rados"]
    pd.testing.assert_frame_equal(first, second)


def test_columns_that_are_no_longer_shared_stay_with_the_lead(write_plan):
    prepared = PreparedSweep.of(SweepPlan.load(write_plan("")), None)
    whole = next(prepared.plan.grid.conditions())
    study = prepared.study(replace(whole, shared_columns=1))
    assert (prepared.study(whole).shared, study.shared) == (("age", "town"), ("age",))
    assert ["town" in party.data for party in study.parties.values()] == [True, False]


def test_the_map_sets_each_kinds_best_method_against_the_others():
    gains = {"linked": (0.02, 0.0), "linked-trees": (0.05, 0.01), "rados-trees": (0.03, 0.02)}
    table = pd.DataFrame(
        dict.fromkeys(AXES, 0.0)
        | {"wrong_links": wrong, "seed": seed, "method": method, "rival": "local", "gain": 0.0}
        | {"net_gain": own[wrong] + seed / 1e4}
        for method, own in gains.items()
        for wrong in (0, 1)
        for seed in (0, 1)
    )
    [panel] = _crossing(table, ["wrong_links"]).axes
    tiles = ["linked\n+0.050\n+0.030", "linkage-free\n+0.010\n+0.020"]
    assert [
        text.get_text() for text in sorted(panel.texts, key=lambda t: t.get_position())
    ] == tiles
    assert _crossing(table[table["method"] != "rados-trees"], ["wrong_links"]) is None
