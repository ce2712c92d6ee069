"""Whether runs outlast outages: python -m benchmarks.outages [USE ...]

Each run has one outage of 1 to 45 seconds, at a random moment, under the default --timeout. Half
of them reset every connection, and half swallow what is sent. It mostly sleeps, so the uses can be
given to several processes.
"""

import argparse
import json
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.numeric_study import numeric_table
from benchmarks.relay import Cut
from benchmarks.relayed import relayed
from fedvrl.arrays import Floats
from fedvrl.learning.model import Model
from fedvrl.learning.parts import ModelPart
from fedvrl.study import Study
from simulations import split
from simulations.data.splitting import STUDY_FILE, save_study
from strategies.hosting.run_plan import RunPlan

OUTAGES = {"linked": 8, "linked-trees": 8, "dp-rados": 7, "scoring": 7}
AUC_TOLERANCE = {"linked-trees": 0.01, "dp-rados": 0.03}
"""These have fresh randomness in each run. The others must repeat the undisturbed run's scores."""


def ledgers(root: Path, study: Study) -> list[int]:
    files = (root / name / f"{name}.ledger" for name in study.names)
    return [len(json.loads(file.read_text())["uses"]) if file.exists() else 0 for file in files]


def scores(use: str, root: Path, study: Study, table: pd.DataFrame) -> Floats:
    if use == "scoring":
        return pd.read_csv(root / study.lead / "out/scores.csv")["score"].to_numpy()
    model = Model(ModelPart.load(root / name / "out" / use, name) for name in study.names)
    return model.decision_function(table)


def survive(use: str, root: Path, rows: int, rng: random.Random) -> int:
    """The number of runs that finished unsound. One that does not finish raises."""
    table = numeric_table(rows, 3).round(4)
    table["band"] = pd.qcut(table.pop("x0"), 4, labels=list("abcd")).astype(str)
    drawn = split(table, "y", shared=["band"], labels="all", overlap=0.9)
    study = save_study(drawn.replace(holdout=0, privacy={"epsilon": 8}), root)
    method = "linked" if use == "scoring" else use
    training = RunPlan.of(study, method, "shares")
    plan = RunPlan.of(study, "", "shares", method) if use == "scoring" else training
    unsound = 0
    with relayed(root / STUDY_FILE, [method], "shares") as (coordinator, relay):
        training.follow(coordinator)  # which also warms the parties up
        began = relay.moment
        plan.follow(coordinator)
        moments, expected = relay.moment - began, scores(use, root, study, table)
        while (number := len(relay.made)) < OUTAGES[use]:
            time.sleep(3)  # so that two outages do not add up to one
            cut, moment = Cut(rng.uniform(1, 45), silent=number % 2 == 1), rng.randint(1, moments)
            relay.cuts, before = {relay.moment + moment: cut}, ledgers(root, study)
            began_at = time.perf_counter()
            plan.follow(coordinator)
            relay.cuts, found = {}, scores(use, root, study, table)
            if use in AUC_TOLERANCE:
                off = abs(roc_auc_score(table["y"], found) - roc_auc_score(table["y"], expected))
            else:
                off = np.abs(found - expected).max()
            entries = np.subtract(ledgers(root, study), before).tolist()
            sound = off <= AUC_TOLERANCE.get(use, 1e-9) and set(entries) == {1}
            unsound += not sound
            if len(relay.made) > number or not sound:  # a quick run may end before its moment
                print(
                    f"{use:<13} {'swallowed' if cut.silent else 'reset':<9} for {cut.seconds:4.1f} "
                    f"s at read {moment} of {moments}: took {time.perf_counter() - began_at:.0f} "
                    f"s, off by {off:.1g}, ledger entries {entries}{'' if sound else ' UNSOUND'}",
                    flush=True,
                )
    return unsound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uses", nargs="*", metavar="USE", help=", ".join(OUTAGES))
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    uses, unsound = options.uses or list(OUTAGES), 0
    for use in uses:
        with TemporaryDirectory() as scratch:
            rng = random.Random(f"{options.seed} {use}")
            unsound += survive(use, Path(scratch), options.rows, rng)
    print(
        f"Every run finished, through {sum(OUTAGES[u] for u in uses)} outages; {unsound} unsound."
    )
    sys.exit(bool(unsound))


if __name__ == "__main__":
    main()
