"""Troubles that users of other tools reported, from the files to the links and the scores."""

import re

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study, predict, train
from fedvrl.errors import FedvrlError
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.plain import link_tables
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.io.reading import read_table
from fedvrl.tables.profile import TableProfile
from tests.tables import troubles
from tests.tables.customers import study_of

pytestmark = pytest.mark.slow


def f1(folder):
    study = Study.load(folder / "study.toml")
    tables = {name: load_party(study, name, need_label=False) for name in "ab"}
    rows = link_tables(tables, study, bytes(32)).rows
    people = {name: np.array([id_[1:] for id_ in tables[name].ids]) for name in "ab"}
    right = np.sum(people["a"][rows["a"]] == people["b"][rows["b"]])
    return 2 * right / (len(rows["a"]) + len(np.intersect1d(*people.values())))


@pytest.mark.parametrize(
    ("case", "least"),
    [("long-id-as-decimal", 1), ("dob-as-sas-days", 0.99), ("phones-in-a-list", 1)],
)
def test_links(public_data, case, least):
    assert f1(public_data / "reported" / case) >= least


def test_lost_digits_are_named(public_data):
    with pytest.raises(FedvrlError, match='"account" at b has lost digits'):
        f1(public_data / "reported" / "long-id-as-float")


@pytest.mark.parametrize(
    ("case", "method", "group", "low", "high"),
    [
        ("beyond-the-limits", "linked-trees", lambda b: b["level"] == ">80", 0.79, 0.89),
        ("codes-with-letters", "linked-trees", lambda b: b["diagnosis"] == "E950", 0.65, 1),
        ("label-with-stata-missing", "linked-trees", lambda b: b["row"] != "", 0.39, 0.45),
        ("percent-format-in-part", "linked", lambda b: b["used"].rank(pct=True) > 0.9, 0.78, 0.88),
        ("far-date-from-spark", "linked", lambda b: b["ends"].rank(pct=True) < 0.1, 0.85, 0.95),
    ],
)
def test_scores(public_data, tmp_path, case, method, group, low, high):
    study = Study.load(public_data / "reported" / case / "study.toml")
    train(study, method, engine="shares", out=tmp_path)
    scores, partner = predict(study, tmp_path), read_table(study.parties["b"].data)
    chosen = scores["id"].str[1:].isin(partner["row"][group(partner)].str[1:])
    assert low <= scores["probability"][chosen].mean() <= high


@pytest.mark.parametrize("method", ["linked", "linked-trees", "linked-logistic"])
def test_a_renamed_level_is_named(public_data, tmp_path, method):
    folder = public_data / "reported" / "level-renamed"
    model = train(folder / "study.toml", method, engine="shares", out=tmp_path)
    with pytest.raises(FedvrlError, match='"status"'):
        predict(folder / "study.toml", tmp_path, {"b": folder / "later.csv"})
    with pytest.raises(FedvrlError, match='"status"'):
        model.predict(pd.read_csv(folder / "later.csv").assign(u=0.0))


@pytest.mark.parametrize("coordinator", [{}, {"coordinator": "a"}], ids=["third", "two alone"])
@pytest.mark.parametrize("method", ["exact", "keys"])
def test_lists_and_counts_link_in_scoring_too(tmp_path, coordinator, method):
    held, one = troubles.contacts(0, "phone", 400)
    rng, born = np.random.default_rng(0), troubles.people(0, 400)["dob"]
    u, v = rng.normal(size=(2, 400))
    ours = pd.DataFrame({"phone": one, "dob": troubles.spelled(born), "u": u, "y": u + v > 0})
    theirs = pd.DataFrame({"phone": held, "dob": born + 3653, "v": v, "w": v**2, "z": v**3})[:300]
    for identifiers in ["phone"], ["phone", "dob"]:
        unused = {"ignore": ["dob"] * (len(identifiers) == 1)}
        study = Study(
            label="y",
            parties={
                "a": {"data": ours, "labels": True, **unused},
                "b": {"data": theirs, **unused},
            },
            linkage={"method": "keys" if coordinator else method, "identifiers": identifiers},
            **coordinator,
        )
        train(
            study,
            out=(out := tmp_path / str(len(identifiers))),
            engine="paillier" if coordinator else "shares",
        )
        assert predict(study, out)["linked"].tolist() == [True] * 300 + [False] * 100


def test_clean_public_tables_raise_no_alarm(public_data):
    for path in sorted((public_data / "uci").glob("*.csv.gz")):
        frame = pd.read_csv(path, dtype="str", keep_default_na=False).sample(frac=1, random_state=0)
        study = study_of(pd.DataFrame({"default": [0, 1]}), frame[: len(frame) // 2])
        table = load_party(study, "insurer")
        assert table.notes == (), path.name
        numeric = pd.read_csv(path, na_values="?").select_dtypes("number").shape[1]
        assert table.features.select_dtypes("number").shape[1] == numeric, path.name
        profile = TableProfile.of(table)
        for rows in 1, 30, 300, len(frame) // 2:
            batch = frame[-min(rows, len(frame) // 2) :]
            notes = open_for_scoring(study, "insurer", batch, rows <= 300)(profile).notes
            alarms = [note for note in notes if not re.search("shifted far|rows are gone", note)]
            assert not alarms, (path.name, rows)
