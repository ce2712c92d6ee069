"""Identifiers as other tools save them link as the plain ones do, or are refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fedvrl.errors import InputError
from fedvrl.linkage import sending, steps
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.plain import link_tables
from fedvrl.study import Study
from tests.tables import troubles

KEY = bytes(range(32))


def tables_of(ours, theirs, method="exact", b={}):  # noqa: B006
    linkage = {"method": method, "identifiers": list(ours)}
    study = Study(parties={"a": {"data": ours}, "b": {"data": theirs, **b}}, linkage=linkage)
    return {name: load_party(study, name, need_label=False) for name in "ab"}, study


def right_links(ours, theirs, method="exact"):
    """Rows of the same number are one person's, and no other may link."""
    rows = link_tables(*tables_of(ours, theirs, method), KEY).rows
    assert (rows["a"] == rows["b"]).all()
    return len(rows["a"])


@pytest.mark.parametrize(
    ("digits", "save"),
    [
        (18, lambda keys: troubles.as_decimals(keys, 0)),
        (30, lambda keys: troubles.as_decimals(keys, 4)),
        (20, lambda keys: pa.array(keys, pa.uint64())),
        (15, lambda keys: pa.array(map(float, keys))),
    ],
)
def test_long_keys_keep_their_digits(tmp_path, digits, save):
    keys = troubles.long_keys(0, digits)
    theirs = troubles.parquet(tmp_path / "b", save(keys))
    assert right_links(pd.DataFrame({"x": map(str, keys)}), theirs) == len(keys)


@pytest.mark.parametrize(
    ("digits", "spoil"),
    [
        (18, lambda keys: np.array(keys, np.float64)),
        (10, lambda keys: np.array(keys, np.float32)),
        (18, lambda keys: np.array(keys, np.float64).astype(np.int64)),
        (19, lambda keys: [f"{key:.1f}" for key in keys]),
        (18, lambda keys: [repr(float(key)) for key in keys]),
    ],
)
def test_keys_that_have_lost_digits_are_refused(digits, spoil):
    keys = troubles.long_keys(1, digits)
    ours, theirs = pd.DataFrame({"x": map(str, keys)}), pd.DataFrame({"x": spoil(keys)})
    with pytest.raises(InputError, match='"x" at b has lost digits'):
        right_links(ours, theirs)
    with pytest.raises(InputError, match="would merge strangers"):
        tables_of(ours, theirs, b={"person": "x"})


@pytest.mark.slow
@pytest.mark.parametrize("epoch", troubles.COUNTS)
def test_dates_of_birth_link_from_any_epoch(epoch):
    people = troubles.people(2)
    ours = people.assign(dob=troubles.spelled(people["dob"]))[:500]
    theirs = people.assign(dob=troubles.COUNTS[epoch](people["dob"]))
    assert right_links(ours, theirs) == 500


@pytest.mark.parametrize(("older", "stretch"), [(5, 1), (0, 1.35)])
def test_an_epoch_that_the_other_party_does_not_settle_is_refused(older, stretch):
    """Stretched, the partner's people are older by just the ten years between two epochs."""
    ours, theirs = troubles.people(3), troubles.people(4, older=older)
    theirs["dob"] = (11500 - stretch * (11500 - theirs["dob"])).astype(int)
    with pytest.raises(InputError, match=r'"dob" at b holds numbers.*since 1970.*since 1960'):
        right_links(
            ours.assign(dob=troubles.spelled(ours["dob"])), theirs.assign(dob=theirs["dob"] + 3653)
        )


def test_dates_of_six_digits_link_without_their_first_zero():
    people = troubles.people(2, 200)
    ours = people.assign(dob=troubles.spelled(people["dob"]))
    theirs = people.assign(dob=list(map(int, troubles.spelled(people["dob"], "%d%m%y"))))
    assert right_links(ours, theirs) == 200


def test_counts_under_another_header_ask_for_their_kind():
    people = troubles.people(2, 200).rename(columns={"dob": "d"})
    with pytest.raises(InputError, match=r'kinds = . d = "date"'):
        right_links(people.assign(d=troubles.spelled(people["d"])), people)


def test_a_profile_tells_no_years_of_few_people_or_of_a_code():
    people = troubles.people(5).assign(code=lambda frame: frame["dob"] + 30000)
    people["dob"] = troubles.spelled(people["dob"])
    tables, study = tables_of(people[:99], people)
    few, many = ([len(p.years) for p in steps.describe(tables[n], study)] for n in "ab")
    assert (few, many) == ([0, 0, 0], [0, 3, 0])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "keys"])
@pytest.mark.parametrize(
    ("form", "kind"), list(zip(troubles.LISTS, ["phone", "email", "account"] * 3, strict=False))
)
def test_any_value_of_a_list_links(method, form, kind):
    held, one = troubles.contacts(6, kind)
    listed, single = (
        pd.DataFrame({kind: map(troubles.LISTS[form], held)}),
        pd.DataFrame({kind: one}),
    )
    assert right_links(single[:200], listed, method) == 200
    assert right_links(listed, single[:200], method) == 200


@pytest.mark.parametrize("method", ["exact", "keys"])
def test_a_list_links_beside_a_name(method):
    held, one = troubles.contacts(7, "phone")
    names = troubles.people(7, len(one))[["surname"]]
    assert right_links(names.assign(phone=one)[:200], names.assign(phone=held), method) >= 198


def test_scoring_refuses_lists_and_counts_that_training_lacked():
    (held, one), born = troubles.contacts(9, "phone"), troubles.people(9, 300)["dob"]
    plain = pd.DataFrame({"phone": one, "dob": troubles.spelled(born)})
    tables, study = tables_of(plain, plain)
    settings = steps.for_new_rows(link_tables(tables, study, KEY).settings, study)
    for change, told in ({"phone": held}, "holds lists"), ({"dob": born + 3653}, "holds counts"):
        with pytest.raises(InputError, match=told):
            sending.prepare(tables_of(plain, plain.assign(**change))[0]["b"], settings)
    assert not sending.prepare(
        tables_of(plain, plain.assign(dob=born + 25569))[0]["b"], settings
    ).thin


def test_a_code_in_pieces_is_no_list():
    ours, theirs = (
        pd.DataFrame({"x": [f"{700000 + n}|{last + n}" for n in range(100)]})
        for last in (100000, 200000)
    )
    assert right_links(ours, theirs) == 0


def test_a_linker_that_cannot_link_a_list_says_so():
    held, one = troubles.contacts(8, "phone")
    with pytest.raises(InputError, match='"phone" holds lists'):
        right_links(pd.DataFrame({"phone": one}), pd.DataFrame({"phone": held}), "clk")
