"""How much of the gain rados-trees keeps on public tables: python -m benchmarks.rados_trees

Each deal draws the shared columns at random, splits the others between two parties, and holds out
a quarter of the rows. The gain is that of scikit-learn's default boosted trees on the lead's rows
with all the columns, over the same trees on the lead's columns. With --copies the partner's columns
are the lead's with noise, so there is nothing to gain. The CPU time of the run, from the
greeting to the stored parts, is set beside that of local-trees at each party.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

from benchmarks.trees_accuracy import AMOUNTS, CLASSES, LARGE, table_for
from fedvrl import Model, Study
from fedvrl.learning.tasks import task_named
from fedvrl.learning.trees.local import LocalTrees
from simulations.federation import Federation, load_tables
from strategies import strategy_for


def noisy_copy(column: pd.Series, noise: float, rng: np.random.Generator) -> pd.Series:
    if column.dtype.kind in "if" and column.nunique() > 10:
        spread = np.ptp(column.quantile([0.16, 0.84]).to_numpy()) / 2
        return column + noise * spread * rng.normal(size=len(column))
    return column.where(rng.random(len(column)) > 0.4 * noise, rng.permutation(column))


def calibration_slope(task: str, labels: np.ndarray, scores: np.ndarray) -> float:
    if task == "multiclass":
        slopes = np.linspace(0.3, 3, 136)
        return slopes[np.argmin([task_named(task).loss(labels, s * scores).sum() for s in slopes])]
    line = LinearRegression() if task == "regression" else LogisticRegression(C=1e6)
    return line.fit(scores[:, None], labels).coef_.item()


def measure(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    frame, label = table_for(options.task, name)
    rng = np.random.default_rng(seed)
    order = list(rng.permutation(frame.columns))
    shared, rest = order[: options.shared], order[options.shared :]
    own, theirs = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    if options.copies:
        noise, theirs = (0.25, 0.5, 1)[seed % 3], [f"{column} again" for column in own]
        frame[theirs] = pd.concat([noisy_copy(frame[c], noise, rng) for c in own], axis=1)
    if options.useless:
        frame[theirs] = frame[theirs].take(rng.permutation(len(frame))).reset_index(drop=True)
    new, place = rng.random(len(frame)) < 0.25, rng.random(len(frame))
    each = 1 / (2 - options.overlap)
    at_lead, at_partner = ~new & (place < each), ~new & (place > 1 - each)
    rows, everywhere = frame.assign(y=label), options.labels == "all"

    def study_with(partner_labels: bool) -> Study:
        partner = rows[at_partner][[*["y"] * partner_labels, *shared, *theirs]]
        return Study(
            label="y",
            task=options.task,
            shared=shared,
            holdout=0,
            seed=seed,
            parties={
                "lead": {"data": rows[at_lead][["y", *shared, *own]], "labels": True},
                "partner": {"data": partner, "labels": partner_labels},
            },
        )

    study = study_with(True)
    tables = [table.with_shared(shared) for table in load_tables(study).values()]
    with TemporaryDirectory() as folder:
        federation = Federation(trained := study_with(everywhere), Path(folder))
        began = time.process_time()
        federation.run(strategy_for(trained, "rados-trees"))
        between = time.process_time()
        for table in tables:
            LocalTrees.train(table, study)
        cpu = (between - began) / (time.process_time() - between)
        model = Model.load(folder)

    task, truth = task_named(options.task), label[new].to_numpy()
    if options.task != "regression":
        truth = pd.Index(model.classes_).get_indexer(truth)
    figures, kind = {}, HistGradientBoostingClassifier
    coded = frame.apply(lambda c: c if c.dtype.kind in "if" else c.astype("category"))
    kind = HistGradientBoostingRegressor if options.task == "regression" else kind
    for title, columns in ("lead", shared + own), ("joined", shared + own + theirs):
        peer = kind(random_state=seed).fit(coded[columns][at_lead], label[at_lead])
        scores = getattr(peer, "decision_function", peer.predict)(coded[columns][new])
        if options.task == "multiclass":
            scores = scores[:, pd.Index(peer.classes_).get_indexer(model.classes_)]
        figures[title] = task.headline(truth, scores)
    scores = model.decision_function(frame[new])
    return figures | {
        "local-trees": task.headline(truth, model.unlinked_scores(frame[new])),
        "rados-trees": task.headline(truth, scores),
        "slope": calibration_slope(options.task, truth, scores),
        "cpu": cpu,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=["binary", "regression", "multiclass"], default="binary")
    parser.add_argument("--labels", choices=["all", "lead"], default="all")
    parser.add_argument("--shared", type=int, default=2)
    parser.add_argument("--overlap", type=float, default=0.8)
    parser.add_argument("--deals", type=int, default=5)
    parser.add_argument("--copies", action="store_true", help="the partner repeats the lead")
    parser.add_argument("--useless", action="store_true", help="shuffle the partner's rows")
    parser.add_argument("--tables", nargs="+", help="in place of the task's own")
    options = parser.parse_args()
    names = {"binary": LARGE, "regression": AMOUNTS, "multiclass": CLASSES}[options.task]
    deals = [(name, seed) for seed in range(options.deals) for name in options.tables or names]
    figures = pd.DataFrame([{"table": n, **measure(n, seed, options)} for n, seed in deals])
    means, total = figures.groupby("table").mean(), figures.sum(numeric_only=True)
    print(means.round(4).to_string())
    for rival in ("lead", "local-trees") * (not options.copies and not options.useless):
        kept = (total["rados-trees"] - total[rival]) / (total["joined"] - total[rival])
        print(f"Share of the gain over {rival} that is kept: {kept:.1%}")
    worst = (means["rados-trees"] - means["local-trees"]).min()
    print(f"rados-trees less local-trees, on the worst table: {worst:+.4f}")
    print(f"On the median table: slope {means['slope'].median():.2f}", end=", ")
    print(f"{means['cpu'].median():.2f} times the CPU of the parties' own trees")


if __name__ == "__main__":
    main()
