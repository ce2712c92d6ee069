"""linked-trees beside scikit-learn and FATE's SecureBoost: python -m benchmarks.trees_speed

The clock covers every role, one after another, through Flower's messages: exact linkage, the
lead's own trees, the join, the joint trees and the writing of the parts.
"""

import argparse
import resource
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.encrypted_peers import FATE, SCRIPTS
from benchmarks.numeric_study import numeric_study, numeric_table
from fedvrl import Model
from fedvrl.messages.circuit import DrawCircuitKey
from simulations.federation import Federation
from strategies import strategy_for

TESTED = 10_000


def clocked(work):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def trained(study):
    with TemporaryDirectory() as folder:
        federation = Federation(study, Path(folder))
        outcome, *times = clocked(lambda: federation.run(strategy_for(study, "linked-trees")))
        return Model.load(folder), outcome, *times


def like_secureboost(table, rows, trees):
    """The AUC of plaintext trees with SecureBoost's settings: its protocol loses nothing."""
    peer = HistGradientBoostingClassifier(
        max_iter=trees,
        learning_rate=0.3,
        max_depth=4,
        max_bins=32,
        l2_regularization=0.1,
        min_samples_leaf=1,
        early_stopping=False,
    )
    features = table.drop(columns="y")
    peer.fit(features[:rows], table.y[:rows])
    return roc_auc_score(table.y[rows:], peer.decision_function(features[rows:]))


def secureboost(table, rows, trees, ours, our_auc):
    """A tree takes minutes under any cipher, so three are grown. They all cost the same."""
    with TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "joined.csv"), index=False)
        script = SCRIPTS / "fate_secureboost.py"
        one, three = (FATE.run(script, path, rows, "paillier", n)["cpu"] for n in (1, 3))
        whole = one + (trees - 1) * (three - one) / 2
        print(f"  SecureBoost, CPU: {one:.0f} s for one tree and {three:.0f} s for three")
        print(f"  So {whole:.0f} s for {trees}: {whole / ours:.0f} times ours (at least 20)")
        auc = roc_auc_score(table.y[rows:], FATE.run(script, path, rows, "mock", 3)["scores"])
    few, many = (like_secureboost(table, rows, count) for count in (3, trees))
    print(f"  AUC of three trees: {auc:.4f}, and {few:.4f} by scikit-learn with its settings")
    print(f"  Of {trees} such trees: {many:.4f}, and ours {our_auc:.4f} (within 0.005 or better)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="all of them linked")
    parser.add_argument("--columns", type=int, default=12, help="at each of two parties")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--secureboost", type=int, metavar="TREES", help="run FATE with so many")
    options = parser.parse_args()
    rows, columns = options.rows, options.columns
    study, joined = numeric_study(rows, columns, 1.0, curved=True)
    tested = numeric_table(rows + TESTED, columns, curved=True)[rows:]
    trained(numeric_study(200, 2, 1.0)[0])  # loads the compiled kernels

    runs, plain = [], []
    for _ in range(options.repeats):
        runs.append(trained(study))
        peer = HistGradientBoostingClassifier(early_stopping=False)
        plain.append(clocked(lambda peer=peer: peer.fit(joined.drop(columns="y"), joined.y)))
    model, outcome = runs[0][:2]
    joined_at = next(e.round for e in outcome.transcript if e.kind == DrawCircuitKey.kind) - 1
    auc = roc_auc_score(tested.y, model.decision_function(tested))
    theirs = roc_auc_score(tested.y, peer.decision_function(tested.drop(columns="y")))
    print(f"{rows:,} rows of {columns} + {columns} columns")
    for name, place in ("wall", -2), ("CPU", -1):
        a, b = (median(run[place] for run in each) for each in (runs, plain))
        print(f"  {name}: {a:.1f} s, and scikit-learn {b:.2f} s: {a / b:.1f} times (at most 5)")
    print(f"  AUC: {auc:.4f}, and scikit-learn {theirs:.4f}")
    print(f"  {outcome.rounds - joined_at} rounds after the join (at most 320)")
    print(f"  {outcome.bytes / rows / 1e3:.1f} kB a link (at most 25)")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"  Peak memory of this script: {peak:.1f} GB")
    if options.secureboost:
        table = joined.reindex(np.arange(rows + TESTED)).fillna(tested).astype({"y": int})
        secureboost(table, rows, options.secureboost, median(run[-1] for run in runs), auc)


if __name__ == "__main__":
    main()
