"""Data that has clearly changed stops a scoring, and honest data does not."""

import json
import logging
import re

import numpy as np
import pandas as pd
import pytest

from clients.app import _declined
from fedvrl import ChangedData, Study, predict
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.profile import TableProfile
from simulations.data.people import IDENTIFIERS, invent
from tests.scoring import trained

ROWS = 1200
FEATURES = ["age", "income", "spend", "weight", "sex", "region", "month", "joined", "noise"]


def people(seed, months=(1, 7)):
    rng, rows = np.random.default_rng(seed), invent(ROWS, seed)
    region = rng.choice(["north", "south", "coast"], ROWS)
    income = rng.lognormal(10, 0.6, ROWS) * np.where(region == "coast", 5, 1)
    month = rng.integers(*months, ROWS)
    return rows.assign(
        age=2025 - rows["date_of_birth"].str[:4].astype(int),
        income=income.round(2),
        spend=(income * rng.lognormal(-3, 0.5, ROWS)).round(2),
        weight=rng.normal(75, 12, ROWS).round(1),
        sex=rng.integers(1, 3, ROWS),
        region=region,
        month=month,
        joined=np.datetime64("2024-01-01") + 30 * month + rng.integers(0, 30, ROWS),
        noise=np.where(region == "north", np.nan, rng.normal(size=ROWS)),
    )


THEN, NOW = people(0), people(1)
STUDY = Study(
    label="y",
    linkage={"identifiers": IDENTIFIERS},
    parties={
        "bank": {"data": THEN.assign(y=np.arange(ROWS) % 2), "labels": True},
        "telco": {"data": THEN},
    },
)


@pytest.fixture(scope="module")
def profiles():
    made = {name: TableProfile.of(load_party(STUDY, name), STUDY) for name in STUDY.names}
    return {name: TableProfile.model_validate_json(p.model_dump_json()) for name, p in made.items()}


def moved(rows, names, order):
    return rows.assign(**{name: rows[name].to_numpy()[order] for name in names})


DOWN, SHUFFLED = np.arange(ROWS) - 1, np.random.default_rng(0).permutation(ROWS)
ANYWHERE = [
    (NOW.assign(income=NOW["income"] * 100), '"income" seems to be in other units'),
    (NOW.assign(weight=NOW["weight"] * 2.2), '"weight" seems to be in other units'),
    (NOW.assign(weight=NOW["weight"] + 500), '"weight" lies far outside'),
    (NOW.assign(noise=None), '"noise" is blank in 100%'),
    (NOW.assign(noise=0), '"noise" is all zeros'),
    (NOW.assign(sex=NOW["sex"] - 1), '"sex" seems to have other codes'),
    (NOW.replace({"region": {"coast": "secret"}}), 'level of "region" .* renamed'),
    (NOW.assign(age=NOW["weight"], weight=NOW["age"]), '"age", "weight" have another column'),
    (NOW.assign(postcode=NOW["surname"]), '"postcode" has no digits'),
    (moved(NOW, ["spend"], SHUFFLED), 'rows of "spend" are out of step with other'),
    (moved(NOW, FEATURES, DOWN), '"age" are out of step with other'),
]
AT_A_PARTNER = [
    (THEN[:500], "shrunk from 1,200 people to 500"),
    (NOW[NOW["region"] != "south"], 'level of "region" has vanished'),
    (moved(THEN, ["weight"], SHUFFLED), '"weight" are out of step with the identifiers'),
    (moved(THEN.assign(weight=THEN["weight"] + 3), ["weight"], DOWN), '"weight" are out of step'),
]


