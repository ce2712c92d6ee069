from datetime import date

import pandas as pd
import pytest

from fedvrl.errors import InputError
from fedvrl.study import Study

PARTIES = """
[parties.insurer]
data = "insurer.csv"
[parties.bank]
data = "files/bank.csv"
labels = true
"""
FULL = (
    """
[study]
label = "default"
positive = 4
shared = ["sex", "age"]
holdout_from = { opened = 2024-01-01 }
evaluation = "test.csv"
ridge = 0.5
[linkage]
identifiers = ["surname"]
kinds = { surname = "name" }
[privacy]
epsilon = 2
[columns]
age = { bounds = [18, 95], cuts = [30, 45.5] }
"opened on" = { bounds = [2020-01-01, 2025-01-01] }
sex = { categories = [1, "m"] }
"""
    + PARTIES
    + 'rename = { "D.O.B." = "born" }\nid = "no"\ndecimal = ","\n'
)


@pytest.fixture
def load(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "study.toml").write_text(text, encoding=encoding)
        return Study.load(tmp_path / "study.toml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_study_reads_its_keys(load, tmp_path, encoding):
    study = load(FULL, encoding)
    assert study.names == ("bank", "insurer")
    assert study.parties["bank"].data == tmp_path / "files" / "bank.csv"
    assert (study.positive, study.holdout_from) == ("4", {"opened": date(2024, 1, 1)})
    assert study.column("SEX").categories == ("1", "m")
    assert study.column("Opened_On").bounds == (18262, 20089)


def test_a_study_survives_being_written(load, tmp_path):
    study = load(FULL)
    assert load(study.to_toml(tmp_path)) == study


def test_the_digest_covers_what_is_agreed_and_nothing_private(load):
    study = load(FULL)
    private = FULL.replace("files/bank", "b").replace('"no"', '"n"').replace("D.O.B.", "dob")
    assert load(private.replace('decimal = ","', 'truth = "t"')).digest() == study.digest()
    assert study.replace(privacy={"delta": 1e-7}).digest() != study.digest()
    assert load(FULL + 'ignore = ["notes"]').digest() != study.digest()


def test_replace_merges_and_validates(load):
    assert load(FULL).replace(privacy={"min_group": 5}).privacy.epsilon == 2
    with pytest.raises(InputError, match=r"holdout under \[study\] should be less than 1"):
        load(FULL).replace(holdout=25)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label =", "lable =", 'Unknown key "lable" under [study]. Did you mean "label"?'),
        ('label = "default"', "", '[study] needs the key "label"'),
        ("ridge", "epsilon", "It belongs under [privacy]"),
        ("[linkage]", "[linkeage]", 'Did you mean "linkage"?'),
        ("labels =", "lables =", 'under [parties.bank]. Did you mean "labels"?'),
        ("labels = true", "", "No party has labels"),
        ('data = "insurer.csv"', "", '[parties.insurer] needs the key "data"'),
        ('[parties.insurer]\ndata = "insurer.csv"', "", "2 to 16 parties"),
        ("parties.insurer", 'parties."../x"', "cannot name a party"),
        ("parties.insurer", "parties.Bank", "differ only in letter case"),
        ("parties.insurer", "parties.coordinator", "reserved"),
        ('["sex", "age"]', '"sex"', "shared under [study] should be a list"),
        ('["sex", "age"]', '["sex", "SEX"]', 'lists "SEX" twice'),
        ('["sex", "age"]', '["Default"]', "is also in shared"),
        ("epsilon = 2", "epsilon = 0", "epsilon under [privacy] should be greater than 0"),
        ("epsilon = 2", "epsilon = inf", "finite"),
        ("ridge = 0.5", "ridge = -1", '"auto" or a number'),
        ("ridge = 0.5", 'basis = "bins"', "'linear' or 'binned'"),
        ("[18, 95]", "[95, 18]", "[columns.age] needs bounds = [low, high]"),
        ("[18, 95]", "[18]", "two values"),
        ("[30, 45.5]", "[45, 30]", "increasing order"),
        ("{ surname =", "{ surnme =", 'Did you mean "surname"?'),
        ('id = "no"', 'ignore = ["a"]\nfeatures = ["b"]', "both ignore and features"),
        ('"test.csv"', "test.csv", "not valid TOML"),
    ],
)
def test_a_bad_setting_gets_one_clear_message(load, old, new, message):
    with pytest.raises(InputError) as error:
        load(FULL.replace(old, new))
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_study_takes_dataframes_and_never_prints_them(tmp_path):
    frame = pd.DataFrame({"y": ["secret"]})
    study = Study(label="y", parties={"a": {"data": frame, "labels": True}, "b": {"data": frame}})
    assert study.parties["a"].data is frame
    assert "secret" not in repr(study) + str(study.agreed())
    with pytest.raises(InputError, match="cannot hold a DataFrame"):
        study.to_toml(tmp_path)
    with pytest.raises(InputError, match="no study file"):
        Study.load(tmp_path / "none.toml")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('label\u00a0= "y"', "non-breaking space"),
        ('\u00a0label = "y"', "non-breaking space"),
        ('label = "y"\u00a0', "non-breaking space"),
        ('label =\u202f"y"', "narrow non-breaking space"),
        ("label = \u201cy\u201d", "left double quotation mark"),
    ],
)
def test_a_look_alike_character_is_named(tmp_path, line, named):
    (tmp_path / "study.toml").write_text(f"[study]\r\n{line}\r\n", encoding="utf-8")
    with pytest.raises(InputError, match=f"line 2.*{named}"):
        Study.load(tmp_path)


