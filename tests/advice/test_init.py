from datetime import date

import numpy as np
import pandas as pd
import pytest

from fedvrl.advice.review import review
from fedvrl.linkage.loading import load_party
from fedvrl.study import Study
from fedvrl.study.sections import FileLayout
from simulations import compare
from simulations.data.people import invent, mistype

pytestmark = pytest.mark.slow  # whole runs, from tables to results


@pytest.fixture
def exports(tmp_path):
    """Two files that name nothing alike, each with its own row numbers."""
    rng, rows = np.random.default_rng(0), 600
    people, sex = invent(rows, 0), rng.choice(["F", "M"], rows)
    bad = rng.random(rows) < 0.3
    bank = people.assign(
        CustomerID=range(1, rows + 1),
        sex=sex,
        balance=rng.normal(0, 900, rows).round(2),
        owner=rng.choice(["yes", "no"], rows),
        remark=[f"rang about matter {i} today" for i in range(rows)],
        recovered=np.where(bad, rng.gamma(2, 99, rows), 0).round(2),
        status=np.where(bad, "Defaulted", "Paid"),
    )
    insurer = mistype(people, 0.1, 1).set_axis(["First Name", "Last Name", "DOB", "ZIP"], axis=1)
    insurer = insurer.assign(
        Gender=sex, balance=rng.gamma(2, 9000, rows), smoker=rng.choice(["yes", "no"], rows)
    )
    insurer = insurer.iloc[rng.permutation(rows)].assign(policy_no=range(1, rows + 1))
    bank.to_csv(tmp_path / "Bank export (2).csv", index=False)
    insurer.to_csv(tmp_path / "insurer.csv", index=False, sep=";", decimal=",")
    return tmp_path / "insurer.csv", tmp_path / "Bank export (2).csv"


def test_init_finds_each_columns_role(cli, exports, tmp_path):
    assert cli("init", *exports, "--label", "STATUS", "--out", tmp_path).status == 0
    study = Study.load(tmp_path / "study.toml")
    bank, insurer = (study.parties[name] for name in ("bank_export_2", "insurer"))
    assert (study.lead, study.label, study.positive) == ("bank_export_2", "status", "Defaulted")
    assert study.linkage.identifiers == ("given_name", "surname", "date_of_birth", "postcode")
    assert study.shared == ("sex",)
    assert insurer.rename == {
        "First Name": "given_name",
        "Last Name": "surname",
        "DOB": "date_of_birth",
        "ZIP": "postcode",
        "Gender": "sex",
    }
    assert (bank.id, insurer.id, bank.truth) == ("CustomerID", "policy_no", None)
    assert (set(bank.ignore), insurer.ignore) == ({"remark", "recovered"}, ())
    assert (insurer.decimal, bank.decimal) == (",", None)
    assert "For differential privacy, add" not in cli("check", tmp_path).out
    written = tmp_path / "study.toml"
    written.write_text(written.read_text().replace('decimal = ","', ""))
    assert 'under [parties.insurer] decimal = ","' in cli("check", tmp_path).out


def test_init_never_overwrites_unasked(cli, exports, tmp_path):
    (out := tmp_path / "mine.toml").write_text("mine")
    refused = cli("init", *exports, "--label", "status", "--out", out)
    assert (refused.status, out.read_text()) == (2, "mine")
    assert cli("init", *exports, "--label", "status", "--out", exports[0], "--force").status == 2
    assert cli("init", *exports, "--label", "status", "--out", out, "--force").status == 0
    assert Study.load(out).label == "status"


def test_init_names_a_missing_label_and_a_missing_party(cli, exports, tmp_path):
    assert (
        'Did you mean "status"?' in cli("init", *exports, "--label", "stats", "--out", tmp_path).err
    )
    assert "fedvrl split" in cli("init", exports[1], "--label", "status", "--out", tmp_path).err


