import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from fedvrl.evaluation.sample import LabelledRows, bands, roc_curve
from fedvrl.learning.metrics import auc
from fedvrl.learning.tasks import BINARY


def scored(rng, rows):
    labels = np.where(rng.random(rows) < 0.3, 1, -1)
    weak = rng.normal(size=rows) + 0.6 * (labels > 0)
    return labels, weak + rng.normal(size=rows) + 0.6 * (labels > 0), weak


def test_auc_is_scikit_learns_also_with_ties():
    labels, scores, _ = scored(np.random.default_rng(0), 500)
    for values in scores, scores.round(), np.zeros(500):
        assert auc(labels, values) == pytest.approx(roc_auc_score(labels, values))


def test_ties_give_exactly_a_half_and_a_perfect_order_exactly_one():
    labels = scored(np.random.default_rng(0), 777)[0]
    assert auc(labels, np.zeros(777)) == 0.5
    assert auc(labels, labels * np.arange(1, 778)) == 1


def test_the_paired_interval_covers_the_true_gain_95_times_in_100():
    rng = np.random.default_rng(1)
    true = norm.cdf(1.2 / 2) - norm.cdf(0.6 / np.sqrt(2))
    intervals = np.array([BINARY.gain(*scored(rng, 400)).interval() for _ in range(1000)])
    assert 0.93 <= np.mean((intervals[:, 0] <= true) & (true <= intervals[:, 1])) <= 0.97


def test_the_area_under_the_stored_curve_is_the_auc():
    labels, scores, _ = scored(np.random.default_rng(2), 3000)
    sample = LabelledRows(BINARY, labels, np.exp(labels * scores / 4), np.arange(3000))
    false, true = np.transpose(roc_curve(sample, bands(sample, scores, 1)))
    assert np.trapezoid(true, false) == pytest.approx(sample.headline(scores), abs=0.002)
