import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from simulations import split
from simulations.diagnostics import joins
from simulations.diagnostics.joins import Side
from simulations.diagnostics.theory import LOGISTIC, Swaps, TaylorLoss, boundedness, margin_bound
from simulations.diagnostics.wrong_links import Diagnostics, diagnose, diagnose_links
from simulations.evaluation.truth import true_join
from simulations.federation import load_tables

LOSSES = LOGISTIC, TaylorLoss(1, -2, 1), TaylorLoss(0, -9, 0.5)


def people(rng, rows, widths=(3, 2)):
    """Each party's columns, and labels that depend on them all."""
    draw = rng.choice([rng.normal, rng.exponential, rng.uniform])
    x = draw(size=(rows, sum(widths))) @ rng.normal(size=(sum(widths),) * 2)
    score = x @ rng.normal(size=sum(widths)) + rng.choice([0.1, 1, 10]) * rng.normal(size=rows)
    y = np.where(score > np.quantile(score, rng.uniform(0.3, 0.7)), 1, -1)
    return np.split(x, np.cumsum(widths)[:-1], axis=1), y


def sides(parts, *linked):
    return [Side(x, np.arange(len(x)), np.asarray(r)) for x, r in zip(parts, linked, strict=True)]


def shuffled(rng, rows, swaps):
    partner = np.arange(rows)
    for _ in range(swaps):
        pair = rng.choice(rows, 2, replace=False)
        partner[pair] = partner[pair[::-1]]
    return partner


def standard(x, like):
    return np.column_stack([(x - like.mean(axis=0)) / like.std(axis=0), np.ones(len(x))])


def plain_model(x, y, ridge):
    return 2 * np.linalg.solve(x.T @ x / len(x) + ridge * np.eye(x.shape[1]), y @ x / len(x))


@given(st.integers(1, 30).flatmap(lambda rows: st.permutations(range(rows))))
def test_the_fewest_swaps_rebuild_the_permutation(partner):
    swaps, rows = Swaps.of(np.array(partner)), len(partner)
    held = np.arange(rows)
    for places, parts in zip(swaps.places, swaps.parts, strict=True):
        assert list(held[places]) == list(parts)
        held[places] = held[places[::-1]]
    assert list(held) == list(partner)
    cycles, _ = connected_components(coo_array((np.ones(rows), (range(rows), partner))))
    assert len(swaps) == rows - cycles


def test_only_a_permutation_has_swaps():
    with pytest.raises(ValueError, match="permutation"):
        Swaps.of(np.array([1, 1, 0]))


@pytest.mark.slow
def test_the_bounds_hold_wherever_their_assumptions_do():
    closeness, between, within, immune = [], 0, 0, 0
    for seed in range(600):
        rng = np.random.default_rng(seed)
        rows, loss = int(rng.integers(5, 400)), LOSSES[seed % 3]
        parts, y = people(rng, rows, rng.integers(1, 4, size=2))
        partner = shuffled(rng, rows, rng.choice([1, 1, 2, 5, 20]))
        ridge = rng.choice([0.0, 0.0, 1e3, 1e5])
        found = diagnose(sides(parts, range(rows), partner), y, ridge=ridge, loss=loss)
        effect = found.if_calibrated
        if effect.drift_bound is None or not found.swaps:
            continue
        assert effect.drift <= effect.drift_bound, f"Theorem 3 fails at seed {seed}: {found}"
        assert effect.immunity_margin <= effect.immunity_bound, f"Theorem 5 fails at seed {seed}"
        closeness.append(effect.drift / effect.drift_bound)
        between, within = between + (found.rho > 0), within + (found.rho == 0)
        immune += 0 < effect.immunity_margin <= effect.immunity_bound < effect.largest_margin
    assert min(between, within) > 50
    assert immune > 5
    assert max(closeness) > 0.5  # so a bound that was half as large would be caught


def test_the_bounded_form_meets_the_general_one_at_the_largest_alpha():
    alpha = boundedness(10_000, 20, 1.5)
    assert (10_000 / 1.5**0.25) ** ((1 - alpha) / 2) == pytest.approx(20)
    delta_p = 0.25 * 4 * 1.5**0.25 * (math.exp(1.5) + 1) / (16 * math.sqrt(2))
    expected = (1.5**0.25 / 10_000) ** alpha * (1.5**0.75 * 3 + delta_p)
    assert margin_bound(10_000, 20, 0.25, 1.5, 3.0, LOGISTIC) == pytest.approx(expected)
    assert boundedness(10_000, 100, 1.5) is None


