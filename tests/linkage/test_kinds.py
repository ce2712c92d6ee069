"""Keys, phone numbers, e-mail addresses, organisations, street addresses and free text."""

from decimal import Decimal

import numpy as np
import pandas as pd
import phonenumbers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import linkage_cases as cases
from benchmarks.linkage_quality import FREE_TEXT
from fedvrl.errors import InputError
from fedvrl.linkage import free_text, spelling
from fedvrl.linkage.identifiers import CleanCells
from fedvrl.linkage.kinds import kind_of
from simulations.data.people import invent

COUNT = 450
PEOPLE = invent(COUNT, 3)
RNG = np.random.default_rng(0)
SERIALS = RNG.choice(900_000, COUNT, replace=False) + 100_000
EMAILS = [f"{g}.{s}{n % 90}@post.example".lower() for n, (g, s) in enumerate(PEOPLE.values[:, :2])]
TRADES = RNG.choice(["Bakery", "Haulage", "Software", "Roofing"], COUNT)
FIRMS = [f"{s} & {g} {t}" for (g, s), t in zip(PEOPLE.values[:, :2], TRADES, strict=True)]


def files_of(**columns):
    """Each column as the lead and the partner spell it. Half of each file is in the other."""
    tables = (
        pd.DataFrame({"entity": np.arange(COUNT)} | {c: list(v[side]) for c, v in columns.items()})
        for side in (0, 1)
    )
    return tuple(
        t.astype(str)[start : start + 300] for t, start in zip(tables, (0, 150), strict=True)
    )


def in_turn(template, *choices):
    return [template(n, *(c[n % len(c)] for c in choices)) for n in range(COUNT)]


@pytest.mark.parametrize("method", ["clk", "exact"])
@pytest.mark.parametrize(
    "keys",
    [
        in_turn(lambda n, tail: f"{SERIALS[n // 4]}{tail}", ["ab", "aB", "Ab", "AB"]),
        in_turn(lambda n, head: f"{head}{SERIALS[n // 4]}", ["12-3/", "1-23/", "123/", "1-2-3/"]),
        in_turn(lambda n, zeros: f"{zeros}{SERIALS[n // 4]}", ["", "0", "00", "000"]),
    ],
    ids=["case", "punctuation", "zeros"],
)
def test_keys_that_a_file_keeps_apart_stay_apart(method, keys):
    files = files_of(key=(keys, keys))
    trained = cases.link(files, method=method)
    for links in trained, cases.link(files, trained.settings, method=method):
        assert cases.accuracy(files, links)[1][-1] == 1