def test_a_common_id_is_linked_on_when_there_are_no_names(cli, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.choice(10**6, 200, replace=False)
    ours = {"account_no": [f"{code:07}" for code in codes], "=1+1": rng.integers(0, 2, 200)}
    pd.DataFrame(ours).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"ref": codes[::-1], '[red]"x"': rng.random(200)}).to_csv(
        tmp_path / "b.csv", index=False
    )
    cli("init", tmp_path / "a.csv", tmp_path / "b.csv", "--label", "=1+1", "--out", tmp_path)
    study = Study.load(tmp_path)
    assert (study.linkage.method, study.linkage.identifiers) == ("exact", ("ref",))
    printed = cli("check", tmp_path).out
    assert '[red]"x"' in printed
    assert "=1+1" in printed


def test_init_on_the_counties_is_one_edit_from_their_study(cli, public_data, tmp_path):
    folder = public_data / "counties"
    cli(
        "init",
        folder / "crime.csv",
        folder / "labour.csv",
        "--label",
        "Metro_2013",
        "--out",
        tmp_path,
    )
    text = (tmp_path / "study.toml").read_text()
    (tmp_path / "study.toml").write_text(text.replace("ignore = [", 'ignore = ["State",'))
    ours, theirs = Study.load(tmp_path), Study.load(folder)
    assert ours.agreed() == theirs.replace(basis="binned").agreed()
    for name, party in theirs.parties.items():
        saved = {"data", *FileLayout.model_fields}
        assert ours.parties[name].model_dump(exclude=saved) == party.model_dump(exclude=saved)


ROWS = 800
RNG = np.random.default_rng(1)
PEOPLE = invent(ROWS, 1)
GIVEN, SURNAME, BORN = (PEOPLE[name] for name in ("given_name", "surname", "date_of_birth"))


@pytest.fixture
def init(cli, tmp_path):
    """The study proposed for these columns of the same people, in different row orders."""

    def run(ours, theirs, names=("a.csv", "b.csv"), label=("--label", "y"), repeats=(1, 1)):
        for seed, columns in enumerate([{"y": np.arange(ROWS) % 2, **ours}, theirs]):
            frame = pd.DataFrame({**columns, f"x{seed}": RNG.normal(size=ROWS)})
            frame = frame.sample(frac=0.8, random_state=seed)
            pd.concat([frame] * repeats[seed]).to_csv(tmp_path / names[seed], index=False)
        files = [tmp_path / name for name in names]
        assert cli("init", *files, *label, "--out", tmp_path).status == 0
        return Study.load(tmp_path)

    return run


def test_a_street_named_after_people_is_not_taken_for_the_surname(init):
    street = [f"{name} Weg {number % 90}" for number, name in enumerate(SURNAME[::-1])]
    ours = {"Vorname": GIVEN, "Name": SURNAME, "Lieferstelle": street, "Geb.-Datum": BORN}
    study = init(ours, {"Vorname": GIVEN, "Nachname": SURNAME, "Geburtsdatum": BORN})
    assert study.linkage.identifiers == ("Vorname", "Name", "Geb.-Datum")
    assert study.parties["b"].rename == {"Nachname": "Name", "Geburtsdatum": "Geb.-Datum"}


def test_a_full_name_is_linked_with_given_name_and_surname(init):
    ours = {"Patient Name": SURNAME + ", " + GIVEN, "DOB": BORN}
    study = init(ours, {"mbr_first_nm": GIVEN, "mbr_last_nm": SURNAME, "mbr_birth_dt": BORN})
    assert study.linkage.identifiers == ("name", "DOB")
    assert list(study.parties["b"].rename.values()) == ["name", "name", "DOB"]
    linked = compare(study, ["linked"], engine="clear").methods["linked"]
    assert linked.linkage["links"] > 0.9 * 0.75 * 0.64 * ROWS


def test_columns_in_any_language_are_matched_by_what_they_say_of_the_same_people(init):
    age = RNG.integers(18, 90, ROWS)
    ours = {"imię": GIVEN, "nazwisko": SURNAME, "urodzony": BORN, "wiek": age}
    study = init(ours, {"etunimi": GIVEN, "sukunimi": SURNAME, "syntynyt": BORN, "ikä": age})
    assert (len(study.linkage.identifiers), study.shared) == (3, ("ikä",))