def test_the_measurements_equal_a_plain_computation(monkeypatch):
    monkeypatch.setattr(joins, "_CHUNK_CELLS", 35)
    rng = np.random.default_rng(3)
    (a, b), y = people(rng, 200)
    partner = shuffled(rng, 200, 40)
    found = diagnose(sides((a, b), range(200), partner), y, ridge=0.1)
    true = np.hstack([a, b])
    x, linked = standard(true, true), standard(np.hstack([a, b[partner]]), true)
    ideal, learned = plain_model(x, y, 0.1), plain_model(linked, y, 0.1)
    margins, trained = y * (x @ ideal), found.as_trained
    assert trained.drift == pytest.approx(np.linalg.norm(learned - ideal) / np.linalg.norm(ideal))
    assert trained.immunity_margin == pytest.approx(margins[y * (x @ learned) <= 0].max())
    assert found.xi == pytest.approx(Swaps.of(partner).xi(x[:, [0, 1, 2, 5]], x[:, 3:5]))
    squares, gamma = np.sum(x**2, axis=1), found.if_calibrated.ridge / 8
    assert squares.max() / (squares.mean() / 8 + gamma) == pytest.approx(1)  # Assumption 2(a)
    assert (trained.calibrated, trained.drift_bound, found.alpha) == (False, None, None)
    assert "do not apply to this model" in " ".join(found.sentences)
    assert Diagnostics(**json.loads(json.dumps(found.model_dump(), allow_nan=False))) == found


def test_links_to_strangers_are_measured_and_void_the_theorems():
    (a, b), y = people(np.random.default_rng(4), 100)
    lead, other = np.arange(80), np.arange(80)
    other[[0, 1, 2, 3, 4]] = [1, 0, 3, 90, 91]  # a swap, a chain of two, and one with no partner
    names = np.array([f"p{row}" for row in range(100)])
    known = np.where(np.arange(100) == 4, "", names)
    found = diagnose([Side(a, names, lead), Side(b, known, other)], y, ridge=0.1)
    assert (found.wrong_links, found.outside_links, found.swaps) == (5, 2, 2)
    assert found.if_calibrated.calibrated
    assert found.if_calibrated.drift_bound is None
    assert "somebody else" in found.sentences[-1]
    true = np.hstack([a, b])[np.delete(lead, 4)]
    ideal = plain_model(standard(true, true), y[np.delete(lead, 4)], 0.1)
    learned = plain_model(standard(np.hstack([a[lead], b[other]]), true), y[lead], 0.1)
    drift = np.linalg.norm(learned - ideal) / np.linalg.norm(ideal)
    assert found.as_trained.drift == pytest.approx(drift)


def test_three_parties_meet_the_theorems_only_as_two_sides():
    rng = np.random.default_rng(5)
    parts, y = people(rng, 100, (2, 2, 2))
    right, one, other = np.arange(100), shuffled(rng, 100, 2), shuffled(rng, 100, 3)
    for linked, swaps, applies in [
        ((right, one), 2, True),
        ((one, one), 2, True),
        ((one, other), 5, False),
    ]:
        found = diagnose(sides(parts, right, *linked), y)
        assert (found.swaps, found.if_calibrated.drift_bound is not None) == (swaps, applies)


def test_a_link_to_a_duplicate_of_the_right_person_is_right():
    (a, b), y = people(np.random.default_rng(6), 50)
    twice = Side(np.vstack([b, b + 1]), np.tile(np.arange(50), 2), np.arange(50))
    found = diagnose([Side(a, np.arange(50), np.arange(50)), twice], y)
    assert (found.wrong_links, found.as_trained.drift) == (0, 0)
    assert found.sentences[0].startswith("All 50 links are right")


def test_nothing_is_diagnosed_without_links():
    parts, y = people(np.random.default_rng(7), 20)
    assert diagnose(sides(parts, np.arange(0), np.arange(0)), y) is None


def test_parties_tables_are_diagnosed_by_their_truth():
    (a, b), y = people(np.random.default_rng(8), 120)
    table = pd.DataFrame(np.hstack([a, b]), columns=list("vwxyz")).assign(label=y)
    study = split(table, "label", overlap=1)
    tables = load_tables(study)
    rows = true_join(tables)
    rows["b"][:3] = rows["b"][[1, 2, 0]]
    found = diagnose_links(tables, rows, study)
    assert (found.links, found.wrong_links, found.swaps) == (120, 3, 2)
    assert 0 < found.if_calibrated.drift <= found.if_calibrated.drift_bound
    assert diagnose_links(tables | {"b": replace(tables["b"], truth=None)}, rows, study) is None
    assert diagnose_links(tables, rows, study.replace(task="regression")) is None
