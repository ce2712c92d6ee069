"""Scoring against a partner in batches gives the scores of the same partner read whole."""

import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from clients.protocols import index as partners_side
from fedvrl import Study, predict, tall, train
from fedvrl.errors import InputError, PublicInputError
from fedvrl.linkage import filing
from fedvrl.linkage.filing import Filing, buckets_of
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.batches import BatchedTable
from fedvrl.tables.profile import TableProfile
from fedvrl.two_party import alignment
from simulations import prediction
from strategies.index import Index, IndexStore, PartnerIndex
from tests import studies
from tests.large.cases import in_batches
from tests.scoring.trained import trained


@contextmanager
def never_whole():
    with in_batches(sample=400, batch=250), pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchedTable, "in_memory", None)
        patch.setattr(filing, "_AT_ONCE", 1000)
        patch.setattr(partners_side, "_BLANKS", 700)
        yield


@pytest.mark.parametrize(
    ("linkage", "parties"), [pytest.param("keys", 2, marks=pytest.mark.slow), ("exact", 3)]
)
def test_a_stored_index_gives_the_whole_tables_scores(linkage, parties, tmp_path, monkeypatch):
    case, data = trained("linked", linkage, parties), {}
    folder = shutil.copytree(case.folder, tmp_path / "model")
    for at, name in enumerate(case.study.names[1:]):
        data[name] = tmp_path / f"{name}.csv"
        case.rows(name)[90 * at :].to_csv(data[name], index=False)
    due = predict(case.study, folder, data, reasons=2)
    monkeypatch.setattr(prediction, "_WORTH_KEEPING", 0)
    with never_whole():
        pd.testing.assert_frame_equal(predict(case.study, folder, data, reasons=2), due)
        [file] = (folder / ".index").iterdir()
        stored, few = file.read_bytes(), {"bank": case.rows("bank")[698:702]}
        again = predict(case.study, folder, data | few, reasons=2)
    assert again["score"].tolist() == due["score"][698:702].tolist()
    assert file.read_bytes() == stored and 0.7 < due["linked"].mean() < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("two", [False, True])
def test_trees_score_from_cuts_in_pieces(two, tmp_path, monkeypatch):
    study = studies.study(700)
    own = {"trees": study.trees.model_copy(update={"count": 2})}
    study = study.model_copy(update=own | {"coordinator": "bank"} if two else own)
    train(study, "linked-trees", out=tmp_path)
    few = {"bank": study.parties["bank"].data[:40]}
    due = predict(study, tmp_path, few)
    monkeypatch.setattr(alignment, "KEYS_A_PIECE", 200)
    with never_whole():
        pd.testing.assert_frame_equal(predict(study, tmp_path, few), due)
    assert due["linked"].any()


def test_totals_go_by_the_dates_of_the_whole_export():
    def export(months, latest=()):
        rows = [(f"C{n:04}", month) for n in range(450) for month in months]
        code, month = zip(*rows, *(("C0000", month) for month in latest), strict=True)
        day = np.datetime64("2024-01") + np.array(month)
        return pd.DataFrame({"code": code, "day": day, "spend": np.arange(len(day)) % 7})

    telco = {"data": export(range(3)), "person": "code", "aggregate": {"spend": "sum"}}
    bank = {"data": pd.DataFrame({"code": ["a", "b"], "y": [0, 1]}), "labels": True}
    study = Study(
        label="y", linkage={"identifiers": ["code"]}, parties={"bank": bank, "telco": telco}
    )
    profile = TableProfile.of(load_party(study, "telco"), study)

    def read(rows):
        table = open_for_scoring(study, "telco", rows, True)(profile)
        whole = table.in_memory()
        return table, whole.features.set_axis(whole.identifiers["code"]).sort_index()

    due = read(longer := export(range(4), latest=[4]))[1]
    with in_batches(batch=500):
        table, found = read(longer)
        with pytest.raises(PublicInputError, match="cover a shorter time"):
            read(export(range(2)))
    pd.testing.assert_frame_equal(found, due)
    assert isinstance(table, BatchedTable) and found["person_rows"].median() == 2
    assert any("leave out about 900" in note for note in table.notes)


def test_words_filed_in_pieces_are_found_as_in_a_plain_search(monkeypatch):
    monkeypatch.setattr(filing, "_AT_ONCE", 3000)
    monkeypatch.setattr(tall, "ROWS_AT_ONCE", 2000)
    words = np.random.default_rng(0).integers(1, 2**64, 40_000, np.uint64)
    words[:3], sorting = (2**64 - 1, 1, words[-1]), Filing()
    with in_batches():
        for some in np.split(np.arange(len(words), dtype=np.uint32), [9, 9, 15_000]):
            sorting.add(words[some], some)
        filed = sorting.filed()
    assert filed.bits == 7 and np.array_equal(filed.words[:], np.sort(words))
    for asked in words[:3], words[:90]:
        found, holders = filed.within(buckets_of(asked, 9))
        near = np.isin(words >> np.uint64(57), asked >> np.uint64(57))
        assert np.array_equal(np.sort(holders), np.flatnonzero(near))
        assert np.array_equal(words[holders], found)
        assert np.array_equal(filed.holding(asked), np.flatnonzero(np.isin(words, asked)))


def test_a_stored_page_is_read_only_when_needed_and_then_checked(tmp_path):
    parts = np.arange(30_000, dtype=np.uint64).reshape(-1, 3)
    absent = dict.fromkeys(["bits", "seed", "people", "profiles"])
    own = PartnerIndex(id=bytes(32), note=b"", rows=0, parts=tall.Tall(parts), **absent)
    IndexStore(tmp_path, b"key").put("linked", Index(settings=None, partners={"telco": own}))
    [file] = tmp_path.iterdir()
    stored = file.read_bytes()
    assert parts[5].tobytes() not in stored
    file.write_bytes(stored[:100_000] + bytes([stored[100_000] ^ 1]) + stored[100_001:])
    read = IndexStore(tmp_path, b"key").get("linked").partners["telco"].parts
    rows = np.array([9999, 341, 0, 341, 342])
    assert np.array_equal(read[rows], parts[rows])
    with pytest.raises(InputError, match="damaged, and has been removed"):
        read[:]
    assert not file.exists()
    file.write_bytes(stored)
    assert IndexStore(tmp_path, b"other").get("linked") is None
