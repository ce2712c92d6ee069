"""A party names its few unlinked people from its own coefficients.

The lead knows its rows, its labels and its part of the model. Its normal equations say that the
residuals of the linked rows, times their columns, add up to the ridge's pull. So the same sum over
all its rows is that of the unlinked ones, and non-negative least squares looks for them.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from benchmarks.leaks import Finding
from fedvrl import Model, Study
from simulations.federation import Federation
from strategies import strategy_for

ROWS, UNLINKED, TERMS, RIDGE = 600, 12, 50, 1e-3


def measure(quick: bool = False) -> list[Finding]:
    findings, seeds = [], range(2 if quick else 20)
    for mode, host in [("with a coordinator", None), *[("between two", "bank")] * (not quick)]:
        with patch("fedvrl.join.small_groups.UNLINKED_A_TERM", 0):
            unprotected = np.mean(
                [_named_rightly(seed, host) for seed in seeds[: 3 if host else 20]]
            )
        by_default = np.mean([_named_rightly(seed, host) for seed in seeds[: 3 if host else 20]])
        attack = f"6: a party's unlinked rows, {mode}"
        shares = float(unprotected), float(by_default), UNLINKED / ROWS
        findings.append(Finding(attack, "share named rightly", *shares))
    return findings


def _named_rightly(seed: int, host: str | None) -> float:
    rng = np.random.default_rng(seed)
    own, theirs = rng.uniform(-1, 1, (ROWS, TERMS)), rng.uniform(-1, 1, (ROWS, 3))
    labels = own.sum(axis=1) / TERMS**0.5 + rng.uniform(-1, 1, ROWS)
    alone, code = rng.permutation(ROWS) < UNLINKED, [f"P{row:05}" for row in range(ROWS)]
    bank = pd.DataFrame(own).add_prefix("x").assign(code=code, y=labels)
    insurer = pd.DataFrame(theirs).add_prefix("z").assign(code=code)[~alone]
    study = Study(
        label="y",
        task="regression",
        holdout=0,
        seed=seed,
        ridge=RIDGE,
        coordinator=host,
        linkage={"method": "keys" if host else "exact", "identifiers": ["code"]},
        parties={"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}},
    )
    with TemporaryDirectory() as folder:
        strategy = strategy_for(study, "linked", "paillier" if host else "shares")
        strategy.key_bits = 512
        Federation(study, Path(folder)).run(strategy)
        residuals = labels - Model.load(folder).parts["bank"].joint.share(bank)
    residuals -= residuals.mean()
    pulls = own * residuals[:, None]
    white, count = np.linalg.cholesky(np.linalg.inv(np.cov(pulls.T))), np.full(ROWS, 30.0)
    known = np.append(pulls.sum(axis=0) @ white, 30 * UNLINKED)
    found = nnls(np.vstack([(pulls @ white).T, count]), known, maxiter=100 * ROWS)[0]
    return float(alone[np.argsort(-found)[:UNLINKED]].mean())
