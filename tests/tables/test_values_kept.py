"""Reading never merges, rounds or moves a value that the file keeps."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fedvrl.advice.proposal import draft
from fedvrl.advice.proposing import propose
from fedvrl.errors import InputError
from fedvrl.features.encoding import Features
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.study import Study
from fedvrl.tables.io.reading import read_table
from fedvrl.tables.profile import TableProfile
from tests.tables import troubles
from tests.tables.customers import study_of


def study(data, **settings):
    data = data if not isinstance(data, list | np.ndarray) else pd.DataFrame({"x": data})
    return study_of(pd.DataFrame({"default": [0, 1]}), data, **settings)


def read(data, name="x", public=False, **settings):
    return load_party(study(data, **settings), "insurer", public=public).features[name]


def scored(training, batch, *, private=False, accept_changes=True, **settings):
    """The batch's table, as a model of the training rows reads it."""
    agreed = study(training, **settings)
    profile = TableProfile.of(load_party(agreed, "insurer"), private=private)
    profile = TableProfile.model_validate_json(profile.model_dump_json())
    batch = pd.DataFrame({"x": batch}) if isinstance(batch, list | np.ndarray) else batch
    return open_for_scoring(agreed, "insurer", batch, accept_changes)(profile)


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ("<20", ">80"),
        ("≤19", "≥ 81"),
        ("<=19", "81+"),
        ("under 20", "81 or more"),
        ("< 20", ">=81"),
    ],
)
@pytest.mark.parametrize("public", [False, True])
def test_a_value_beyond_a_limit_keeps_its_rank(low, high, public):
    values, cells = troubles.censored(0, low, high)
    found = read(cells, public=public, columns={"x": {"bounds": [0, 100]}} if public else {})
    inner = (values >= 20) & (values <= 80)
    assert (found[inner] == values[inner]).all()
    assert found[values < 20].between(19, 19.5).all()
    assert found[values > 80].between(80.5, 81).all()


def test_a_small_limit_stays_above_zero():
    cells = [f"0,{n}" for n in range(11, 40)] + ["<0,01", "<1e-5"]
    assert read(cells)[-2:].tolist() == pytest.approx([0.005, 5e-6])


@pytest.mark.parametrize(
    "marks", [[".a", ".b", ".z"], [".A", "._", "."], ["\\N", "#N/A", "<NA>"], ["NA_real_", "#NV"]]
)
def test_a_mark_for_missing_is_no_level_and_no_negative(marks):
    values = np.arange(200) % 2
    gone, cells = troubles.with_marks(1, values, marks)
    np.testing.assert_equal(read(cells).to_numpy(), np.where(gone, np.nan, values))
    for settings in {}, {"positive": "1"}, {"task": "multiclass"}, {"task": "regression"}:
        table = load_party(study_of(pd.DataFrame({"default": cells}), **settings), "bank")
        assert ((table.labels == 1) == values[~gone]).all()


@pytest.mark.parametrize(
    ("classes", "unknown", "positive"),
    [
        (["won", "lost"], ["Pending"], None),
        (["0", "1"], ["A", "-9"], None),
        (["yes", "no"], ["in progress", "unknown"], "yes"),
        (["open", "closed"], [], None),
    ],
)
def test_init_proposes_missing_for_undecided_labels(tmp_path, classes, unknown, positive):
    labels = troubles.drawn(2, classes * 2 + unknown, 100)
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    pd.DataFrame({"y": labels, "u": np.arange(100) % 7}).to_csv(paths[0], index=False)
    pd.DataFrame({"v": np.arange(100) % 5}).to_csv(paths[1], index=False)
    (tmp_path / "s.toml").write_text(draft(propose(paths, "y", positive), tmp_path))
    proposed = Study.load(tmp_path / "s.toml")
    assert (proposed.task, set(proposed.missing("y"))) == ("binary", set(unknown))
    assert len(load_party(proposed, "a")) == np.isin(labels, classes).sum()


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("x", [*map(str, range(4000, 4600, 30)), "E950"]),
        ("x", [*map(str, range(100, 400, 15)), "1E5", "1E2"]),
        ("x", [*(f"{n}.9" for n in range(400, 420)), "250.0", "250.00", "V10.3"]),
        ("x", ["250.0", "250.00", "401.9", "428.0"]),
        ("x", [*map(str, range(99201, 99220)), "0001F"]),
        ("x", ["0389", "389", "4280", "4019"]),
        ("x", ["02134", "10001", "60601", "94110"]),
        ("naics_code", [111110, 236115, 522110, 722511]),
        ("x", [*map(str, range(11, 93, 4)), "31-33"]),
        ("x", [*map(str, range(10001, 10020)), "10001-1234", "K1A 0B1"]),
        ("x", [10**17 + n for n in range(5)]),
        ("homeZip", [10001, 60601, 94110]),
    ],
)
def test_codes_that_look_like_numbers_each_keep_a_term(name, codes):
    frame = pd.DataFrame({name: troubles.drawn(3, np.array(codes, object), 600)})
    table = load_party(study(frame), "insurer")
    features = Features.of(table, study(frame))
    terms = features.codes(table.features)[:, 0]
    assert (pd.factorize(terms)[0] == pd.factorize(frame[name])[0]).all()
    assert (features.codes(frame)[:, 0] == terms).all()
    assert (features.codes(scored(frame, frame[:1]).features)[:, 0] == terms[:1]).all()


