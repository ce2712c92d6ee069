"""A partner reads chosen people's labels from linked-logistic, by one wild cell in each column.

A cell of 9999 holds nearly all of its column's variance, so the coefficient's sign is that of the
person's residual.
"""

from contextlib import suppress
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.leaks import Finding
from fedvrl import InputError, Study, train
from fedvrl.errors import Refusal

ROWS, COLUMNS = 600, 12


def measure(quick: bool = False) -> list[Finding]:
    seeds = range(1 if quick else 6)
    with patch("fedvrl.learning.logistic.require_no_wild_value", lambda *_: None):
        shares = []
        for seed in seeds:
            with suppress(Refusal):  # such columns can also overflow the fit, which then stops
                shares.append(_read_rightly(seed))
        unprotected = float(np.mean(shares))
    try:
        by_default: float | None = float(np.mean([_read_rightly(seed) for seed in seeds]))
    except InputError:
        by_default = None
    return [
        Finding("5: chosen people's labels", "share read rightly", unprotected, by_default, 0.5)
    ]


def _read_rightly(seed: int) -> float:
    rng, code = np.random.default_rng(seed), [f"P{row:05}" for row in range(ROWS)]
    labels, values = rng.random(ROWS) < 0.5, rng.normal(size=(ROWS, COLUMNS))
    np.fill_diagonal(values, 9999)
    bank = pd.DataFrame({"code": code, "own": rng.normal(size=ROWS), "y": labels})
    insurer = pd.DataFrame(values).add_prefix("x").assign(code=code)
    study = Study(
        label="y",
        holdout=0,
        basis="linear",
        linkage={"method": "exact", "identifiers": ["code"]},
        parties={"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}},
    )
    with TemporaryDirectory() as folder:
        part = train(study, "linked-logistic", engine="clear", out=folder).parts["insurer"]
    signs = np.array([each.value > 0 for each in part.joint.coefficients])
    return float(np.mean(signs == labels[:COLUMNS]))