def test_namesakes_that_are_different_facts_stay_each_partys_own(init):
    def columns():
        opened = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 999, ROWS), "D")
        own = {"rating": RNG.integers(1, 6, ROWS), "opened": opened, "exported": "2025-01-31"}
        return {**PEOPLE, **own}

    study = init(columns(), columns())
    assert (study.linkage.identifiers, study.shared) == (tuple(PEOPLE), ())
    assert study.parties["b"].ignore == ("exported",)


def test_a_common_code_is_found_whatever_its_punctuation_and_is_then_no_truth(init):
    digits = RNG.choice(10**8, ROWS, replace=False)
    study = init({"DNI": [f"{n:08}Z" for n in digits]}, {"NIF": [f"{n}-Z" for n in digits]})
    assert (study.linkage.method, study.linkage.identifiers) == ("exact", ("DNI",))
    assert study.parties["a"].truth is None
    assert compare(study, ["linked"], engine="clear").methods["linked"].linkage["links"] > 300


def test_email_addresses_are_known_by_their_form(init):
    mail = [f"user{number}@example.org" for number in range(ROWS)]
    assert init({"login": mail}, {"email": mail}).linkage.identifiers == ("email",)


def test_a_partys_name_drops_the_exports_stamp_unless_that_tells_files_apart(init, tmp_path):
    assert init(PEOPLE, PEOPLE, ("Bank Export 2025-03.csv", "b_v2.csv")).names == ("bank", "b")
    (tmp_path / "study.toml").unlink()
    assert init(PEOPLE, PEOPLE, ("w_2024.csv", "w_2025.csv")).names == ("w_2024", "w_2025")


def test_namesakes_in_files_with_nobody_in_common_are_no_evidence(init):
    def strangers():
        names = {n: RNG.choice(PEOPLE[n].unique()[:90], ROWS) for n in ("given_name", "surname")}
        return {**names, "tier": RNG.choice(["gold", "silver", "bronze"], ROWS)}

    assert init(strangers(), strangers()).shared == ("tier",)