def test_declared_categories_that_differ_in_zeros_stay_apart():
    codes = ["250.0", "250.00", "0389", "389", "7"]
    agreed = study([*codes, "7.0"], columns={"x": {"categories": codes}})
    table = load_party(agreed, "insurer", public=True)
    assert Features.public(["x"], agreed).codes(table.features)[:, 0].tolist() == [0, 1, 2, 3, 4, 4]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{n % 12 + 1:02}" for n in range(200)],
        [f"{n:06}" for n in range(1, 900)],
        [f"{n % 9}" + ".0" * (n % 2) for n in range(200)],
        [f"{n / 7:.2E}" for n in range(200)],
        [*map(str, range(200)), "O12"],
        [*map(str, range(20000, 20200)), *["M1"] * 20],
    ],
    ids=["months", "padded amounts", "two exports", "scientific", "a typo", "a mark"],
)
def test_numbers_are_not_taken_for_codes(cells):
    np.testing.assert_equal(read(cells).to_numpy(), pd.to_numeric(cells, errors="coerce"))


@pytest.mark.parametrize(
    "formats",
    [["0%"], ["0.0%", "General"], ["#,##0.00", "0.00%;[Red]-0.00%"], ['0.0"%"', "#,##0,"]],
)
def test_a_display_format_moves_no_number(tmp_path, formats):
    values = np.random.default_rng(4).random(30).round(3)
    path = troubles.workbook(tmp_path / "t.xlsx", values.tolist(), formats)
    assert (read(path) == values).all()
    assert (read(path, public=True, columns={"x": {"bounds": [0, 1]}}) == values).all()
    for batch in values, [f"{value:.1%}" for value in values]:
        np.testing.assert_allclose(scored(path, batch).features["x"], values)


def test_percentages_take_the_unit_of_the_plain_cells_or_the_bounds(tmp_path):
    assert read(["12%", "15", "9.5"]).tolist() == [12, 15, 9.5]
    assert read(["12%", "0.15", "0.095"]).tolist() == [0.12, 0.15, 0.095]
    path = troubles.workbook(tmp_path / "t.xlsx", [0.12, 0.5], ["0%"])
    assert read(path, columns={"x": {"bounds": [0, 100]}}).tolist() == [12, 50]
    for training in ["10%", "30%"], [8.5, 10, 30]:
        assert scored(training, path).features["x"].tolist() == [12, 50]
    assert scored([0.3, 0.8, 1.5], path).features["x"].tolist() == [0.12, 0.5]


def test_a_workbook_keeps_codes_and_line_breaks(tmp_path):
    cases = {
        "000-00-0000": (1234567, "001-23-4567"),
        "00000\\-0000": (21340001, "02134-0001"),
        '"AB"0000': (17, "AB0017"),
        "000\\.000\\.000\\-00": (1234567890, "012.345.678-90"),
        "00": (123, "123"),
        '00" kg"': (5, "5"),
        "General": ("Leeds_x000D_\n", "Leeds"),
    }
    stored, shown = zip(*cases.values(), strict=True)
    path = troubles.workbook(tmp_path / "t.xlsx", stored, list(cases))
    assert tuple(read_table(path)["x"]) == shown


FAR = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59), datetime(2024, 1, 31)]
FAR_DAYS = [(day.date() - troubles.START).days for day in FAR]


@pytest.mark.parametrize(
    "save",
    [
        *(
            lambda p, u=u: troubles.parquet(p, pa.array(FAR, pa.timestamp(u)))
            for u in ("s", "ms", "us")
        ),
        lambda p: troubles.parquet(p, pa.array(FAR), use_deprecated_int96_timestamps=True),
        lambda p: troubles.parquet(p, pa.array([day.date() for day in FAR])),
        lambda p: troubles.parquet(p, pa.array(FAR, pa.timestamp("us", "UTC"))),
        lambda p: troubles.parquet(p, pa.array(FAR, pa.timestamp("us", "Europe/Berlin"))),
        lambda p: troubles.parquet(p, pa.array(FAR, pa.timestamp("ms", "America/New_York"))),
        lambda p: troubles.workbook(p, ["0001-01-01", *FAR[1:]], ["yyyy-mm-dd"]),
        lambda p: ["0001-01-01 00:00 UTC", "9999-12-31 00:00 EST", "2024-01-31 01:00 CET"],
        lambda p: ["01/01/0001", "31/12/9999", "31/01/2024"],
    ],
)
def test_far_dates_stay_where_they_are(tmp_path, save):
    saved = save(tmp_path / "t")
    np.testing.assert_allclose(read(saved), FAR_DAYS, atol=1, rtol=0)
    unknown = {"x": {"missing": [date(1, 1, 1), date(9999, 12, 31)]}}
    assert read(saved, columns=unknown).tolist() == FAR_DAYS


