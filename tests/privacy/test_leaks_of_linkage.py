from benchmarks.leaks import linked_people, names


def test_bloom_filters_give_names_away_and_the_default_encodings_do_not():
    [found] = names.measure(quick=True)
    assert found.unprotected > 0.8
    assert found.by_default <= 5 * found.chance


def test_the_reported_precision_does_not_give_the_number_of_linked_people():
    [found] = linked_people.measure(quick=True)
    assert found.unprotected >= found.chance + 0.3
    assert found.by_default <= found.chance
