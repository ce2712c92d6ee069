"""A small study with public knowledge, and dp-rados run on it with every message kept."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from fedvrl.linkage.loading import load_party
from fedvrl.messages.rados import NoisyRelease
from fedvrl.study import Study
from simulations.federation import Federation
from strategies import RadoStrategy

REGIONS = ["north", "south", "east", "west"]
COLUMNS = {
    "age": {"bounds": [18, 90], "cuts": [30, 45, 60]},
    "region": {"categories": REGIONS},
    "income": {"bounds": [-3, 3], "cuts": [-1, 0, 1]},
    "claims": {"bounds": [-3, 3], "cuts": [-1, 0, 1]},
    "cover": {"categories": ["basic", "full", "premium"]},
    "calls": {"bounds": [-3, 3], "cuts": [-1, 0, 1]},
}
OWN = {"bank": ["income"], "insurer": ["claims", "cover"], "telco": ["calls"]}


def people(rows, seed=0):
    """Regions differ in their share of defaults, and the insurer's columns tell the most."""
    rng = np.random.default_rng(seed)
    region, age = rng.integers(0, 4, rows), rng.integers(18, 90, rows)
    y = rng.random(rows) < np.array([0.2, 0.3, 0.5, 0.6])[region] + 0.15 * np.sin(age / 8)
    sign = 2 * y - 1
    return pd.DataFrame(
        {
            "age": age,
            "region": np.array(REGIONS)[region],
            "income": (0.2 * sign + rng.normal(size=rows)).round(2),
            "claims": (0.6 * sign + rng.normal(size=rows)).round(2),
            "cover": np.array(["basic", "full", "premium"])[rng.binomial(2, 0.5 + 0.15 * sign)],
            "calls": (-0.5 * sign + rng.normal(size=rows)).round(2),
            "default": np.where(y, "yes", "no"),
        }
    )


def study_of(frame, *, own=None, labelled=("bank", "insurer", "telco"), **settings):
    settings = {"shared": ["age", "region"], "columns": COLUMNS, "holdout": 0} | settings
    parties = {}
    for name, columns in (own or {name: OWN[name] for name in ("bank", "insurer")}).items():
        label = ["default"] if name in labelled else []
        data = frame[[*settings["shared"], *columns, *label]]
        parties[name] = {"data": data, "labels": bool(label)}
    return Study(label="default", parties=parties, **settings)


def federation_of(study, folder):
    """Its parties read their tables as a node that serves only dp-rados does."""
    tables = {name: load_party(study, name, public=True) for name in study.names}
    return Federation(study, folder, tables, record=True)


def train(federation):
    federation.sent.clear()
    study = next(iter(federation.parties.values())).study
    outcome = federation.run(RadoStrategy(study, "dp-rados"))
    releases = {
        sent.sender: sent.payload.values
        for sent in federation.sent
        if isinstance(sent.payload, NoisyRelease)
    }
    return SimpleNamespace(outcome=outcome, releases=releases, sent=list(federation.sent))


def run(study, folder):
    return train(federation_of(study, folder))
