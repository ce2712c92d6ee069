import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import ks_2samp
from sklearn import metrics

from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION

ROWS = 600


def draw(task, rng, rows=ROWS):
    """Labels, good scores and weak scores."""
    shape = (rows, 3) if task is MULTICLASS else (rows,)
    weak = rng.normal(size=shape)
    good = weak + rng.normal(size=shape)
    if task is MULTICLASS:
        return (good + rng.gumbel(size=shape)).argmax(axis=1), good, weak
    if task is REGRESSION:
        return good + rng.normal(size=rows), good, weak
    return np.where(good - 1 + rng.logistic(size=rows) > 0, 1, -1), good, weak


@pytest.fixture(params=["equal", "weighted"])
def weights(request):
    return None if request.param == "equal" else np.random.default_rng(9).integers(1, 6, ROWS) * 1.0


@pytest.mark.parametrize("digits", [0, 9])
def test_yes_no_metrics_are_those_of_scikit_learn_and_scipy(weights, digits):
    labels, scores, _ = draw(BINARY, np.random.default_rng(0))
    scores, given = scores.round(digits), {"sample_weight": weights}
    times = np.ones(ROWS, int) if weights is None else weights.astype(int)
    each, ranked = np.repeat(labels > 0, times), np.repeat(scores, times)
    false, true, _ = metrics.roc_curve(each, ranked, drop_intermediate=False)
    passed = true * each.mean() + false * (1 - each.mean())
    area = metrics.roc_auc_score(labels, scores, **given)
    assert BINARY.metrics(labels, scores, weights) == pytest.approx(
        {
            "auc": area,
            "gini": 2 * area - 1,
            "ks": ks_2samp(ranked[each], ranked[~each], method="asymp").statistic,
            "pr_auc": metrics.average_precision_score(labels, scores, **given),
            "brier": metrics.brier_score_loss(labels, expit(scores), **given),
            "log_loss": metrics.log_loss(labels, expit(scores), **given),
            "lift_10": np.interp(0.1, passed, true) / 0.1,
        }
    )


def test_regression_metrics_are_scikit_learns(weights):
    labels, scores, _ = draw(REGRESSION, np.random.default_rng(1))
    assert REGRESSION.metrics(labels, scores, weights) == pytest.approx(
        {
            "r2": metrics.r2_score(labels, scores, sample_weight=weights),
            "rmse": metrics.root_mean_squared_error(labels, scores, sample_weight=weights),
            "mae": metrics.mean_absolute_error(labels, scores, sample_weight=weights),
        }
    )


def test_multiclass_metrics_are_scikit_learns(weights):
    labels, scores, _ = draw(MULTICLASS, np.random.default_rng(2))
    chances, given = softmax(scores, axis=1), {"sample_weight": weights}
    assert MULTICLASS.metrics(labels, scores, weights) == pytest.approx(
        {
            "auc": metrics.roc_auc_score(labels, chances, multi_class="ovr", **given),
            "log_loss": metrics.log_loss(labels, chances, **given),
            "accuracy": metrics.accuracy_score(labels, chances.argmax(axis=1), **given),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("task", [BINARY, REGRESSION, MULTICLASS], ids=lambda task: task.name)
def test_intervals_cover_the_true_gain_with_weights_and_several_rows_a_person(task):
    rng = np.random.default_rng(3)
    true = task.gain(*draw(task, rng, 100_000)).value
    covered = []
    for _ in range(300):
        people = np.repeat(np.arange(400), rng.integers(1, 6, 400))
        rows = [column[people] for column in draw(task, rng, 400)]
        weights = rng.uniform(0.2, 2, 400)[people]
        both = (task.gain(*rows, weights, who).interval() for who in (people, None))
        covered.append([low <= true <= high for low, high in both])
    by_person, by_row = np.mean(covered, axis=0)
    assert 0.91 <= by_person <= 0.98
    assert by_row < 0.8
