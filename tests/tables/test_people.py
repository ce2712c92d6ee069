"""Several rows a person: who is taken for one, what a partner's rows become, who is held out."""

import numpy as np
import pandas as pd
import pytest

from fedvrl.errors import InputError
from fedvrl.features.encoding import Features
from fedvrl.linkage.loading import by_person, load_party
from fedvrl.study import Study

STATEMENTS = pd.DataFrame(
    [
        ("A7", "K0001", "2023-03-01", 30, "gold", "f"),
        ("b2", "K0002", "2023-01-01", -9, "basic", "m"),
        ("A7", "K0001", "2023-01-01", 10, "basic", "f"),
        ("A7", "K0001", "2023-02-01", -9, "basic", None),
        ("B2", "K0003", "2023-01-01", None, None, "m"),
        ("A7", "K0001", "2024-01-01", 800, "gold", "f"),
        ("A7", "K0001", None, 900, "gold", "f"),
    ],
    columns=["customer", "key", "month", "balance", "plan", "sex"],
)
UNTIL = {"person": "customer", "until": {"month": "2024-01-01"}}


def study_of(partner, lead=None, *, insurer=None, bank=None, **settings):
    settings = {"linkage": {"method": "exact", "identifiers": ["key"]}} | settings
    lead = {"data": partner if lead is None else lead, "labels": True, **(bank or {})}
    parties = {"bank": lead, "insurer": {"data": partner, **(insurer or {})}}
    return Study(label="y", parties=parties, **settings)


def statements(rows=STATEMENTS, public=False, **insurer):
    study = study_of(rows, insurer=insurer, shared=["sex"], columns={"balance": {"missing": -9}})
    table = load_party(study, "insurer", public=public)
    return by_person(study, table) if public else table


def by_key(table):
    frame = pd.concat([table.identifiers, table.features, table.shared], axis=1)
    return frame.set_index("key").sort_index().astype(object).where(pd.notna, None).to_dict("list")


def monthly(seed, people=300, key="K{:05}"):
    """One to six rows a person, in no order."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(people), rng.integers(1, 7, people)))
    return pd.DataFrame(
        {
            "row": np.arange(len(who)),
            "key": [key.format(37 * person + 1) for person in who],
            "spend": np.where(rng.random(len(who)) < 0.1, np.nan, rng.normal(who, 5)),
            "y": rng.integers(0, 2, len(who)),
        }
    )


@pytest.mark.parametrize(("seed", "key"), [(0, "K{:05}"), (1, "user{}@example.org"), (2, "9{:08}")])
def test_a_partners_rows_become_one_a_person_with_no_setting(seed, key):
    rows = monthly(seed, key=key).drop(columns=["row", "y"])
    found = by_key(load_party(study_of(rows), "insurer"))
    expected = rows.groupby("key")["spend"].agg(["mean", "size"])
    np.testing.assert_allclose(np.array(found["spend"], float), expected["mean"])
    assert found["person_rows"] == expected["size"].tolist()


def test_a_file_with_one_row_a_person_is_left_as_it_is():
    rows = monthly(0).drop_duplicates("key").drop(columns="y")
    table = load_party(study_of(rows, insurer={"id": "row"}), "insurer")
    assert (list(table.features), table.notes) == (["spend"], ())
    assert table.ids.tolist() == rows["row"].astype(str).tolist()


def test_the_default_is_the_mean_and_the_commonest_level_before_until():
    table = statements(**UNTIL)
    assert by_key(table) == {
        "balance": [20, -9, None],
        "plan": ["basic", "basic", None],
        "person_rows": [3, 1, 1],
        "sex": ["f", "m", "m"],
    }
    assert 'until leaves out 1 row with no "month"' in " ".join(table.notes)


@pytest.mark.parametrize("public", [False, True])
def test_each_statistic_passes_over_blanks_and_stand_ins(public):
    asked = {"balance": ["min", "max", "sum", "last", "count", "mode"], "Plan": ["last", "count"]}
    found = by_key(statements(public=public, aggregate=asked, **UNTIL))
    assert found.pop("person_rows", None) == (None if public else [3, 1, 1])
    assert found == {
        "balance_min": [10, -9, None],
        "balance_max": [30, -9, None],
        "balance_sum": [40, None, None],
        "balance_last": [30, -9, None],
        "balance_count": [2, 0, 0],
        "balance_mode": [10, -9, None],
        "Plan_last": ["gold", "basic", None],
        "Plan_count": [3, 1, 0],
        "sex": ["f", "m", "m"],
    }


@pytest.mark.parametrize(
    ("months", "until"),
    [
        (["31/12/2023", "01/01/2024"], "2024-01-01"),
        (["Dec 2023", "Jan 2024"], "2024-01-01"),
        ([202312, 202401], "2024-01-01"),
        ([20231231, 20240101], "2024-01-01"),
        ([2023, 2024], "2024-01-01"),
        ([11, 12], 12),
    ],
)
def test_until_takes_a_time_however_it_is_written(months, until):
    rows = STATEMENTS.iloc[[0, 2]].assign(month=months)
    assert by_key(statements(rows, until={"month": until}))["balance"] == [30]


@pytest.mark.parametrize(
    ("insurer", "message"),
    [
        ({"aggregate": {"plan": "mean"}}, 'mean of "plan", which holds categories'),
        ({"aggregate": {"sex": "mode"}}, "is shared, so it has one value a person"),
        ({"aggregate": {"balanse": "max"}}, 'Did you mean "balance"'),
        ({"until": {"month": "2020-01-01"}}, "leaves no row"),
        ({"until": {"balance": "2020-01-01"}}, "holds no dates"),
        ({"person": "client"}, r"which person under \[parties.insurer\] names"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_explained(insurer, message):
    with pytest.raises(InputError, match=message):
        statements(**insurer)


@pytest.mark.parametrize("bank", [{}, {"id": "row"}, {"person": "key"}])
def test_the_lead_keeps_its_rows_and_holds_out_whole_people(bank):
    rows = monthly(3, people=1000)
    table = load_party(study_of(rows, bank=bank), "bank")
    held = pd.Series(table.held_out).groupby(rows["key"]).mean()
    assert (len(table), len(set(table.people))) == (len(rows), 1000)
    assert set(held) == {0, 1}
    assert 0.21 < held.mean() < 0.29
    backwards = load_party(study_of(rows.iloc[::-1], bank=bank), "bank")
    assert (backwards.held_out[::-1] == table.held_out).all()


def test_a_private_read_merges_nothing_and_holds_out_by_no_feature():
    rows = monthly(4).drop(columns="row")
    assert len(load_party(study_of(rows), "insurer", public=True)) == len(rows)
    table = load_party(study_of(rows), "bank", public=True)
    changed = rows.assign(spend=1.0, y=rows["y"].mask(rows.index < 5))
    other = load_party(study_of(changed), "bank", public=True)
    assert (len(other), table.whole) == (len(rows) - 5, None)
    assert (other.whole.held_out == table.held_out).all()


def test_a_level_of_one_person_with_many_rows_is_not_told_apart():
    rows = monthly(5).assign(job=lambda rows: np.where(rows["spend"] > 150, "clerk", "nurse"))
    one = rows.iloc[[0] * 15].assign(key="K99999", job="astronaut", spend=1e6)
    study = study_of(pd.concat([rows, one]).drop(columns="row"), holdout=0)
    spend, job = Features.of(load_party(study, "bank"), study).codings
    assert "astronaut" not in job.levels
    assert spend.high < 400
