"""A request's row is read as a file of only that row is, whatever is read together with it."""

import csv

import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, Study
from fedvrl.linkage import sending, steps
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.row_keys import of_new_rows
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.parsing.cells import spell
from fedvrl.tables.profile import TableProfile
from simulations.data.people import invent

NUMBERS = [7, -2.5, 1.234, 1e-7, 1e200, "7", " 12.50", "1.234", "1,234", "0.5", "0,5", "1.234,5"]
NUMBERS += ["1,234.5", "$1,200", "12%", "150%", "<20", "abc", "n/a", "", None, True, -9, "-9"]
DATES = ["2024-01-31", "2024-02-30", "2024-01-31T10:30:00Z", "2024-01-31 23:00", "31 Jan 2024"]
DATES += ["01/02/2024", "01/25/2024", "25/01/2024", "01.02.24", 20240131, 45000, 0, "soon", None]
CELLS = {
    "no": [17, "017", 12345678901234567890, "a"],
    "given_name": ["Ann", "Nan", "test", "", None, "JOSÉ"],
    "surname": ["Lee", "unknown", "O'Neil"],
    "date_of_birth": [
        "1980-02-01",
        "01/02/1980",
        19800201,
        "1980-01-31T23:00:00Z",
        "800201",
        30490,
    ],
    "postcode": [1234, "01234", 1234.0, "1.23E+15", None],
    "typed": NUMBERS,
    "european": NUMBERS,
    "iso": DATES,
    "american": DATES,
    "flag": [True, False, "true", "TRUE", None, 1],
    "code": [1, "1", "01", 1.0, "A", None],
}


@pytest.fixture(
    scope="module",
    params=[False, pytest.param(True, marks=pytest.mark.slow)],
    ids=["profiled", "private"],
)
def read(request):
    rng, count = np.random.default_rng(0), 300
    days = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 500, count), "D"))
    people = invent(count, 0)
    rows = people.assign(
        no=np.arange(count),
        typed=rng.uniform(0, 40, count),
        european=[f"{number:.2f}".replace(".", ",") for number in rng.uniform(0, 900, count)],
        iso=days.dt.strftime("%Y-%m-%d"),
        american=days.dt.strftime("%m/%d/%Y"),
        flag=rng.random(count) < 0.5,
        code=rng.choice(["1", "2", "A"], count),
        y=np.arange(count) % 2,
    )
    dated = {"bounds": [days.min().date(), days.max().date()]}
    declared = {"european": {"bounds": [0, 900]}, "iso": dated, "american": dated}
    declared |= {"flag": {"categories": ["true", "false"]}, "code": {"categories": ["1", "2", "A"]}}
    study = Study(
        label="y",
        columns={"typed": {"missing": [-9], "bounds": [0, 40]}, **declared}
        if request.param
        else {"typed": {"missing": [-9]}},
        linkage={"identifiers": list(people)},
        parties={"bank": {"data": rows, "labels": True, "id": "no"}, "telco": {"data": people}},
    )
    tables = {name: load_party(study, name) for name in study.names}
    profile = TableProfile.of(tables["bank"], study, private=request.param)
    described = {name: steps.describe(table, study) for name, table in tables.items()}
    settings = steps.agree(study, described, new_rows=True)[0]

    def rows_of(data, **options):
        table = open_for_scoring(study, "bank", data, True, **options)(profile)
        keys = of_new_rows(sending.prepare(table, settings).columns, settings.identifiers)
        return [
            repr((table.ids[n], table.features.iloc[n].tolist(), keys[n].tolist()))
            for n in range(len(table))
        ]

    return rows_of


def test_a_row_is_read_alike_alone_in_a_file_and_among_strangers(read, tmp_path):
    usual = {name: cells[0] for name, cells in CELLS.items()}
    rows = [{name: c[n % len(c)] for name, c in CELLS.items()} for n in range(len(NUMBERS))]
    alone = {}
    for place, row in enumerate(rows):
        with (path := tmp_path / "row.csv").open("w", newline="", encoding="utf-8") as file:
            # A JSON number has a decimal point for certain, which a fourth decimal shows in a file.
            cells = ["1.2340" if cell == 1.234 else spell(cell) for cell in row.values()]
            csv.writer(file).writerows([list(row), cells])
        try:
            [alone[place]] = read(path)
        except InputError:
            with pytest.raises(InputError):
                read(pd.DataFrame([usual, row, rows[place - 1]], dtype=object), unrelated=True)
    assert len(alone) > 0.6 * len(rows)
    places = np.random.default_rng(0).choice(list(alone), 60)
    for some in places, places[:3], list(alone):
        together = read(pd.DataFrame([rows[n] for n in some], dtype=object), unrelated=True)
        assert together == [alone[n] for n in some]
