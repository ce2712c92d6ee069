import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simulations.papers.linkage_impact.experiment import paper_domains
from simulations.papers.linkage_impact.findings import findings, paired_p
from simulations.papers.linkage_impact.reproduction import Reproduction, reproduce


@pytest.fixture(scope="module")
def firmteacher(public_data):
    return reproduce(public_data, domains=["firmteacher"], noise=[0.3]).rows[0]


def test_the_quoted_errors_are_the_published_ones(public_data):
    if not (path := public_data / "published_errors.csv").is_file():
        pytest.skip("needs a copy of the published table")
    published = pd.read_csv(path, index_col=["domain", "p"]).to_dict("index")
    quoted = {(n, p): row for n, d in paper_domains().items() for p, row in d.published.items()}
    assert quoted == published


def test_firmteacher_comes_within_a_point_of_the_paper(firmteacher):
    for linkage in ("ideal", "true_labels"):
        assert firmteacher.errors[linkage] == pytest.approx(firmteacher.published[linkage], abs=1)


def test_phishing_comes_within_a_point_of_the_paper(public_data):
    high, low = reproduce(public_data, domains=["phishingH", "phishingL"], noise=[0.3]).rows
    for row in high, low:
        for linkage in ("ideal", "true_labels"):
            assert row.errors[linkage] == pytest.approx(row.published[linkage], abs=1)


def test_on_firmteacher_known_labels_beat_greedy_and_large_margins_are_immune(firmteacher):
    assert firmteacher.errors["true_labels"] < firmteacher.errors["greedy"] - 3
    assert firmteacher.stars("true_labels")
    assert firmteacher.between_classes["true_labels"] == 0 < firmteacher.between_classes["greedy"]
    assert firmteacher.immune_share["true_labels"] > firmteacher.immune_share["greedy"] > 1


def test_a_finding_that_fails_is_reported_as_failing(firmteacher):
    errors = firmteacher.errors | {"true_labels": firmteacher.errors["greedy"] + 2}
    contrary = firmteacher.model_copy(update={"errors": errors})
    assert "in 1 of 1 cases (1 significantly)" in findings([firmteacher])["known labels"]
    assert "lose in 1 (1 significantly)" in findings([contrary])["known labels"]


def test_the_paired_test_is_students():
    one, other = np.random.default_rng(0).normal(size=(2, 10))
    assert paired_p(one - other) == pytest.approx(stats.ttest_rel(one, other).pvalue)
    assert (paired_p(np.zeros(10)), paired_p(np.ones(10))) == (1, 0)


def test_the_command_prints_json_and_writes_figures(cli, public_data, tmp_path):
    done = cli(
        "reproduce", "linkage-impact", "--data", public_data, "--json", "--out", tmp_path,
        "--domains", "fertility, transfusionH", "--noise", "0.2,0.3",
    )  # fmt: skip
    assert done.status == 0
    rows = json.loads(done.out)["rows"]
    assert [(row["domain"], row["p"], bool(row["published"])) for row in rows] == [
        (domain, p, p == 0.3) for domain in ("fertility", "transfusionH") for p in (0.2, 0.3)
    ]
    assert rows[1]["errors"].keys() == rows[1]["published"].keys()
    assert {path.stem for path in tmp_path.glob("*.png")} == {"margins", "swaps", "xi", "agreement"}
    alone = reproduce(public_data, domains=["transfusionH"], noise=[0.3])
    assert Reproduction.read(tmp_path / "linkage-impact.json").rows[3] == alone.rows[0]


def test_domains_without_a_table_are_left_out_and_named(cli, public_data, tmp_path):
    table = paper_domains()["fertility"].table
    table.load(public_data).replace({table.label: {0: "N", 1: "O"}}).to_csv(
        tmp_path / "fertility.csv", index=False
    )
    done = cli("reproduce", "linkage-impact", "--data", tmp_path, "--noise", "0.3")
    assert done.status == 0
    for words in ("published", "46.00", "Left out eeg", "Gil and Girela"):
        assert words in done.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["linkage"], 'Did you mean "linkage-impact"'),
        (["linkage-impact", "--domains", "phishing"], "phishingH"),
        (["linkage-impact", "--domains", ","], "--domains is empty"),
        (["linkage-impact", "--domains", "sonar"], "holds no sonar.csv"),
        (["linkage-impact", "--noise", "30"], "from 0 to 1"),
        (["linkage-impact", "--noise", "nan"], "from 0 to 1"),
        (["linkage-impact", "--noise", "low"], "takes numbers"),
        (["linkage-impact"], "none of the paper's tables"),
        (["weak-labels", "--noise", "0.1"], "belongs to linkage-impact"),
    ],
)
def test_bad_arguments_get_one_clear_message(cli, tmp_path, arguments, words):
    done = cli("reproduce", *arguments, "--data", tmp_path)
    assert (done.status, done.out) == (2, "")
    assert words in done.err
