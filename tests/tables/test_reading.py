import bz2
import gzip
import io
import lzma
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvrl.errors import InputError
from fedvrl.study.sections import FileLayout
from fedvrl.tables.io import decoding, header
from fedvrl.tables.io.reading import read_sheet, read_table
from fedvrl.tables.io.writing import write_csv
from fedvrl.tables.parsing import cells, dates, numbers
from fedvrl.tables.parsing.columns import ColumnReader


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def column(path, name="x", **layout):
    sheet = read_sheet(path, FileLayout(**layout), party="bank")
    return ColumnReader(sheet).typed(name).tolist(), " ".join(sheet.notes)


def text(values):
    return pa.array(values, pa.large_string())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\np,q\nSmith, J,r\ns,t\nu,v\n", "Row 3 of t.csv has 3 cells"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "Row 3 of t.csv has 3 cells"),
        ('a,b,c\n1,2,3\n4,5,"x\n6,7,8\n9,1,2\n', "Row 3 of t.csv opens a quotation"),
        ('a,b,c\n1,"x,3\n4,5,6\n7,8,9\n1,y",3\n2,2,2\n', "Row 2 of t.csv opens a quotation"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "may be cut short"),
        ("<html><table></table></html>", "web page"),
        (bytes(range(256)) * 4, "not a table"),
        (gzip.compress(b"a,b\n1,2\n" * 100)[:-12], "damaged"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"PAR1\x15\x00 cut short", "Parquet file that is damaged"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "cannot be read as an Excel workbook"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], "cannot be read as utf-16"),
        (",".join(f"c{i}" for i in range(5001)), "5,001 columns, and the limit is 5,000"),
        ("a,x\np,$5\nq,€6\n", '"x" mixes currencies'),
        ("a;x\np;1.234\nq;5.678\n", r'"1.234" \(column "x", row 2\).*decimal = ","'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_file_that_cannot_be_read_for_sure_is_refused(file, content, message):
    with pytest.raises(InputError, match=message):
        read_table(file(content))


def test_a_missing_file_suggests_its_neighbour(file):
    with pytest.raises(InputError, match=r'no file .*tt\.csv\. Did you mean "t\.csv"'):
        read_table(file("a,b\n").with_name("tt.csv"))


def test_size_limits_hold_after_unpacking(file, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit for a table"):
        read_table(file(gzip.compress(b"a,b\n" * 1000)))
    monkeypatch.setattr(header, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="11 rows, and the limit is 10"):
        read_table(file("a,b\n" + "1,2\n" * 11))


@pytest.mark.parametrize(
    ("content", "layout", "expected"),
    [
        ("a;x\n0,5;1.234\n1,5;5.678\n", {}, [1234, 5678]),
        ("a;x\n0.5;1.234\n1.5;5.678\n", {}, [1.234, 5.678]),
        ("a;x\np;1.234\nq;5.678\n", {"decimal": ","}, [1234, 5678]),
        ("a,x\np,1.234\nq,5.678\n", {}, [1.234, 5.678]),
        ("a,x\np,1.230\nq,75\n", {}, [1230, 75]),
        ('a,x\np,"1,234"\nq,"12,34,567"\n', {}, [1234, 1234567]),
        ("a,x\n25/01/2024,02/01/1970\n26/01/2024,03/01/1970\n", {}, [1, 2]),
        ("a,x\np,01/02/1970\nq,01/03/1970\n", {"dates": "month-first"}, [1, 2]),
        ("a,x\np,1970-01-02T12:00:00Z\nq,1/1/1970 6:00 PM\n", {}, [1.5, 0.75]),
        ("a,x\np,1970-01-02 06:00+06:00\n", {}, [1]),
        ("Customers, 2024\na;x\np;1,5\nq;2,5\n", {}, [1.5, 2.5]),
        ("Exported:,today\n\na,x,b\np,1,\nq,2,\nr,3,\ns,4,\n", {}, [1, 2, 3, 4]),
        ("# made by a, b\na,x\np,1\n", {}, [1]),
        ("a,x\np,1\nq,4+\n", {}, ["1", "4+"]),
        ("p,q\na,x\n1,2\n", {"header_row": 2}, [2]),
        ("a x\n1  2\n3 4\n", {}, [2, 4]),
        ("'a','x'\n'p, q','1'\n", {}, [1]),
        ('a,x\n"say \\"a, b\\"",1\nq,2\n', {}, [1, 2]),
        ('a,x,b\n"1 Main St,\nTown",1,p\nq,2,r\n', {}, [1, 2]),
        ('a,x\n5" disk,1\n3" disk,2\n', {}, [1, 2]),
        ("a,x,b\nTotal Energies,1,p\nShell,2,q\nTotal,3,r\n", {}, [1, 2, 3]),
        ("a,x,2019,2020\np,1,2,3\nq,4,5,6\n", {}, [1, 4]),
        ("a,x,b\np,NA,?\nq,4,5\nr,6,7\n", {}, [np.nan, 4, 6]),
        ("a,x,b,c\np,1,2,3\nq,4,5,6\nr,,,\n", {}, [1, 4, np.nan]),
    ],
)
def test_cells_are_settled_by_the_layout_the_column_or_the_file(file, content, layout, expected):
    np.testing.assert_equal(column(file(content), **layout)[0], expected)


def test_dates_that_nothing_settles_are_refused(file):
    with pytest.raises(InputError, match=r'or "month-first" under \[parties.bank\]'):
        column(file("a,x\np,01/02/2024\nq,03/04/2024\n"))


@pytest.mark.parametrize(
    ("values", "note"),
    [
        ([*map(str, range(30)), "about 3"], '"about 3" (column "x", row 32)'),
        ([*"0123" * 9, "x"], "read as categories"),
        (["0.5", "60%"], "12% is read as 0.12"),
        (['"1,234"', '"5,678"'], "read as thousands"),
        (["25/01/55", "26/01/21"], "1940 to 2039"),
        (["007", "012"], "leading zeros"),
    ],
)
def test_an_assumption_leaves_a_note(file, values, note):
    assert note in column(file("a,x\n" + "".join(f"p,{value}\n" for value in values)))[1]


def test_short_rows_are_kept_with_a_note(file):
    values, notes = column(file("a,b,x\n1,2,3\n4,5\n6,7,8\n"))
    np.testing.assert_equal(values, [3, np.nan, 8])
    assert "fewer cells than the header (the first is row 3)" in notes


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["José", "Müller", "Søren"]),
        ("cp1252", ["£5-9", "£10-19", "£20+"]),
        ("cp1252", ["François Lefèvre", "Günther Weiß", "João Conceição"]),
        ("cp1251", ["Иванов Сергей", "Петрова Мария", "Кузнецов Андрей"]),
        ("cp1250", ["Michał Wałęsa", "Małgorzata Dąbrowska", "Paweł Woźniak"]),
    ],
)
def test_windows_encodings_are_recognised(file, encoding, names):
    notes = []
    content = "name,x\n" + "".join(f"{name},1\n" for name in names * 5)
    assert read_table(file(content.encode(encoding)), notes=notes)["name"].tolist() == names * 5
    assert f"read as {encoding}" in notes[0]


