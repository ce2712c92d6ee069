"""The blind solve beside the open one: its time on each engine, and its accuracy on public tables.

python -m benchmarks.blind_solve [--terms 26] [--rows 10000] [--engines shares,paillier]
python -m benchmarks.blind_solve --accuracy linked      (or rados, with labels at every party)
"""

import argparse
import time

import numpy as np

from benchmarks.numeric_study import numeric_study
from benchmarks.weak_labels import TABLES
from fedvrl.study import Study
from simulations import compare, split, train
from simulations.data.datasets import public_table

MOST_TIME, MOST_LOSS = 1.3, 0.002


def both(study: Study) -> list[Study]:
    return [study.replace(privacy={"blind_solve": blind}) for blind in (False, True)]


def timed(study: Study, engine: str) -> float:
    began = time.process_time()
    train(study, "linked", engine=engine)
    return time.process_time() - began


def speed(rows: int, terms: int, engine: str, repeats: int) -> None:
    """Each party's terms end with a constant, and the lead has the label."""
    studies = both(numeric_study(rows, (terms - 2) // 2, 0.8)[0].replace(basis="linear"))
    timed(numeric_study(300, 2, 0.8)[0], engine)  # compiles the kernels
    seconds = np.median([[timed(s, engine) for s in studies] for _ in range(repeats)], axis=0)
    print(
        f"{engine}, {rows:,} rows, {terms} terms: open {seconds[0]:.2f} CPU s, blind "
        f"{seconds[1]:.2f}: {seconds[1] / seconds[0]:.2f} times (target at 26 terms: {MOST_TIME})"
    )


def accuracy(method: str, splits: int) -> None:
    print(f"{'':26}{'open AUC':>9}{'blind less open: AUC':>22}{'log loss':>10}")
    gaps = []
    for table in ",".join(TABLES.values()).split(","):
        figures = []
        for seed in range(splits):
            if method == "linked":
                study = split(table, typos=0, seed=seed).replace(linkage={"method": "exact"})
            else:
                shared = public_table(table).shared
                study = split(table, shared=shared, labels="all", identifiers=False, seed=seed)
            ran = [compare(s, [method], engine="clear").methods.get(method) for s in both(study)]
            if all(ran):
                figures.append([[each.auc, each.metrics["log_loss"]] for each in ran])
        if not figures:
            print(f"{table:26}refused")
            continue
        opened, blind = np.mean(figures, axis=0)
        gaps.append(blind - opened)
        print(f"{table:26}{opened[0]:9.4f}{gaps[-1][0]:+22.4f}{gaps[-1][1]:+10.4f}", flush=True)
    mean, worst = np.mean(gaps, axis=0), np.min(gaps, axis=0)[0]
    print(f"{'mean':35}{mean[0]:+22.4f}{mean[1]:+10.4f}")
    print(f"Worst AUC: {worst:+.4f} (target: {-MOST_LOSS})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terms", type=int, default=26, help="at the two parties together")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--engines", default="shares,paillier")
    parser.add_argument("--repeats", type=int, default=3, help="or random splits of each table")
    parser.add_argument("--accuracy", choices=["linked", "rados", "drl"])
    given = parser.parse_args()
    if given.accuracy:
        accuracy(given.accuracy, given.repeats)
        return
    for engine in given.engines.split(","):
        speed(given.rows, given.terms, engine, given.repeats)


if __name__ == "__main__":
    main()
