"""The sensitivity assumes that each row is read on its own. This tries it on files as bytes."""

import csv
import io
from datetime import date, datetime, time

import numpy as np
import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedvrl.linkage.loading import load_party
from fedvrl.privacy.gaussian import SENSITIVITY
from fedvrl.rados.dp_release import Design
from fedvrl.study import Study
from fedvrl.tables.io.reading import read_sheet

COLUMNS = {
    "size": {"bounds": [0, 3000], "cuts": [2, 100], "missing": [-1, "a"]},
    "opened": {"bounds": [date(2020, 1, 1), date(2026, 1, 1)]},
    "kind": {"categories": [1, 2.5, "none", "true", "a", "Genève"]},
}
HEADER = [*COLUMNS, "label", "note", ""]
USUAL = ["120", "01/02/2024", "Genève", "yes", "", ""]
TEXT = [
    *["", "1", "01", "1.0", "2.5", "2,5", "1.234", "1,234", "1.230", "1 000", "1e3", "1e0003"],
    *["-1", "0", "inf", "Infinity", "NA", "none", "TRUE", "yes", "no", "a", " A ", "'1", "$5"],
    *["01/02/2024", "13/02/2024", "02/13/2024", "2024-02-01", "20240201", "45000", "5%", "Total"],
    *["9" * 400, "1e999", "9999-99-99", "99999999999 days", "size", "label", "Genève", "a;b"],
    *["\N{EN DASH}" * 330, ";|\t" * 200, '"', '\\"', 'a "b', "a\nb", "\n5,,a,no,,\n" * 40],
]
RAW = [
    *[b'1,"01/02/2024,a,yes,,', b'1,,a,yes,"', b"1,,a,yes,,,,,,x", b"1", b"," * 6000 + b"x"],
    *[b"1,,a,yes,\x81\x8d\xff\xfe,", b"\x00" * 900, b"1,,\xc3\xa8\xc3\xa8,no,\xe3", b"x," * 6000],
    *[b"size;opened;kind;label;note", b"size,opened,kind,label,note,more", b"1,,a,no,\x1b$B"],
]
STORED = [1, 2.5, 1.234, 1e300, True, datetime(2024, 2, 1), time(12), "#N/A", None]


def as_csv(rows, encoding="cp1252", separator=","):
    """A row is a list of cells, or bytes to write as they are."""
    lines = []
    for row in rows:
        if not isinstance(row, bytes):
            csv.writer(line := io.StringIO(), delimiter=separator).writerow(row)
            row = line.getvalue().removesuffix("\r\n").encode(encoding)
        lines.append(row + b"\r\n")
    return b"".join(lines)


def as_workbook(rows):
    """A second sheet has the same header, and is the longer once a row is removed."""
    book = openpyxl.Workbook()
    for tab, content in (book.active, rows), (book.create_sheet(), [HEADER] + [["7"] * 5] * 11):
        for row in content:
            tab.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def read(path, content, *, layout=None, **more):
    path.write_bytes(content)
    party = {"data": path, "labels": True, "ignore": ["note"], **(layout or {})}
    parties = {"a": party, "b": party}
    study = Study(label="label", shared=["size"], columns=COLUMNS, parties=parties, **more)
    return study, load_party(study, "a", public=True)


def sent(path, content, **more):
    """All that ``dp-rados`` sends, before noise: the column names, and the release."""
    study, table = read(path, content, holdout=0.01, **more)
    names = list(table.features.columns)
    return names, Design.of(study, "a", names).exact(table.take(~table.held_out))


def check_neighbours(path, save, rows, extras, at, **more):
    """Adding or removing a row is one step, and so changing one is two."""
    names, without = sent(path, save([HEADER, *rows]), **more)
    for extra in extras:
        found, moved = sent(path, save([HEADER, *rows[:at], extra, *rows[at:]]), **more)
        assert found == names
        assert np.linalg.norm(moved - without) <= SENSITIVITY + 1e-6


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "rows"


def rows_of(cells):
    return st.lists(st.sampled_from(cells), min_size=6, max_size=6)


@settings(max_examples=20)
@given(
    st.lists(rows_of(TEXT), max_size=3),
    st.lists(rows_of(TEXT) | st.sampled_from(RAW), min_size=1, max_size=2),
    st.sampled_from([0, 1, 9999]),
    st.sampled_from([("cp1252", ","), ("utf-8", ","), ("utf-8", ";"), ("cp1252", "\t")]),
    st.sampled_from([None, "1", "a"]),
)
@example([], [[*USUAL[:4], "\N{EN DASH}" * 330, ""]], 0, ("cp1252", ","), None)
@example([], [[*USUAL[:5], "x"]], 9999, ("utf-8", ","), None)
@example([], RAW, 0, ("utf-8", ","), None)
@example([], RAW, 9999, ("cp1252", ","), None)
@example(
    [["1e0003", "", "", "yes", "", ""]], [["a", "", "", "no", "", ""]], 0, ("utf-8", ","), None
)
def test_one_row_of_a_csv_file_moves_the_release_by_its_sensitivity_at_most(
    path, kinds, extras, at, form, positive
):
    rows = [row for row in [USUAL, *kinds] for _ in range(60)]
    check_neighbours(path, lambda t: as_csv(t, *form), rows, extras, at, positive=positive)


@settings(max_examples=6)
@given(rows_of(TEXT + STORED), rows_of(TEXT + STORED), st.sampled_from([0, 9999]))
@example(USUAL, [*USUAL[:5], "x"], 9999)
@example(USUAL, [*USUAL, *[None] * 6000, "far"], 0)
@example(USUAL, USUAL, 0)
def test_one_row_of_a_workbook_moves_the_release_by_its_sensitivity_at_most(path, kind, extra, at):
    check_neighbours(path, as_workbook, [USUAL, kind] * 5, [extra], at)


@pytest.mark.parametrize(
    "content",
    [
        as_csv([HEADER, USUAL], "utf-8"),
        as_csv([["Customers, by size"], [], HEADER, USUAL], "cp1252", ";"),
        as_csv([HEADER, USUAL], "utf-8", "\t").decode().encode("utf-16"),
        as_csv([HEADER, USUAL], "utf-8", "|").decode().encode("utf-16-le"),
        as_workbook([["Customers"], HEADER, USUAL]),
    ],
    ids=["plain", "title", "utf-16", "no mark", "workbook"],
)
def test_usual_files_need_no_setting(path, content):
    features = read(path, content)[1].features
    assert features[["size", "kind"]].to_numpy().tolist() == [[120, "genève"]]


@pytest.mark.parametrize(
    ("row", "note"),
    [
        (USUAL, 'add encoding = "cp1250" (or the right one) under [parties.a]'),
        ([*USUAL[:5], "x"], "column 6 has no header"),
        (b"1,,a,yes,,,x", "has 7 cells"),
        (["Total", "12"], "If it is a total, remove it"),
    ],
)
def test_the_party_is_told_what_was_not_guessed(path, row, note):
    assert note in " ".join(read(path, as_csv([HEADER, USUAL, USUAL, row]))[1].notes)


def test_an_ordinary_read_gives_the_settings_for_a_private_one(path):
    rows = [
        ["120", "2024-01-02", "a", "yes", name] for name in ("Иванов", "Петрова", "Кузнецов")
    ] * 3
    content = as_csv([HEADER[:5], *rows], "cp1251", " ")
    path.write_bytes(content)
    ordinary = read_sheet(path, expected=["label"])
    assert ordinary.pinned == {"encoding": "cp1251", "separator": " "}
    assert len(read(path, content, layout=ordinary.pinned)[1]) == len(ordinary.frame)
