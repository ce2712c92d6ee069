"""Seeded studies for each task, in which the partner does not know everybody."""

import numpy as np
import pandas as pd

from fedvrl import Model, Study
from simulations.federation import Federation
from strategies import strategy_for

CLASSES = np.array(["low", "mid", "top"])


def people(task="binary", rows=600, strangers=0.25, risk=0.0, seed=0, scale=1.0):
    """``known`` says whom the partner knows. The others' hidden score is higher by ``risk``."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "key": [f"K{index:05}" for index in range(rows)],
            "income": rng.normal(size=rows),
            "job": rng.choice(["clerk", "nurse", "smith"], rows),
            "claims": rng.normal(size=rows),
            "calls": rng.normal(size=rows),
            "known": rng.random(rows) >= strangers,
        }
    )
    score = table.income + 1.5 * table.claims + 0.5 * table.calls + (table.job == "smith")
    score = (score + risk * ~table.known + rng.logistic(size=rows)).to_numpy()
    labels = {
        "binary": (score > 2).astype(int),
        "regression": scale * (50 + score),
        "multiclass": CLASSES[np.digitize(score, [-1, 2])],
    }
    return table.assign(y=labels[task])


def study_of(table, task="binary", partners=None, **settings):
    partners = partners or {"insurer": ["claims", "calls"]}
    theirs = table[table.known].drop_duplicates("key").sample(frac=1, random_state=0)
    own = ["key", "income", "job", "y", *filter(None, [settings.get("weight")])]
    parties = {"bank": {"data": table[own], "labels": True}}
    parties |= {name: {"data": theirs[["key", *columns]]} for name, columns in partners.items()}
    linkage = {"method": "exact", "identifiers": ["key"]}
    return Study(
        label="y", task=task, linkage=linkage, parties=parties, **{"holdout": 0} | settings
    )


def fitted(study, folder, engine="clear", method="linked"):
    """The model, and the federation that recorded its training."""
    strategy, federation = (
        strategy_for(study, method, engine),
        Federation(study, folder, record=True),
    )
    strategy.key_bits = 512
    federation.run(strategy)
    return Model.load(folder), federation
