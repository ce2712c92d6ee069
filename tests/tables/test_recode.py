import pandas as pd
import pytest

from fedvrl import InputError, Study
from fedvrl.advice.review import review
from fedvrl.linkage.loading import load_party
from simulations.data.people import invent

BANK = pd.DataFrame({"sex": ["F", "M"] * 3, "y": [0, 1] * 3})


def study_of(sex, recode, at="insurer"):
    parties = {
        "bank": {"data": BANK, "labels": True},
        "insurer": {"data": pd.DataFrame({"Gender": sex, "x": range(len(sex))})},
    }
    parties["insurer"]["rename"] = {"Gender": "sex"}
    parties[at]["recode"] = recode
    return Study(label="y", shared=["sex"], parties=parties)


@pytest.mark.parametrize("public", [False, True])
@pytest.mark.parametrize(
    ("sex", "codes", "expected"),
    [
        (["Female", " MALE", "x", None], {"female": "F", "male": "m"}, ["f", "m", "x", "?"]),
        ([2.0, 1.0, None], {2: "f", "01": "m"}, ["f", "m", "?"]),
        (["f", "m"], {"f": "m", "m": "f"}, ["m", "f"]),
    ],
)
def test_a_partners_codes_become_the_leads(sex, codes, expected, public):
    study = study_of(sex, {"SEX": codes}).replace(columns={"sex": {"categories": ["f", "m", "x"]}})
    before = study.parties["insurer"].data.copy()
    assert (
        load_party(study, "insurer", public=public).shared["sex"].fillna("?").tolist() == expected
    )
    pd.testing.assert_frame_equal(study.parties["insurer"].data, before)


def test_words_can_become_numbers():
    study = study_of(["f", "m"], {"sex": {"f": 2, "m": 1}})
    assert load_party(study, "insurer").shared["sex"].tolist() == [2.0, 1.0]


def test_recode_is_the_partys_own_business():
    assert study_of(["a"], {"sex": {"a": "f"}}).digest() == study_of(["a"], {}).digest()


@pytest.mark.parametrize(
    ("recode", "at", "message"),
    [({"x": {1: 2}}, "insurer", "not in shared"), ({"sex": {"f": "w"}}, "bank", "is the lead")],
)
def test_only_a_partners_shared_columns_are_recoded(recode, at, message):
    with pytest.raises(InputError, match=message):
        study_of(["f"], recode, at)


def test_init_recodes_the_words_for_the_sexes(cli, tmp_path):
    people, files = invent(400, 0), (tmp_path / "bank.csv", tmp_path / "insurer.csv")
    people.assign(Gender=["F", "M"] * 200, y=[0, 0, 1, 1] * 100).to_csv(files[0], index=False)
    people.assign(sex=["female", "male"] * 200, x=[1, 2] * 200).to_csv(files[1], index=False)
    assert cli("init", *files, "--label", "y", "--out", tmp_path).status == 0
    study = Study.load(tmp_path)
    assert study.parties["insurer"].recode == {"sex": {"female": "f", "male": "m"}}
    assert not any("coded differently" in warning for warning in review(study).warnings)
