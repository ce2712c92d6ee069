"""What each party is given of the results, and that nothing given earlier is lost."""

import json
import os
from contextlib import suppress

import pandas as pd
import pytest

from clients.hosting.node import attending, open_worker
from fedvrl import Results
from fedvrl.errors import Refusal
from fedvrl.messages.models import DeliverReport, RollCall
from fedvrl.messages.payload import Payload, decode
from simulations.federation import InProcessGrid
from strategies.hosting.parties import Parties
from strategies.hosting.reporting import for_lead, share_results
from strategies.hosting.run_plan import RunPlan
from tests.deployment.stage import staged


def connected(study, root, tap=None, **at_the_lead):
    nodes = {name: node for node, name in enumerate(study.names, 2)}
    apps = {
        node: open_worker(
            study, name, root / name, out=root / name / "out", **at_the_lead if node == 2 else {}
        ).answer
        for name, node in nodes.items()
    }
    return Parties(InProcessGrid(apps, tap), nodes)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    study = staged(root, ["linked", "dp-rados"], rows=600, holdout=0.25)
    results = RunPlan.of(study, "local,linked,dp-rados", "shares").follow(connected(study, root))
    crossed = []

    def tap(message):
        if message.metadata.dst_node_id == 3:
            crossed.append(decode(message.content["payloads"]["0"].data, Payload))

    share_results(connected(study, root, tap=tap), study, results)
    return root, study, results, crossed


def test_the_lead_gets_the_results_and_the_report_and_each_party_its_sheet(trained):
    root, study, results, _ = trained
    assert results.methods["linked"].auc
    assert Results.load(root / "bank/out") == for_lead(study, results)
    assert results.verdict.answer in (root / "bank/out/report.html").read_text().lower()
    for name in study.names:
        sheet = (root / f"{name}/out/{name}.privacy.html").read_text()
        assert f"Privacy sheet for {name}" in sheet and "No guarantee" in sheet
        assert "AUC" not in sheet.partition("</style>")[2]
    assert not list((root / "insurer/out").glob("re*"))


def test_a_partner_is_sent_no_figure_and_nothing_of_the_size_of_anothers_messages(trained):
    *_, results, [sent] = trained
    document = json.loads(sent.results)
    assert (document["evaluation"], document["verdict"]["method"]) == (None, None)
    assert list(document["methods"]["dp-rados"].pop("facts")["privacy"]) == ["insurer"]
    for name, method in document["methods"].items():
        transcript = method.pop("transcript")
        assert not any(method.values())
        own = [e for e in results.methods[name].transcript if "insurer" in (e.sender, e.receiver)]
        assert [entry["bytes"] for entry in transcript if entry["bytes"]] == [e.bytes for e in own]


def test_only_the_lead_takes_a_report_and_only_for_its_study(trained):
    root, study, results, _ = trained
    report = DeliverReport(study=study.digest(), results=results.model_dump_json().encode())
    parties = connected(study, root)
    with pytest.raises(Refusal, match="insurer declined: It does not answer"):
        parties.ask({"insurer": report})
    with pytest.raises(Refusal, match="study differs"):
        parties.ask({"bank": report.model_copy(update={"study": "another"})})


@pytest.mark.slow
def test_scoring_again_keeps_every_earlier_file_of_scores_and_the_report(trained):
    root, study, results, _ = trained
    people, out = pd.read_csv(root / "bank.csv"), root / "bank/out"
    for count in 5, 6, 7:
        parties = connected(study, root, data=people[:count], reasons=1)
        share_results(parties, study, RunPlan.of(study, "", "shares", "linked").follow(parties))
        os.utime(out / "scores.csv", (0, 0))  # all in the same second
    assert {file.name: len(pd.read_csv(file)) for file in out.glob("scores*")} == {
        "scores.19700101T000000Z.csv": 5,
        "scores.19700101T000000Z-2.csv": 6,
        "scores.csv": 7,
    }
    assert not any(file.stat().st_mode & 0o077 for file in out.glob("scores*"))
    assert sum(day["rows"] for day in json.loads((out / "watch.json").read_text())["days"]) == 18
    assert "Rows scored" in (out / "watch.html").read_text()
    assert "reason_1" in pd.read_csv(out / "scores.csv")
    assert Results.load(out) == for_lead(study, results)
    assert len(list(out.glob("bank.privacy*.html"))) == 4


@pytest.mark.parametrize("then", ["fails", "goes on", "ends"])
def test_a_party_says_its_refusal_once(trained, caplog, then):
    root, study, *_ = trained
    worker = open_worker(study, "insurer", root / "insurer", out=root / "insurer/out")
    party, shown = Parties(InProcessGrid({3: worker.answer}), {"insurer": 3}), ""
    try:
        with attending(worker):
            with suppress(*[Refusal] * (then != "fails")):
                party.ask_all(DeliverReport(study=study.digest(), results=b""))
            if then == "goes on":
                party.ask_all(RollCall.of(study))
                assert "does not answer" in caplog.text
    except Refusal as error:
        shown = str(error)
    assert (caplog.text + shown).count("does not answer") == 1


def test_a_node_that_reads_its_file_twice_notes_a_title_once(tmp_path, cli, monkeypatch):
    study, file = staged(tmp_path), tmp_path / "insurer.csv"
    file.write_text("Claims as exported\n" + file.read_text())

    def to_score(worker, *_):
        worker.load(instead=False)
        assert worker._party.table.notes and worker._party.scoring.keyed_rows(None, b"").notes

    monkeypatch.setattr("clients.hosting.node.take_part", to_score)
    options = "--name", study.names[1], "--keys", tmp_path / "insurer", "--out", tmp_path / "out"
    for _ in range(2):
        ran = cli("party", tmp_path / "study.toml", *options, "--connect", "localhost")
        assert (ran.status, ran.err.count("above the header")) == (0, 1)
