import pytest

from fedvrl.errors import InputError
from simulations.data.people import IDENTIFIERS, invent, mistype


def test_people_repeat_with_the_seed():
    assert invent(50, 1).equals(invent(50, 1))
    assert not invent(50, 1).equals(invent(50, 2))
    assert tuple(invent(0, 1).columns) == IDENTIFIERS


def test_surnames_are_skewed_with_a_long_tail():
    counts = invent(20_000, 0)["surname"].value_counts()
    assert counts.index[0] == "Smith"
    assert 0.005 < counts.iloc[0] / 20_000 < 0.02
    assert (counts == 1).sum() > 5_000


@pytest.mark.parametrize("rate", [0, 0.2, 1])
def test_the_rate_is_the_share_of_cells_with_an_error(rate):
    people = invent(5_000, 0)
    changed = (mistype(people, rate, 1) != people).mean()
    assert changed.to_numpy() == pytest.approx(rate, abs=0.02)


def test_errors_include_blanks_and_swapped_names_and_dates_keep_their_form():
    people = invent(2_000, 0)
    typed = mistype(people, 0.3, 1)
    assert (typed == "").any().all()
    assert (typed["given_name"] == people["surname"]).sum() > 20
    assert typed["date_of_birth"].str.fullmatch(r"(\d{4}-\d\d-\d\d)?").all()


def test_a_rate_above_one_is_refused():
    with pytest.raises(InputError, match="between 0 and 1"):
        mistype(invent(3, 0), 20, 0)
