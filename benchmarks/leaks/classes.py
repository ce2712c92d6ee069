"""The lead reads a partner's numbers from multiclass scores, given a few people's true values.

The partner's share of a score is linear in its columns, with one number for each class. Twelve
known people are enough to fit the map back from those numbers to four columns.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from benchmarks.leaks import Finding
from clients.policy.consent import Consent
from fedvrl import Study, train
from fedvrl.errors import Refusal
from fedvrl.linkage.rows_to_score import open_for_scoring
from simulations.prediction import scoring_federation
from strategies import ScoringStrategy

CLASSES, COLUMNS, KNOWN = 6, 4, 12


def measure(quick: bool = False) -> list[Finding]:
    rows, rng = 600 if quick else 4000, np.random.default_rng(0)
    values = rng.uniform(-2, 2, (rows, COLUMNS))
    label = (
        values @ rng.normal(size=(COLUMNS, CLASSES)) + rng.gumbel(size=(rows, CLASSES))
    ).argmax(1)
    code = {"code": [f"P{row:05}" for row in range(rows)]}
    bank = pd.DataFrame(code | {"y": [f"class {each}" for each in label]})
    insurer = pd.DataFrame(code | {f"x{n}": values[:, n] for n in range(COLUMNS)})
    study = Study(
        label="y",
        task="multiclass",
        holdout=0,
        linkage={"method": "exact", "identifiers": ["code"]},
        parties={"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}},
    )
    with TemporaryDirectory() as folder:
        train(study, engine="shares", out=folder)
        allowed, by_default = (
            _recovered(study, Path(folder), values, allows)
            for allows in (True, Consent.score_classes)
        )
    assert allowed is not None
    return [Finding("4: a partner's numbers, from class scores", "R²", allowed, by_default, 0.0)]


def _recovered(study: Study, folder: Path, values: np.ndarray, allows: bool) -> float | None:
    tables, scores = {name: open_for_scoring(study, name)(None) for name in study.names}, []
    federation = scoring_federation(study, folder, tables, scores.append)
    insurer = federation.parties["insurer"]
    insurer.consent = replace(insurer.consent, score_classes=allows)
    try:
        federation.run(ScoringStrategy(study))
    except Refusal:
        return None
    logs = np.log(scores[0].filter(like="probability_").to_numpy())
    seen = np.column_stack([logs[:, 1:] - logs[:, :1], np.ones(len(logs))])
    back = np.linalg.lstsq(seen[:KNOWN], values[:KNOWN], rcond=None)[0]
    return float(r2_score(values[KNOWN:], seen[KNOWN:] @ back))
