import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, norm

from fedvrl.features.terms import Term
from fedvrl.privacy import gaussian
from fedvrl.privacy.gaussian import SENSITIVITY, add_noise, exact_delta, noise_scale
from fedvrl.rados.blocks import block_rows
from fedvrl.rados.dp_moments import denoise
from fedvrl.rados.dp_release import MOST_LEVELS, Embedding, ReleaseLayout, statistics

TOP = 32767
NUMBER = 0  # in place of a column's count of levels


@pytest.mark.parametrize("epsilon", [0.01, 0.3, 1, 8])
@pytest.mark.parametrize("delta", [1e-3, 1e-6, 1e-10])
def test_the_scale_that_advice_uses_is_the_calibrated_one(epsilon, delta):
    assert gaussian.least_scale(epsilon, delta) == pytest.approx(noise_scale(epsilon, delta), 2e-3)


def terms_of(columns):
    terms = []
    for index, levels in enumerate(columns):
        kinds = ["level"] * (levels + 1) if levels else ["numeric", "indicator"]
        terms += [
            Term(column=str(index), kind=kind, bound=TOP if kind == "numeric" else 1)
            for kind in kinds
        ]
    return terms


def layout_of(columns, classes=2, cells=3):
    return ReleaseLayout(Embedding.of(terms_of(columns)), classes, cells)


def table_of(columns, layout, rows, rng, *, extreme=False, blanks=0.0):
    parts = [np.zeros((rows, 0))]
    for levels in columns:
        blank = rng.random(rows) < blanks
        if levels:
            parts.append(np.eye(levels + 1)[np.where(blank, levels, rng.integers(0, levels, rows))])
        else:
            values = rng.choice([-TOP, TOP], rows) if extreme else rng.integers(-TOP, TOP, rows)
            parts.append(np.column_stack([values * ~blank, blank]))
    labels = rng.choice([-1, 1], rows) if layout.classes == 2 else None
    return np.hstack(parts).astype(np.int16), rng.integers(0, layout.cells, rows), labels


def moved_by(layout, table, row):
    """How far the release moves when ``row`` is added to ``table``, or removed again."""
    larger = [
        None if a is None else np.concatenate([a, b]) for a, b in zip(table, row, strict=True)
    ]
    return np.linalg.norm(statistics(layout, *larger) - statistics(layout, *table))


shapes = {
    "columns": st.lists(st.sampled_from([NUMBER, 1, 2, 3, 7, MOST_LEVELS + 9]), max_size=6),
    "classes": st.integers(1, 2),
    "cells": st.integers(1, 5),
    "rows": st.integers(0, 30),
    "seed": st.integers(0, 2**32 - 1),
}


@given(**shapes, blanks=st.sampled_from([0.0, 0.5, 1.0]), extreme=st.booleans())
def test_no_row_moves_the_release_by_more_than_its_sensitivity(
    columns, classes, cells, rows, seed, blanks, extreme
):
    layout, rng = layout_of(columns, classes, cells), np.random.default_rng(seed)
    table = table_of(columns, layout, rows, rng, blanks=0.2)
    row = table_of(columns, layout, 1, rng, extreme=extreme, blanks=blanks)
    assert moved_by(layout, table, row) <= SENSITIVITY + 1e-9


@given(**shapes)
def test_an_extreme_row_reaches_the_sensitivity_so_no_noise_is_wasted(
    columns, classes, cells, rows, seed
):
    columns = [levels for levels in columns if levels != 1]
    layout, rng = layout_of(columns, classes, cells), np.random.default_rng(seed)
    table = table_of(columns, layout, rows, rng)
    row = table_of(columns, layout, 1, rng, extreme=True)
    assert moved_by(layout, table, row) == pytest.approx(SENSITIVITY, abs=1e-9)


@given(**shapes)
def test_the_sensitivity_holds_even_for_a_row_that_no_encoder_should_give(
    columns, classes, cells, rows, seed
):
    layout, rng = layout_of(columns, classes, cells), np.random.default_rng(seed)
    encoded, *rest = table_of(columns, layout, 1, rng)
    row = rng.integers(-TOP - 1, TOP + 1, encoded.shape).astype(np.int16), *rest
    assert moved_by(layout, table_of(columns, layout, rows, rng), row) <= SENSITIVITY + 1e-9


@pytest.mark.parametrize("epsilon", [0.001, 0.1, 1, 10, 50, 1e6])
@pytest.mark.parametrize("delta", [0.1, 1e-6, 1e-12, 1e-30])
def test_the_noise_gives_the_stated_delta(epsilon, delta):
    """Integrates (p - e^epsilon q)+ directly, beyond the point where p / q = e^epsilon."""
    scale = noise_scale(epsilon, delta)
    epsilon = min(epsilon, 500)
    beyond = np.linspace(0, 40 * scale, 400_001)
    density = norm.pdf(epsilon * scale**2 + 0.5 + beyond, 1, scale)
    found = np.trapezoid(density * -np.expm1(-beyond / scale**2), beyond)
    assert found <= delta * 1.0001
    assert exact_delta(epsilon, scale) == pytest.approx(found, rel=1e-3, abs=0)
    if epsilon <= 10 and delta >= 1e-6:
        assert found >= delta * 0.99


