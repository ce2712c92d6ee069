"""What a batch cannot tell by itself: who is who, who comes first, and who ties with whom."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.errors import MalformedMessage
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.pieces import EncodedPiece
from fedvrl.linkage.plain import link_tables
from simulations.data.people import IDENTIFIERS, invent, mistype
from tests.large.cases import in_batches
from tests.large.test_loading import assert_as_whole, partner, study_of


def test_people_with_many_rows_are_not_taken_for_namesakes():
    rng, letters = np.random.default_rng(0), [*"bcdfghklmnprstvz"]
    words = ["a".join(rng.choice(letters, 4)) for _ in range(100)]
    people = pd.DataFrame(rng.choice(words, (450, 2)), columns=["given_name", "surname"])
    people = people.drop_duplicates().reset_index(names="no")
    data = pd.concat([people] * 15).assign(spend=lambda d: rng.integers(100, size=len(d)))
    study = study_of(data, ["given_name", "surname"])
    whole = load_party(study, "telco")
    with in_batches(sample=3000, batch=2500):
        table = load_party(study, "telco")
    assert len(table) == len(whole) <= len(people)
    assert table.features["spend"].sum() == pytest.approx(whole.features["spend"].sum())


def test_until_orders_a_persons_rows_however_it_spells_the_header():
    data = partner(2000).assign(code=lambda d: d["code"].take(d["no"] % 500).to_numpy())
    until, last = {"Since": "2025-01-01"}, {"spend": ["last"]}
    assert_as_whole(study_of(data.assign(no=data["code"]), until=until, aggregate=last))


def test_people_with_several_spellings_are_no_likelier_to_come_first():
    people = invent(700, 1)
    data = pd.concat([people, *(mistype(people[:250], 0.15, seed) for seed in (2, 3, 4))])
    with in_batches(sample=600, batch=700):
        table = load_party(study_of(data.assign(no=data.index, spend=1.0), IDENTIFIERS), "telco")
    table = table.in_memory()
    places = np.flatnonzero(table.ids.astype(int) < 250) / len(table)
    assert len(table) < 760 and abs(places.mean() - 0.5) < 0.05


def test_a_shuffle_moves_whole_batches():
    with in_batches():
        table = load_party(study_of(partner()), "telco")
    shuffles = (table.shuffled(bytes([key]) * 32) for key in range(8))
    assert len({frozenset(next(own.batches("ids")).ids) for own in shuffles}) > 2


def test_a_tie_between_batches_is_broken_as_in_the_whole_table():
    data = partner().assign(code=lambda d: d["code"].take(d["no"] % 450).to_numpy())
    lead = data[["code"]][:200].assign(y=np.arange(200) % 2)
    parties = {
        "bank": {"data": lead, "labels": True},
        "telco": {"data": data.assign(who=data["no"]), "id": "no", "person": "who"},
    }
    linkage = {"identifiers": ["code"], "method": "exact"}
    study = Study(label="y", linkage=linkage, parties=parties)

    def linked(key):
        tables = {name: load_party(study, name) for name in study.names}
        tables["telco"] = theirs = tables["telco"].shuffled(key * 32)
        links = link_tables(tables, study, bytes(32))
        return theirs.take(links.rows["telco"]).ids.tolist(), links.counts["telco"]

    due = linked(b"a")
    assert len(due[0]) == 200 and due[1]["identical"] == 450
    with in_batches():
        assert linked(b"a") == linked(b"b") == due


@pytest.mark.parametrize(
    "fault", [{"classes": [1, 0]}, {"ranks": [0, -1]}, {"ranks": [0, 5]}, {"thin": 6}], ids=str
)
def test_a_piece_with_impossible_numbers_is_refused(fault):
    none, codes = np.arange(0), np.ones((2, 2), np.uint64)
    head = EncodedRows(codes=codes[:0], people=none, ranks=none, classes=none, later=5)
    sound = {"codes": codes, "classes": np.array([1, -1]), "ranks": np.array([0, 4])}
    assert len(EncodedPiece(**sound).after(head, 5, "telco").codes) == 2
    fault = {name: np.array(own) if isinstance(own, list) else own for name, own in fault.items()}
    with pytest.raises(MalformedMessage, match="impossible"):
        EncodedPiece(**sound | fault).after(head, 5, "telco")
