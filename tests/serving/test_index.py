import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from fedvrl import Study, predict, train
from fedvrl.linkage import sending, steps
from fedvrl.linkage.filing import Filed, buckets_of
from fedvrl.linkage.index import Indexing, look_up
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.plain import link_tables
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.messages.index import IndexParts
from simulations import prediction
from simulations.data.people import IDENTIFIERS, invent, mistype
from strategies.index import IndexStore
from strategies.scoring import ScoringStrategy
from tests.scoring.trained import sent, trained


def test_filed_words_are_found_by_value_and_by_bucket():
    words = np.random.default_rng(0).integers(0, 2**64, (3000, 4), np.uint64)
    words[0] = 2**64 - 1, 1, words[1, 0], 0
    filed, asked = Filed.of(words), np.append(words[:3, 0], np.uint64([5, 0]))
    assert filed.bits == 5 and filed.holding(asked).tolist() == [0, 1, 2]
    found, holders = filed.within(buckets_of(asked, 9))
    near = np.isin(words >> np.uint64(59), asked >> np.uint64(59))
    assert sorted(zip(found, holders, strict=True)) == sorted(
        zip(words[near], np.nonzero(near)[0], strict=True)
    )


@pytest.mark.parametrize(
    "linkage",
    [
        {"method": "keys"},
        {"method": "exact"},
        {"method": "exact", "any_of": [IDENTIFIERS[:3], IDENTIFIERS[1:]]},
        {"method": "clk", "must_agree": ["postcode"]},
    ],
    ids=str,
)
def test_a_look_up_gives_the_links_of_the_whole_file(linkage):
    people = invent(900, 3)
    frames = {"bank": mistype(people[:500], 0.1, 1), "telco": people.iloc[[*range(100, 900), 100]]}
    study = Study(
        linkage=linkage | {"identifiers": IDENTIFIERS},
        parties={name: {"data": frame} for name, frame in frames.items()},
    )
    tables = {name: load_party(study, name, need_label=False) for name in frames}
    settings = link_tables(tables, study, cases.KEY).settings
    theirs = sending.encode(tables["telco"], settings, cases.KEY, within_classes=False)
    index = Indexing("telco", theirs, settings).result()
    for rows in np.arange(500), np.array([0]), np.array([100, 100, 101, 300]):
        batch = tables["bank"].take(rows)
        ours = sending.encode(batch, settings, cases.KEY, within_classes=False, bits=index.bits)
        whole = steps.match(study, settings, {"bank": ours, "telco": theirs})
        found = look_up(study, settings, ours, {"telco": index})
        assert {n: r.tolist() for n, r in found.rows.items()} == {
            n: r.tolist() for n, r in whole.rows.items()
        }
        assert np.array_equal(found.scores, whole.scores) and (len(found) or len(rows) == 1)


@pytest.mark.parametrize("method", ["linked", pytest.param("rados", marks=pytest.mark.slow)])
def test_a_stored_index_serves_until_its_export_its_terms_or_its_file_change(method, tmp_path):
    case = trained(method, "exact" if method == "linked" else "keys")

    def sends_its_table(export="a", reasons=0, rows=slice(5)):
        federation = case.federation(delivered := [], bank=case.rows("bank")[rows])
        for party in federation.parties.values():
            stays = {"source": lambda: export, "note_key": lambda: bytes(32), "reasons": reasons}
            party.scoring = prediction.ScoringContext(**vars(party.scoring) | stays)
        federation.run(ScoringStrategy(case.study, method, IndexStore(tmp_path)))
        assert np.allclose(delivered[0]["score"], expected[rows])
        return bool(sent(federation, IndexParts))

    expected = predict(case.study, case.folder)["score"]
    assert sends_its_table() and not sends_its_table(rows=slice(690, 710))
    assert sends_its_table("b") and sends_its_table("b", 1) and not sends_its_table("b", 1)
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9] + b"?" * 9)
    assert sends_its_table("b", 1)


def test_predict_keeps_an_index_that_only_the_partners_file_opens(tmp_path, monkeypatch):
    case, export = trained(), tmp_path / "insurer.csv"
    for file in case.folder.glob("*.*"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    case.rows("insurer").to_csv(export, index=False)
    monkeypatch.setattr(prediction, "_WORTH_KEEPING", 0)
    first = predict(case.study, tmp_path, {"insurer": export})
    [index] = (tmp_path / ".index").iterdir()
    assert b"FVRL" not in (stored := index.read_bytes())[:100]
    pd.testing.assert_frame_equal(predict(case.study, tmp_path, {"insurer": export}), first)
    assert index.read_bytes() == stored
    case.rows("insurer").drop(index=0).to_csv(export, index=False)
    assert (
        predict(case.study, tmp_path, {"insurer": export})["linked"].sum()
        == first["linked"].sum() - 1
    )


@pytest.mark.slow
def test_a_placeholder_of_training_is_a_blank_in_a_lone_row():
    people = invent(600, 1).assign(x=np.arange(600) % 7, y=[0, 1] * 300)
    ours = people.assign(
        date_of_birth=people["date_of_birth"].mask(people.index < 60, "1955-05-05")
    )
    parties = {"bank": {"data": ours, "labels": True}, "telco": {"data": people.drop(columns="y")}}
    study = Study(label="y", linkage={"identifiers": IDENTIFIERS}, parties=parties)
    profile = train(study, engine="clear").parts["bank"].profile
    read = [open_for_scoring(study, "bank", ours.iloc[[at]])(profile) for at in (0, 60)]
    assert [t.identifiers["date_of_birth"][0] for t in read] == ["", people["date_of_birth"][60]]
