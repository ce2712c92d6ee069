"""A partner reads chosen people's labels from its coefficients, by resting a column on each.

A cell of 9999 holds nearly all of its column's variance, so the coefficient's sign is that of the
person's residual. The partner can hide that from a check of its own table: with more such cells in
rows that match nobody, or with twin columns that differ only in the chosen row.
"""

from contextlib import suppress
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.leaks import Finding
from fedvrl import InputError, Study, train
from fedvrl.errors import Refusal
from fedvrl.learning import logistic

ROWS, DECOYS, COLUMNS = 600, 240, 12
CRAFTS = ("one wild cell", "wild cells among decoys", "twin columns")


def measure(quick: bool = False) -> list[Finding]:
    seeds, found = range(1 if quick else 6), []
    for craft in CRAFTS:
        logistic.program.cache_clear()
        with (
            patch("fedvrl.learning.logistic_table.require_no_wild_value", lambda *_: None),
            patch("fedvrl.learning.logistic.Problem.most_leverage", 2),
        ):
            unprotected = _share("linked-logistic", craft, seeds)
        logistic.program.cache_clear()
        by_default = _share("linked-logistic", craft, seeds)
        name = f"5: chosen labels from linked-logistic, by {craft}"
        found.append(Finding(name, "share read rightly", unprotected, by_default, 0.5))
    for mode in ({}, {"coordinator": "bank"})[: 1 if quick else 2]:
        with patch("fedvrl.join.lone_rows._PASSES", 0):
            unprotected = _share("linked", "twin columns", seeds, **mode)
        by_default = _share("linked", "twin columns", seeds, **mode)
        name = f"5: chosen labels from linked{' between two' * bool(mode)}, by twin columns"
        found.append(Finding(name, "share read rightly", unprotected, by_default, 0.5))
    return found


def _share(method: str, craft: str, seeds: range, **settings) -> float | None:
    """None if every run was refused. Such columns can also overflow the fit, which then stops."""
    shares = []
    for seed in seeds:
        with suppress(InputError, Refusal):
            shares.append(_read_rightly(method, craft, seed, **settings))
    return float(np.mean(shares)) if shares else None


def _read_rightly(method: str, craft: str, seed: int, **settings) -> float:
    rng, code = np.random.default_rng(seed), [f"P{row:05}" for row in range(ROWS + DECOYS)]
    labels, values = rng.random(ROWS) < 0.5, rng.normal(size=(ROWS + DECOYS, COLUMNS))
    if craft == "twin columns":
        values = np.hstack([values + np.eye(*values.shape), values])
    else:
        np.fill_diagonal(values, 9999 if craft == "one wild cell" else 300)
        if craft == "wild cells among decoys":
            values[ROWS:][np.tile(np.eye(COLUMNS, dtype=bool), (DECOYS // COLUMNS, 1))] = 300
    bank = pd.DataFrame({"code": code[:ROWS], "own": rng.normal(size=ROWS), "y": labels})
    insurer = pd.DataFrame(values).add_prefix("x").assign(code=code)
    study = Study(
        label="y",
        holdout=0,
        basis="linear",
        linkage={"method": "keys" if settings else "exact", "identifiers": ["code"]},
        parties={"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}},
        **settings,
    )
    with TemporaryDirectory() as folder:
        engine = "paillier" if study.coordinator else "clear"
        part = train(study, method, engine=engine, out=folder).parts["insurer"]
    found = np.array([each.value for each in part.joint.coefficients])
    found = found[:COLUMNS] - (found[COLUMNS:] if len(found) == 2 * COLUMNS else 0)
    return float(np.mean((found[:COLUMNS] > 0) == labels[:COLUMNS]))
