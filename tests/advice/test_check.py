import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fedvrl import train
from fedvrl.advice.costs import SLOW_SECONDS, PartySize, under_paillier
from fedvrl.advice.review import review
from fedvrl.errors import InputError
from fedvrl.features.terms import Term
from fedvrl.study import Study
from simulations import compare
from simulations.data.people import invent

pytestmark = pytest.mark.slow  # whole runs, from tables to results

ROWS = 1200
RNG = np.random.default_rng(0)
PEOPLE = invent(ROWS, 0).assign(sex=RNG.choice(["f", "m"], ROWS), age=RNG.integers(18, 90, ROWS))
Y = RNG.random(ROWS) < 0.4
BANK = PEOPLE.assign(y=Y, income=RNG.lognormal(10, 1, ROWS).round() * (1 + Y))
INSURER = PEOPLE.assign(claims=RNG.poisson(1 + Y), town=[f"t{i % 30}" for i in range(ROWS)])


def study_of(bank=BANK, insurer=INSURER, **settings):
    parties = {"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}}
    linkage = {"identifiers": ["given_name", "surname", "date_of_birth", "postcode"]}
    settings = {"trees": {"count": 4}, **settings}  # check lays out their circuit to cost them
    return Study(label="y", shared=["sex", "age"], linkage=linkage, parties=parties, **settings)


def test_sound_files_give_no_warning():
    respelled = pd.to_datetime(INSURER["date_of_birth"]).dt.strftime("%d%m%Y")
    later = INSURER.assign(date_of_birth=respelled, age=INSURER["age"] + 1)
    found = review(study_of(BANK.assign(limit=(BANK["income"] // 10).clip(0, 9999)), later))
    assert found.warnings == ()
    assert found.methods["linked"].refusal is found.methods["linked-logistic"].refusal is None


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"bank": BANK.assign(n=RNG.permutation(ROWS))}, '"n" looks like an ID'),
        ({"insurer": INSURER.assign(p=[f"P{i}" for i in range(ROWS)])}, '"p" looks like an ID'),
        ({"bank": BANK.assign(fee=Y + RNG.random(ROWS))}, '"fee" gives the label away'),
        ({"bank": BANK.assign(closed=np.where(Y, RNG.random(ROWS), np.nan))}, '"closed" gives'),
        ({"bank": BANK.assign(sued=Y & (RNG.random(ROWS) < 0.7))}, '"sued" gives the label away'),
        ({"insurer": INSURER.assign(s=np.where(Y, "a", "b"))}, 'insurer: "s" gives the label'),
        ({"insurer": INSURER.replace({"sex": {"f": "female"}})}, '"sex" is coded differently'),
        ({"insurer": INSURER.assign(sex=RNG.integers(1, 3, ROWS))}, '"sex" is coded differently'),
        ({"insurer": INSURER.assign(age=2024 - INSURER["age"])}, '"age" is coded differently'),
        ({"insurer": INSURER.replace({"sex": {"f": "m", "m": "f"}})}, '"sex" differs between'),
        ({"insurer": INSURER.assign(age=RNG.permutation(PEOPLE["age"]))}, '"age" differs between'),
        ({"bank": BANK.assign(z=np.where(RNG.random(ROWS) < 0.1, -9999, PEOPLE["age"]))}, "-9999"),
        ({"bank": BANK.assign(y=np.arange(ROWS) % 40 == 0)}, "too few positives"),
        ({"insurer": INSURER.assign(surname=range(ROWS))}, '"surname" has no value in common'),
        (
            {
                "bank": BANK.assign(y=np.arange(ROWS), z=np.arange(ROWS) ** 0.5),
                "task": "regression",
            },
            '"z" gives',
        ),
        (
            {
                "bank": BANK.assign(y=np.arange(ROWS) % 3, z=np.arange(ROWS) % 3),
                "task": "multiclass",
            },
            '"z" gives',
        ),
        ({"bank": BANK.assign(y=np.arange(ROWS) // 590), "task": "multiclass"}, 'too few of "2"'),
        ({"columns": {"age": {"bounds": [0, 1]}}}, "outside its bounds"),
        ({"columns": {"sex": {"categories": ["f"]}}}, 'not among its categories, such as "m"'),
        ({"columns": {"incme": {"bounds": [0, 1]}}}, '"incme", which no party uses'),
    ],
)
def test_a_pitfall_is_warned_of(changes, warning):
    assert warning in "\n".join(review(study_of(**changes)).warnings)


def test_check_says_whether_dp_rados_can_run():
    columns = {name: {"bounds": [0, 100]} for name in ("age", "income", "claims")}
    columns["sex"] = {"categories": ["f", "m"]}
    assert '"town"' in str(review(study_of(columns=columns)).methods["dp-rados"].refusal)
    columns["town"] = {"categories": ["t1", "t2"]}
    assert review(study_of(columns=columns)).methods["dp-rados"].refusal is None
    noisy = review(study_of(columns=columns, privacy={"epsilon": 0.1}))
    assert "too few for epsilon = 0.1" in noisy.warnings[-1]


def test_check_says_which_columns_need_bounds_and_which_categories():
    needs = 'bounds for "age", "income", "claims"; and categories for "sex", "town".'
    assert str(review(study_of()).methods["dp-rados"].refusal).endswith(needs)


def test_check_foresees_that_rows_which_cannot_be_joined_cannot_be_scored():
    study = study_of().replace(linkage={"identifiers": []})
    assert "cannot score it" in review(study).methods["rados"].remark


def test_one_party_needs_only_its_own_file(cli, tmp_path):
    INSURER.to_csv(tmp_path / "insurer.csv", index=False)
    study = study_of(tmp_path / "absent.csv", tmp_path / "insurer.csv")
    (tmp_path / "study.toml").write_text(study.to_toml(tmp_path))
    alone = cli("check", tmp_path / "study.toml", "--party", "insurer")
    assert (alone.status, "town (30)" in alone.out, "paillier" in alone.out) == (0, True, True)
    both = cli("check", tmp_path / "study.toml")
    assert (both.status, "absent.csv" in both.err) == (2, True)
    assert "add --party insurer" in both.err and "ideal" not in alone.out
    assert 'Did you mean "insurer"' in cli("check", tmp_path, "--party", "insurr").err


def test_the_traffic_estimate_is_near_a_real_runs():
    study = study_of()
    sent = compare(study, ["linked"], engine="shares").methods["linked"].bytes
    assert 0.6 < review(study).methods["linked"].costs["shares"].bytes / sent < 1.6


def test_shares_is_advised_when_paillier_would_be_slow(cli, tmp_path, monkeypatch):
    terms = tuple(Term(column=str(i), kind="numeric", bound=32767) for i in range(12))
    monkeypatch.setattr("fedvrl.advice.costs.core_count", lambda: 2)
    features = SimpleNamespace(terms=terms, columns=range(12))
    small, large = (
        under_paillier(dict.fromkeys("ab", PartySize(None, features, None, rows)), blind=False)
        for rows in (10**4, 10**6)
    )
    assert small.seconds < SLOW_SECONDS < large.seconds
    monkeypatch.setattr("fedvrl.advice.display.SLOW_SECONDS", 0)
    BANK.to_csv(tmp_path / "bank.csv", index=False)
    study = study_of(tmp_path / "bank.csv", tmp_path / "bank.csv")
    (tmp_path / "study.toml").write_text(study.to_toml(tmp_path))
    assert "Paillier would be slow" in cli("check", tmp_path).out


def test_a_partners_leak_is_found_however_it_spells_the_identifiers():
    respelled = INSURER.assign(
        date_of_birth=pd.to_datetime(INSURER["date_of_birth"]).dt.strftime("%d.%m.%Y"),
        postcode=INSURER["postcode"].astype(str) + "-1234",
        s=np.where(Y, "a", "b"),
    )
    assert '"s" gives the label away' in review(study_of(insurer=respelled)).warnings[0]


def test_a_code_with_other_punctuation_has_values_in_common():
    bank, insurer = (
        frame.assign(postcode=[f"{1000 + i}{mark}AB" for i in range(ROWS)])
        for frame, mark in ((BANK, ""), (INSURER, "-"))
    )
    assert review(study_of(bank, insurer)).warnings == ()


def test_check_says_what_it_took_for_a_person(cli, tmp_path):
    BANK.iloc[[*range(ROWS), 0]].to_csv(tmp_path / "bank.csv", index=False)
    pd.concat([INSURER, INSURER]).to_csv(tmp_path / "insurer.csv", index=False)
    study = study_of(tmp_path / "bank.csv", tmp_path / "insurer.csv", task="multiclass")
    (tmp_path / "study.toml").write_text(study.to_toml(tmp_path))
    printed = " ".join(cli("check", tmp_path).out.split())
    assert "same identifiers: 1,200 people in 1,201 rows, all kept" in printed
    assert "1,200 people in 2,400 rows, made one row each" in printed
    assert 'rados cannot serve task = "multiclass"' in printed


def test_check_knows_what_two_parties_alone_can_run():
    assert review(study_of(), "insurer").methods["linked-trees"].costs["shares"].bytes > 10**6
    alone = review(study_of(coordinator="bank"))
    for method in (alone.methods["linked"], alone.methods["linked-trees"]):
        assert (method.refusal, list(method.costs)) == (None, ["shares"])
    assert "linked-logistic" not in alone.methods
    named = review(study_of(coordinator="bank"), methods=["linked-logistic"])
    assert named.methods["linked-logistic"].refusal.code == "two-parties"


def test_check_foresees_too_many_terms_for_linked_logistic():
    wide = INSURER.assign(**{f"c{i}": [f"v{n % 40}" for n in range(ROWS)] for i in range(5)})
    study = study_of(BANK[:600], wide[:600])
    with pytest.raises(InputError, match="handles 200 terms") as refused:
        train(study, method="linked-logistic", engine="clear")
    terms = re.search(r"this study has \d+", str(refused.value))[0]
    assert terms in str(review(study).methods["linked-logistic"].refusal)


def test_a_few_namesakes_are_no_evidence_that_labels_disagree():
    strangers = invent(ROWS, 1).assign(sex=PEOPLE["sex"], age=PEOPLE["age"], y=~Y, claims=Y + 1)
    names = ["given_name", "surname", "date_of_birth", "postcode"]
    strangers.loc[:30, names] = PEOPLE.loc[:30, names]
    study = study_of().replace(
        parties={"bank": {"data": BANK, "labels": True}, "b": {"data": strangers, "labels": True}}
    )
    assert "different labels" not in " ".join(review(study).warnings)


def test_two_parties_alone_are_told_only_of_their_own_methods(tmp_path):
    study = study_of(tmp_path / "absent.csv", INSURER)
    hosted = study.replace(coordinator=study.lead)
    assert set(review(hosted, "insurer").methods) == {
        "linked",
        "linked-trees",
        "rados-trees",
        "dp-rados",
    }
    assert review(hosted, "insurer", "rados").methods["rados"].refusal
