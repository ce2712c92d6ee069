"""Values that stand for "unknown", and rows with too little to link on."""

import hashlib

import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from fedvrl.linkage.identifiers import Identifier
from fedvrl.linkage.people import identifier_notes
from fedvrl.study.sections import Linkage

pytestmark = pytest.mark.slow  # whole runs, from tables to results

PEOPLE = cases.only(cases.generated(600, typos=0), ["given_name", "surname", "date_of_birth"])
NUMBERS = np.random.default_rng(0).choice(10**8, 900, replace=False) + 10**8
KEYED = tuple(f[["entity"]].assign(no=NUMBERS[f["entity"].astype(int)].astype(str)) for f in PEOPLE)


def spoiled(files, share, **values):
    """The files with these values in a share of their rows; and who is whole in both."""
    changed, whole = [], []
    for seed, file in enumerate(files):
        rows = np.random.default_rng(seed).random(len(file)) < share
        changed.append(file.assign(**{c: file[c].mask(rows, v) for c, v in values.items()}))
        whole.append(set(file["entity"][~rows]))
    return tuple(changed), set.intersection(*whole)


def linked(files, links):
    """Who was linked. Nobody may be linked to a stranger."""
    ours, theirs = (f["entity"].to_numpy()[links.rows[n]] for n, f in zip("ab", files, strict=True))
    assert list(ours) == list(theirs)
    return set(ours)


def digest(value):
    return hashlib.sha256(f"pepper{value}".encode()).hexdigest()


@pytest.mark.parametrize("method", ["clk", "exact"])
@pytest.mark.parametrize(
    ("value", "share", "spell"),
    [("000000000", 0.004, str), ("PENDING", 0.04, str), ("480019273", 0.5, str), ("", 0.1, digest)],
)
def test_one_key_on_many_rows_links_nobody(method, value, share, spell):
    files, whole = spoiled(KEYED, share, no=value)
    files = tuple(file.assign(no=file["no"].map(spell)) for file in files)
    trained = cases.link(files, method=method)
    assert linked(files, trained) == whole
    assert linked(files, cases.link(files, trained.settings, method=method)) == whole
    assert trained.counts["a"]["placeholders"] == (files[0]["no"] == spell(value)).sum() > 0


def test_a_lone_applicant_with_the_placeholder_is_not_linked():
    files, _ = spoiled(KEYED, 0.05, no="480019273")
    settings = cases.link(files, method="exact").settings
    applicant = pd.DataFrame({"entity": ["new"], "no": ["480019273"]})
    assert not len(cases.link((applicant, files[1]), settings, method="exact"))


def test_several_placeholders_in_one_column_are_all_found():
    files = tuple(file.copy() for file in KEYED)
    for file in files:
        file.loc[:134, "no"] = np.repeat(["700100200", "700100300", "700100400"], [90, 30, 15])
    assert len(linked(files, cases.link(files, method="exact"))) == 300 - 135


def test_among_loans_a_large_customer_is_linked_and_a_placeholder_is_not():
    (lead, partner), whole = spoiled(KEYED, 0.06, no="480019273")
    times = np.random.default_rng(0).integers(1, 8, 600)
    times[int(min(whole))] = 50
    files = lead.iloc[np.repeat(np.arange(600), times)], partner
    assert linked(files, cases.link(files, method="exact")) == whole


@pytest.mark.parametrize("seed", range(3))
def test_the_customers_with_the_most_rows_are_no_placeholder(seed):
    times = np.ceil(np.random.default_rng(seed).lognormal(1, 1.2, 600)).astype(int)
    files = KEYED[0].iloc[np.repeat(np.arange(600), times)], KEYED[1]
    links = cases.link(files, method="exact")
    assert times.max() > 80
    assert (links.counts["a"]["placeholders"], links.person_count) == (0, 300)


