import pandas as pd

from benchmarks import linkage_cases as cases
from benchmarks.linkage_scale import STUDY


def write_study(folder, files):
    for name, file in zip("ab", files, strict=True):
        file.assign(**{f"x_{name}": 1}).to_csv(folder / f"{name}.csv", index=False)
    (folder / "study.toml").write_text(STUDY.format(method="clk"))
    return folder / "study.toml"


def test_link_writes_each_partys_id_and_a_score(cli, tmp_path):
    done = cli("link", write_study(tmp_path, cases.generated(400)), "--out", tmp_path / "links.csv")
    links = pd.read_csv(tmp_path / "links.csv")
    assert done.status == 0
    assert list(links) == ["a", "b", "score"]
    assert (links["a"] == links["b"]).sum() >= 197
    assert links["score"].between(0, 1).all()
    assert f"{len(links)} links, with an estimated precision of" in done.out
    assert "a: 400 rows, 0 blank, 0 identical to another, 0 duplicates" in done.out


def test_link_needs_no_label_and_no_feature(cli, tmp_path):
    for name, file in zip("ab", cases.generated(100, typos=0), strict=True):
        file.to_csv(tmp_path / f"{name}.csv", index=False)
    study = STUDY.format(method="clk").replace('[study]\nlabel = "y"', "")
    (tmp_path / "study.toml").write_text(study.replace("labels = true", ""))
    done = cli("link", tmp_path / "study.toml", "--out", tmp_path / "links.csv")
    assert (done.status, len(pd.read_csv(tmp_path / "links.csv"))) == (0, 50)


def test_with_no_links_it_warns_and_writes_the_header(cli, tmp_path):
    study = write_study(tmp_path, cases.generated(200, overlap=0))
    done = cli("link", study, "--out", tmp_path / "links.csv")
    assert done.status == 0
    assert "No rows could be linked" in done.err
    assert (tmp_path / "links.csv").read_text() == "a,b,score\n"


def test_it_will_not_write_over_a_partys_file(cli, tmp_path):
    done = cli("link", write_study(tmp_path, cases.generated(20)), "--out", tmp_path / "a.csv")
    assert done.status == 2
    assert len(pd.read_csv(tmp_path / "a.csv")) == 20
