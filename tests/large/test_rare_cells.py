"""What is too rare to show in a sample, or lies in another file, is read as in a small table."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.plain import link_tables
from tests.large.cases import in_batches
from tests.large.test_loading import assert_as_whole, partner, study_of


def test_a_rare_placeholder_merges_nobody():
    data = partner(6000)
    data.loc[:14, "code"] = "C990017"
    data.loc[20:22, "code"] = "C990018"  # a real person's three rows
    whole = load_party(study := study_of(data), "telco")
    with in_batches(batch=2000):
        table = load_party(study, "telco")
    assert len(table) == len(whole) == 5998
    assert "C990017" not in set(table.in_memory().identifiers["code"])
    assert any("placeholder" in note for note in table.notes)


def test_a_rare_placeholder_in_one_key_of_several_merges_nobody():
    data = partner(6000).assign(email=lambda d: d["code"] + "@example.org")
    data.loc[:14, "code"] = "C990017"
    data.loc[:3, "email"] = ""
    study = study_of(data, ["code", "email"])
    with in_batches(batch=2000):
        table = load_party(study, "telco")
    assert len(table) == len(load_party(study, "telco")) == 6000


@pytest.mark.parametrize("columns", [["code"], ["code", "email"]])
def test_a_rare_placeholder_links_no_stranger_where_people_are_named(columns):
    data = partner(6000).assign(email=lambda d: d["code"] + "@example.org", who=np.arange(6000))
    data.loc[:14, columns] = ["C990017", "c990017@example.org"][: len(columns)]
    data.loc[20:49, ["who", *columns]] = data.loc[20, ["who", *columns]].tolist()  # one person
    lead = data.loc[[0, 20, *range(100, 200)], columns].assign(y=np.arange(102) % 2)
    parties = {
        "bank": {"data": lead, "labels": True},
        "telco": {"data": data[["who", *columns]], "person": "who"},
    }
    study = Study(label="y", linkage={"identifiers": columns, "method": "exact"}, parties=parties)

    def linked():
        tables = {name: load_party(study, name) for name in parties}
        return sorted(link_tables(tables, study, bytes(32)).rows["bank"])

    with in_batches(batch=2000):
        found = linked()
    assert found == linked() == [*range(1, 102)]


@pytest.mark.parametrize("blank", [None, "NULL"])
def test_a_column_that_the_sample_would_lack_keeps_its_text(blank):
    data = partner(6000).assign(flag=blank)
    data.loc[[5, 5900], "flag"] = "Fraud"
    table = assert_as_whole(study_of(data), sample=300, batch=700)
    assert table.in_memory().features["flag"].dropna().tolist() == ["fraud"] * 2


@pytest.mark.parametrize("other", [np.nan, 0.3, "0,3"])
def test_no_file_of_a_private_lead_changes_how_another_is_read(other, tmp_path):
    rows = pd.DataFrame({"code": ["a", "b"], "y": [0, 1], "day": pd.Timestamp("1970-01-03")})
    rows.assign(rate=np.float32(0.1), size=1.125).to_parquet(tmp_path / "a.parquet")
    rows[:1].assign(rate=other, size=other).to_parquet(tmp_path / "b.parquet")
    columns = {"rate": {"categories": ["0.1", "0.3"]}, "size": {"bounds": [0, 9]}}
    parties = {"bank": {"data": tmp_path, "labels": True, "decimal": ","}, "telco": {"data": rows}}
    study = Study(label="y", columns=columns, linkage={"identifiers": ["code"]}, parties=parties)
    table = load_party(study, "bank", public=True)
    assert table.features[:2].to_numpy().tolist() == [[2.0, "0.1", 1.125]] * 2
    assert table.labels.tolist() == [-1, 1, -1]
