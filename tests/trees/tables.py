"""Small studies with known columns, for trees."""

import numpy as np
import pandas as pd

from fedvrl.study import Study

HOLDERS = {"bank": ["a", "b"], "insurer": ["c", "shade"], "telco": ["d"]}


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    frame["shade"] = rng.choice(["red", "green", "blue"], rows)
    frame["code"] = [f"P{seed}-{row}" for row in range(rows)]
    frame["noise"] = rng.logistic(size=rows)
    return frame


def study_of(frame, label, *, parties=2, known=slice(None), lead_also=(), trees=None, **settings):
    """The partners have the rows ``known``."""
    frame = frame.assign(y=label)
    tables = {
        name: {"data": frame[known][["code", *columns]]}
        for name, columns in list(HOLDERS.items())[:parties]
    }
    tables["bank"] = {"data": frame[["code", "y", *HOLDERS["bank"], *lead_also]], "labels": True}
    return Study(
        label="y",
        linkage={"method": "exact", "identifiers": ["code"]},
        parties=tables,
        trees=trees or {"count": 18, "depth": 3},
        **{"holdout": 0, **settings},
    )
