import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvrl.linkage import dates, schema
from fedvrl.linkage.cleaning import standardise
from fedvrl.tables.parsing import normalise
from simulations.data.people import invent, mistype

BIRTHDAYS = pd.to_datetime(invent(200, 0)["date_of_birth"])
EXPECTED = BIRTHDAYS.dt.strftime("%Y%m%d").tolist()


def agreed(name, **columns):
    columns = {
        party: pd.Series(values, name=name, dtype="str") for party, values in columns.items()
    }
    [identifier], warnings = schema.agree_on_columns(
        [name], {p: [schema.describe_column(c)] for p, c in columns.items()}
    )
    spelled = {p: standardise(c, identifier, p) for p, c in columns.items()}
    return identifier, warnings, {p: [c.values[i] for i in c.index] for p, c in spelled.items()}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("O'Brien-Núñez", " OBRIEN  NUNEZ"),
        ("Straße", "STRASSE"),
        ("Łukasz Sørensen", "lukasz sorensen"),
        ("Iş\N{LATIN SMALL LETTER DOTLESS I}k", "ISIK"),
        ("Παπαδόπουλος", "ΠΑΠΑΔΟΠΟΥΛΟΣ"),
        ("Фёдоров", "ФЕДОРОВ"),
        ("مُحَمَّد", "محمد"),
        ("ﾔﾏﾀﾞ", "やまだ"),
        ("王 小明", "王小明"),
    ],
)
def test_spellings_of_one_name_become_equal(one, other):
    assert normalise.text(one) == normalise.text(other) != ""


def test_vowel_signs_still_tell_names_apart():
    assert normalise.text("राम") != normalise.text("रमा")


def test_codes_survive_a_spreadsheet():
    assert {normalise.code(value) for value in ("0800", "800", "800.0", "08 00", "٠٨٠٠")} == {"800"}


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y%m%d", "%d%m%Y", "%m%d%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y.%m.%d", "%d %b %Y"),
        *("%B %d, %Y", "%d-%b-%Y", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM", "%Y年%m月%d日"),
        *("%Y%m%d.0", "%A %d %B %Y", "%d%b%Y"),
    ],
)
def test_dates_in_any_layout_become_equal(layout):
    identifier, warnings, spelled = agreed("x", a=EXPECTED, b=BIRTHDAYS.dt.strftime(layout))
    assert (identifier.kind, warnings) == ("date", [])
    assert spelled["a"] == spelled["b"] == EXPECTED


@pytest.mark.parametrize("layout", ["%d/%m/%y", "%m/%d/%y", "%y%m%d", "%d-%b-%y"])
def test_if_one_party_lacks_the_century_nobody_uses_it(layout):
    _, _, spelled = agreed("dob", a=EXPECTED, b=BIRTHDAYS.dt.strftime(layout))
    assert spelled["a"] == spelled["b"] == [day[2:] for day in EXPECTED]


def test_a_spreadsheets_day_numbers_are_dates():
    serial = (BIRTHDAYS - pd.Timestamp("1899-12-30")).dt.days.astype(str)
    assert agreed("dob", a=EXPECTED, b=serial)[2]["b"] == EXPECTED


def test_impossible_dates_keep_their_digits_in_place():
    assert dates.canonical(["45/13/2926", "3/4/1990", "", "1990"], "dmy") == [
        *("29261345", "19900403", "", "1990____")
    ]


def test_day_and_month_that_cannot_be_told_apart_are_reported_and_still_match():
    early = BIRTHDAYS[BIRTHDAYS.dt.day <= 12]
    _, warnings, spelled = agreed(
        "dob", a=early.dt.strftime("%Y-%m-%d"), b=early.dt.strftime("%m/%d/%Y")
    )
    assert len(warnings) == 1
    assert '"dob" at b, the day and the month cannot be told apart' in warnings[0]
    assert spelled["a"] == spelled["b"]


@given(st.text(), st.sampled_from(dates.ORDERS))
def test_any_text_can_be_spelled(value, order):
    [spelled] = dates.canonical([value], order)
    assert "\0" not in spelled + normalise.text(value) + normalise.code(value)


def test_kinds_are_found_without_help_from_the_header():
    people = mistype(invent(500, 0), 0.3, 0)
    people["address"] = people["postcode"].str[:2] + " " + people["surname"] + " Street"
    people["number"] = [str(10_000_000 + 7919 * i) for i in range(500)]
    kinds = [schema.describe_column(people[column].rename("x")).kind for column in people]
    assert kinds == ["name", "name", "date", "code", "address", "code"]


def test_a_column_that_tells_few_people_apart_gets_few_bits():
    people = invent(500, 0).assign(sex=["f", "m"] * 250)
    identifiers, _ = schema.agree_on_columns(
        list(people), {"a": [schema.describe_column(people[c]) for c in people]}
    )
    assert identifiers[-1].bits * 5 < identifiers[1].bits


def test_different_scripts_are_reported():
    _, [warning], _ = agreed("surname", a=["Ivanov", "Petrov"], b=["Иванов", "Петров"])
    assert "a: latin, b: cyrillic" in warning