NEWER = """
[study]
label = "claims"
task = "regression"
weight = "w"
baseline = "score"
min_gain = 0.02
coordinator = "bank"
[trees]
depth = 3
[linkage]
method = "exact"
identifiers = ["Phone", "mail"]
kinds = { mail = "email" }
must_agree = ["phone"]
any_of = [["PHONE"], ["mail"]]
[columns]
months = { missing = [-7, "refused", 1900-01-01] }
balance = { bounds = [0, 9], missing = -1 }
[parties.bank]
data = "bank.csv"
labels = true
[parties.insurer]
data = "insurer.csv"
person = "customer"
aggregate = { balance = ["max", "sum"], claim = "count" }
until = { month = 2024-01-01 }
"""


def test_the_optional_keys_are_read_written_and_agreed(load, tmp_path):
    study = load(NEWER)
    assert load(study.to_toml(tmp_path)) == study
    assert (study.trees.count, study.trees.depth) == (80, 3)
    assert (study.linkage.must_agree, study.linkage.any_of) == (("Phone",), (("Phone",), ("mail",)))
    assert study.missing("Months") == ("-7", "refused", "1900-01-01")
    assert study.column("months") is None
    assert (study.column("balance_max").bounds, study.missing("balance_max")) == ((0, 9), ("-1",))
    assert study.column("balance_sum") is None
    for old, new in [("0.02", "0.03"), ("depth = 3", "depth = 2"), ("-7", "-8"), ("2024", "2023")]:
        assert load(NEWER.replace(old, new)).digest() != study.digest()


def test_optional_keys_at_their_defaults_leave_the_digest_alone(load):
    study = load(FULL)
    assert not {"task", "trees", "min_gain"} & set(study.agreed())
    assert study.replace(task="binary", min_gain=0.01, trees={}).digest() == study.digest()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('coordinator = "bank"', 'coordinator = "insurer"', "only the lead can host"),
        ('weight = "w"', 'weight = "Score"', "both weight and baseline"),
        ('weight = "w"', "positive = 1", "positive is for yes/no labels"),
        ("regression", "multiclass", "baseline is one score"),
        ("regression", "ranking", r"task under \[study\] should be"),
        ('["phone"]', '["dob"]', 'must_agree under .linkage. names "dob", which is not in'),
        ('"exact"', '"clk"', 'any_of, which needs method = "exact"'),
        ('"sum"', '"median"', r"aggregate under \[parties.insurer\] should be 'mean'"),
        ("labels = true", 'labels = true\naggregate = { a = "max" }', "keeps all its rows"),
        ("month = 2024-01-01", "a = 1, b = 2", "until .* should be one column"),
        ("depth = 3", "deep = 3", r'Unknown key "deep" under \[trees\]'),
        ('label = "claims"', "", 'needs the key "label"'),
    ],
)
def test_a_wrong_optional_key_is_explained(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(NEWER.replace(old, new))


def test_a_study_for_linkage_alone_is_led_by_its_first_party(load, tmp_path):
    study = load(PARTIES.replace("labels = true", ""))
    assert study.names == ("insurer", "bank")
    assert load(study.replace(seed=0).to_toml(tmp_path)) == study
    with pytest.raises(InputError, match="for anything but `fedvrl link`"):
        study.require_label()


def test_a_lead_that_hosts_links_by_keys_unless_told_otherwise(load, tmp_path):
    study = load(FULL).replace(coordinator="bank")
    assert (study.linkage.method, study.linkage.identifiers) == ("keys", ("surname",))
    other = study.replace(linkage={"method": "clk"})
    assert load(other.to_toml(tmp_path)).linkage.method == "clk"
