"""The binned basis on credit_default, beside logistic regression on the true join.

python -m benchmarks.binned_basis [--data DIR] [--seeds N]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedvrl.learning.metrics import auc
from fedvrl.linkage.loading import load_party
from fedvrl.study import Study
from simulations import compare, split
from simulations.evaluation.holdout import HoldoutSplit
from simulations.evaluation.truth import true_join

SHARED = ["SEX", "EDUCATION", "MARRIAGE", "AGE"]


def logistic_regression(study: Study) -> tuple[float, float]:
    """Its AUC on the rows that ``compare`` scores, and their true rate."""
    split = HoldoutSplit(study, {name: load_party(study, name) for name in study.names})
    assert split.measured is not None
    rows = true_join(split.training)
    train = [table.features.iloc[rows[name]] for name, table in split.training.items()]
    test = [split.measured.frames[name] for name in split.training]
    x_train, x_test = (
        pd.get_dummies(pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1))
        for frames in (train, test)
    )
    labels = split.training[study.lead].take(rows[study.lead]).labels
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(x_train, labels)
    scores = model.decision_function(x_test.reindex(columns=x_train.columns, fill_value=0))
    truth = split.labels[split.scored]
    return auc(truth, scores), float(np.mean(truth > 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print("seed  logistic  linked, binned  difference  mean probability  true rate")
    for seed in range(arguments.seeds):
        study = split(
            "credit_default", shared=SHARED, overlap=0.7, typos=0.2, seed=seed, data=arguments.data
        )
        reference, rate = logistic_regression(study)
        ours = compare(study.replace(basis="binned"), ["linked"], engine="shares").methods["linked"]
        assert ours.auc is not None
        print(
            f"{seed:4}  {reference:8.3f}  {ours.auc:14.3f}  {ours.auc - reference:+10.3f}  "
            f"{ours.mean_probability:16.3f}  {rate:9.3f}",
            flush=True,
        )
    print("Targets: a difference of +0.030 or more; a mean probability within 0.02 of the rate")


if __name__ == "__main__":
    main()
