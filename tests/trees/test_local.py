"""The lead's own trees."""

import threading

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.ensemble._hist_gradient_boosting.binning import _BinMapper
from sklearn.metrics import roc_auc_score

from fedvrl.learning.trees.cross_validation import FOLDS, CodedColumn, _inputs
from fedvrl.learning.trees.design import quantile_cuts
from fedvrl.learning.trees.forest import Forest, TreeInput, tree_of
from fedvrl.learning.trees.local import LocalTrees
from fedvrl.linkage.loading import load_party
from tests.trees.tables import people, study_of


def trained(frame, label, **settings):
    study = study_of(frame, label, **settings)
    table = load_party(study, "bank")
    return (*LocalTrees.train(table, study), table, study)


def test_a_stored_forest_scores_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 9, (500, 3))
    model = HistGradientBoostingRegressor(max_iter=5).fit(codes, codes.prod(axis=1))
    forest = Forest(
        inputs=[TreeInput(column=column, values=range(9)) for column in range(3)],
        base=model._baseline_prediction[0].tolist(),
        trees=[tree_of(each.nodes, 0) for [each] in model._predictors],
    )
    forest = Forest.model_validate_json(forest.model_dump_json())
    np.testing.assert_allclose(forest.score(codes)[:, 0], model.predict(codes))
    moved = forest.contributions(codes).sum(axis=2)
    np.testing.assert_allclose(
        moved - moved[0], forest.score(codes) - forest.score(codes[:1]), atol=1e-9
    )


@pytest.mark.slow
def test_a_noise_column_of_many_levels_costs_nothing_and_a_telling_one_is_used():
    rng = np.random.default_rng(0)
    frame = people(12_000).assign(town=[f"t{n}" for n in rng.integers(0, 400, 12_000)])
    old, new = frame[:8000], frame[8000:]
    label = frame.noise + 0.8 * frame.a > 0
    trees = trained(old, label[:8000], lead_also=["town"])[0]
    best = roc_auc_score(label[8000:], new.a)
    assert roc_auc_score(label[8000:], trees.score(new)) > best - 0.01
    label = frame.noise + 2 * frame.town.str[-1].isin(list("147")) > 0
    trees = trained(old, label[:8000], lead_also=["town"])[0]
    assert roc_auc_score(label[8000:], trees.score(new)) > 0.66


def test_out_of_fold_scores_know_nothing_of_their_own_labels_in_any_row_order():
    frame = people(600)
    trees, scores, table, study = trained(frame, frame.noise > 0)
    assert roc_auc_score(frame.noise > 0, scores) < 0.56
    trees, scores, table, study = trained(frame, frame.noise + frame.a > 0)
    again, shuffled = LocalTrees.train(table.take(np.arange(600)[::-1]), study)
    assert again == trees
    np.testing.assert_array_equal(shuffled[::-1], scores)


def test_a_class_of_one_row_and_constant_columns_still_give_a_score_for_each_class():
    frame = people(90).assign(a=1.0, b=2.0)
    trees = trained(frame, ["rare", *frame.shade[1:]], task="multiclass")[0]
    assert trees.score(frame).shape == (90, 4)


@pytest.mark.parametrize("zeros", [0, 900])
def test_cuts_leave_no_small_bin_and_waste_none_on_a_common_value(zeros):
    values = np.r_[np.zeros(zeros), np.random.default_rng(0).lognormal(size=400)]
    counts = np.bincount(np.searchsorted(quantile_cuts(values, 10, 16), values))
    assert 16 <= len(counts) <= 19 and counts.min() >= 10 and counts[0] == (zeros or 16)


def test_the_tails_and_a_stand_in_are_cut_off():
    values = np.r_[np.full(123, -999), np.random.default_rng(0).normal(size=9877)]
    below = np.cumsum(np.bincount(np.searchsorted(quantile_cuts(values, 10, 16), values)))
    assert {123, 200, 400, 9600, 9800, 9900, 9950} <= set(below)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_smooth_slope_is_followed_as_well_as_by_a_line_whatever_the_wild_values(task):
    frame = people(7000)
    slope, old, new = 0.6 * frame.a, frame[:2000], frame[2000:]
    label = frame.noise + slope > 0 if task == "binary" else frame.noise + slope
    wild = old.assign(a=old.a.mask(old.a > 2.5, 1e9))
    trees = trained(wild, label[:2000], task=task)[0]
    scores = trees.score(new)
    assert np.corrcoef(scores, new.a)[0, 1] > 0.985
    moved = trees.contributions(new).sum(axis=(1, 2))
    np.testing.assert_allclose(moved - moved[0], scores - scores[0], atol=1e-9)


def test_a_large_level_has_one_value_and_a_small_one_hides_each_rows_own_label():
    rng = np.random.default_rng(0)
    code = np.r_[np.repeat(np.arange(5), 300), np.repeat(np.arange(5, 30), 20)]
    target, part = code % 3 + rng.normal(size=len(code)), np.arange(len(code)) % 4

    def coded(target):
        return _inputs([CodedColumn(30, 0)], code[:, None], target[:, None], part)

    [known], values = coded(target)
    np.testing.assert_array_equal(values[:1500, 0], np.array(known.values)[code[:1500]])
    target[-1] += 1
    assert coded(target)[1][-1] == values[-1]


def test_rows_are_binned_once_a_fold_and_outside_the_threads(monkeypatch):
    """Binning in two threads at once loses the warning filters, and scikit-learn then complains."""
    threads, fit = [], _BinMapper.fit

    def watched(*given):
        threads.append(threading.current_thread())
        return fit(*given)

    monkeypatch.setattr(_BinMapper, "fit", watched)
    monkeypatch.setattr("fedvrl.crypto.cores.core_count", lambda: 2)
    frame = people(200)
    trained(frame, frame.a > 0)
    assert threads == [threading.current_thread()] * FOLDS
