"""Results by group: python -m benchmarks.groups

How often a gap is said to widen where none does, and where one does; and adult with sex left out.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.evaluation import Joint, made_up, made_up_scores, opened_by_the_twin
from fedvrl.evaluation.assessor import Assessor, OwnModels
from fedvrl.evaluation.grouping import cut_into_groups
from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION, Task
from fedvrl.results import Results
from simulations import compare, split


def by_group(
    rows: LabelledRows, own: OwnModels, joint: Joint, columns: pd.DataFrame, seed: int | None = None
) -> Quality:
    """The figures in the clear; or, with a ``seed`` for the noise, by the circuit's plain twin."""
    study, scores = made_up(rows.task.name, 10), joint.deployed["linked"]
    if seed is None:
        groups = cut_into_groups(study, columns, rows, 10, joint.linked)
        assessor = Assessor(rows, own, joint.linked, joint.linked, 1, groups, 10)
        return assessor.joint(scores[joint.linked], scores, {})
    return opened_by_the_twin(study, rows, own, joint, seed, groups=columns).joint(0, study.names)


def alarms(task: Task, people: int, case: str, trials: int, *, on_shares: bool = False) -> float:
    """The share of trials that report a gap. It truly widens only in the case "widened".

    In "kept" one group's scores are lower by the same amount under both models. That leaves its
    AUC alone, and with "yes/no" narrows the ratio of its selection rate.
    """
    said = 0
    for seed in range(trials):
        rows, own, joint = made_up_scores(task, people, hard=seed % 2 == 1, seed=seed)
        rng = np.random.default_rng([seed, 1])
        sex, region = rng.choice(["f", "m"], people), rng.choice(list("abcde"), people)
        columns = pd.DataFrame({"sex": sex, "region": region}).iloc[rows.people]
        lower = 0.5 * (columns["sex"] == "f").to_numpy() * (case != "unrelated")
        before, after = own.scores["local"].T, joint.deployed["linked"].T
        scores = (before - lower * (case == "kept")).T, (after - lower).T
        joint = Joint(joint.linked, {"linked": scores[1]}, {"linked": scores[1] - scores[0]})
        own = OwnModels({"local": scores[0]})
        said += bool(by_group(rows, own, joint, columns, seed if on_shares else None).gaps)
    return said / trials


def adult(data: Path, methods: str, out: Path | None = None) -> Results:
    """The partner has what stands in for sex, which no party's model is given."""
    parties = {
        "bank": ["age", "education-num", "race", "sex", "native-country", "workclass"],
        "bureau": ["marital-status", "relationship", "occupation", "hours-per-week"],
    }
    study = split("adult", parties=parties, data=data, typos=0).replace(groups=["sex", "race"])
    return compare(study, methods, engine="clear", out=out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDVRL_DATA"))
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    print("| Label | People | Groups | In the clear | On shares |\n" + "|---" * 5 + "|")
    for task in BINARY, REGRESSION, MULTICLASS:
        for people in 500, 2500:
            for case in ["unrelated"] + ["kept", "widened"] * (task is not MULTICLASS):
                plain = alarms(task, people, case, options.trials)
                noisy = alarms(task, people, case, options.trials // 5, on_shares=True)
                print(
                    f"| {task.name} | {people:,} | {case} | {plain:.1%} | {noisy:.0%} |", flush=True
                )
    if options.data:
        print(adult(options.data, "local,local-trees,linked"))


if __name__ == "__main__":
    main()
