import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from fedvrl import Study
from fedvrl.errors import InputError
from fedvrl.linkage.loading import load_party
from fedvrl.tables.digest import source_digest
from fedvrl.tables.io.reading import read_sheet
from fedvrl.tables.party_file import PartyFile

ROWS = 240


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "code": [f"P{row:05}" for row in range(ROWS)],
            "calls": np.where(np.arange(ROWS) < 30, np.nan, rng.normal(size=ROWS).round(3)),
            "lines": rng.integers(1, 90, ROWS),
            "opened": pd.date_range("2020-01-01", periods=ROWS),
            "zone": rng.choice(["01 a/b", "north", None], ROWS),
        }
    )


def study_of(data, **telco):
    bank = pd.DataFrame({"code": ["P1", "P2"], "y": [0, 1], "x": [1, 2]})
    parties = {
        "bank": {"data": bank, "labels": True},
        "telco": {"data": data, "id": "code", **telco},
    }
    return Study(label="y", linkage={"identifiers": ["code"]}, parties=parties)


def features(data):
    read = load_party(study_of(data), "telco")
    return read.features.set_axis(read.ids).sort_index()


@pytest.mark.parametrize("partitioning", [None, ["zone"]], ids=str)
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_folder_gives_the_table_of_one_file(table, form, partitioning, tmp_path):
    ds.write_dataset(
        pa.Table.from_pandas(table),
        tmp_path,
        format=form,
        partitioning=partitioning,
        partitioning_flavor=partitioning and "hive",
        max_rows_per_file=20,
        max_rows_per_group=20,
    )
    for name in "_SUCCESS", ".part-0.crc", "part-99":
        (tmp_path / name).write_text("x" * (name[0] != "p"))
    pd.testing.assert_frame_equal(features(tmp_path), features(table))
    if not partitioning:
        assert read_sheet(tmp_path).frame["code"].tolist() == table["code"].tolist()


def test_files_may_differ_in_format_types_and_the_order_and_case_of_columns(table, tmp_path):
    table[:30].assign(calls=None).to_parquet(tmp_path / "a.parquet")
    table[30:99].astype({"lines": float}).to_parquet(tmp_path / "b.parquet")
    table[99:].iloc[:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "c.csv.gz", sep=";", index=False
    )
    table[:0].to_csv(tmp_path / "d.csv", index=False)
    pd.testing.assert_frame_equal(features(tmp_path), features(table))


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("notes.csv", "differ in the columns"),
        ("_delta_log/0.json", "Delta Lake"),
        ("_temporary/0", "Wait until"),
    ],
)
def test_a_folder_that_is_not_one_whole_table_is_refused(table, name, says, tmp_path):
    with pytest.raises(InputError, match="holds no file"):
        read_sheet(tmp_path)
    table.to_parquet(tmp_path / "a.parquet")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=says):
        read_sheet(tmp_path)


@pytest.mark.parametrize(
    "choice", [{"features": ["lines"]}, {"ignore": ["calls", "zone", "opened"]}]
)
def test_unused_columns_of_parquet_are_not_read_unless_they_are_dates(table, choice, tmp_path):
    table.to_parquet(tmp_path / "a.parquet")
    file = PartyFile(study_of(tmp_path, **choice), "telco", None, training=True, use_truth=False)
    assert file.sheet.frame.count().tolist() == [ROWS, 0, ROWS, ROWS, 0]
    assert list(file.rows().features) == ["lines"] and list(file.rows().times) == ["opened"]


def test_a_folders_digest_follows_its_files_and_their_partitions(table, tmp_path):
    (tmp_path / "day=1").mkdir()
    table.to_parquet(tmp_path / "day=1" / "a.parquet")
    digests = [source_digest(study_of(tmp_path), "telco", None)]
    (tmp_path / "day=1").rename(tmp_path / "day=2")
    digests.append(source_digest(study_of(tmp_path), "telco", None))
    table.to_parquet(tmp_path / "day=2" / "b.parquet")
    assert len({*digests, source_digest(study_of(tmp_path), "telco", None)}) == 3
