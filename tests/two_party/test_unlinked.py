"""What the lead is opened of the people whom its partner lacks."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

from fedvrl.crypto.randomness import seeded_key
from fedvrl.learning.unlinked import COLUMNS, FIXED_POINT, SHIFTS
from fedvrl.two_party.unlinked import PersonResiduals, noise


def of_rows(labels, scores, people):
    errors = labels[:, None] - expit(scores[:, None] + SHIFTS)
    columns = np.column_stack([errors, errors[:, len(SHIFTS) // 2] ** 2])
    return PersonResiduals.of(np.rint(columns * FIXED_POINT).astype(np.int64), people)


def test_the_noise_is_twice_the_most_that_a_person_adds_however_many_rows_or_classes():
    rng = np.random.default_rng(0)
    people = np.r_[np.zeros(300, int), 1:200]
    residuals = rng.integers(-FIXED_POINT, FIXED_POINT, (len(people), 5 * COLUMNS))
    lengths = np.linalg.norm(PersonResiduals.of(residuals, people).columns(), axis=1)
    assert 0.8 < lengths.max() / FIXED_POINT <= 1
    draws = np.array([noise(seeded_key(seed, "noise"), 5) for seed in range(300)]) / FIXED_POINT
    np.testing.assert_allclose(np.cov(draws.T), 4 * np.eye(10), atol=1)


@pytest.mark.parametrize("shift", [0, 1.2, -1.2])
def test_the_shift_is_found_from_two_totals_where_the_unlinked_score_higher(shift):
    rng, unlinked = np.random.default_rng(1), np.arange(6000) < 1500
    scores = rng.normal(-2 + unlinked, 0.8)
    labels = rng.random(6000) < expit(scores + shift * unlinked)
    own = of_rows(labels, scores, np.arange(6000))
    totals = own.columns()[unlinked].sum(axis=0) + noise(seeded_key(0, "noise"), 1)
    exact = brentq(lambda tried: (labels - expit(scores + tried))[unlinked].sum(), -4, 4)
    assert own.shifts(totals, 1500) == pytest.approx([exact * bool(shift)], rel=0.05)