def test_an_accent_far_down_a_wide_table_is_found(file):
    content = "name,x,y\n" + "Smith,0.125,technician\n" * 20_000 + "François Lefèvre,1,café\n"
    for encoding in "cp1252", "utf-8", "utf-16-be":
        assert read_table(file(content.encode(encoding)))["name"].iloc[-1] == "François Lefèvre"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_table_of_digits_in_utf16_or_utf32_needs_no_mark(file, encoding):
    content = "имя,x\n" + "12,345\n" * 900
    assert read_table(file(content.encode(encoding)))["имя"].tolist() == [12] * 900


def test_a_doubtful_guess_is_shown_with_the_setting_that_mends_it(file):
    path = file("a,x\np,Søren Núñez\n".encode("cp1252"))
    notes = []
    [name] = read_table(path, notes=notes)["x"]
    [note] = notes
    assert name.encode(note.split("read as ")[1].split(",")[0]) == "Søren Núñez".encode("cp1252")
    assert name.split()[0] in note and "encoding =" in note
    assert column(path, encoding="cp1252") == (["søren núñez"], "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("rows", [0, 20_000])
@pytest.mark.parametrize("first", ["name", "BMI", "ID3"])  # chardet takes these two for media
def test_unicode_is_never_guessed_wrong(file, encoding, rows, first):
    content = f"{first},x,y\n" + "Smith,0.125,12345\n" * rows + "François,1,2\n"
    notes = []
    assert read_table(file(content.encode(encoding)), notes=notes)[first].iloc[-1] == "François"
    assert notes == []


def test_a_stated_encoding_wins(file):
    assert column(file("a,x\np,Genève\n".encode("cp1252")), encoding="cp1250") == (["genčve"], "")


def zipped(content, name="t.csv"):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lambda content: bz2.compress(content[: 2**20]) * 20,
        lambda content: lzma.compress(content, preset=0),
        zipped,
        lambda content: zipped(content, "[Content_Types].xml"),
        lambda content: gzip.compress(zipped(content, "[Content_Types].xml")),
    ],
    ids=["gzip", "bzip2", "xz", "zip", "workbook", "packed workbook"],
)
def test_an_archive_past_the_limit_is_refused_before_it_fills_memory(file, monkeypatch, pack):
    path = file(pack(b"0" * 20 * 2**20))
    monkeypatch.setattr(decoding, "MAX_BYTES", 16 * 2**20)
    monkeypatch.setattr(decoding, "_CHUNK", 2**16)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit for a table"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


