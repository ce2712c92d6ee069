"""One of several partners names its one linked positive from its own coefficients.

The label has plenty of each class among all the links, but not among this partner's. Its weights
then point at that person's row, which gets the highest of its own scores.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.leaks import Finding
from fedvrl import Model, Study
from simulations.federation import Federation
from strategies import strategy_for

ROWS, KNOWN, TERMS = 400, 80, 25


def measure(quick: bool = False) -> list[Finding]:
    seeds = range(2 if quick else 20)
    with patch("strategies.protocols.join.require_partner_labels"):
        unprotected = float(np.mean([_named_rightly(seed) for seed in seeds]))
    by_default = float(np.mean([_named_rightly(seed) for seed in seeds]))
    attack = "6: the one positive among a small partner's links"
    return [Finding(attack, "share named rightly", unprotected, by_default, 1 / KNOWN)]


def _named_rightly(seed: int) -> bool:
    rng, rows = np.random.default_rng(seed), np.arange(ROWS)
    table = pd.DataFrame(rng.uniform(size=(ROWS, TERMS + 2))).add_prefix("x")
    labels = np.where(rows < KNOWN, rows == 0, rng.random(ROWS) < 0.3)
    table = table.assign(code=[f"P{row:05}" for row in rows], y=labels.astype(int))
    gym = table.drop(columns=["x0", "x1", "y"])[:KNOWN]
    study = Study(
        label="y",
        holdout=0,
        seed=seed,
        ridge=1e-3,
        linkage={"method": "exact", "identifiers": ["code"]},
        parties={
            "bank": {"data": table[["code", "y", "x0"]], "labels": True},
            "telco": {"data": table[["code", "x1"]]},
            "gym": {"data": gym},
        },
    )
    with TemporaryDirectory() as folder:
        Federation(study, Path(folder)).run(strategy_for(study, "linked", "shares"))
        scores = Model.load(folder).parts["gym"].joint.share(gym)
    return bool(scores[0] > scores[1:].max())
