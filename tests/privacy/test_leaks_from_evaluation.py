import pytest

from benchmarks.leaks import differencing, held_out, held_out_between_two


def test_scoring_shows_customers_and_their_flags_and_an_evaluation_does_not():
    for found in held_out.measure(quick=True):
        assert found.unprotected > 0.95
        assert found.by_default == pytest.approx(found.chance, abs=0.08)


def test_two_evaluations_show_one_person_only_without_their_noise():
    [found] = differencing.measure(quick=True)
    assert found.unprotected == 1
    assert found.by_default < 0.75


def test_a_lead_that_coordinates_cannot_tell_which_held_out_people_are_linked():
    for found in held_out_between_two.measure(quick=True):
        assert found.unprotected > 0.99
        assert found.by_default == pytest.approx(found.chance, abs=0.08)
