import json
import subprocess
import sys

import pytest

from fedvrl import Model, Study
from simulations.training import train_into
from tests import studies


@pytest.fixture
def study_file(tmp_path):
    studies.study(out=tmp_path)
    return tmp_path / "study.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def assert_one_message(ran, *words):
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.count("Error: ") == 1
    assert all(word in ran.err for word in words), ran.err


@pytest.mark.slow
def test_from_one_table_to_a_model_and_a_comparison(cli, tmp_path):
    table, study = tmp_path / "t.csv.gz", tmp_path / "s" / "study.toml"
    studies.table(1500).to_csv(table, index=False)
    split = ["--positive", "insolvent", "--shared", "zone", "--out", study.parent]
    split += ["--party", "bank=x0,x1", "--party", "insurer=x2,x3,shade"]
    assert cli("split", table, "--label", "Outcome", *split).status == 0

    trained = cli("train", study, "--engine", "shares", "--out", tmp_path / "m")
    assert trained.status == 0
    unseen = studies.table(seed=1)
    assert Model.load(tmp_path / "m").score(unseen, unseen["outcome"]) > 0.7

    ran = cli("compare", study, "--engine", "clear", "--json", "--out", tmp_path / "r")
    printed = json.loads(ran.out)
    assert printed == json.loads((tmp_path / "r" / "results.json").read_text())
    assert (printed["format"], printed["skipped"]) == (1, {})
    assert set(printed["verdict"]) >= {"answer", "method", "reason", "baseline", "gain"}
    linked = printed["methods"]["linked"]
    assert {"auc", "error", "auc_deployed", "seconds", "bytes", "rounds"} <= set(linked)
    assert {"auc", "low", "high"} <= set(linked["gain"])
    assert {"links", "precision", "recall", "f1"} <= set(linked["linkage"])
    again = train_into(Study.load(study), "linked", "clear", tmp_path / "again").linkage
    assert f"recall {again['recall']:.3f}" in trained.out
    assert f"{linked['auc']:.3f}" in cli("compare", study, "--engine", "clear").out


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"insurer.csv"', '"gone.csv"', ["gone.csv"]),
        ('shared = ["zone"]', 'shared = ["zona"]', ["zona", "bank"]),
        ("[study]", "[study]\nhold_out = 0.1", ["hold_out", '"holdout"']),
    ],
)
def test_a_fault_in_the_study_gives_one_message(cli, study_file, old, new, words):
    edit(study_file, old, new)
    assert_one_message(cli("compare", study_file), *words)


def test_a_label_with_one_class_gives_one_message(cli, study_file):
    edit(study_file.with_name("bank.csv"), "flourishing", "insolvent")
    assert_one_message(cli("compare", study_file), "outcome", "class")


def test_training_with_no_links_gives_one_message(cli, tmp_path):
    studies.study(overlap=0, out=tmp_path)
    edit(tmp_path / "study.toml", "[linkage]", '[linkage]\nmethod = "exact"')
    ran = cli("train", tmp_path / "study.toml", "--out", tmp_path / "m")
    assert_one_message(ran, "No rows could be linked", "rados")


@pytest.mark.slow
def test_dp_rados_without_bounds_is_refused_in_train_and_skipped_in_compare(cli, study_file):
    edit(study_file, "x2 = {", "# x2 = {")
    out = study_file.with_name("m")
    assert_one_message(
        cli("train", study_file, "--method", "dp-rados", "--out", out), "x2", "bounds"
    )
    printed = json.loads(cli("compare", study_file, "--engine", "clear", "--json").out)
    assert list(printed["skipped"]) == ["dp-linked", "dp-rados"]
    assert "bounds" in printed["skipped"]["dp-rados"]
    assert len(printed["methods"]) == 8


@pytest.mark.parametrize(
    ("flag", "value", "meant"),
    [("--methods", "local,rado", "rados"), ("--engine", "pailier", "paillier")],
)
def test_a_misspelled_choice_gets_a_suggestion(cli, flag, value, meant):
    assert_one_message(cli("compare", flag, value), f'Did you mean "{meant}"')


def test_help_imports_nothing_heavy():
    script = "import sys; from fedvrl.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "fedvrl.cli.deciding" in loaded
    assert not {"flwr", "pandas", "numpy", "sklearn", "numba", "matplotlib"} & set(loaded)
