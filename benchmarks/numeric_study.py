"""The generated tables and studies that training is timed on."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedvrl.study import Study
from simulations import split
from simulations.data.splitting import STUDY_FILE, save_study


def numeric_table(people: int, columns: int, *, curved: bool = False) -> pd.DataFrame:
    """``columns`` normal numbers for each of two parties, and a label ``y`` that they predict.

    ``curved`` adds what only trees can find: a curve, and an interaction between the parties.
    """
    rng = np.random.default_rng(0)
    values = rng.normal(size=(people, 2 * columns))
    curves = abs(values[:, -1]) - 1 + (values[:, 0] > 0) * values[:, -2] if curved else 0
    label = 4 * values.mean(axis=1) + curves + rng.logistic(size=people) > 0
    return pd.DataFrame(values).add_prefix("x").assign(y=label.astype(int))


def write_study(
    folder: Path, rows: int, columns: int, overlap: float, typos: float, **settings: object
) -> Path:
    """CSV files of two parties with ``rows`` invented people each, none held out."""
    table = numeric_table(round(rows * (2 - overlap)), columns).round(4)
    study = split(table, "y", overlap=overlap, typos=typos)
    save_study(study.replace(holdout=0, columns={}, **settings), folder)
    return folder / STUDY_FILE


def numeric_study(
    rows: int, columns: int, overlap: float, *, curved: bool = False
) -> tuple[Study, pd.DataFrame]:
    """Two parties with ``rows`` rows of ``columns`` numbers and an ID; and their true join."""
    common = round(rows * overlap)
    people = 2 * rows - common
    table = numeric_table(people, columns, curved=curved)
    table["code"] = np.char.add("P", np.arange(people).astype(str))
    names = list(table.columns[: 2 * columns])
    study = Study(
        label="y",
        holdout=0,
        linkage={"method": "exact", "identifiers": ["code"]},
        parties={
            "bank": {"data": table[:rows][["code", "y", *names[:columns]]], "labels": True},
            "insurer": {"data": table[-rows:][["code", *names[columns:]]]},
        },
    )
    return study, table[rows - common : rows].drop(columns="code")
