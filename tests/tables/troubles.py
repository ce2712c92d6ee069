"""Seeded columns as other tools save them, each with the values that it stands for."""

import json
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

START = date(1970, 1, 1)
COUNTS = {
    "excel": lambda days: days + 25569,
    "excel-1904": lambda days: days + 24107,
    "sas": lambda days: days + 3653,
    "unix-days": lambda days: days,
    "unix-seconds": lambda days: days * 86400,
    "unix-ms": lambda days: days * 86400_000,
    "unix-ns": lambda days: days * 86400 * 10**9,
    "sas-seconds": lambda days: (days + 3653) * 86400,
    "stata-ms": lambda days: (days + 3653) * 86400_000,
    "spss": lambda days: (days + 141428) * 86400,
}
LISTS = {
    "stored": list,
    "json": json.dumps,
    "python": repr,
    "sql": lambda items: "{" + ",".join(items) + "}",
    "semicolons": "; ".join,
    "bars": "|".join,
    "commas": ", ".join,
    "lines": "\n".join,
    "r": lambda items: f"c({json.dumps(items)[1:-1]})",
}


def spelled(days, form="%Y-%m-%d"):
    return [(START + timedelta(int(day))).strftime(form) for day in days]


def parquet(path, column, **options):
    pq.write_table(
        pa.table({"row": [f"r{n}" for n in range(len(column))], "x": column}), path, **options
    )
    return path


def workbook(path, values, formats):
    book = openpyxl.Workbook()
    book.active.append(["row", "x"])
    for row, (value, form) in enumerate(zip(values, np.resize(formats, len(values)), strict=True)):
        book.active.cell(row + 2, 1, f"r{row}")
        book.active.cell(row + 2, 2, value).number_format = str(form)
    book.save(path)
    return path


def long_keys(seed, digits=18, rows=60):
    rng = np.random.default_rng(seed)
    return [10 ** (digits - 1) + int(low) for low in rng.choice(10**9, rows, replace=False)]


def as_decimals(keys, scale):
    return pa.array(map(Decimal, keys), pa.decimal128(38, scale))


def censored(seed, low, high, rows=300):
    """Whole numbers, and their cells with the tails written as ``low`` and ``high``."""
    values = np.random.default_rng(seed).integers(0, 100, rows)
    return values, [low if v < 20 else high if v > 80 else str(v) for v in values]


def with_marks(seed, values, marks, share=0.4):
    rng = np.random.default_rng(seed)
    gone = rng.random(len(values)) < share
    return gone, np.where(gone, rng.choice(marks, len(values)), np.array(values).astype(str))


def drawn(seed, levels, rows=400, shares=None):
    return np.random.default_rng(seed).choice(levels, rows, p=shares).tolist()


def contacts(seed, kind, rows=300):
    """One to four values for each person, and one of them as another party has it."""
    rng = np.random.default_rng(seed)
    spell = {
        "phone": lambda n: f"07{n:09}",
        "email": lambda n: f"p{n}@mail.example",
        "account": lambda n: f"AC{n}",
    }[kind]
    every = np.vectorize(spell)(rng.choice(10**9, (rows, 4), replace=False)).tolist()
    held = [own[: rng.integers(1, 5)] for own in every]
    return held, [own[rng.integers(len(own))] for own in held]


def people(seed, rows=600, older=0):
    """Names so common that the date of birth is needed, and that date in days since 1970."""
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(60)]
    days = rng.integers(-9000, 11500, rows) - 365 * older
    return pd.DataFrame({"surname": rng.choice(names, rows), "dob": days})
