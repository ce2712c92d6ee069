"""What two poor partners cost a study that has a good one: python -m benchmarks.any_partner

Each split deals 40% of a public table's columns to the lead, and the rest to a partner that knows
some of its people. Two partners are then added, each knowing 35% of the people at random: one with
a weak column and two of noise, and one with five of noise. The figure is the change in the held-out
AUC as deployed, and so in the net gain. The target is a loss of at most 0.005. The last figures are
the mean probability less the share of positives, for the people with and without the good partner.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fedvrl import Study, train
from simulations.data.datasets import catalogue

TABLES = "adult", "credit_default", "magic_gamma", "phishing"
TARGET = 0.005


def measure(name: str, seed: int, overlap: float, rows: int, method: str) -> list[float]:
    """The AUC with the good partner, its change with all three, and the two gaps in calibration."""
    table, rng = catalogue()[name], np.random.default_rng(seed)
    frame = table.load()
    frame = frame.sample(min(len(frame), 2 * rows), random_state=seed).reset_index(drop=True)
    labels = frame.pop(table.label)
    y, order = (labels == labels.value_counts().index[1]).to_numpy(), rng.permutation(frame.columns)
    ours, theirs = np.split(order, [len(order) * 2 // 5])
    made = pd.DataFrame(rng.normal(size=(len(y), 8))).add_prefix("z")
    frame = frame.join(made.assign(z0=made.z0 + 0.2 * y)).assign(y=y.astype(int))
    frame["key"] = [f"K{row:06}" for row in frame.index]
    columns = {"good": theirs, "weak": made.columns[:3], "noise": made.columns[3:]}
    known = dict(zip(columns, rng.random((3, len(y))) < np.c_[[overlap, 0.35, 0.35]], strict=True))
    old, scores = frame.index < len(y) // 2, []
    for partners in ["good"], list(columns):
        parties = {p: {"data": frame[old & known[p]][["key", *columns[p]]]} for p in partners}
        study = Study(
            label="y",
            holdout=0,
            seed=seed,
            linkage={"method": "exact", "identifiers": ["key"]},
            parties={"lead": {"data": frame[old][["key", "y", *ours]], "labels": True}, **parties},
        )
        model = train(study, method, engine="clear")
        present = {partner: known[partner][~old] for partner in partners}
        scores.append(model.joint_scores(dict.fromkeys(study.names, frame[~old]), present))
    alone, together = (roc_auc_score(y[~old], each) for each in scores)
    excess, good = 1 / (1 + np.exp(-scores[1])) - y[~old], known["good"][~old]
    return [alone, together - alone, excess[good].mean(), excess[~good].mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["linked", "linked-trees"])
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=6000, help="of the lead's, to train on")
    parser.add_argument("--overlaps", nargs="+", type=float, default=[0.75, 0.45])
    options = parser.parse_args()
    for method in options.methods:
        changes = []
        for name in options.tables:
            for overlap in options.overlaps:
                each = [
                    measure(name, s, overlap, options.rows, method) for s in range(options.seeds)
                ]
                alone, change, *gaps = np.array(each).T
                changes += change.tolist()
                print(
                    f"{method:16}{name:16}{overlap:4.0%}  AUC {alone.mean():.3f}  change "
                    f"{change.mean():+.4f}, at worst {change.min():+.4f}  calibration "
                    + " ".join(f"{gap.mean():+.3f}" for gap in gaps),
                    flush=True,
                )
        met = sum(change >= -TARGET for change in changes)
        print(f"{method}: mean {np.mean(changes):+.4f}; {met} of {len(changes)} within {TARGET}\n")


if __name__ == "__main__":
    main()
