import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from simulations.data.noise import label_exchanges, noisy_shared
from simulations.diagnostics.theory import LOGISTIC, TaylorLoss
from simulations.papers.linkage_impact.algorithms import (
    adaboost,
    error_rate,
    greedy_rl,
    greedy_rl_by_class,
    learned_labels,
)

seeds = st.integers(0, 2**32)


def problem(rng, rows=300, columns=5):
    x = rng.normal(size=(rows, columns))
    return x, np.where(x @ rng.normal(size=columns) + rng.normal(size=rows) > 0, 1, -1)


def plain_adaboost(x, y, rounds):
    edges = x * y[:, None]
    top, theta, iterates = np.abs(edges).max(axis=0), np.zeros(x.shape[1]), []
    for _ in range(rounds):
        weights = np.exp(-edges @ theta)
        r = weights @ edges / top / weights.sum()
        k = np.argmax(np.abs(r))
        theta[k] += np.arctanh(np.clip(r[k], -0.8, 0.8)) / top[k]
        iterates.append(theta.copy())
    return min(iterates, key=lambda theta: error_rate(theta, x, y))


def cosines(a, b):
    a, b = (v / np.maximum(np.linalg.norm(v, axis=1, keepdims=True), 1e-300) for v in (a, b))
    return a @ b.T


def plain_greedy(similarity):
    partner = np.full(len(similarity), -1)
    for place in np.argsort(-similarity, axis=None):
        i, j = divmod(place, len(similarity))
        if partner[i] < 0 and j not in partner:
            partner[i] = j
    return partner


@pytest.mark.slow
@given(seeds)
def test_the_compiled_booster_equals_the_plain_one(seed):
    x, y = problem(np.random.default_rng(seed))
    assert adaboost(x, y, 60) == pytest.approx(plain_adaboost(x, y, 60), abs=1e-4)


@pytest.mark.slow
def test_boosting_survives_separable_data_and_an_empty_column():
    x, y = problem(np.random.default_rng(0))
    x = np.column_stack([np.zeros(len(y)), x, y])
    theta = adaboost(x, y, 2000)
    assert theta == pytest.approx([0, 0, 0, 0, 0, 0, np.arctanh(0.8)])


@pytest.mark.slow
@given(seeds, st.integers(1, 40), st.integers(2, 5))
def test_greedy_equals_sorting_all_pairs(seed, rows, columns):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows, columns))
    assert list(greedy_rl(a, b, rng)) == list(plain_greedy(cosines(a, b)))


@pytest.mark.slow
@given(seeds, st.integers(1, 40))
def test_greedy_by_class_links_within_classes_first(seed, rows):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows, 3))
    ya, yb = rng.choice([-1, 1], size=(2, rows))
    expected = plain_greedy(cosines(a, b) + 10 * (ya[:, None] == yb))
    assert list(greedy_rl_by_class(a, b, ya, yb, rng)) == list(expected)


@pytest.mark.slow
@given(seeds, st.integers(1, 60), st.integers(1, 4))
def test_with_ties_no_two_rows_both_prefer_each_other(seed, rows, columns):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-2, 3, size=(2, rows, columns)).astype(float)
    partner = greedy_rl(a, b, rng)
    assert sorted(partner) == list(range(rows))
    similarity = cosines(a, b)[:, partner]
    held = np.diag(similarity)
    assert np.all(similarity <= np.maximum.outer(held, held) + 1e-9)


@pytest.mark.slow
def test_ties_do_not_follow_the_order_of_the_rows():
    rng = np.random.default_rng(0)
    a = rng.choice([-1.0, 1.0], size=(2000, 2))
    assert np.sum(greedy_rl(a, a, rng) == np.arange(2000)) < 15  # 4 are expected


@pytest.mark.slow
def test_learned_labels_are_copied_or_voted():
    rng = np.random.default_rng(1)
    a, y = problem(rng, 101, 3)
    b = a + rng.normal(scale=0.3, size=a.shape)
    partner = greedy_rl(a, b, rng)
    similarity = cosines(a, b)[np.arange(101), partner]
    trusted = similarity >= np.median(similarity)
    order = np.argsort(np.linalg.norm(b[:, None] - b[partner[trusted]], axis=2), axis=1)
    for k, labels in zip((1, 5), learned_labels(a, b, y, partner, (1, 5), rng), strict=True):
        expected = np.sign(y[trusted][order[:, :k]].sum(axis=1))
        expected[partner[trusted]] = y[trusted]
        assert list(labels) == list(expected)


@pytest.mark.parametrize(("distinct", "reach"), [(2, 1), (20, 2), (21, 10)])
def test_noise_moves_a_share_p_of_cells_to_nearby_observed_values(distinct, reach):
    rng = np.random.default_rng(0)
    ranks = rng.integers(distinct, size=(20_000, 1))
    moved = np.sqrt(noisy_shared(ranks**2.0, 0.3, rng)) - ranks
    assert np.mean(moved != 0) == pytest.approx(0.3, abs=0.015)
    assert set(moved.ravel()) == set(range(-reach, reach + 1))


def test_label_noise_keeps_the_sizes_of_the_classes():
    y = np.repeat([1, -1], [3000, 7000])
    noisy = y[label_exchanges(y, 0.01, np.random.default_rng(0))]
    assert noisy.sum() == y.sum()
    assert 180 <= np.sum(noisy != y) <= 200


@pytest.mark.parametrize("loss", [LOGISTIC, TaylorLoss(1, -2, 1)])
def test_the_closed_form_minimises_the_taylor_loss(loss):
    x, y = problem(np.random.default_rng(2))

    def value(theta):
        z = y * (x @ theta)
        return np.mean(loss.a + loss.b * z + loss.c * z**2) + 0.3 * theta @ theta

    searched = minimize(value, np.zeros(5)).x
    assert loss.minimiser(x.T @ x / 300, y @ x / 300, 0.3) == pytest.approx(searched, abs=1e-4)
