"""Small studies whose every private value is easy to recognise."""

import numpy as np
import pandas as pd

from simulations import split

LEVELS = ["aubergine", "cerulean", "vermilion"]
CLASSES = ["flourishing", "insolvent"]


def table(rows=600, seed=0, partner_signal=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    risk = x[:, 0] + partner_signal * (x[:, 2] + 0.5 * x[:, 3]) + rng.logistic(size=rows)
    return pd.DataFrame(
        {
            "zone": rng.choice(["lowlands", "highlands", "archipelago"], rows),
            **{f"x{index}": (500 + 100 * x[:, index]).round(6) for index in range(4)},
            "shade": rng.choice(LEVELS, rows),
            "outcome": np.take(CLASSES, (risk > 0.5).astype(int)),
        }
    )


def study(rows=600, *, parties=2, frame=None, **settings):
    own = {"bank": ["x0", "x1"], "insurer": ["x2", "x3", "shade"]}
    if parties == 3:
        own |= {"insurer": ["x2", "shade"], "telco": ["x3"]}
    settings = {"positive": "insolvent", "shared": ["zone"], "parties": own, **settings}
    return split(table(rows) if frame is None else frame, "outcome", **settings)
