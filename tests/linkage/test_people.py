"""Several rows a person, relatives, and what the estimate of precision cannot see."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from fedvrl.linkage import Linker, Pairs, register_linker
from fedvrl.linkage.exact import hashes
from fedvrl.linkage.people import find_people, one_row_each
from fedvrl.study.sections import Linkage
from simulations.data.people import IDENTIFIERS

pytestmark = pytest.mark.slow  # whole runs, from tables to results

CLEAN = cases.generated(400, typos=0)
LINKAGE = Linkage(identifiers=IDENTIFIERS)


class ByBirthAndPostcode(Linker):
    """A plug-in that knows nothing of people or of must_agree."""

    words = 1

    def encode(self, columns, identifiers, key):
        return hashes(columns[2:], identifiers[2:], key, 1)

    def match(self, lead, partner, threshold):
        _, ours, theirs = np.intersect1d(lead.codes, partner.codes, return_indices=True)
        return Pairs(ours, theirs, np.ones(len(ours)))


register_linker("birth-and-postcode", ByBirthAndPostcode())
METHODS = ["clk", "exact", "birth-and-postcode"]


def entities(files, links):
    return [f["entity"].to_numpy()[r] for f, r in zip(files, links.rows.values(), strict=True)]


def with_twins(files, column, count=40):
    """Some of the lead's strangers have a twin at the partner, who differs in one column."""
    lead, partner = files
    twins = lead[:count].assign(entity="twin " + lead["entity"][:count])
    twins[column] = lead[column].to_numpy()[count : 2 * count]
    twins = twins[twins[column] != lead[column][:count]]
    return lead, pd.concat([partner, twins], ignore_index=True)


@pytest.mark.parametrize("method", METHODS)
def test_each_of_the_leads_rows_gets_its_persons_partner_row(method):
    files = cases.repeated(CLEAN, typos=0, most=9)
    links = cases.link(files, method=method)
    ours, theirs = entities(files, links)
    assert list(ours) == list(theirs)
    assert len(links) == files[0]["entity"].isin(files[1]["entity"]).sum()
    assert links.person_count == 200
    assert np.array_equal(links.people, pd.factorize(ours)[0])
    assert not links.warnings


def test_repeats_with_fresh_typos_are_one_person():
    files = cases.repeated(cases.generated(800, typos=0))
    links = cases.link(files)
    precision, f1 = cases.accuracy(files, links)
    assert f1[-1] > 0.97
    assert links.estimated_precision == pytest.approx(precision[-1], abs=0.03)
    assert len(links) > 0.9 * files[0]["entity"].isin(files[1]["entity"]).sum()


def test_public_people_repeated_with_fresh_typos(public_data):
    files = cases.repeated(cases.public(public_data, "febrl-hard"))
    links = cases.link(files)
    precision, f1 = cases.accuracy(files, links)
    assert f1[-1] >= 0.96
    assert links.estimated_precision == pytest.approx(precision[-1], abs=0.03)


def test_relatives_are_not_merged_even_in_a_file_full_of_typos():
    file = cases.repeated(cases.with_relatives(CLEAN, 0.1), typos=0.1)[0]
    people = find_people(file[list(IDENTIFIERS)], LINKAGE)
    assert (file["entity"].groupby(people).nunique() > 1).sum() <= 4
    assert people.max() + 1 < 1.05 * file["entity"].nunique()


def test_the_people_and_their_records_do_not_depend_on_the_order_of_the_rows():
    file = cases.repeated(CLEAN)[0][list(IDENTIFIERS)]
    records = []
    for rows in file, file.sample(frac=1, random_state=0):
        people = find_people(rows, LINKAGE)
        records.append(one_row_each(rows, people, LINKAGE).take(people).set_index(rows.index))
    assert records[0].equals(records[1].sort_index())


def test_a_persons_record_has_the_commonest_real_value_of_each_column():
    rows = pd.DataFrame(
        [
            ["Ann", "UNKNOWN", "1990-04-13", ""],
            ["Ann", "UNKNOWN", "1990-04-13", "2600"],
            ["Anm", "Lee", "1990-04-13", ""],
        ],
        columns=IDENTIFIERS,
    )
    record = one_row_each(rows, np.zeros(3, np.int64), LINKAGE)
    assert record.to_numpy().tolist() == [["Ann", "Lee", "1990-04-13", "2600"]]


def test_namesakes_are_not_one_person_for_having_a_common_name():
    names = cases.generated(3000, typos=0)[0][["given_name", "surname"]].copy()
    names.iloc[:100, 0], names.iloc[95:200, 1] = "Wei", "Wang"
    people = find_people(names, Linkage(identifiers=list(names)))
    assert len(set(people[95:100])) == 5


@pytest.mark.parametrize(
    ("method", "column"),
    [
        ("keys", "given_name"),
        ("clk", "given_name"),
        ("clk", "date_of_birth"),
        ("birth-and-postcode", "given_name"),
    ],
)
def test_must_agree_keeps_twins_and_sons_apart_in_training_and_scoring(method, column):
    files = with_twins(CLEAN, column)
    assert cases.accuracy(files, cases.link(files, method=method))[0][-1] < 0.9
    how = {"method": method, "must_agree": [column]}
    trained = cases.link(files, **how)
    for links in trained, cases.link(files, trained.settings, **how):
        assert cases.accuracy(files, links)[1][-1] > 0.995


def test_under_clk_a_blank_does_not_disagree():
    lead, partner = CLEAN[0], CLEAN[1].copy()
    partner.loc[:19, "given_name"] = ""
    assert cases.f1((lead, partner), method="clk", must_agree=["given_name"]) == 1


def test_the_estimate_says_what_it_cannot_see():
    files = with_twins(CLEAN, "given_name")
    links = cases.link(files)
    assert links.inexact == pytest.approx(1 - cases.accuracy(files, links)[0][-1], abs=0.01)
    assert "twins" in links.caveat
    assert f"about {links.inexact:.0%} of the links" in links.caveat
    assert not cases.link(CLEAN).caveat


@pytest.mark.parametrize("overlap", [0.1, 0.6])
def test_clean_files_are_not_doubtful_even_with_relatives(overlap):
    files = cases.with_relatives(cases.generated(1000, overlap, typos=0), 0.3)
    assert not cases.link(files).facts()["doubtful"]
