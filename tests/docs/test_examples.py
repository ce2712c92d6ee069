"""The code of the README and the tutorial runs, and that of the other pages can be loaded."""

import ast
import doctest
import re
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from fedvrl import Results
from simulations.data.demo import demo_study
from tests.docs.pages import PAGES, README, ROOT, code

pytestmark = pytest.mark.slow  # whole runs, from tables to results


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def exports():
    """A few hundred of the demo's people, with no common ID."""
    tables = (party.data for party in demo_study().parties.values())
    return [table.query("entity < 400").drop(columns="entity") for table in tables]


def figures(printed):
    """Each method's row up to its error, and the verdict: what no engine or machine changes."""
    rows = re.findall(r"(?m)^ *([a-z-]+ +0\.\d{3} .*?\d%)", printed)
    verdict = printed.strip().split("\n\n")[-1]
    return [" ".join(text.split()) for text in (*rows, verdict)]


def test_the_demo_prints_the_readmes_figures(cli):
    (shown,) = code(README, "text")
    assert len(figures(shown)) > 3
    assert figures(cli("compare", "--engine", "clear").out) == figures(shown)


def test_the_readmes_commands_lead_from_two_files_to_a_report(cli, exports):
    exports[0].to_excel("bank.xlsx", index=False)
    exports[1].to_csv("insurer.csv", index=False)
    for line in "".join(code(README, "sh")).splitlines():
        if line.startswith("fedvrl "):
            _, command, *arguments = shlex.split(line, comments=True)
            cheaper = ["--engine", "shares"] if command == "compare" else []
            ran = cli(command, *arguments, *cheaper)
            assert ran.status == 0, ran.err
    assert Results.load("results").methods["linked"].auc > 0.5
    assert Path("results/report.html").is_file()


def test_the_readmes_python_compares_two_data_frames(exports):
    bank, insurer = (
        table.assign(name=table["given_name"] + " " + table["surname"])
        .rename(columns={"date_of_birth": "born"})
        .drop(columns=["record", "given_name", "surname", "postcode"])
        for table in exports
    )
    names = {"bank": bank, "insurer": insurer}
    exec("".join(code(README, "python")), names)
    assert names["results"].methods["linked"].auc > 0.5


def test_the_tutorial_runs_on_a_sample_of_its_table(public_data, tmp_path, monkeypatch):
    """The figures that it shows need the whole table: its own doctest command checks those."""
    table = pd.read_csv(next(public_data.rglob("credit_default.csv*")), nrows=1500)
    table.to_csv("credit_default.csv", index=False)
    monkeypatch.setenv("FEDVRL_DATA", str(tmp_path))
    names = {}
    for block in code(ROOT / "docs/guides/tutorial.md", "pycon"):
        for example in doctest.DocTestParser().get_examples(block):
            exec(example.source, names)
    assert Results.load("results").methods["linked"].auc > 0.6
    assert names["model"].predict_proba(names["joined"]).shape[1] == 2


def test_the_rado_example_runs_on_arrays():
    names = {}
    exec("".join(code(ROOT / "docs/how-it-works/linkage-free.md", "python")), names)
    assert (((names["x"] @ names["theta"]) > 0) == (names["y"] > 0)).mean() > 0.8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_parse_and_their_imports_work(page):
    for block in code(page, "toml"):
        tomllib.loads(block)
    for block in code(page, "python"):
        for statement in ast.parse(block).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                exec(ast.unparse(statement), {})
