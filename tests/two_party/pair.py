"""Small two-party studies, and a run of one with everything that each side held."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from fedvrl import Study
from simulations.federation import Federation
from strategies import strategy_for
from tests import studies


def study(rows=240, common=120, *, frame=None, lead_rows=None, seed=0, **settings):
    """Linked on a clean ID. The lead has the first people, and the partner the last."""
    people = studies.table(2 * rows - common, seed) if frame is None else frame
    people = people.assign(customer=[f"C{7919 * n:08d}" for n in range(len(people))])
    extra = [settings["weight"]] if "weight" in settings else []
    bank = people.iloc[:rows][["customer", "zone", "x0", "x1", "outcome", *extra]]
    insurer = people.iloc[rows - common :][["customer", "x2", "x3", "shade"]]
    lead = {"data": lead_rows(bank) if lead_rows else bank, "labels": True}
    defaults = {"holdout": 0, "coordinator": "bank", "seed": seed}
    if "task" not in settings:
        defaults["positive"] = "insolvent"
    return Study(
        label="outcome",
        linkage={"identifiers": ["customer"], "method": "keys"},
        parties={"bank": lead, "insurer": {"data": insurer}},
        **defaults | settings,
    )


def ready(study, folder):
    federation = Federation(study, folder, record=True)
    strategy = strategy_for(study, "linked")
    return SimpleNamespace(federation=federation, strategy=strategy)


def train(study, folder):
    run = ready(study, folder)
    run.strategy.key_bits = 512  # which only a study with a third organisation uses
    run.outcome = run.federation.run(run.strategy)
    return run


def with_a_third(study):
    return study.replace(coordinator=None)


def repeated(bank):
    """Some people have a second row, with other values."""
    again = bank.iloc[::3].assign(x0=lambda rows: np.roll(rows["x0"], 1))
    return pd.concat([bank, again], ignore_index=True)
