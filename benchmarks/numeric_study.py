"""The study that the join engines are measured on."""

import numpy as np
import pandas as pd

from fedvrl.study import Study


def numeric_study(rows: int, columns: int, overlap: float) -> tuple[Study, pd.DataFrame]:
    """Two parties with ``rows`` rows of ``columns`` numbers and an ID; and their true join."""
    rng, common = np.random.default_rng(0), round(rows * overlap)
    people = 2 * rows - common
    values = rng.normal(size=(people, 2 * columns))
    table = pd.DataFrame(values).add_prefix("x")
    table["y"] = (4 * values.mean(axis=1) + rng.logistic(size=people) > 0).astype(int)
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
