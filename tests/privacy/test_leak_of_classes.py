from benchmarks.leaks import classes


def test_class_scores_give_a_partners_numbers_away_and_are_refused_by_default():
    [found] = classes.measure(quick=True)
    assert found.unprotected > 0.95
    assert found.by_default is None