@pytest.mark.parametrize(
    ("party", "rows", "said"),
    [
        *(("bank", *case) for case in ANYWHERE),
        *(("telco", *case) for case in ANYWHERE + AT_A_PARTNER),
    ],
)
def test_a_clear_change_is_refused_by_name(profiles, party, rows, said):
    with pytest.raises(ChangedData, match=f"{said}.* --accept-changes") as raised:
        open_for_scoring(STUDY, party, rows)(profiles[party])
    assert "secret" not in str(raised.value)
    told = _declined(party, raised.value).reason
    assert "refused, because it has clearly changed" in told
    assert not any(name in told for name in THEN)


def test_the_flag_makes_it_a_warning(profiles):
    rows, said = ANYWHERE[0]
    [note] = open_for_scoring(STUDY, "telco", rows, accept_changes=True)(profiles["telco"]).notes
    assert said in note


@pytest.mark.parametrize(
    ("party", "rows"),
    [
        ("telco", people(2, months=(25, 31))),
        ("telco", pd.concat([THEN, NOW, people(2)])),
        ("telco", THEN.assign(income=THEN["income"] * 1.5, age=THEN["age"] + 1)),
        ("telco", THEN.assign(weight=NOW["weight"]).sort_values("weight")),
        ("bank", people(2, months=(25, 26))),
        ("bank", NOW.nlargest(50, "income")),
        ("bank", NOW.nsmallest(50, "spend")),
        ("bank", NOW[NOW["region"] == "coast"]),
        ("bank", NOW[NOW["region"] == "north"]),
        ("bank", NOW[NOW["age"].between(30, 32)]),
    ],
)
def test_honest_rows_are_read(profiles, party, rows):
    assert len(open_for_scoring(STUDY, party, rows)(profiles[party])) == len(rows)


@pytest.mark.parametrize("window", [None, 2])
def test_a_partner_s_history_may_be_longer_or_shorter(window):
    def export(first, last):  # a third of the people leave each month, and others come
        months = (
            NOW[100 * n * bool(window) :][:300].assign(day=np.datetime64("2024-01") + n)
            for n in range(first, last)
        )
        return pd.concat(months)[[*IDENTIFIERS, "day", "spend"]]

    telco = {"data": export(0, 9 if window else 2), "time": "day", "aggregate": {"spend": "sum"}}
    parties = {"bank": {"data": THEN, "labels": True}, "telco": telco | {"window": window}}
    study = Study(label="y", as_of="joined", linkage=STUDY.linkage, parties=parties)
    profile = TableProfile.of(load_party(study, "telco"), study)
    later = export(7, 9) if window else export(0, 30)
    assert len(open_for_scoring(study, "telco", later)(profile))


def test_a_person_s_several_rows_may_come_in_any_order():
    loans = pd.concat([THEN, NOW.assign(**THEN[list(IDENTIFIERS)])], ignore_index=True)
    table = load_party(STUDY, "bank", data=loans.assign(y=loans.index % 2))
    profile = TableProfile.of(table)
    assert open_for_scoring(STUDY, "bank", loans[::-1])(profile).notes == ()


def test_a_profile_has_no_value_that_is_one_person_s(profiles):
    stored = profiles["telco"].model_dump_json()
    numbers = {float(number) for number in re.findall(r"\d+\.\d+", stored)}
    assert not numbers & {value for value in (*THEN["income"], *THEN["spend"]) if value % 1}
    assert not any(f'"{name.lower()}"' in stored.lower() for name in THEN["surname"])
    assert len(json.loads(stored)["sketch"]["people"]) <= ROWS / 20


def test_a_lone_row_is_marked_and_a_stranger_is_normal(caplog):
    case = trained.trained()
    rows = case.rows("bank").tail(40)  # no partner knows them
    odd = rows[:2].assign(income=[0.5, 1e4], job=["clerk", "astronaut"])
    with caplog.at_level(logging.WARNING):
        assert predict(case.study, case.folder, {"bank": odd})["outside"].tolist() == [
            "",
            "income, job",
        ]
        assert not caplog.text
        assert not predict(case.study, case.folder, {"bank": rows})["outside"].any()
    assert "Only 0 of 40 rows could be linked" in caplog.text