def test_keys_of_letters_alone_keep_their_case_too():
    stems = ["".join(chr(ord("a") + int(digit)) for digit in str(n)) for n in SERIALS]
    keys = in_turn(lambda n, case: case(stems[n // 2]), [str.lower, str.title])
    assert cases.f1(files_of(user=(keys, keys)), method="exact") == 1


def test_what_tells_no_keys_apart_is_folded():
    ours, theirs = [f"ab-{n}" for n in SERIALS], [f"00AB {n}" for n in SERIALS]
    assert cases.f1(files_of(key=(ours, theirs)), method="exact") == 1


def test_keys_that_the_other_party_has_folded_are_not_guessed():
    keys = [f"{n}x" for n in SERIALS]
    keys[200] = keys[201].upper()
    files = files_of(key=(keys, [key.upper() for key in keys]))
    links = cases.link(files, method="exact")
    assert (len(links), cases.accuracy(files, links)[0][-1]) == (148, 1)
    assert "differ only in letter case" in links.warnings[0]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda n: f"{Decimal(n).normalize():e}",
        lambda n: f"{n:.14E}".replace(".", ","),
        lambda n: f"{n:,}.00",
        lambda n: f"{n},0",
        lambda n: f"{n:,}".replace(",", "."),
    ],
)
def test_numbers_that_a_tool_rewrote_are_read_without_loss(rewrite):
    numbers = [int(n) * 100_003 for n in SERIALS]
    assert cases.f1(files_of(no=(numbers, map(rewrite, numbers))), method="exact") == 1


@pytest.mark.parametrize(
    ("digits", "rewrite"),
    [(12, "{:.5E}".format), (10, "{:.8e}".format), (18, lambda n: f"{str(n)[:15]}000")],
)
def test_numbers_that_have_lost_digits_are_refused_by_name(digits, rewrite):
    numbers = np.random.default_rng(1).integers(10 ** (digits - 1), 10**digits, COUNT).tolist()
    with pytest.raises(InputError, match='"account" at b has lost digits'):
        cases.link(files_of(account=(numbers, map(rewrite, numbers))), method="exact")


def test_beside_other_identifiers_a_rounded_column_is_a_warning():
    numbers = [int(n) * 1_000_003 for n in SERIALS]
    names = {column: (PEOPLE[column],) * 2 for column in PEOPLE}
    files = files_of(**names, account=(numbers, map("{:.4E}".format, numbers)))
    links = cases.link(files)
    assert cases.accuracy(files, links)[1][-1] == 1
    assert any("lost digits" in warning for warning in links.warnings)


def test_a_code_with_an_e_in_it_is_no_number():
    assert spelling.spell_codes(["12E4", "120000"], ()) == ["12e4", "120000"]


@pytest.mark.parametrize(
    ("country", "start", "national", "abroad"),
    [
        (49, "15123", "0{} {}", "0049 {}/{}"),
        (1, "2025", "1-{}-{}", "+1 ({}) {} ext. 4"),
        (7, "9123", "8 ({}) {}", "+7{}{}"),
        (39, "0236", "{} {}", "+39 {} {}"),
        (44, "7400", "{}{}", "+44 (0){} {}"),
        (33, "612", "0{}.{}", "33{}{}"),
    ],
)
def test_phone_numbers_match_in_national_and_international_form(country, start, national, abroad):
    spelled = [[form.format(start, n) for n in SERIALS] for form in (national, abroad)]
    files = files_of(mobile=spelled)
    links = cases.link(files, method="exact")
    assert links.settings.identifiers[0].country == country
    assert cases.accuracy(files, links)[1][-1] == 1


def test_a_few_foreign_numbers_do_not_set_the_country():
    ours = [f"+1 202 5{n}" if n % 10 == 0 else f"07400 {n}" for n in SERIALS]
    theirs = [number.replace("07400", "+447400") for number in ours]
    assert cases.f1(files_of(phone=(ours, theirs)), method="exact") == 1


def test_the_same_digits_in_another_country_are_somebody_else():
    ours, theirs = spelling.spell_phones(["07400 123456", "+49 7400 123456"], 44)
    assert ours == spelling.spell_phones(["+44 7400 123456"], 44)[0] != theirs


@pytest.mark.parametrize("region", ["GB", "US", "IT", "HU", "BR", "IN", "RU", "MX", "AR"])
def test_the_quick_reading_of_phone_numbers_is_the_librarys(region):
    example = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
    written = [
        phonenumbers.format_number(example, form)[:-3] + f"{n:03}"
        for form in (phonenumbers.PhoneNumberFormat.NATIONAL, phonenumbers.PhoneNumberFormat.E164)
        for n in range(0, 1000, 97)
    ]
    expected = [str(phonenumbers.parse(number, region).national_number) for number in written]
    assert spelling.spell_phones(written, example.country_code) == expected


@pytest.mark.parametrize("how", [{}, {"method": "exact", "any_of": [["phone"], ["mail"]]}])
def test_a_phone_or_an_email_address_is_enough(how):
    rng = np.random.default_rng(2)
    numbers = np.array([f"07400 {n}" for n in SERIALS])
    has = rng.random((2, 2, COUNT)) > 0.35
    theirs = [f"Somebody <{address.upper()}>" for address in EMAILS]
    files = files_of(
        phone=np.where(has[0], numbers, ""), mail=np.where(has[1], [EMAILS, theirs], "")
    )
    trained = cases.link(files, **how)
    for links in trained, cases.link(files, trained.settings, **how):
        assert cases.accuracy(files, links)[0][-1] == 1
        assert len(links) == has.all(axis=1).any(axis=0)[150:300].sum()


def test_any_of_does_not_guess_within_a_household():
    numbers = [f"07400 {SERIALS[n // 2]}" for n in range(COUNT)]
    ours = ["" if n % 4 == 0 else address for n, address in enumerate(EMAILS)]
    files = files_of(
        phone=(numbers, numbers), mail=(ours, EMAILS), name=(PEOPLE["given_name"],) * 2
    )
    links = cases.link(files, method="exact", any_of=[["phone"], ["mail"]])
    assert cases.accuracy(files, links)[0][-1] == 1
    assert len(links) == sum(map(bool, ours[150:300]))


def test_dots_tell_email_addresses_apart():
    assert spelling.spell_email("mailto:J.Smith@x.example") != spelling.spell_email(
        "jsmith@x.example"
    )


@pytest.mark.parametrize("method", ["clk", "exact"])
def test_legal_forms_may_be_spelled_out(method):
    long = ["Aktiengesellschaft", "Société Anonyme", "Pty Limited", "Limited Liability Company"]
    ours = in_turn(lambda n, form: f"The {FIRMS[n]} {form}", long)
    short = ["AG", "S. A.", "Pty. Ltd.", "L.L.C."]
    theirs = in_turn(lambda n, form: f"{FIRMS[n].replace('&', 'and')},{form}".upper(), short)
    files = files_of(client=(ours, theirs))
    links = cases.link(files, method=method)
    assert cases.accuracy(files, links)[1][-1] > 0.995
    assert not links.warnings


@pytest.mark.parametrize("method", ["clk", "exact"])
def test_street_addresses_may_be_abbreviated(method):
    ours, theirs = (
        in_turn(lambda n, form: form.format(n + 1, PEOPLE["surname"][n]), forms)
        for forms in (
            ["{} North {} Avenue", "{} {} Road, Flat 2", "{1}straße {0}"],
            ["{} N. {} Ave", "{} {} Rd Apt 2", "{1}str. {0}"],
        )
    )
    assert cases.f1(files_of(line=(ours, theirs)), method=method) > 0.99


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("email", EMAILS),
        ("phone", [f"(020) 7{n}" for n in SERIALS]),
        ("phone", [f"+447400{n}" for n in SERIALS]),
        ("organisation", [f"{firm} GmbH" for firm in FIRMS]),
        ("address", [f"{n} Mill Lane" for n in SERIALS]),
        ("name", PEOPLE["given_name"] + " " + PEOPLE["surname"]),
        ("code", [f"0{n}{n % 977}" for n in SERIALS]),
        ("code", [f"0{n % 97:02}-{n % 89:02}-{n % 9973:04}" for n in SERIALS]),
        ("code", [f"{n:.5E}" for n in SERIALS * 1_000_003]),
        ("text", [f"{firm}, open on weekdays" for firm in FIRMS]),
        (None, ["", " "]),
    ],
)
def test_kinds_are_found_from_the_values(kind, values):
    assert kind_of(pd.Series(list(values), name="field_7", dtype="str")) == kind