def audited_epsilon(epsilon, delta, trials=1500):
    """A lower bound on epsilon, at 99.9% confidence, from the best test for an extreme row."""
    columns = [NUMBER, 2]
    layout, rng = layout_of(columns, cells=2), np.random.default_rng(0)
    without = statistics(layout, *table_of(columns, layout, 50, rng))
    row = statistics(layout, *table_of(columns, layout, 1, rng, extreme=True))
    evidence = []
    for seed, exact in enumerate([without, without + row]):
        releases = add_noise(np.tile(exact, trials), epsilon, delta, seed).reshape(trials, -1)
        evidence.append((releases - without) @ row)
    cuts = np.array([0.5, 1.0, 2.0, 4.0, 8.0])
    false, true = ((values[:, None] > cuts).sum(axis=0) for values in evidence)
    risk = 0.001 / (2 * len(cuts))
    least_true = np.nan_to_num(beta.ppf(risk, true, trials - true + 1))
    most_false = beta.ppf(1 - risk, false + 1, trials - false)
    return math.log(((least_true - delta) / most_false).max())


def test_an_audit_on_neighbouring_tables_stays_within_epsilon():
    assert audited_epsilon(1.0, 1e-6) <= 1.0


def test_the_audit_fails_when_the_noise_is_cut_to_a_tenth(monkeypatch):
    build = gaussian._mechanism

    def weakened(*settings):
        mechanism = build(*settings)
        mechanism._scale /= 10
        return mechanism

    noise_scale(1.0, 1e-6)  # fills the cache first, so that the weak scale does not stay in it
    monkeypatch.setattr(gaussian, "_mechanism", weakened)
    assert audited_epsilon(1.0, 1e-6) > 2.0


def test_the_low_bits_of_a_release_say_nothing():
    noisy = add_noise(np.full(200, 1e-9), 1.0, 1e-6, seed=0)
    assert np.array_equal(noisy, add_noise(np.full(200, -1e-9), 1.0, 1e-6, seed=0))
    assert np.array_equal(noisy * 16, np.rint(noisy * 16))


def test_without_noise_the_moments_are_the_tables_own():
    columns = [NUMBER, 3, NUMBER, 2]
    layout, rng = layout_of(columns), np.random.default_rng(1)
    encoded, cells, labels = table_of(columns, layout, 500, rng, blanks=0.1)
    margin = denoise(layout, statistics(layout, encoded, cells, labels), 1e-12).margin
    rows = np.column_stack([layout.embedding.embed(encoded), labels])
    assert margin.count == 500
    np.testing.assert_allclose(margin.mean, rows.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(margin.covariance, np.cov(rows.T, bias=True), atol=1e-9)


@given(**shapes, scale=st.sampled_from([0.01, 4.0, 1000.0]))
def test_any_noise_leaves_moments_that_a_table_could_have(
    columns, classes, cells, rows, seed, scale
):
    layout, rng = layout_of(columns, classes, cells), np.random.default_rng(seed)
    exact = statistics(layout, *table_of(columns, layout, rows, rng))
    estimate = denoise(layout, exact + rng.normal(0, scale, len(exact)), scale)
    assert estimate.shares.min() > 0
    assert estimate.shares.sum() == pytest.approx(1)
    for between in (
        estimate.block_rows(),
        block_rows(estimate.shares.sum(axis=0), estimate.bag_means()),
    ):
        within = estimate.margin.covariance - between.T @ between
        assert (np.linalg.eigvalsh(within) > -1e-9).all()


def test_the_ridge_rises_with_the_noise():
    columns = [NUMBER, 3]
    layout = layout_of(columns)
    exact = statistics(layout, *table_of(columns, layout, 5000, np.random.default_rng(2)))
    ridges = [denoise(layout, exact, scale).ridge for scale in (0.4, 4.0, 40.0)]
    assert ridges[1] > 10 * ridges[0] > 0
    assert ridges[2] > 10 * ridges[1]


def test_weights_on_the_terms_score_rows_as_weights_on_the_embedding_do():
    columns = [NUMBER, 1, 4, MOST_LEVELS * 3]
    layout, rng = layout_of(columns), np.random.default_rng(3)
    encoded = table_of(columns, layout, 100, rng, blanks=0.2)[0]
    weights = rng.normal(size=layout.embedding.width)
    np.testing.assert_allclose(
        encoded @ layout.embedding.term_weights(weights), layout.embedding.embed(encoded) @ weights
    )
