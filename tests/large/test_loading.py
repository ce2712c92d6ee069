"""A table that is read in batches has the rows that it would have if read whole."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.errors import InputError
from fedvrl.linkage.loading import load_party
from fedvrl.machine import Means, using
from fedvrl.spool import OnDisk, Spool
from fedvrl.tables.batches import BatchedTable
from fedvrl.tall import Tall
from simulations.data.people import IDENTIFIERS, invent, mistype
from tests.large.cases import in_batches

ROWS = 900


def partner(rows=ROWS):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "no": np.arange(rows),
            "code": [f"C{n:06}" for n in rng.permutation(rows)],
            "spend": rng.normal(size=rows).round(3),
            "plan": rng.choice(["Gold", "basic", None], rows),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(rows), "D"),
        }
    )


def study_of(data, identifiers=("code",), **own):
    lead = pd.DataFrame({name: ["a", "b"] for name in identifiers} | {"y": [0, 1]})
    parties = {"bank": {"data": lead, "labels": True}, "telco": {"data": data, "id": "no", **own}}
    return Study(label="y", linkage={"identifiers": list(identifiers)}, parties=parties)


def rows_of(table):
    table = table.in_memory()
    return pd.concat([table.identifiers, table.features], axis=1).set_axis(table.ids).sort_index()


def assert_as_whole(study, **how):
    whole = load_party(study, "telco")
    with in_batches(**how):
        table = load_party(study, "telco")
    assert isinstance(table, BatchedTable)
    pd.testing.assert_frame_equal(rows_of(table), rows_of(whole))
    assert table.sample.forms == whole.forms
    return table


@pytest.mark.parametrize("kind", ["frame", "parquet", "csv", "folder"])
def test_every_source_gives_the_whole_tables_rows(kind, tmp_path):
    data = partner()
    if kind == "folder":
        data.assign(part=data["no"] % 7).to_parquet(tmp_path / "t", partition_cols=["part"])
    elif kind == "parquet":
        data.set_index("no").to_parquet(tmp_path / "t")
    else:
        data.to_csv(tmp_path / "t", index=False)
    assert len(assert_as_whole(study_of(data if kind == "frame" else tmp_path / "t"))) == ROWS


def test_neither_batches_nor_memory_nor_the_files_order_change_the_table():
    found = []
    for batch, on_disk, data in (150, True, partner()), (401, False, partner()[::-1]):
        with in_batches(batch=batch, on_disk=on_disk):
            found.append(load_party(study_of(data), "telco"))
    assert found[0].in_memory().ids.tolist() == found[1].in_memory().ids.tolist()
    assert found[0].sample.ids.tolist() == found[1].sample.ids.tolist()


def test_the_order_follows_from_the_partys_secret_and_not_from_the_file():
    with in_batches():
        one, other = (load_party(study_of(partner()), "telco", key=k * 32) for k in (b"a", b"b"))
    one, other = (table.in_memory().ids.astype(int) for table in (one, other))
    assert max(abs(np.corrcoef([one, other, np.arange(ROWS)])[np.triu_indices(3, 1)])) < 0.15


@pytest.mark.parametrize("own", [{}, {"person": "code"}], ids=str)
def test_a_persons_rows_are_merged_from_all_the_batches(own):
    data = partner(2000).assign(code=lambda d: d["code"].take(d["no"] % 700).to_numpy())
    data.loc[:5, "code"] = None
    aggregate = {"spend": ["last", "sum", "count"]}
    table = assert_as_whole(
        study_of(
            data.assign(no=data["code"].fillna(data["no"].astype(str))), aggregate=aggregate, **own
        )
    )
    assert "2,000 rows are 706 people" in table.notes[-1]


def test_until_cuts_whole_batches_off_and_orders_a_persons_rows():
    data = partner(3000).assign(code=lambda d: d["code"].take(d["no"] % 700).to_numpy())
    data = data.assign(no=data["code"]).sort_values("since", ascending=False)
    until = {"since": "2025-01-01"}
    assert_as_whole(study_of(data, until=until, aggregate={"spend": ["last"]}))


def test_keys_that_differ_only_in_case_stay_two_people():
    data = partner().assign(code=lambda d: "aB" + d["code"])
    data.loc[1, "code"] = data.loc[0, "code"].lower()
    assert len(assert_as_whole(study_of(data))) == ROWS


def test_a_placeholder_makes_no_person():
    data = partner()
    data.loc[::10, "code"] = "C555123"
    assert len(assert_as_whole(study_of(data))) == ROWS


@pytest.mark.slow
def test_records_with_typos_are_found_in_other_batches():
    people = invent(ROWS, 1)
    data = pd.concat([people, mistype(people[:200], 0.15, 2)], ignore_index=True)
    study = study_of(data.assign(no=data.index % ROWS, spend=1.0), IDENTIFIERS)
    whole = load_party(study, "telco")
    with in_batches(sample=600, batch=500):
        table = load_party(study, "telco").in_memory()
    assert len(set(table.ids)) == ROWS  # nobody was merged with a stranger
    assert len(table) - ROWS <= len(whole) - ROWS + 10 < 50


def test_a_later_batch_is_read_as_the_sample_was_and_its_faults_are_noted():
    data = partner().astype({"spend": str})
    data.loc[750:, "spend"] = "1.5"
    data.loc[ROWS - 1, "spend"] = "ask Tom"
    table = assert_as_whole(study_of(data))
    assert sum("no number or date" in note for note in table.notes) == 1


def test_an_error_in_a_later_batch_is_the_users_message():
    data = partner().assign(spend=[f"€{n}" for n in range(ROWS)])
    data.loc[ROWS - 1, "spend"] = "$3"
    with in_batches(sample=40), pytest.raises(InputError, match="mixes currencies"):
        load_party(study_of(data), "telco")


def test_taking_keeping_and_shuffling_are_those_of_the_whole_table():
    with in_batches():
        table = load_party(study_of(partner()), "telco")
    ids, mask, key = table.in_memory().ids, np.arange(ROWS) % 3 > 0, bytes(32)
    mask[150:300] = False
    kept, rows = table.keeping(mask), np.array([400, 3, 3, 217])
    mixed = kept.shuffled(key)
    assert kept.in_memory().ids.tolist() == ids[mask].tolist()
    assert sorted(mixed.in_memory().ids) == sorted(ids[mask]) != mixed.in_memory().ids.tolist()
    assert np.concatenate([b.ids for b in mixed.batches("ids")]).tolist() == [
        *mixed.in_memory().ids
    ]
    assert mixed.take(rows).ids.tolist() == mixed.in_memory().ids[rows].tolist()
    assert mixed.take(rows).ids.tolist() == ids[mask][kept.before_shuffle(key, rows)].tolist()
    assert mixed.sample.ids.tolist() == ids[mask][:400].tolist()


def test_a_table_that_does_not_fit_is_not_loaded_whole():
    with in_batches():
        table = load_party(study_of(partner()), "telco")
    with using(Means(10_000)), pytest.raises(InputError, match="--memory 1GB"):
        table.in_memory()


def test_a_spool_gives_back_what_it_kept():
    array = np.arange(60, dtype=np.int16).reshape(10, 3, 2)
    with in_batches():
        kept, blocks = Spool().keep(array.transpose(0, 2, 1)), Tall.of(np.split(array, [3, 3, 7]))
    assert isinstance(kept, OnDisk)
    assert np.array_equal(kept[4], array[4].T)
    for rows in slice(None), slice(2, 8), slice(4, 5), slice(9, 30), slice(12, 14):
        assert np.array_equal(kept[rows], array[rows].transpose(0, 2, 1))
        assert np.array_equal(blocks[rows], array[rows])