def test_linking_needs_no_label(init, cli, tmp_path):
    study = init(PEOPLE, {**PEOPLE, "opened": ["01/02/2024", "02/01/2024"] * (ROWS // 2)}, label=())
    assert (study.label, study.lead, study.linkage.identifiers) == ("", "a", tuple(PEOPLE))
    assert "There is no label" in cli("check", tmp_path).out
    assert cli("link", tmp_path, "--out", tmp_path / "links.csv").status == 0
    assert len(pd.read_csv(tmp_path / "links.csv")) > 0.6 * ROWS
    assert 'needs the key "label"' in cli("compare", tmp_path).err


MOBILES = RNG.choice(10**8, ROWS, replace=False) % 10**7 + 7_400_000_000


@pytest.mark.parametrize(
    ("ours", "theirs", "count"),
    [
        ({"subscriber_name": GIVEN + " " + SURNAME}, {"first": GIVEN, "last": SURNAME}, 1),
        ({"c1": SURNAME + ", " + GIVEN}, {"insured_fname": GIVEN, "insured_last_nm": SURNAME}, 1),
        ({"c1": GIVEN + " " + SURNAME, "c2": BORN}, {"k": GIVEN + " " + SURNAME, "j": BORN}, 2),
        ({"reach": [f"0{n}" for n in MOBILES]}, {"line": [f"+44 {n}" for n in MOBILES]}, 1),
        (
            {"debtor": SURNAME + " " + GIVEN + " Ltd"},
            {"name": SURNAME + " " + GIVEN + " Limited"},
            1,
        ),
    ],
)
def test_identifiers_are_known_by_their_values_under_any_header(init, ours, theirs, count):
    study = init(ours, theirs)
    assert len(study.linkage.identifiers) == count
    assert [list(load_party(study, name).features) for name in "ab"] == [["x0"], ["x1"]]


@pytest.mark.parametrize("repeats", [(1, 12), (3, 4)])
def test_a_common_code_is_found_though_it_repeats(init, repeats):
    codes = [f"C{n}" for n in MOBILES]
    study = init({"account": codes}, {"client": codes}, repeats=repeats)
    assert (study.linkage.method, study.linkage.identifiers) == ("exact", ("client",))


def test_a_partys_own_number_for_a_person_is_proposed_and_a_households_is_not(init):
    own = {"home_no": np.arange(ROWS) // 3, "member_no": np.arange(ROWS)}
    insurer = init(PEOPLE, {**own, **PEOPLE}, repeats=(1, 2)).parties["b"]
    assert (insurer.person, insurer.id) == ("member_no", None)


@pytest.mark.parametrize(
    ("y", "task"),
    [(RNG.gamma(2, 90, ROWS), "regression"), (RNG.choice([*"abc"], ROWS), "multiclass")],
)
def test_init_tells_the_task_and_proposes_stand_ins_and_bins(init, y, task):
    months = np.where(np.arange(ROWS) % 9, RNG.integers(0, 99, ROWS), RNG.choice([-8, -9], ROWS))
    opened = BORN.mask(np.arange(ROWS) % 20 == 0, "9999-12-31").sample(frac=1, random_state=0)
    study = init({**PEOPLE, "y": y}, {**PEOPLE, "months": months, "ends": opened.to_numpy()})
    assert (study.task, study.basis) == (task, "binned")
    assert (study.missing("months"), study.missing("ends")) == (("-9", "-8"), ("9999-12-31",))
    assert not [warning for warning in review(study).warnings if "stand-in" in warning]


def test_a_long_number_is_a_code_however_a_tool_wrote_it(init):
    numbers = RNG.integers(10**9, 4 * 10**9, ROWS)
    study = init({"account": numbers}, {"account": [f"{n:.9E}" for n in numbers]})
    assert (study.linkage.method, study.linkage.identifiers) == ("exact", ("account",))
    assert not [warning for warning in review(study).warnings if "in common" in warning]


def test_a_code_with_a_placeholder_is_no_truth(init):
    codes = [f"T{n}" if row % 12 else "T999999999" for row, n in enumerate(MOBILES)]
    study = init({"tax_id": codes}, {"tax_id": codes})
    assert (study.linkage.identifiers, study.parties["a"].truth) == (("tax_id",), None)


def test_until_is_offered_for_the_date_that_tells_a_persons_rows_apart(init, tmp_path):
    theirs = PEOPLE.assign(joined=RNG.choice(["2019-03-01", "2020-07-15"], ROWS))
    months = [theirs[: ROWS // 2].assign(**{"as of": f"2024-0{month}-01"}) for month in (1, 2)]
    init(PEOPLE, pd.concat(months, ignore_index=True))
    path = tmp_path / "study.toml"
    path.write_text(
        path.read_text().replace(
            '# until = { "as of" = YYYY-MM-DD', 'until = { "as of" = 2024-02-01'
        )
    )
    assert Study.load(path).parties["b"].until == {"as of": date(2024, 2, 1)}
    path.unlink()
    init(PEOPLE, theirs, repeats=(1, 2))
    assert "until" not in path.read_text()


def test_a_sampling_weight_is_not_dropped_as_a_leak_and_a_bodys_weight_is_a_feature(init, tmp_path):
    by_class = np.where(np.arange(ROWS) % 2, 1, 6.5)
    ours = {**PEOPLE, "Weight": RNG.normal(80, 9, ROWS), "Sample Weight": by_class, "wt": by_class}
    study = init(ours, PEOPLE)
    assert study.weight == "Sample Weight" and list(study.parties["a"].ignore) == ["wt"]
    assert "name it as weight" in (tmp_path / "study.toml").read_text()