@pytest.mark.parametrize(
    ("name", "first", "last"), [("dob", 1930, 2005), ("x", 1925, 2010), ("x", 2020, 2055)]
)
def test_two_digit_years_find_their_century(name, first, last):
    days = np.random.default_rng(5).integers((first - 1970) * 365.25, (last - 1970) * 365.25, 400)
    frame = pd.DataFrame({name: troubles.spelled(days, "%d/%m/%y")})
    assert (read(frame, name) == days).all()
    ends = [days.argmin(), days.argmax()]
    assert (scored(frame, frame.iloc[ends]).features[name] == days[ends]).all()


@pytest.mark.parametrize("epoch", troubles.COUNTS)
def test_counts_among_dates_are_read_from_their_epoch(epoch):
    days = np.random.default_rng(6).integers(17000, 20000, 300)
    counts, written = troubles.COUNTS[epoch](days), troubles.spelled(days)
    assert (read([*written[:150], *map(str, counts[150:])]) == days).all()
    assert (scored(written, counts).features["x"] == days).all()
    bounds = {"x": {"bounds": [date(2016, 7, 1), date(2024, 12, 31)]}}
    assert (read(counts, columns=bounds) == days).all()


def test_dates_as_digits_may_have_an_open_end_and_zeros():
    found = read([19700101 + day for day in range(20)] + [0, 99991231])
    np.testing.assert_equal(found.tolist(), [*range(20), np.nan, FAR_DAYS[1]])


def test_a_few_numbers_in_a_dates_format_keep_their_values(tmp_path):
    values = [44500, 44000, 45000, *range(44100, 44130)]
    path = troubles.workbook(tmp_path / "t.xlsx", values, ["yyyy-mm-dd"] + ["General"] * 40)
    assert read(path).tolist() == values


def test_a_joined_table_may_have_counts_for_dates():
    days = np.random.default_rng(6).integers(17000, 20000, 300)
    profile = TableProfile.of(load_party(study(troubles.spelled(days)), "insurer"))
    for counts in days, days + 25569, days * 86400:
        assert (profile.of_joined(pd.DataFrame({"x": counts}), "insurer")["x"] == days).all()


def test_dates_and_counts_that_nothing_reconciles_are_refused():
    days = np.random.default_rng(7).integers(-9000, 12000, 300)
    with pytest.raises(InputError, match=r'"x" .* from which day'):
        scored(troubles.spelled(days), [4000, 5000])
    with pytest.raises(InputError, match='"x" holds dates, and held plain numbers'):
        scored(days + 25569, troubles.spelled(days))


def test_a_time_zone_moves_no_birthday():
    born = pd.to_datetime(troubles.spelled(troubles.people(8, 40)["dob"]))
    zones = ["Europe/Berlin", "Asia/Kolkata", "America/Chicago"]
    for midnight, shown in [*((zone, UTC) for zone in zones), (UTC, zones[2])]:
        frame = pd.DataFrame(
            {"dob": born.tz_localize(midnight).tz_convert(shown), "default": [0, 1] * 20}
        )
        table = load_party(study_of(frame, linkage={"identifiers": ["dob"]}), "bank")
        assert table.identifiers["dob"].str[:10].tolist() == born.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize("form", troubles.LISTS)
def test_a_list_gives_a_feature_for_each_item(form):
    rng, products = np.random.default_rng(9), ["card", "loan", "savings", "cover"]
    held = [rng.permutation(products)[: rng.integers(1, 4)].tolist() for _ in range(200)]
    frame = pd.DataFrame({"x": list(map(troubles.LISTS[form], held))})
    table = load_party(study(frame), "insurer")
    for name, column in table.features.items():
        item = table.forms[name].of_list.item
        assert column.tolist() == [item in own if item else len(own) for own in held]
    assert table.features.shape[1] == 5
    pd.testing.assert_frame_equal(scored(frame, frame[:2]).features, table.features[:2])
    joined = TableProfile.of(table).of_joined(frame, "insurer")
    pd.testing.assert_frame_equal(joined[list(table.features)], table.features)


