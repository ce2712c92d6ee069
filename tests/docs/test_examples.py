"""The README, every guide and the notebook run as they are written. See reader.py for how."""

import json
from pathlib import Path

import pandas as pd
import pytest

from fedvrl import Results
from simulations.data.demo import demo_study
from simulations.data.splitting import save_study
from tests.docs.pages import PAGES, README, ROOT, code
from tests.docs.reader import Reader

pytestmark = pytest.mark.slow  # whole runs, from tables to results

GUIDES = ROOT / "docs/guides"
ON_NODES = {
    GUIDES / "two-parties.md": ("bank", "insurer"),
    GUIDES / "deployment.md": ("coordinator", "bank", "insurer"),
}
SIMULATED = [p for p in PAGES if p not in ON_NODES and code(p, "sh", "python")]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="module")
def tables():
    """A few hundred of the demo's people, with no common ID."""
    demo = {name: party.data.query("entity < 560") for name, party in demo_study().parties.items()}
    own = demo["insurer"].columns.difference(demo["bank"].columns)
    joined = demo["bank"].merge(demo["insurer"][["entity", *own]]).drop(columns="entity")
    apart = {name: table.drop(columns="entity") for name, table in demo.items()}
    apart["insurer"]["record"] = [f"insurer-{row}" for row in range(len(apart["insurer"]))]
    return apart | {"joined": joined, "applicants": joined[apart["bank"].columns[:-1]].head(5)}


def write_files(tables, page):
    """What the pages take the reader to have."""
    bank, study = tables["bank"], demo_study()
    if page.name == "results.md":
        bank = bank.assign(current_score=bank["credit_used"])
    parties = {
        "bank": {"data": bank, "labels": True, "id": "record"},
        "insurer": {"data": tables["insurer"], "id": "record"},
    }
    save_study(study.replace(parties=parties), Path.cwd())
    bank.to_excel("bank.xlsx", index=False)
    tables["applicants"].to_csv("applicants.csv", index=False)
    loans = tables["joined"].drop(columns=["record", *study.linkage.identifiers])
    loans.to_csv("loans.csv", index=False)
    if "fedvrl init" in "".join(code(page, "sh")):
        Path("study.toml").unlink()


@pytest.mark.parametrize("page", SIMULATED, ids=lambda page: page.name)
def test_a_page_runs(page, cli, tables, request, monkeypatch):
    write_files(tables, page)
    if page.name == "experiments.md":
        monkeypatch.setenv("FEDVRL_DATA", str(request.getfixturevalue("public_data")))
    Reader(cli, dict(tables)).follow(page)
    if "--out results" in page.read_text("utf-8"):
        assert Results.load("results").methods["linked"].auc > 0.5
        assert Path("results/report.html").is_file()


@pytest.mark.parametrize("page", ON_NODES, ids=lambda page: page.name)
def test_a_guide_leads_from_separate_files_to_a_verdict_and_to_scores(page, cli, tables):
    for role in ON_NODES[page]:
        Path(role).mkdir()
    for file in ("bank/bank", "bank/applicants", "insurer/insurer"):
        tables[Path(file).name].to_csv(f"{file}.csv", index=False)
    reader = Reader(cli, {}, ON_NODES[page])
    reader.follow(page)
    results = Results.load("bank/out")
    assert results.evaluation.on_shares and not results.skipped
    if "answer" in reader.names:
        scores = pd.DataFrame(reader.names["answer"].json()["predictions"])
    else:
        scores = pd.read_csv("bank/out/scores.csv")
    assert len(scores) == 5 and scores["linked"].sum() >= 4


def test_the_demo_gives_the_verdict_in_the_readmes_picture(cli):
    assert "docs/report.png" in README.read_text("utf-8")
    assert cli("compare", "--methods", "linked", "--engine", "clear", "--out", "demo").status == 0
    verdict = Results.load("demo").verdict
    assert (verdict.answer, verdict.method) == ("worth it", "linked")
    assert verdict.gain.value == pytest.approx(0.036, abs=0.002)


def test_the_notebook_has_no_outputs_and_leads_to_a_verdict(monkeypatch):
    parties = {
        name: dict(party) | {"data": party.data.query("entity < 560")}
        for name, party in demo_study().parties.items()
    }
    smaller = demo_study().replace(parties=parties)
    monkeypatch.setattr("simulations.data.demo.demo_study", lambda: smaller)
    names = {}
    for cell in json.loads((ROOT / "examples/verdict.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            assert (cell["outputs"], cell["execution_count"]) == ([], None)
            exec("".join(cell["source"]), names)
    saved = Results.load("results")
    assert saved.verdict == names["results"].verdict and saved.methods["linked"].auc > 0.5
