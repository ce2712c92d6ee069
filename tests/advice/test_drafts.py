"""A study that is written apart: each party's draft, and their merge."""

import re

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.linkage.loading import load_party
from simulations.data.people import invent, mistype

pytestmark = pytest.mark.slow  # whole runs, from tables to a study

ROWS = 900
RNG = np.random.default_rng(2)
PEOPLE = invent(ROWS, 2)
GIVEN, SURNAME, BORN, POSTCODE = (PEOPLE[name] for name in PEOPLE)
CODES = RNG.choice(10**7, ROWS, replace=False) + 7_400_000_000
SEX, AREA = RNG.integers(0, 2, ROWS), RNG.choice(["uplands", "lowlands", "coast", "isles"], ROWS)
OPENED = pd.Timestamp("2023-03-01") + pd.to_timedelta(RNG.integers(0, 400, ROWS), "D")
YES_NO = {"y": np.arange(ROWS) % 3 == 0}


@pytest.fixture
def written(cli, tmp_path):
    """The study of these tables, from all of them and then from drafts whose tables are gone."""

    def run(*tables, drafting=("--label", "y"), merging=()):
        files = [tmp_path / f"{name}.csv" for name in "abc"[: len(tables)]]
        for seed, (table, path) in enumerate(zip(tables, files, strict=True)):
            frame = pd.DataFrame(table).sample(frac=0.9, random_state=seed)
            frame.assign(**{f"x{seed}": RNG.normal(size=len(frame))}).to_csv(path, index=False)
            ran = cli("init", path, "--party", path.stem, *drafting, "--out", tmp_path)
            assert ran.status == 0, ran.err
        assert cli("init", *files, *drafting, *merging, "--out", tmp_path / "all.toml").status == 0
        away = [path.rename(path.with_suffix(".away")) for path in files]
        drafts = [path.with_suffix(".draft.toml") for path in files]
        ran = cli("init", "--merge", *drafts[1:], drafts[0], *merging, "--out", tmp_path)
        assert ran.status == 0, ran.err
        for path in away:
            path.rename(path.with_suffix(".csv"))
        return Study.load(tmp_path / "all.toml"), Study.load(tmp_path)

    return run


def monthly(table, name="month"):
    months = pd.DataFrame({name: pd.date_range("2023-01-01", periods=14, freq="MS")})
    return pd.DataFrame(table).merge(months, "cross")


