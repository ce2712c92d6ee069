"""What a new user meets at the command line."""

import io
import json
import sys

import pytest

from fedvrl.cli.main import build_app, main
from fedvrl.study import Study
from tests import studies


def test_every_argument_and_option_is_explained():
    unexplained = [
        (name, parameter.name)
        for name, command in build_app().commands.items()
        for parameter in command.params
        if not parameter.help
    ]
    assert unexplained == []


def test_a_misspelled_command_gets_one_suggestion(cli):
    ran = cli("comprae")
    assert ran.status == 2
    assert ran.err.count("'compare'") == 1


def test_json_survives_an_output_that_lacks_the_headers_letters(tmp_path, monkeypatch):
    header = "доход é 📈"
    studies.table(300).rename(columns={"x0": header}).to_csv(tmp_path / "t.csv", index=False)
    split = ["split", str(tmp_path / "t.csv"), "--label", "outcome", "--positive", "insolvent"]
    for arguments in (
        [*split, "--party", f"a={header}", "--party", "b=x2", "--out", str(tmp_path / "s")],
        ["compare", str(tmp_path / "s"), "--methods", "local", "--json"],
    ):
        written = io.BytesIO()
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "ascii", write_through=True))
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        assert stop.value.code == 0
    assert json.loads(written.getvalue())["parties"]["a"]["columns"] == [header]


def test_compare_warns_on_standard_error(cli, tmp_path):
    studies.study(200, out=tmp_path)
    ran = cli("compare", tmp_path, "--methods", "local", "--json")
    assert json.loads(ran.out)["warnings"]
    assert "Warning: bank has too few" in ran.err


@pytest.mark.parametrize("command", [["link"], ["predict", "--model", "model"]])
def test_csv_is_not_written_under_a_workbooks_name(cli, tmp_path, command):
    study = Study(
        label="y",
        linkage={"identifiers": ["name"]},
        parties={"a": {"data": "a.csv", "labels": True}, "b": {"data": "b.csv"}},
    )
    (tmp_path / "study.toml").write_text(study.to_toml(tmp_path))
    refused = cli(*command, tmp_path / "study.toml", "--out", tmp_path / "rows.xlsx")
    assert (refused.status, "rows.csv" in refused.err) == (2, True)
