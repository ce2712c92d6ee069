"""A small table of customers, and a study around any file of it."""

import numpy as np
import pandas as pd

from fedvrl.linkage.loading import load_party
from fedvrl.study import Study

IDENTIFIERS = ["surname", "date_of_birth", "postcode"]


def customers(rows=120, seed=0):
    rng = np.random.default_rng(seed)

    def dates(start, span):
        return pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, span, rows), unit="D")

    names = ["Müller", "O'Neil, Jr", "Núñez", "Li", "Brontë", "Smith"]
    return pd.DataFrame(
        {
            "customer_no": [f"{37 * row:05}" for row in range(1, rows + 1)],
            "surname": rng.choice(names, rows),
            "date_of_birth": dates("1950-01-01", 18000),
            "postcode": [f"{code:04}" for code in rng.integers(200, 3000, rows)],
            "sex": rng.choice(["f", "m"], rows),
            "income": rng.integers(300, 90000, rows),
            "rate": np.where(rng.random(rows) < 0.2, np.nan, rng.gamma(2, 2, rows).round(3)),
            "balance": rng.normal(0, 5000, rows).round(2),
            "opened": dates("2020-01-01", 900),
            "city": rng.choice(["Zürich", "New York", "Köln", None], rows),
            "default": rng.choice(["no", "yes"], rows),
        }
    )


def study_of(data, other=None, *, bank=None, **settings):
    parties = {
        "bank": {"data": data, "labels": True, **(bank or {})},
        "insurer": {"data": data if other is None else other},
    }
    return Study(**{"label": "default", "parties": parties, **settings})


def load(data, bank=None, **settings):
    return load_party(study_of(data, bank=bank, **settings), "bank")


def load_customers(data, **bank):
    return load(data, bank, shared=["sex"], linkage={"identifiers": IDENTIFIERS})
