"""The default basis beside the linear one on the public tables; the binned one on credit_default.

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
from fedvrl.learning.scorer import Scorer
from fedvrl.linkage.loading import load_party
from fedvrl.study import Study
from simulations import compare, split
from simulations.data.datasets import catalogue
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


def auto_and_linear(name: str, seeds: int, data: Path | None) -> pd.DataFrame:
    """For each basis, the linear learner's terms and its mean AUC on held-out quarters."""
    table = catalogue()[name]
    frame, found = table.load(data), []
    parties = {"all": {"data": frame, "labels": True}, "unused": {"data": frame}}
    whole = load_party(study := Study(label=table.label, holdout=0, parties=parties), "all")
    assert whole.labels is not None
    for seed in range(seeds):
        new = np.random.default_rng(seed).random(len(whole)) < 0.25
        if len(set(whole.labels[new])) < 2:
            continue
        for basis in ("linear", "auto"):
            model = Scorer.train(whole.take(~new), study.replace(basis=basis))
            area = auc(whole.labels[new], model.score(whole.features[new]))
            found.append((basis, len(model.coefficients), area))
    return pd.DataFrame(found, columns=["basis", "terms", "auc"]).groupby("basis").mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{'table':25} terms: linear   auto   AUC: linear    auto  difference")
    for name in [name for name in catalogue() if name != "eeg_eye_state"]:
        auto, linear = auto_and_linear(name, arguments.seeds, arguments.data).itertuples()
        print(
            f"{name:25} {linear.terms:13.0f} {auto.terms:6.0f} {linear.auc:13.4f} {auto.auc:7.4f} "
            f"{auto.auc - linear.auc:+11.4f}",
            flush=True,
        )
    print("Target: no difference below -0.002\n")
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
