"""Wrong links as a permutation."""

import numpy as np

from simulations.diagnostics.joins import Joins


def test_two_links_that_took_one_wrong_row_still_give_a_permutation():
    linked, true = np.array([[0, 1, 2], [2, 2, 3]]), np.array([[0, 1, 2], [0, 1, 2]])
    joins = Joins([np.zeros((3, 1)), np.zeros((4, 1))], linked, true)
    partner, outside = joins.permutation(1, np.ones(3, np.bool_))
    assert partner.tolist() == [2, 1, 0] and outside.tolist() == [False, True, True]
