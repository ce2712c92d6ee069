import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from fedvrl.learning.metrics import probability
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import RIDGES, fit, solve


def sample(rows=400, columns=6, seed=0):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(rows) < 0.3, 1, -1)
    x = rng.normal(size=(rows, columns)) + 0.3 * y[:, None] * rng.normal(size=columns)
    return x * np.logspace(0, 3, columns) + 50, y


@pytest.mark.parametrize("ridge", [1e-6, 0.1, 10])
def test_the_solution_is_scikit_learns_ridge_on_standardised_columns(ridge):
    x, y = sample()
    scaler = StandardScaler().fit(x)
    expected = Ridge(alpha=ridge * len(x)).fit(scaler.transform(x), y).coef_ / scaler.scale_
    np.testing.assert_allclose(solve([Moments.of(x, y)], ridge)[0][:, 0], expected, rtol=1e-7)


def test_the_automatic_ridge_minimises_generalised_cross_validation_on_the_rows():
    x, y = sample(rows=60, columns=30)
    z, centred = StandardScaler().fit_transform(x), y - y.mean()

    def error(ridge):
        hat = z @ np.linalg.solve(z.T @ z + ridge * len(z) * np.eye(30), z.T)
        return np.mean((centred - hat @ centred) ** 2) / (1 - (1 + hat.trace()) / len(z)) ** 2

    chosen = fit(Moments.of(x, y)).ridge
    assert chosen == min(RIDGES, key=error)
    assert RIDGES[0] < chosen < RIDGES[-1]


def test_probabilities_are_those_of_discriminant_analysis():
    x, y = sample(rows=4000)
    model = fit(Moments.of(x, y), 0.0)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).predict_proba(x)[:, 1]
    np.testing.assert_allclose(
        probability(x @ model.weights + model.intercept), expected, atol=1e-6
    )


def test_the_gram_matrix_gives_the_moments_of_the_rows():
    x, y = sample()
    x = np.column_stack([x.round().astype(np.int64), np.full(len(x), 32767)])
    z = np.column_stack([np.ones(len(x), np.int64), y, x])
    ours, plain = Moments.from_gram(z.T @ z, range(2, 9), label=1, constant=0), Moments.of(x, y)
    np.testing.assert_allclose(ours.covariance, plain.covariance, atol=1e-6)
    np.testing.assert_allclose(ours.label_covariance, plain.label_covariance, atol=1e-9)
    assert ours.covariance[-1, -1] == 0


def test_constant_and_repeated_columns_need_no_ridge():
    x, y = sample()
    weights = fit(Moments.of(np.column_stack([x, x[:, 0], np.full(len(x), 0.1)]), y), 0.0).weights
    assert weights[-1] == 0
    assert weights[-2] == pytest.approx(weights[0])


def test_with_no_columns_the_model_is_the_base_rate():
    _, y = sample()
    model = fit(Moments.of(np.empty((len(y), 0)), y))
    assert probability(model.intercept) == pytest.approx((y > 0).mean())


def test_a_column_that_is_the_label_gives_finite_log_odds():
    _, y = sample()
    model = fit(Moments.of(y[:, None], y))
    np.testing.assert_array_equal(np.sign(y * model.weights[0] + model.intercept), y)
    assert np.isfinite(model.weights).all()


def test_a_skewed_sum_of_levels_gets_the_right_mean_probability():
    rng = np.random.default_rng(0)
    x = rng.random((50_000, 4)) < [0.08, 0.1, 0.3, 0.5]
    y = np.where(rng.random(len(x)) < 0.04 + x @ [0.5, 0.3, 0.1, 0.05], 1, -1)
    model, rate = fit(Moments.of(x, y)), (y > 0).mean()
    assert probability(x @ model.weights + model.intercept).mean() == pytest.approx(rate, abs=0.005)
    assert abs(LinearDiscriminantAnalysis().fit(x, y).predict_proba(x)[:, 1].mean() - rate) > 0.005
