import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.cli.main import main
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.digest import source_digest
from simulations.data.people import IDENTIFIERS, invent
from simulations.data.splitting import save_study
from strategies.index import Index, IndexStore


@pytest.fixture
def folder(tmp_path):
    """The telco has customer 7 again under another number, and a twin of theirs."""
    people = invent(200, 0).assign(no=[f"{n:04}" for n in range(200)], x=range(200))
    again = people.iloc[[7, 7]].assign(no=["A-900", "A-901"], x=[7, 200])
    again.iloc[1, 0] = "Zebulon"
    parties = {
        "bank": {"data": people.assign(y=[0, 1] * 100), "labels": True, "id": "no"},
        "telco": {"data": pd.concat([people, again]).assign(plan="gold"), "id": "no"},
    }
    save_study(Study(label="y", linkage={"identifiers": IDENTIFIERS}, parties=parties), tmp_path)
    return tmp_path


def erase(folder, name, *options):
    with pytest.raises(SystemExit) as ended:
        main(["erase", str(folder), "--name", name, "--out", str(folder / "out"), *options])
    return ended.value.code


def test_all_of_a_persons_rows_leave_this_export_and_later_ones(folder, capsys):
    study, before = Study.load(folder), (folder / "telco.csv").read_bytes()
    digest, file = source_digest(study, "telco", None), pd.read_csv(folder / "telco.csv", dtype=str)
    assert erase(folder, "telco", "--where", "No=7") == 0
    assert 'will stay: no "A-901"' in capsys.readouterr().err
    assert (folder / "telco.csv").read_bytes() == before != b""
    assert source_digest(study, "telco", None) != digest
    assert len(load_party(study, "telco")) == 200 and len(load_party(study, "bank")) == 200
    renumbered = file.assign(no=range(1000, 1202), surname=file["surname"].str.upper())
    for export in None, renumbered:
        left = open_for_scoring(study, "telco", export)(None).features["x"]
        assert sorted(left) == [n for n in range(201) if n != 7]
    listed = (folder / "telco.erased.json").read_text().lower()
    assert not [cell for cell in file.loc[7, list(IDENTIFIERS)] if cell.lower() in listed]


@pytest.mark.parametrize(
    ("where", "says"),
    [
        ("no=5000", "No row has those values"),
        ("plan=gold", "rows of 201 people"),
        ("nr=7", 'no column "nr"'),
        ("no=", "COLUMN=VALUE"),
    ],
)
def test_a_doubtful_erasure_changes_nothing(folder, where, says, capsys):
    assert erase(folder, "telco", "--where", where) == 2
    assert says in capsys.readouterr().err and not (folder / "telco.erased.json").exists()


def test_the_lead_deletes_the_persons_scores_and_scores_a_new_application(folder):
    (folder / "out").mkdir()
    files = [folder / "out" / name for name in ("scores.csv", "scores.20270101T000000Z.csv")]
    for file in files:
        file.write_text("id,score\n0007,0.10\nnew-1,NA\n0008,1e-7\n")
    assert (
        erase(folder, "bank", "--where", "no=0007")
        == erase(folder, "bank", "--where", "no=new-1")
        == 0
    )
    assert {file.read_text() for file in files} == {"id,score\n0008,1e-7\n"}
    study = Study.load(folder)
    assert len(load_party(study, "bank")) == 199 == len(open_for_scoring(study, "bank")(None)) - 1


def test_the_coordinator_deletes_every_index_from_before_an_erasure(tmp_path):
    store = IndexStore(tmp_path)
    store.begin_epoch([""])
    for method in "linked", "linked-trees":
        store.put(method, Index(settings=None, partners={}))
    (later := IndexStore(tmp_path)).begin_epoch([""])
    assert later.get("linked") and len(list(tmp_path.iterdir())) == 2
    later.begin_epoch(["a1"])
    assert not later.get("linked") and not list(tmp_path.iterdir())
