import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, Study
from simulations import split
from simulations.data.people import IDENTIFIERS
from tests import studies


def frames(study):
    return [party.data.set_index("entity") for party in study.parties.values()]


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("overlap", [0.3, 0.7, 1])
def test_the_overlap_is_the_share_of_each_partys_rows_that_all_have(parties, overlap):
    held = frames(studies.study(1000, parties=parties, overlap=overlap))
    common = set.intersection(*(set(frame.index) for frame in held))
    assert [len(common) / len(frame) for frame in held] == pytest.approx([overlap] * parties, 0.01)
    assert len(set.union(*(set(frame.index) for frame in held))) == 1000


def test_rows_keep_their_values_and_only_identifiers_get_typos():
    bank, insurer = frames(studies.study(2000, overlap=1, typos=0.2))
    joined = bank.merge(insurer, on="entity", suffixes=("", "_b"), sort=True).reset_index(drop=True)
    pd.testing.assert_frame_equal(joined[studies.table().columns], studies.table(2000))
    wrong = [(joined[name] != joined[f"{name}_b"]).mean() for name in IDENTIFIERS]
    assert sum(wrong) / len(wrong) == pytest.approx(0.2, abs=0.03)
    assert "outcome" not in insurer
    assert (bank.index == insurer.index).mean() < 0.01


@pytest.mark.parametrize("settings", [{"overlap": 0}, {"identifiers": False}])
def test_a_study_that_cannot_be_linked_gets_an_evaluation_table_of_other_people(settings):
    study = studies.study(**settings)
    assert len(study.evaluation) > 100
    assert not set(study.evaluation["x0"]) & set(study.parties["bank"].data["x0"])


def test_the_written_study_is_the_one_in_memory_and_repeats(tmp_path):
    first, again = (studies.study(out=tmp_path / name) for name in "ab")
    assert first.digest() == again.digest() == studies.study().digest()
    assert Study.load(tmp_path / "a" / "study.toml").names == ("bank", "insurer")
    assert (tmp_path / "a" / "bank.csv").read_bytes() == (tmp_path / "b" / "bank.csv").read_bytes()


def test_a_row_number_is_no_feature_and_invented_columns_never_replace_the_tables():
    table = studies.table().assign(ID=range(600), postcode=[1, 2, 3] * 200)
    study = split(table, "outcome", positive="insolvent")
    assert "ID" not in study.columns
    assert "postcode" in study.columns
    assert "invented_postcode" in study.linkage.identifiers


def test_one_column_may_be_named_without_a_list():
    study = split(
        studies.table(100), "outcome", positive="insolvent", shared="zone", ignore="shade"
    )
    assert (study.shared, study.column("shade")) == (("zone",), None)


def test_only_an_earlier_split_is_overwritten(tmp_path):
    studies.study(out=tmp_path)
    studies.study(out=tmp_path, seed=1)
    (tmp_path / "study.toml").write_text("# mine")
    with pytest.raises(InputError, match="overwritten"):
        studies.study(out=tmp_path)
    assert (tmp_path / "study.toml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"overlap": 70}, "give 0.7"),
        ({"shared": ["zome"]}, 'Did you mean "zone"'),
        ({"shared": ["outcome"]}, "cannot be the label"),
        ({"positive": "nonesuch"}, "nonesuch"),
        ({"parties": 9}, "fewer parties"),
        ({"parties": {"a": ["x0"], "b": ["x0"]}}, "one role"),
        ({"parties": {"../a": ["x0"], "b": ["x1"]}}, "cannot name a party"),
    ],
)
def test_bad_settings_name_their_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        split(studies.table(), "outcome", **{"positive": "insolvent", **settings})


@pytest.mark.parametrize(
    ("label", "options", "task"),
    [
        (np.arange(90) * 1.5, {}, "regression"),
        (np.arange(90) % 3, {}, "multiclass"),
        (np.arange(90) % 3, {"task": "regression"}, "regression"),
        (np.arange(90) % 3, {"positive": 2}, "binary"),
    ],
)
def test_the_task_is_told_from_the_label(label, options, task):
    study = split(pd.DataFrame({"u": range(90), "v": 1.5, "y": label}), "y", **options)
    assert study.task == task
    assert (study.column("y") is not None) == (task == "regression")