CASES = {
    "usual headers": (
        {**PEOPLE, "CustomerID": range(ROWS), "sex": np.take(["F", "M"], SEX), "region": AREA},
        mistype(PEOPLE, 0.1, 1)
        .set_axis(["First Name", "Last Name", "DOB", "ZIP"], axis=1)
        .assign(Gender=np.take(["female", "male"], SEX), region=AREA, policy_no=CODES),
    ),
    "no known header": (
        {"imię": GIVEN, "nazwisko": SURNAME, "urodzony": BORN},
        {"sukunimi": SURNAME, "syntynyt": BORN, "etunimi": GIVEN},
    ),
    "known at one party": (PEOPLE, {"c4": POSTCODE, "c2": SURNAME, "c1": GIVEN, "c3": BORN}),
    "a full name": (
        {"Patient Name": SURNAME + ", " + GIVEN, "DOB": BORN},
        {"mbr_first_nm": GIVEN, "mbr_last_nm": SURNAME, "mbr_birth_dt": BORN},
    ),
    "by their form": (
        {"login": [f"u{n}@example.org" for n in CODES], "reach": [f"0{n}" for n in CODES]},
        {"email": [f"u{n}@example.org" for n in CODES], "line": [f"+44 {n}" for n in CODES]},
    ),
    "a common code": (
        {"row": range(ROWS), "account": [f"C{n}" for n in CODES]},
        pd.DataFrame({"client": [f"C{n}" for n in CODES] * 2, "row": range(2 * ROWS)}),
    ),
    "namesakes": (
        {**PEOPLE, "rating": RNG.integers(1, 6, ROWS), "opened": OPENED, "exported": "2025-01-31"},
        {
            **PEOPLE,
            "rating": RNG.integers(1, 6, ROWS),
            "opened": OPENED[::-1],
            "balance": CODES / 7,
        },
    ),
    "three parties": (PEOPLE, PEOPLE.add_prefix("member_"), PEOPLE.drop(columns="postcode")),
    "months by name": (
        {**PEOPLE, "closed": OPENED + pd.Timedelta(days=90), "opened": OPENED},
        monthly(PEOPLE),
    ),
    "months by code": (
        {"customer": [f"C{n}" for n in CODES], "month": OPENED.strftime("%Y-%m")},
        monthly({"customer": [f"C{n}" for n in CODES]}),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_merged_study_is_that_of_all_the_files(written, case):
    lead, *partners = CASES[case]
    together, merged = written({**lead, **YES_NO}, *partners)
    assert merged.linkage.identifiers
    assert merged.to_toml("/") == re.sub("truth = .*\n", "", together.to_toml("/"))
    assert (merged.as_of, merged.timed) == {
        "months by name": ("opened", ("b",)),
        "months by code": ("month", ("b",)),
    }.get(case, (None, ()))


def test_a_date_that_may_be_the_outcomes_is_only_offered(written, tmp_path):
    studies = written({**PEOPLE, **YES_NO, "closed_on": OPENED}, monthly(PEOPLE))
    assert [study.as_of for study in studies] == [None, None]
    assert '# as_of = "closed_on"' in (tmp_path / "study.toml").read_text()


def test_a_draft_holds_no_cell_and_the_label_is_read_as_from_all_the_files(written, tmp_path):
    status = RNG.choice(["Defaulted", "Repaid", "pending"], ROWS, p=[0.2, 0.7, 0.1])
    balance = np.where(np.arange(ROWS) % 15, RNG.gamma(2, 900, ROWS).round(2), 999999999)
    sex = np.take(["female", "male"], SEX)
    lead = {**PEOPLE, "y": status, "sex": sex, "opened": OPENED, "account": CODES}
    together, merged = written(lead, monthly({**PEOPLE, "area": AREA, "balance": balance}))

    def found(party, text):
        cells = set(pd.read_csv(tmp_path / f"{party}.csv", dtype=str).stack().dropna().str.lower())
        return cells & set(re.findall(r"[\w@.+-]*\w", text.lower()))

    for party in "ab":
        text = (tmp_path / f"{party}.draft.toml").read_text()
        assert not found(party, text) and "\nformat = 1\n" in text
    assert found("a", (tmp_path / "all.toml").read_text()) == {"defaulted", "pending"}
    ours, theirs = load_party(merged, "a"), load_party(together, "a")
    assert ours.classes == theirs.classes == ("Repaid", "Defaulted")
    assert np.array_equal(ours.labels, theirs.labels)


@pytest.mark.parametrize(
    ("y", "given"),
    [
        (RNG.gamma(2, 90, ROWS), ()),
        (RNG.choice([*"abc"], ROWS), ()),
        (RNG.choice(["good", "bad"], ROWS), ("--positive", "good")),
    ],
)
def test_the_label_may_be_named_in_the_merge(written, y, given):
    together, merged = written(
        {**PEOPLE, "y": y}, PEOPLE, drafting=(), merging=("--label", "y", *given)
    )
    assert merged.label == "y" and merged.model_dump() == together.model_dump()


def test_a_mistake_with_drafts_gets_one_message(written, cli, tmp_path):
    written({**PEOPLE, **YES_NO}, PEOPLE)
    a, b, table = (tmp_path / name for name in ("a.draft.toml", "b.draft.toml", "a.csv"))
    (later := tmp_path / "later.toml").write_text(b.read_text().replace("format = 1", "format = 2"))
    (typo := tmp_path / "typo.toml").write_text(b.read_text().replace("means =", "meens ="))
    for arguments, message in [
        (("--merge", a, later), "Upgrade fedvrl"),
        (("--merge", a, typo), 'Did you mean "means"'),
        (("--merge", a, a), "Two drafts are of one party"),
        (("--merge", a), "one draft for each party"),
        (("--merge", a, table), "is not a draft"),
        (("--merge", a, tmp_path / "study.toml"), "is not a party's draft"),
        (("--merge", a, b, "--label", "z"), "None of the drafts has"),
        ((a, b), "add --merge"),
        ((table,), "add --party NAME"),
        ((table, "--party", "../x"), "cannot name a party"),
    ]:
        ran = cli("init", *arguments, "--out", tmp_path / "new.toml")
        assert ran.status == 2 and message in " ".join(ran.err.split())
    assert "fedvrl init --merge" in " ".join(cli("check", a).err.split())


@pytest.mark.parametrize("headers", [False, [*"0123"], ["2021", "2022", "x1", "2024-01"]])
def test_a_file_without_a_header_gets_no_draft_of_its_first_person(cli, tmp_path, headers):
    table = pd.DataFrame({"given": GIVEN, "born": BORN, "area": AREA, "sex": SEX})
    table.to_csv(tmp_path / "a.csv", index=False, header=headers)
    ran = cli("init", tmp_path / "a.csv", "--party", "a", "--out", tmp_path)
    assert (tmp_path / "a.draft.toml").exists() == bool(headers)
    assert ("look like a row of data" in ran.err) != bool(headers)


def test_a_mistyped_label_gets_no_draft_and_a_merge_without_one_says_so(cli, tmp_path):
    pd.DataFrame({"given": GIVEN, "born": BORN, "Defaulted": SEX}).to_csv(
        table := tmp_path / "a.csv", index=False
    )
    ran = cli("init", table, "--party", "a", "--label", "default", "--out", tmp_path)
    assert ran.status == 2 and 'Did you mean "Defaulted"' in ran.err
    for name in "ab":
        assert cli("init", table, "--party", name, "--out", tmp_path).status == 0
    ran = cli("init", "--merge", *sorted(tmp_path.glob("*.draft.toml")), "--out", tmp_path)
    assert "No draft has a label" in ran.err and "--party NAME" in ran.out
