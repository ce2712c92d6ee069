"""Somebody whose relative alone is in the partner's file is not linked to that relative."""

from functools import cache

import numpy as np
import pytest

from benchmarks import linkage_cases as cases
from benchmarks import relatives
from fedvrl import predict, train
from fedvrl.linkage import sending
from fedvrl.linkage.plain import link_tables

FOUR = relatives.COLUMNS["birth date, postcode"]


@cache
def files(columns=FOUR, typos=0.1, rows=1500):
    kinds = ("son", "spouse", "sibling") if "date_of_birth" in columns else ("spouse",)
    return cases.only(relatives.households(rows, kinds, 0.05, typos, seed=3), columns)


def test_sons_spouses_and_siblings_are_not_linked_in_clean_files():
    found = relatives.linked(files(typos=0, rows=400), newcomers=False)
    assert found["both"] == 1 and found.drop("both").max() <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("between_two", [False, True])
@pytest.mark.parametrize("newcomers", [False, True])
@pytest.mark.parametrize("columns", relatives.COLUMNS.values(), ids=relatives.COLUMNS)
def test_nor_among_typos(columns, newcomers, between_two):
    found = relatives.linked(files(columns), newcomers=newcomers, between_two=between_two)
    assert found["both"] > 0.93 and found.drop("both").max() <= 0.15


@pytest.mark.slow
@pytest.mark.parametrize("columns", relatives.COLUMNS.values(), ids=relatives.COLUMNS)
def test_nor_in_training_with_an_error_in_a_fifth_of_the_cells(columns):
    found = relatives.linked(files(columns, 0.2), newcomers=False)
    assert found["both"] > 0.9 and found.drop("both").max() <= 0.15


@pytest.mark.slow
def test_a_newcomer_gets_no_relatives_row_after_a_noisy_training():
    found = relatives.linked(files(typos=0.2), newcomers=True, between_two=True)
    assert found["spouse"] <= 0.15 and found["sibling"] <= 0.15


@pytest.mark.slow
@pytest.mark.parametrize("newcomers", [False, True])
@pytest.mark.parametrize("change", ["blank here", "blank there", "typo", "day and month", "move"])
def test_a_birth_date_that_is_missing_or_mistyped_and_a_new_address_still_link(change, newcomers):
    ours, theirs = (
        file.copy() for file in files(relatives.COLUMNS["birth date, address, phone"], 0)
    )
    changed = theirs["entity"][:60]
    file = ours if change == "blank here" else theirs
    rows, born = file["entity"].isin(changed), file["date_of_birth"]
    if change == "move":
        home = ["address", "postcode", "phone"]
        elsewhere = relatives.households(100, (), 0, 0, seed=9)[0]
        file.loc[rows, home] = elsewhere[home][:60].to_numpy()
    else:
        swapped = born.str[:5] + born.str[8:] + born.str[4:7]
        file.loc[rows, "date_of_birth"] = {
            "typo": born.str[:3] + (9 - born.str[3].astype(int)).astype(str) + born.str[4:],
            "day and month": swapped.where(born.str[8:] <= "12", born),
        }.get(change, born.str[:0])[rows]
    settings = cases.link((ours, theirs)).settings if newcomers else None
    linked = ours["entity"].to_numpy()[cases.link((ours, theirs), settings).rows["a"]]
    assert np.isin(changed, linked).mean() > 0.9


def test_no_word_repeats_where_birth_dates_are_blank_or_a_household_is_in_one_file():
    ours, theirs = (file.copy() for file in files(typos=0, rows=400))
    ours.loc[::5, "date_of_birth"] = ""
    together = cases.with_relatives((ours, theirs))
    tables, settings = cases.tables_of(cases.study_of(together)), cases.link(together).settings
    trained = settings.model_copy(update={"calibrations": {}})
    for table in tables.values():
        codes = sending.encode(table, trained, cases.KEY, within_classes=False).codes
        codes = np.unique(codes[codes.any(axis=1)], axis=0)
        assert len(np.unique(codes)) == codes.size and (np.diff(codes.argsort(axis=1)) == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("coordinator", [None, "a"])
def test_predict_gives_a_son_no_data_of_his_fathers_and_each_link_its_match(tmp_path, coordinator):
    ours, theirs = files(rows=500)
    study = cases.study_of((ours, theirs)).replace(coordinator=coordinator)
    more = np.random.default_rng(0).normal(size=(3, len(theirs)))
    partner = study.parties["b"].data.assign(u=more[0], v=more[1], w=more[2])
    study = study.replace(parties={**study.parties, "b": {"data": partner, "truth": "entity"}})
    train(study, out=tmp_path)
    scores = predict(study, tmp_path)
    assert scores.linked[ours["entity"].str.match("son|spouse")].mean() <= 0.15
    assert ((scores.match > 0) == scores.linked).all() and set(scores.match) <= {
        0,
        0.25,
        0.5,
        0.75,
        1,
    }
    equal = ours.merge(theirs, how="left", indicator=True)["_merge"] == "both"
    assert scores.match[equal].mean() > 0.95 > 0.8 > scores.match[scores.linked & ~equal].mean()


@pytest.mark.slow
def test_a_model_trained_without_linkage_links_no_son_or_spouse():
    ours, theirs = files()
    study = cases.study_of((ours, theirs))
    tables = cases.tables_of(study)
    rows = link_tables(tables, study, cases.KEY, new_rows=True).rows["a"]
    linked = ours.index.isin(tables["a"].ids[rows].astype(int) - 1)
    assert linked[ours["entity"].str.match("son|spouse")].mean() <= 0.15
    assert linked[ours["entity"].isin(theirs["entity"])].mean() > 0.97


@pytest.mark.slow
def test_typos_alone_are_no_sign_of_twins():
    assert not cases.link(cases.generated(1500, typos=0.1)).caveat
    assert (
        "twins"
        in cases.link(cases.only(relatives.households(1500, ("twin",), 0.1, 0), FOUR)).caveat
    )


@pytest.mark.slow
def test_a_given_name_is_known_by_the_surname_beside_it_and_a_full_name_gets_the_caveat():
    apart = files(("given_name", "surname", "phone"), 0.05)
    renamed = tuple(file.rename(columns={"given_name": "name"}) for file in apart)
    assert relatives.linked(renamed, newcomers=False)["spouse"] <= 0.15
    whole = tuple(file.assign(name=file["name"] + " " + file.pop("surname")) for file in renamed)
    assert "relatives" in cases.link(whole).caveat