def test_a_list_of_amounts_is_summarised_and_a_place_stays_whole():
    rng = np.random.default_rng(10)
    amounts = [rng.normal(size=rng.integers(1, 5)).round(3) for _ in range(100)]
    frame = pd.DataFrame({"x": amounts, "town": troubles.drawn(1, ["Ely, UK", "Rye, UK"], 100)})
    assert read(frame, "x_max").tolist() == [own.max() for own in amounts]
    assert read(frame, "town").nunique() == 2


@pytest.mark.parametrize(("levels", "rows"), [(4, 300), (4, 3000), (30, 3000)])
@pytest.mark.parametrize("private", [False, True])
def test_a_renamed_level_stops_the_scoring(levels, rows, private):
    names = [f"level {n}" for n in range(levels)]
    shares = [
        0.02 if levels > 4 else 0.1,
        *[(0.98 if levels > 4 else 0.9) / (levels - 1)] * (levels - 1),
    ]
    training, batch = (troubles.drawn(n, names, n, shares) for n in (rows + 100, rows))
    settings = {"private": private, "columns": {"x": {"categories": names}} if private else {}}
    settings["accept_changes"] = False
    assert scored(training, batch, **settings).notes == ()
    with pytest.raises(InputError, match='level of "x" at insurer seems to be renamed') as raised:
        scored(training, [value.replace("level 0", "secret") for value in batch], **settings)
    assert "secret" not in str(raised.value)


def test_a_model_of_an_earlier_release_reads_its_rows_as_it_did(tmp_path):
    def as_released(data, kind="number"):
        profile = TableProfile(merged=False, forms={"x": {"kind": kind}})
        return open_for_scoring(study(data), "insurer")(profile).features["x"].tolist()

    assert as_released(troubles.workbook(tmp_path / "t", [0.12, 0.5], ["0%", "General"])) == [
        12,
        0.5,
    ]
    np.testing.assert_equal(as_released(["5", ">80"]), [5, np.nan])
    assert as_released(["0001-01-01", "1970-01-02"], "date") == [11323, 1]


@pytest.mark.parametrize(
    ("levels", "word"),
    [(["Mild", "Severe"], "None"), (["+", "++"], "-"), (["EU", "AS"], "NA"), (["a", "b"], "NA")],
)
def test_a_word_for_nothing_is_a_level_beside_blanks(levels, word):
    cells = troubles.drawn(20, [*levels, word, ""], 200)
    blank = np.isin(cells, ["", word] if "a" in levels else [""])
    assert (read(cells).isna() == blank).all()
    assert scored(cells, [word]).features["x"].isna().all() == ("a" in levels)


def test_a_level_that_went_blank_is_told_from_one_that_is_left_out():
    training, batch = (troubles.drawn(n, ["a", "b", "c", ""], 600) for n in (21, 22))
    with pytest.raises(InputError, match="seems to be renamed"):
        scored(training, [value.replace("c", "") for value in batch], accept_changes=False)
    with pytest.raises(InputError, match="has vanished"):
        scored(training, [value for value in batch if value != "c"], accept_changes=False)


def test_numbers_with_one_unit_are_numbers():
    values = np.arange(1, 60)
    cells = [f"{value} month{'s' * (value > 1)}" for value in values.tolist()]
    assert read(cells).tolist() == values.tolist()
    np.testing.assert_equal(
        scored(cells, ["7 months", "2 years"]).features["x"].values, [7, np.nan]
    )
    assert read([f"{value}\xa0kg" for value in values] + ["see 2"]).sum() == values.sum()
    assert read([f"{value}k" for value in values] + ["500"]).dtype == "str"
    assert read([f"{value} kg" for value in values] + ["500 g"]).dtype == "str"


@pytest.mark.parametrize(
    "form",
    ["%b-%y", "%Y年%m月%d日", "%a %b %d 00:00:00 UTC %Y", "%Y-%m-%dT00:00Z[Etc/UTC]", "%YQ3"],
)
def test_dates_of_other_tools(form):
    days = [(date(year, 7, 1) - troubles.START).days for year in range(2000, 2020)]
    assert read(troubles.spelled(days, form)).tolist() == days


def test_a_common_code_among_thousands_is_told_from_its_neighbours():
    rng = np.random.default_rng(23)
    codes = np.where(rng.random(2000) < 0.04, 2134, rng.integers(1000, 99999, 2000))
    table = pd.DataFrame({"zip": [f"{code:05}" for code in codes]})
    found = load_party(study(table), "insurer").features
    assert found.to_dict("list") == {"zip_item_1": list(codes == 2134), "zip": list(codes)}
    later = scored(table, pd.DataFrame({"zip": [2134, 2135]})).features
    assert later["zip_item_1"].tolist() == [1, 0]
