"""Two terms that differ in one row must not give that row away."""

import numpy as np
import pytest

from benchmarks.leaks import near_twins
from fedvrl.features.terms import Term
from fedvrl.rados.near_twins import without_near_twins

ROWS, LEAST = 600, 10


def test_a_row_that_opened_moments_give_away_is_not_read_by_default():
    for found in near_twins.measure(quick=True):
        assert found.unprotected == 1
        assert found.by_default < 0.8


def terms(*kinds):
    return [
        Term(column=kind if kind == "level" else f"x{at}", kind=kind, bound=bound)
        for at, kind in enumerate(kinds)
        for bound in [32767 if kind == "numeric" else 1]
    ]


@pytest.mark.parametrize("complement", [False, True])
@pytest.mark.parametrize(("differing", "kept"), [(0, 2), (1, 1), (LEAST - 1, 1), (LEAST, 2)])
def test_a_flag_is_dropped_if_it_differs_from_another_in_few_rows(differing, kept, complement):
    flag = np.random.default_rng(0).integers(0, 2, ROWS)
    twin = flag ^ (np.arange(ROWS) >= ROWS - differing) ^ complement
    x = np.column_stack([flag, twin])
    assert len(without_near_twins(x, terms("indicator", "indicator"), None, LEAST)) == kept
    alone = without_near_twins(x[:, 1:], terms("indicator"), 2 * flag - 1, LEAST)
    assert len(alone) == kept - 1  # the label is such a twin too


@pytest.mark.parametrize("first", ["numeric", "indicator"])
@pytest.mark.parametrize(("differing", "kept"), [(0, 2), (1, 1), (LEAST - 1, 1), (2 * LEAST, 2)])
def test_a_number_is_dropped_if_it_is_another_rescaled_in_all_but_a_few_rows(
    differing, kept, first
):
    values = np.random.default_rng(0).normal(size=ROWS)
    values = 5000 * values if first == "numeric" else 1.0 * (values > 0)
    twin = 300 - 4000 * values / values.std() + 900 * (np.arange(ROWS) >= ROWS - differing)
    x = np.rint(np.column_stack([values, twin])).astype(np.int16)
    assert len(without_near_twins(x, terms(first, "numeric"), None, LEAST)) == kept
    assert len(without_near_twins(x[:, ::-1], terms("numeric", first), None, LEAST)) == kept


def test_numbers_that_merely_go_together_are_kept():
    rng = np.random.default_rng(0)
    x = (3000 * (rng.normal(size=(ROWS, 1)) + 0.05 * rng.normal(size=(ROWS, 8)))).astype(np.int16)
    assert len(without_near_twins(x, terms(*["numeric"] * 8), None, LEAST)) == 8


def test_a_level_is_merged_since_the_other_levels_would_give_it_back():
    levels = np.eye(4, dtype=np.int16)[np.random.default_rng(0).integers(0, 4, ROWS)]
    x = np.column_stack([levels[:, 2] ^ (np.arange(ROWS) == 5), levels])
    groups = without_near_twins(x, terms("indicator", *["level"] * 4), None, LEAST)
    assert groups == ((0,), (1,), (2, 3), (4,))


def test_a_level_of_a_few_rows_is_merged_until_it_has_enough():
    levels = np.eye(4, dtype=np.int16)[np.repeat([0, 1, 2, 3], [1, 0, 300, 299])]
    assert without_near_twins(levels, terms(*["level"] * 4), None, LEAST) == ((0, 1, 2), (3,))
