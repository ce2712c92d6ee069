import numpy as np
import pytest

from clients.party import ScoringContext
from clients.protocols import index as handlers
from fedvrl import Model, compare
from fedvrl.learning.joint import GRID
from fedvrl.linkage.loading import load_party
from fedvrl.privacy.disclosure import COORDINATOR
from fedvrl.report.sheet import limits, run_sheets
from fedvrl.two_party import alignment
from simulations.federation import Federation
from strategies import strategy_for
from strategies.scoring import ScoringStrategy
from tests.two_party import pair


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study, folder = pair.study(300, 220, holdout=0.3), tmp_path_factory.mktemp("model")
    pair.train(study, folder)
    return study, folder


def score(study, folder, rows, model="linked"):
    federation, delivered = Federation(study, folder, record=True), []
    table = load_party(study, "bank", data=rows, need_label=False)
    federation.parties["bank"].scoring = ScoringContext(
        lambda _: folder, lambda _: table, delivered.append
    )
    federation.run(ScoringStrategy(study, model))
    return delivered[0], {sent.payload.kind: sent.payload for sent in federation.sent}


def test_scores_are_the_joined_models_and_the_partner_sees_no_repeat(trained):
    study, folder = trained
    rows = study.parties["bank"].data.iloc[[*range(60, 100), 90, 90]].reset_index(drop=True)
    scores, sent = score(study, folder, rows)
    joined = rows.merge(study.parties["insurer"].data, on="customer")
    assert scores["linked"].tolist() == [False] * 20 + [True] * 22
    expected = Model.load(folder).decision_function(joined)
    np.testing.assert_allclose(scores["score"][20:], expected, atol=GRID / 2 + 1e-9)
    for kind in "answer-queries", "open-pads":
        points = np.frombuffer(sent[kind].points, "V32")
        assert len(np.unique(points)) == len(points) == 42


@pytest.mark.parametrize("padded", [True, False])
def test_the_run_secret_opens_no_other_rows_part(trained, padded, monkeypatch):
    study, folder = trained
    seen, plain = [], handlers.mask_parts
    monkeypatch.setattr(handlers, "mask_parts", lambda *a: seen.append(plain(*a)) or seen[0].copy())
    if not padded:
        monkeypatch.setattr(
            alignment, "row_pads", lambda rows, width, _: np.zeros((len(rows), width), np.uint64)
        )
    _, sent = score(study, folder, study.parties["bank"].data.iloc[:5])
    readable = sent["indexed-parts"].words == seen[0]
    assert readable.mean() == (0 if padded else 1)


@pytest.mark.slow
def test_compare_treats_the_lead_and_the_coordinator_as_one(monkeypatch, tmp_path):
    study = pair.study(300, 220, holdout=0.3, lead_rows=pair.repeated)
    parties = {
        name: {"data": party.data.assign(who=party.data["customer"]), "truth": "who"}
        | {"labels": party.labels}
        for name, party in study.parties.items()
    }
    results = compare(study.replace(parties=parties), "local,linked,rados", out=tmp_path)
    assert results.methods["linked"].linkage["f1"] == 1
    assert "third organisation" in results.skipped["rados"]
    [sheet] = run_sheets(results)
    assert [inbox.role for inbox in sheet.inboxes] == ["bank", "insurer"]
    assert COORDINATOR not in {entry.sender for entry in sheet.transcript}
    assert sheet.bytes == results.methods["linked"].bytes
    assert any("anonymous rows" in line for line in sheet.inboxes[0].learned)
    assert not any("none of the parties" in limit.text for limit in limits(results))
    assert "There is no third organisation" in (tmp_path / "report.html").read_text()


def test_a_lone_stranger_gets_the_leads_own_score(trained):
    scores, _ = score(*trained, trained[0].parties["bank"].data.iloc[:1])
    assert scores["linked"].tolist() == [False]


def test_a_model_that_was_trained_without_linkage_is_scored_too(tmp_path):
    columns = {name: {"bounds": [0, 1000]} for name in ("x0", "x1", "x2", "x3")}
    columns |= {"zone": {"categories": ["lowlands"]}, "shade": {"categories": ["cerulean"]}}
    study = pair.study(columns=columns)
    insurer = study.parties["insurer"].data.assign(outcome=["insolvent", "flourishing"] * 120)
    bank = study.parties["bank"].data
    parties = {"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer, "labels": True}}
    study = study.replace(parties=parties)
    Federation(study, tmp_path).run(strategy_for(study, "dp-rados"))
    scores, _ = score(study, tmp_path, bank.iloc[118:122], "dp-rados")
    assert scores["linked"].tolist() == [False, False, True, True]
