"""Rados, their learners and the label-proportion estimators, on arrays."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvrl.learning.boosting import radoboost
from fedvrl.learning.metrics import auc
from fedvrl.rados import (
    alternating_mean_map,
    laplacian_mean_map,
    mean_map,
    rado_loss,
    rados,
    random_subsets,
)
from fedvrl.rados.blocks import Split, grow
from fedvrl.rados.drl import RadoMoments, drl
from fedvrl.rados.proportions import node_weights

SEEDS = st.integers(0, 10_000)


@given(SEEDS, st.integers(1, 10), st.sampled_from([0.1, 1, 300]))
def test_rado_loss_over_all_subsets_is_the_logistic_loss(seed, rows, size):
    rng = np.random.default_rng(seed)
    x, y, theta = rng.normal(size=(rows, 3)), rng.choice([-1, 1], rows), size * rng.normal(size=3)
    subsets = np.array(list(itertools.product([False, True], repeat=rows)))
    logistic = np.logaddexp(0, -y * (x @ theta)).mean()
    assert rado_loss(theta, rados(x, y, subsets), rows) == pytest.approx(logistic, abs=1e-9)


def bags_with(class_means, rng):
    """Bag means, shares, proportions and the true mean operator, from (2, bags, columns)."""
    bags = class_means.shape[1]
    shares, proportions = rng.dirichlet(np.full(bags, 5)), rng.uniform(0.1, 0.9, bags)
    positive, negative = np.array([proportions, 1 - proportions])[:, :, None] * class_means
    return positive + negative, shares, proportions, shares @ (positive - negative)


@given(SEEDS, st.integers(2, 12))
@pytest.mark.parametrize("estimator", [mean_map, laplacian_mean_map])
def test_mean_maps_recover_the_operator_when_class_means_are_alike_in_all_bags(
    estimator, seed, bags
):
    rng = np.random.default_rng(seed)
    *given_, operator = bags_with(np.repeat(rng.normal(size=(2, 1, 4)), bags, axis=1), rng)
    np.testing.assert_allclose(estimator(*given_), operator, atol=1e-6)


def test_the_laplacian_beats_mean_map_when_class_means_drift_with_position():
    errors = []
    for seed in range(10):
        rng, positions = np.random.default_rng(seed), np.linspace(-1, 1, 20)[:, None]
        *given_, operator = bags_with(np.array([1, -1])[:, None, None] + 5 * positions, rng)
        estimates = mean_map(*given_), laplacian_mean_map(*given_, positions)
        errors.append([abs(estimate - operator)[0] for estimate in estimates])
    plain, smoothed = np.mean(errors, axis=0)
    assert smoothed < 0.8 * plain


@pytest.mark.parametrize("estimator", [mean_map, laplacian_mean_map])
def test_equal_proportions_give_both_classes_the_overall_mean(estimator):
    means, shares = np.array([[1.0], [3.0]]), np.array([0.5, 0.5])
    assert estimator(means, shares, np.array([0.75, 0.75])) == pytest.approx([0.5 * 2])


def test_weights_on_a_tree_give_the_operator_of_its_leaves():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 3, (2, 500)), rng.normal(size=(500, 2))
    y = np.where(rng.random(500) < 0.2 + 0.1 * codes.sum(axis=0), 1, -1)
    bags = grow([Split.of(level) for level in codes], 500, 10)
    means, leaves = bags.means(x), bags.leaves
    steps = np.vstack([means[:1], (means - means[bags.parents])[1:]])
    proportions = (1 + bags.means(y[:, None])[leaves, 0]) / 2
    np.testing.assert_allclose(
        node_weights(bags, x, y, "mean-map") @ steps,
        mean_map(means[leaves], bags.shares()[leaves], proportions),
    )


def test_alternating_keeps_each_bags_proportion_and_improves_a_poor_start():
    rng = np.random.default_rng(0)
    bags, proportions = np.repeat(np.arange(4), 200), np.array([0.2, 0.4, 0.6, 0.8])
    y = np.where(np.tile(np.arange(200), 4) < 200 * proportions[bags], 1, -1)
    x = rng.normal(size=(800, 3)) + np.outer(y, [2, 0, 0])
    x, start = (x - x.mean(axis=0)) / x.std(axis=0), np.array([1.0, 1.0, 1.0])
    first, last = (alternating_mean_map(x, bags, proportions, start, n) for n in (0, 30))
    np.testing.assert_allclose(np.bincount(bags, last > 0) / 200, proportions)
    assert np.mean(first == y) < 0.85 < 0.95 < np.mean(last == y)


def test_drl_minimises_the_penalised_square_loss_of_its_rados():
    rows = np.random.default_rng(0).normal(1, 1, (12, 4))
    moments = RadoMoments(len(rows), rows.T @ rows, rows.sum(axis=0))
    theta, gamma = drl(moments, np.array([True, False, False, False]), 100.0)
    stacked = np.vstack([rows, np.diag(np.sqrt(12 * np.array([1, 100, 100, 100])))])
    np.testing.assert_allclose(theta, np.linalg.lstsq(stacked, np.repeat([1, 0], [12, 4]))[0])
    assert gamma == 100


def test_radoboosts_first_step_is_the_published_one():
    theta = radoboost(np.array([[4.0, 1.0], [0.0, -1.0]]), rounds=1)
    assert theta == pytest.approx([np.log(1.5 / 0.5) / (2 * 4), 0])


def test_radoboost_learns_from_rados_alone_and_its_ridge_shrinks_it():
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], 400)
    x = np.column_stack([rng.normal(size=(400, 3)) + np.outer(y, [1, 1, 0]), np.zeros(400)])
    sums = rados(x, y, random_subsets(400, 200, rng))
    free, ridged = radoboost(sums), radoboost(sums, ridge=1000)
    assert min(auc(y, x @ free), auc(y, x @ ridged)) > 0.9
    assert np.linalg.norm(ridged) < 0.2 * np.linalg.norm(free)
