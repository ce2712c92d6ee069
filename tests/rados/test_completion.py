"""Completed moments against the true join's, and the guards on a label that is estimated."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvrl.learning.moments import Moments
from fedvrl.rados.blocks import Split, grow
from fedvrl.rados.completion import Margin, complete_bags, complete_borrowing, complete_classes
from fedvrl.rados.proportions import guarded_slope, slope_from_operator


def margin_of(table, labelled):
    return Margin(len(table), table.mean(axis=0), np.cov(table.T, bias=True), labelled)


def summaries(tables, levels, labelled):
    blocks = grow([Split.of(level) for level in levels], len(tables[0]), 1)
    rows = np.hstack([blocks.rows(table) for table in tables])
    margins = [margin_of(t, labelled=has) for t, has in zip(tables, labelled, strict=True)]
    return margins, rows.T @ rows


def crossed(seed):
    """Each block pairs every row of one party with every row of the other: independence."""
    rng = np.random.default_rng(seed)
    block, i, j = np.indices((6, 4, 5)).reshape(3, -1)
    left, right = rng.normal(size=(6, 4, 2))[block, i], rng.normal(size=(6, 5, 3))[block, j]
    return left, right, np.where(block < 2, 1.0, -1.0), block


@given(st.integers(0, 10_000))
def test_completion_is_exact_when_columns_are_independent_within_blocks(seed):
    left, right, y, block = crossed(seed)
    tables = [np.column_stack([x, y]) for x in (left, right)]
    found = complete_classes(*summaries(tables, [y.astype(int), block], [True, True]))
    found = replace(found, label_variance=1 - found.label_mean**2)  # as for any label of +-1
    for name, true in vars(Moments.of(np.hstack([left, right]), y)).items():
        np.testing.assert_allclose(getattr(found, name), true, atol=1e-12)


def test_a_partner_with_another_share_of_positives_gives_the_same_moments():
    left, right, y, _ = crossed(0)
    margins, rows = [], []
    for x, take in (left, np.arange(120)), (right, np.r_[:120, :40, :40]):
        table = np.column_stack([x, y])[take]
        margins.append(margin_of(table, labelled=True))
        rows.append(grow([Split.of(table[:, -1].astype(int))], len(table), 1).rows(table))
    found = complete_classes(margins, np.hstack(rows).T @ np.hstack(rows))
    true = Moments.of(np.hstack([left, right]), y)
    np.testing.assert_allclose(found.mean, true.mean)
    np.testing.assert_allclose(found.label_covariance, true.label_covariance)


def borrowed_from(shared_factor):
    rng = np.random.default_rng(0)
    y, bag = rng.choice([-1.0, 1.0], 5000), rng.integers(0, 10, 5000)
    risk = 0.4 * y + shared_factor * rng.normal(size=5000)
    x = np.outer(risk, rng.uniform(0.3, 1.5, 12)) + rng.normal(size=(5000, 12))
    tables = [np.column_stack([half, y]) for half in np.hsplit(x, [8])]
    margins, between = summaries(tables, [y.astype(int), bag], [True, True])
    plain = complete_classes(margins, between)
    columns = [np.arange(8), np.arange(4)]
    return Moments.of(x, y), plain, *complete_borrowing(margins, between, columns, 20)


def test_covariance_is_borrowed_where_both_parties_measure_one_thing():
    true, plain, borrowed, strength = borrowed_from(1.0)
    errors = [np.linalg.norm(m.covariance - true.covariance) for m in (plain, borrowed)]
    assert strength >= 0.6
    assert errors[1] < 0.4 * errors[0]
    np.testing.assert_array_equal(borrowed.covariance[:8, :8], plain.covariance[:8, :8])
    assert np.linalg.eigvalsh(borrowed.covariance).min() > 0


def test_and_not_where_their_columns_are_independent():
    assert borrowed_from(0.0)[-1] == 0


def estimates(effect, direct, seed=0):
    """The guarded slope, Mean Map's, and the moments; the true slope is ``effect``."""
    rng = np.random.default_rng(seed)
    bag = rng.integers(0, 30, 20_000)
    y = np.where(rng.random(20_000) < 0.2 + bag / 80 + rng.uniform(0, 0.3, 30)[bag], 1.0, -1.0)
    lead = np.column_stack([bag, rng.normal(size=(20_000, 3)) + 0.3 * y[:, None], y])
    party = rng.normal(size=(20_000, 4)) + np.outer(y, effect) + np.outer(bag / 30, direct)
    found = []

    def estimator(_, bags):
        found.append(guarded_slope(bags, [0], count=30, rows=20_000))
        found.append(bags.between_both[-1] / bags.between_lead[-1, -1])
        return slope_from_operator(bags, np.full(4, 100.0))

    moments = complete_bags(*summaries([lead, party], [bag], [True, False]), estimator)
    return *found, moments


def test_the_guarded_slope_finds_a_true_class_difference():
    effect = np.array([0.3, -0.3, 0.2, 0])
    guarded, *_ = estimates(effect, np.zeros(4))
    assert guarded @ effect > 0.95 * np.linalg.norm(guarded) * np.linalg.norm(effect)
    assert 0.4 < np.linalg.norm(guarded) / np.linalg.norm(effect) < 1.3


@pytest.mark.parametrize("seed", range(3))
def test_it_does_not_credit_the_label_with_a_shared_columns_direct_effect(seed):
    guarded, plain, _ = estimates(np.zeros(4), np.ones(4), seed)
    assert np.linalg.norm(plain) > 1
    assert np.linalg.norm(guarded) < 0.1


def test_an_impossible_estimate_still_gives_the_moments_of_some_table():
    *_, m = estimates(np.zeros(4), np.zeros(4))
    explained = m.label_covariance @ np.linalg.solve(m.covariance, m.label_covariance)
    assert np.linalg.eigvalsh(m.covariance).min() > 0
    assert 0.5 < explained / (1 - m.label_mean**2) < 1


def test_proportions_that_only_follow_a_trend_over_a_few_bags_teach_almost_nothing():
    rng = np.random.default_rng(0)
    bag = rng.integers(0, 4, 20_000)
    y = np.where(rng.random(20_000) < 0.2 + 0.2 * bag, 1.0, -1.0)
    tables = [np.column_stack([bag, y]), rng.normal(size=(20_000, 2)) + 0.2 * bag[:, None]]
    moments = complete_bags(
        *summaries(tables, [bag], [True, False]),
        lambda _, bags: guarded_slope(bags, [0], count=4, rows=20_000),
    )
    true = Moments.of(np.column_stack([bag, tables[1]]), y)
    np.testing.assert_allclose(moments.label_covariance, true.label_covariance, atol=0.02)