@pytest.mark.parametrize(
    ("share", "values"),
    [
        (0.05, {"given_name": "Max", "surname": "Mustermann", "date_of_birth": "1964-08-12"}),
        (0.4, {"surname": "K.A.", "date_of_birth": "1911-11-11"}),
        (0.2, {"surname": "Inconnu", "date_of_birth": "9999-12-31"}),
        (0.2, {"given_name": "", "date_of_birth": ""}),
    ],
)
def test_rows_with_too_little_left_are_counted_and_spoil_nothing(share, values):
    files, whole = spoiled(PEOPLE, share, **values)
    trained = cases.link(files)
    assert linked(files, trained) == whole
    assert linked(files, cases.link(files, trained.settings)) == whole
    thin = (files[0][list(values)] == pd.Series(values)).all(axis=1).sum()
    assert (trained.counts["a"]["thin"], trained.counts["a"]["blank"]) == (thin, 0)
    assert any(f"{thin} of a's 600 rows cannot be linked" in said for said in trained.warnings)
    assert not [v for v in values.values() if v and v in " ".join(trained.warnings)]


def test_a_model_of_format_1_links_a_placeholder_as_it_did_and_says_so():
    files, _ = spoiled(KEYED, 0.05, no="480019273")
    trained = cases.link(files, method="exact").settings
    identifiers = (Identifier(column="no", kind="code", bits=410),)
    old = trained.model_copy(update={"format": 1, "identifiers": identifiers})
    links = cases.link(files, old, method="exact")
    assert len(links) == files[0]["no"].isin(files[1]["no"]).sum()
    assert "A model from an earlier fedvrl links them as it always did" in links.warnings[0]


def test_a_row_with_enough_beside_its_placeholder_is_linked():
    files, _ = spoiled(cases.generated(600, typos=0), 0.3, date_of_birth="1950-06-15")
    links = cases.link(files)
    assert links.counts["a"]["placeholders"] > 150
    assert cases.accuracy(files, links)[1][-1] > 0.99


def test_a_real_name_that_is_common_at_one_party_is_encoded_as_at_the_other():
    lead, partner = (file.copy() for file in PEOPLE)
    lead.loc[:309, "surname"] = partner.loc[:9, "surname"] = "Nguyen"
    assert len(linked((lead, partner), cases.link((lead, partner), method="exact"))) == 300


def test_the_party_itself_is_told_which_value_it_was():
    (file, _), _ = spoiled(KEYED, 0.05, no="480019273")
    notes = identifier_notes(file[["no"]], Linkage(identifiers=["no"]))
    assert '"no" has a placeholder' in notes[0]
    assert '"480019273"' in notes[0]
    assert not identifier_notes(KEYED[0][["no"]], Linkage(identifiers=["no"]))


def born(more):
    """About ten people a day in 1969 and 1970, 18 of them on 1970-01-01; typos; and ``more``."""
    days = np.arange("1969-01-01", "1971-01-01", dtype="datetime64[D]").astype(str)
    counts = dict(zip(days, np.random.default_rng(0).poisson(10, len(days)), strict=True))
    counts |= {f"17{day[2:]}": 1 for day in days} | {"1970-01-01": 18} | more
    dates = np.repeat([*counts], [*counts.values()])
    numbers = (np.arange(len(dates)) * 7919 + 10**8).astype(str)
    return pd.DataFrame({"entity": numbers, "no": numbers, "date_of_birth": dates})


@pytest.mark.parametrize(
    "placeholders", [{}, {"1970-01-01": 40}, {"1900-01-01": 8}, {"1899-12-30": 8, "1899-12-31": 9}]
)
def test_a_usual_placeholder_is_real_if_the_days_beside_it_are_as_common(placeholders):
    file = born(placeholders)
    links = cases.link((file, file.head(300)), method="exact")
    assert links.counts["a"]["placeholders"] == sum(placeholders.values())


def test_a_rare_placeholder_is_found_beside_others_like_it():
    file = KEYED[0].copy()
    file.loc[:8, "no"] = np.repeat(["999999", "999998", "999997"], 3)
    assert cases.link((file, KEYED[1]), method="exact").counts["a"]["placeholders"] == 3


def test_a_model_of_format_2_still_blanks_such_a_birthday():
    files = born({}), born({}).head(300)
    old = cases.link(files, method="exact").settings.model_copy(update={"format": 2})
    assert cases.link(files[::-1], old, method="exact").counts["b"]["placeholders"] == 18
