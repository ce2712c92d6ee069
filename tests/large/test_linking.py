"""A partner in batches gets the links that it would get whole, whatever the size of a batch."""

import numpy as np
import pytest

from benchmarks import linkage_cases as cases
from fedvrl.linkage import key_matching, pieces
from fedvrl.linkage.plain import link_tables
from fedvrl.tables.batches import BatchedTable
from simulations.federation import Federation, load_tables, unshuffled
from tests.large.cases import in_batches
from tests.linkage.test_protocol import Linking

NAMES = ["given_name", "surname", "date_of_birth"]


def study_of(kind):
    lead, partner = cases.generated(700)
    if kind == "id":
        lead, partner = (
            f[["entity"]].assign(code="K" + f["entity"].astype(str)) for f in (lead, partner)
        )
    linkage = {"exact": {"method": "exact"}, "guarded": {"must_agree": ["postcode"]}}.get(kind, {})
    return cases.study_of((lead[::2], partner), **linkage)


def people(tables, rows):
    return set(zip(*(tables[name].take(own).truth for name, own in rows.items()), strict=True))


def linked(study, **how):
    with in_batches(**how):
        tables = load_tables(study)
        assert isinstance(tables["b"], BatchedTable)
        links = link_tables(tables, study, cases.KEY)
    return people(tables, links.rows), links.scores.tolist(), links.facts(), links.settings


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("names", marks=pytest.mark.slow),
        "id",
        pytest.param("exact", marks=pytest.mark.slow),
        pytest.param("guarded", marks=pytest.mark.slow),
    ],
)
def test_the_links_do_not_depend_on_the_batches_or_the_memory(kind, monkeypatch):
    study = study_of(kind)
    one = linked(study, batch=600, on_disk=False)
    monkeypatch.setattr(key_matching, "_BYTES_A_WORD", 2**20 if kind == "id" else 2**17)
    assert linked(study, batch=233) == one
    whole = people(tables := load_tables(study), link_tables(tables, study, cases.KEY).rows)
    assert len(whole) > 20
    assert len(one[0] ^ whole) <= (0 if kind in ("id", "exact") else 0.03 * len(whole))


@pytest.mark.slow
def test_new_rows_link_to_batches_as_to_the_same_rows_whole():
    with in_batches():
        tables = load_tables(study := study_of("names"))
        trained = link_tables(tables, study, cases.KEY)
        new = link_tables(tables, study, cases.KEY, settings=trained.settings)
    found, then = people(tables, new.rows), people(tables, trained.rows)
    assert len(found ^ then) <= 0.03 * len(then) < len(found)


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_run_sends_no_word_twice_and_links_as_in_the_clear(processes, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "WORDS_A_PIECE", 20_000)
    with in_batches(processes=processes):
        tables = load_tables(study := study_of("names"))
        federation = Federation(study, tmp_path, tables, record=True)
        federation.run(strategy := Linking(study))
    rows = unshuffled(study, tables, strategy.links)
    assert people(tables, rows) == linked(study)[0]
    sent = [m.payload.codes for m in federation.sent if m.payload.kind == "encoded-piece"]
    words = np.concatenate(sent).ravel()
    assert len(sent) > 5 and sum(map(len, sent)) == len(tables["b"])
    assert len(np.unique(words[words > 0])) == np.count_nonzero(words)


@pytest.mark.slow
def test_thin_rows_are_not_counted_as_blank_when_a_batch_takes_several_pieces(monkeypatch):
    lead, partner = cases.generated(700)
    partner.loc[::10, ["surname", "date_of_birth", "postcode"]] = ""
    monkeypatch.setattr(pieces, "WORDS_A_PIECE", 10_000)
    counts = linked(cases.study_of((lead[::2], partner)))[2]["files"]["b"]
    assert counts["blank"] == (partner.iloc[:, 1:] == "").all(axis=1).sum() < counts["thin"] - 50
