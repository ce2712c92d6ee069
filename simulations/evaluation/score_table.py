"""The held-out scores, for a reviewer to check the figures by."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats
from fedvrl.learning.tasks import BINARY
from simulations.evaluation.holdout import HoldoutSplit


def score_table(
    split: HoldoutSplit, linked: Bools | None, scores: Mapping[str, Floats]
) -> pd.DataFrame:
    """A row for each held-out one, with each method's probability or prediction as deployed."""
    table, labels = split.held_out, split.labels
    classes = np.array(split.tables[split.study.lead].classes or (), dtype=object)
    if len(classes):
        labels = classes[(labels > 0).astype(int) if split.task is BINARY else labels]
    columns: dict[str, Any] = {"id": table.ids, "label": labels}
    if table.weights is not None:
        columns["weight"] = table.weights
    person, distinct = pd.factorize(table.people)
    if len(distinct) < len(table):
        columns["person"] = person + 1
    if linked is not None:
        columns["is_linked"] = linked
    for method, found in scores.items():
        expected = split.task.expected(found)
        if expected.ndim == 1:
            columns[method] = expected
        else:
            columns |= {f"{method}:{name}": p for name, p in zip(classes, expected.T, strict=True)}
    return pd.DataFrame(columns)
