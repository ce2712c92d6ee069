"""However a table was saved, it gives what the clean file gives."""

import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fedvrl.names import skeleton
from tests.tables.customers import customers, load_customers

FRAME = customers()
CLEAN = FRAME.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
COMMAS = "," * 10
EUROPEAN = str.maketrans(",.", ".,")


def saved(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def respelled(spell, *columns, **options):
    changed = {name: FRAME[name].map(spell, na_action="ignore") for name in columns}
    return saved(FRAME.assign(**changed), **options)


def zipped(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("export.csv", text)
    return content.getvalue()


def workbook(frame=FRAME, notes_first=False, **options):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as book:
        if notes_first:
            pd.DataFrame({"a": range(200), "b": "text"}).to_excel(book, sheet_name="Read me")
        frame.to_excel(book, index=False, **options)
    return content.getvalue()


def formatted_workbook():
    frame = FRAME.astype({"customer_no": int})
    book = openpyxl.load_workbook(io.BytesIO(workbook(frame)))
    for column, style in ("A", "00000"), ("G", "0.000%"):
        for cell in book.active[column]:
            cell.number_format = style
    book.save(content := io.BytesIO())
    return content.getvalue()


FORMS = {
    "tabs": lambda: saved(sep="\t"),
    "pipes": lambda: saved(sep="|"),
    "decimal commas": lambda: saved(sep=";", decimal=","),
    "quoted decimal commas": lambda: saved(decimal=","),
    "sep line": lambda: "sep=;\n" + saved(sep=";"),
    "all quoted": lambda: saved(quoting=csv.QUOTE_ALL),
    "space after comma": lambda: saved(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "trailing separator": lambda: CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": lambda: HEADER + BODY.replace("\n", ",\n"),
    "crlf": lambda: CLEAN.replace("\n", "\r\n"),
    "cr": lambda: CLEAN.replace("\n", "\r"),
    "no last line end": lambda: CLEAN.rstrip(),
    "byte-order mark": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16": lambda: saved(sep="\t").encode("utf-16"),
    "utf-16 without a mark": lambda: CLEAN.encode("utf-16-le"),
    "windows-1252": lambda: CLEAN.encode("cp1252"),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "zip": lambda: zipped(CLEAN),
    "title rows": lambda: "Customers; all regions, 2024\n\nExported:,2024-05-01\n" + CLEAN,
    "padded title rows": lambda: f'"Customers\nof 2024"{COMMAS}\n{COMMAS}\n' + CLEAN,
    "codes above the header": lambda: ",".join(f"X{i}" for i in range(11)) + "\n" + CLEAN,
    "groups above the header": lambda: "Person,,,,,Money,,,Account,,\n" + CLEAN,
    "units below the header": lambda: HEADER + ",,,,,EUR,%,EUR,,,\n" + BODY,
    "dashes below the header": lambda: HEADER + ",,,,,-,-,-,,,\n" + BODY,
    "empty rows": lambda: HEADER + f"\n{COMMAS}\n".join(LINES) + "  \n\n",
    "files joined end to end": lambda: HEADER + "".join([*LINES[:9], HEADER, *LINES[9:]]),
    "total and source below": lambda: CLEAN + "Total,,,,,123,,456,,,\n\nSource: the bank\n",
    "saved index": lambda: FRAME.to_csv(),
    "padded capital headers": lambda: saved(FRAME.rename(columns=lambda n: f" {n.upper()} ")),
    "headers as words": lambda: saved(FRAME.rename(columns=lambda n: n.replace("_", " ").title())),
    "columns reversed": lambda: saved(FRAME.iloc[:, ::-1]),
    "capital values": lambda: respelled(str.upper, "sex", "city", "default", "surname"),
    "padded values": lambda: respelled("\xa0{} ".format, "sex", "income", "default"),
    "label as true": lambda: respelled(lambda value: value == "yes", "default"),
    "label as 1.0": lambda: respelled(lambda value: float(value == "yes"), "default"),
    "lost zeros": lambda: respelled(int, "customer_no", "postcode"),
    "codes as floats": lambda: respelled(float, "customer_no", "postcode"),
    "codes with thousands marks": lambda: respelled(lambda v: f"{int(v):,}", "customer_no"),
    "guarded codes": lambda: respelled('="{}"'.format, "customer_no", "postcode"),
    "thousands commas": lambda: respelled("{:,}".format, "income", "balance"),
    "thousands points": lambda: respelled(
        lambda v: f"{v:,}".translate(EUROPEAN), "income", "balance", "rate", sep=";"
    ),
    "thousands spaces": lambda: respelled(lambda v: f"{v:,}".replace(",", "\u202f"), "balance"),
    "swiss francs": lambda: respelled(lambda v: f"CHF {v:,}".replace(",", "'"), "balance"),
    "dollars": lambda: respelled(lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}", "income", "balance"),
    "euros": lambda: respelled(lambda v: f"{v:,.2f} €".translate(EUROPEAN), "balance"),
    "accounting": lambda: respelled(lambda v: f"$({-v:,})" if v < 0 else f"${v:,}", "balance"),
    "percent": lambda: respelled("{}%".format, "rate"),
    "exponents": lambda: respelled("{:.8E}".format, "balance"),
    **{
        f"missing as {blank}": lambda blank=blank: saved(na_rep=blank)
        for blank in ("NA", "n/a", "NULL", "?", "-", "#N/A", "None", ".")
    },
    **{
        f"dates as {form}": lambda form=form: saved(date_format=form)
        for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%d-%b-%y", "%B %d, %Y", "%F %T")
    },
    "parquet": lambda: FRAME.to_parquet(),
    "parquet with an index": lambda: FRAME.set_index("customer_no").to_parquet(),
    "parquet of narrow types": lambda: FRAME.astype(
        {"sex": "category", "income": "Int32"}
    ).to_parquet(),
    "excel": workbook,
    "excel, offset on a later sheet": lambda: workbook(notes_first=True, startrow=3, startcol=2),
    "excel with number formats": formatted_workbook,
}


def essence(table):
    features = table.features.rename(columns=skeleton).sort_index(axis=1)
    surnames = table.identifiers["surname"].str.casefold().tolist()
    return features, (table.labels.tolist(), table.held_out.tolist(), list(table.truth), surnames)


@pytest.fixture(scope="module")
def clean():
    keys = {"with": {"id": "customer_no"}, "without": {}}
    return {
        name: (own, essence(load_customers(FRAME, truth="customer_no", **own)))
        for name, own in keys.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_result(form, clean, tmp_path):
    content = FORMS[form]()
    path = tmp_path / "export"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    for own, (features, rest) in clean.values():
        found = essence(load_customers(path, truth="customer_no", **own))
        pd.testing.assert_frame_equal(found[0], features, rtol=1e-12)
        assert found[1] == rest


def test_the_clean_result_is_the_tables_values():
    table = load_customers(FRAME, id="customer_no")
    np.testing.assert_array_equal(table.features["rate"], FRAME["rate"])
    assert table.features["opened"][0] == (FRAME["opened"][0] - pd.Timestamp(0)).days
    assert set(table.features["city"].dropna()) == {"zürich", "new york", "köln"}
    assert table.labels.tolist() == [1 if value == "yes" else -1 for value in FRAME["default"]]
    assert table.ids[0] == "00037"
    assert table.identifiers["date_of_birth"][0] == f"{FRAME['date_of_birth'][0]:%Y-%m-%d}"
    assert table.notes == ()


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("title rows", "skipped 2 rows above the header, which is row 4"),
        ("empty rows", "skipped 238 empty rows"),
        ("units below the header", "skipped row 2"),
        ("total and source below", 'skipped row 122, "Total"'),
        ("saved index", "skipped the first column"),
    ],
)
def test_what_is_skipped_is_said(form, note, tmp_path):
    (tmp_path / "a.csv").write_text(FORMS[form](), encoding="utf-8")
    assert note in " ".join(load_customers(tmp_path / "a.csv", id="customer_no").notes)


def test_excel_keeps_the_zeros_that_it_shows(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(formatted_workbook())
    assert load_customers(tmp_path / "a.xlsx", id="customer_no").ids[0] == "00037"