def test_read_table_loses_nothing(file):
    table = read_table(file("code,long,n,when,x,x\n007,12345678901234567890,1,31/13/1990,1,2\n"))
    assert table.iloc[0].tolist() == ["007", "12345678901234567890", 1, "31/13/1990", 1, 2]
    assert list(table)[-2:] == ["x", "x (2)"]


def test_an_old_excel_file_keeps_its_values_and_padded_codes():
    table = read_table(Path(__file__).with_name("customers.xls"))
    assert table.fillna("").to_numpy().tolist() == [
        ["00017", "2024-01-31", 0.125, "true", "Zoë"],
        ["00230", "2023-05-02", 0.5, "false", ""],
    ]


def test_stored_numbers_among_text_are_not_reread():
    frame = pd.DataFrame({"x": [1.234, "1,5", None]})
    np.testing.assert_equal(read_table(frame)["x"].tolist(), [1.234, 1.5, np.nan])


@given(st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1, max_size=20))
def test_the_fast_and_the_general_number_paths_agree_with_python(values):
    expected = [float(value) for value in values]
    assert numbers.plain_numbers(text([str(v) for v in values]), ".").tolist() == expected
    grouped = [f"{value:,.2f}" for value in values]
    european = [value.translate(str.maketrans(",.", ".,")) for value in grouped]
    for spelled in grouped, european:
        assert numbers.NumberReadings.of(text(spelled)).values(".").tolist() == expected


@given(st.dates().filter(lambda day: day.year >= 1000))
def test_dates_agree_with_the_calendar(day):
    spelled = text([f"{day:%Y-%m-%d}", f"{day:%d/%m/%Y}", f"{day:%a, %d %b %Y}"])
    assert set(map(dates.iso, dates.DateReadings.of(spelled).values("day-first"))) == {
        day.isoformat()
    }


@given(st.lists(st.text(" aAé0\u06611.-ßİ\t", max_size=5), max_size=10))
def test_canonical_text_agrees_with_its_plain_twin(values):
    assert cells.canonical_text(text(values)).to_pylist() == list(map(cells.canonical, values))


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    frame = pd.DataFrame({"=1+1": ["=cmd()", "@a", "-2", "+44 20", "<script>"], "n": range(-5, 0)})
    write_csv(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "'=1+1,n", "'=cmd(),-5", "'@a,-4", "-2,-3", "'+44 20,-2", "<script>,-1",
    ]  # fmt: skip
    write_csv(frame, tmp_path / "a.csv.gz")
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.csv.gz"), frame)


def test_a_carriage_return_cannot_start_a_formula_row(tmp_path):
    write_csv(pd.DataFrame({"a": ["x\r=1+1"], "b": [1]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == b'a,b\n"x\n=1+1",1\n'


def test_public_files_read_as_found(public_data):
    found, uci = public_data / "as-found", public_data / "uci"
    wine = pd.read_csv(uci / "wine_quality_white.csv.gz")
    np.testing.assert_allclose(read_table(found / "winequality-white.csv"), wine)
    credit = pd.read_csv(uci / "credit_default.csv.gz", nrows=2000)
    pd.testing.assert_frame_equal(read_table(found / "credit_two_header_rows.csv"), credit)
    dblp = pd.read_csv(found / "dblp_latin1.csv", encoding="latin-1")
    ours = read_table(found / "dblp_latin1.csv")
    assert ours["authors"].fillna("?").tolist() == dblp["authors"].str.strip().tolist()
    febrl = pd.read_csv(found / "febrl_dataset4a.csv", skipinitialspace=True, dtype="str")
    names = ["rec_id", "given_name", "surname", "postcode"]
    pd.testing.assert_frame_equal(read_table(found / "febrl_dataset4a.csv")[names], febrl[names])
    labour = read_table(public_data / "counties" / "labour.csv").set_index("FIPS")
    assert labour.loc["01001", "Civilian_labor_force_2007"] == 24383
    assert labour.select_dtypes("number").shape == (3275, 53)