@given(st.lists(st.text() | st.from_regex(r"[0-9+eE., x-]{1,20}", fullmatch=True), max_size=4))
def test_any_text_can_be_spelled_as_any_kind(values):
    spelled = [
        *spelling.spell_phones(values, 44),
        *spelling.spell_codes(values, ["case", "punctuation", "zeros"]),
    ]
    for spell in spelling.spell_email, spelling.spell_organisation, spelling.spell_address:
        spelled += map(spell, values)
    assert "\0" not in "".join(spelled)


def test_public_product_titles_link_with_the_defaults(public_data):
    assert cases.f1(cases.public(public_data, "abt-buy")) >= FREE_TEXT["abt-buy"]


def titles():
    filler = np.random.default_rng(5).choice(["steel", "cordless", "compact", "set"], (2, COUNT))
    ours = [f"{TRADES[n]} {filler[0, n]} drill - DX{n_}" for n, n_ in enumerate(SERIALS)]
    theirs = [f"{TRADES[n]} DX-{n_} drill {filler[1, n]} new" for n, n_ in enumerate(SERIALS)]
    return files_of(title=(ours, theirs))


def test_the_rare_pieces_of_free_text_decide_in_any_batch():
    files = titles()
    trained = cases.link(files)
    scored = cases.link(files, trained.settings)
    assert min(cases.accuracy(files, links)[1][-1] for links in (trained, scored)) > 0.95
    alone = cases.link((files[0][200:201], files[1]), trained.settings)
    assert alone.scores.tolist() == scored.scores[scored.rows["a"] == 200].tolist() != []


def test_the_search_of_free_text_finds_the_plain_tf_idf_cosines():
    lead, partner = (
        free_text.encode(CleanCells.of(file["title"].str.lower()), cases.KEY) for file in titles()
    )
    used = np.unique(np.concatenate([lead, partner]).view("<u2"))[1:]
    ours, theirs = (np.array([np.isin(used, r) for r in c.view("<u2")]) for c in (lead, partner))
    weights = 1 + np.log((1 + len(theirs)) / (1 + theirs.sum(axis=0)))
    ours, theirs = (
        v / np.linalg.norm(v, axis=1)[:, None] for v in (ours * weights, theirs * weights)
    )
    expected = -np.sort(-ours @ theirs.T, axis=1)[:, :6]
    assert free_text.look_up(lead, partner).dice == pytest.approx(expected, abs=1e-4)


@given(
    st.lists(st.text("00129aAZ", max_size=4)),
    st.sets(st.sampled_from(["case", "punctuation", "zeros"])),
)
def test_a_column_of_plain_codes_folds_as_each_of_them_does(values, kept):
    assert spelling._fold_all(values, kept) == [spelling._fold(value, kept) for value in values]
