"""What a party's own part of a model, and its scores, let it work out."""

import numpy as np
import pytest

from benchmarks.leaks import classes, small_partner, unlinked, wild_cells
from fedvrl.join.lone_rows import without_lone_rows
from fedvrl.join.small_groups import links_to_keep


def test_multiclass_scoring_reads_nearly_everything_and_is_refused_by_default():
    [found] = classes.measure(quick=True)
    assert found.unprotected > 0.95
    assert found.by_default is None


def test_a_column_that_rests_on_one_person_gives_no_label_however_it_is_made():
    *logistic, ridge = wild_cells.measure(quick=True)
    assert [(found.unprotected > 0.95, found.by_default) for found in logistic] == [
        (True, None)
    ] * 3
    assert ridge.unprotected > 0.9 and ridge.by_default < 0.8


def test_only_a_row_that_stands_alone_is_replaced():
    x = np.random.default_rng(0).integers(0, 2, (5000, 6))
    groups = tuple((term,) for term in range(6))
    assert without_lone_rows(x, groups, 5, 10) is x
    x[:, 1] = x[:, 0] ^ (np.arange(5000) == 7)
    x[:, 3] = x[:, 2] ^ (np.arange(5000) < 20)
    found = without_lone_rows(x, groups, 5, 10)
    assert np.flatnonzero((found != x).any(axis=1)).tolist() == [7]
    assert (found[:, 0] == found[:, 1]).all() and (found[:, 5] == x[:, 5]).all()


def test_a_person_who_stands_alone_is_replaced_however_many_rows_they_have():
    x, people = np.random.default_rng(0).integers(0, 2, (5000, 6)), np.arange(5000) // 5
    groups = tuple((term,) for term in range(6))
    assert without_lone_rows(x, groups, 5, 10, people) is x
    x[:, 1] = x[:, 0] ^ (people == 7)
    x[people == 7, :2] = 0, 1
    found = without_lone_rows(x, groups, 5, 10, people)
    assert set(people[(found != x).any(axis=1)]) == {7}
    assert (found[:, 0] == found[:, 1]).all()


def test_a_partys_coefficients_do_not_name_its_few_unlinked_people():
    [found] = unlinked.measure(quick=True)
    assert found.unprotected > 10 * found.chance
    assert found.by_default < 5 * found.chance


@pytest.mark.parametrize(
    ("people", "terms", "kept"),
    [
        ((1000, 1000), (10, 10), 1000),  # nobody is unlinked
        ((1003, 1000), (10, 40), 953),  # the lead's 3 become 50
        ((1003, 1001), (10, 40), 801),  # the partner's 1 becomes 200
        ((1050, 5000), (10, 40), 1000),
        ((1010, 1000), (400, 3), 505),  # half of the lead's people
    ],
)
def test_links_are_left_out_only_where_a_party_has_few_unlinked(people, terms, kept):
    rows = {"a": np.arange(1000), "b": np.random.default_rng(0).permutation(1000)}
    found = links_to_keep(
        rows, dict(zip("ab", people, strict=True)), dict(zip("ab", terms, strict=True))
    )
    assert found.sum() == kept


def test_a_persons_links_go_together_and_the_other_partys_shuffle_decides_whose():
    def kept(seed):
        theirs = np.repeat(np.random.default_rng(seed).permutation(200), 3)
        found = links_to_keep(
            {"a": np.arange(600), "b": theirs}, {"a": 201, "b": 200}, {"a": 10, "b": 10}
        )
        return found.reshape(200, 3)

    one, other = kept(0), kept(1)
    assert (one == one[:, :1]).all() and (~one[:, 0]).sum() == 49
    assert (~one & ~other)[:, 0].sum() < 25  # 12 by chance


def test_a_small_partner_is_not_told_its_one_positive():
    [finding] = small_partner.measure(quick=True)
    assert finding.unprotected == 1 and finding.by_default == 0
