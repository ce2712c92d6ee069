"""How much of the gain linked-trees keeps on public tables: python -m benchmarks.trees_accuracy

Each split deals a table's columns at random to two parties, and holds out a quarter of its rows.
The gain is that of scikit-learn's default boosted trees on all the columns over the same trees on
the lead's. It runs on the clear engine, which gives the model that shares does. With
--two-parties the lead coordinates, and the first split of each table is by the real protocol.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

from fedvrl import Study, train
from simulations.data.datasets import catalogue

# Those of which FEDVRL_DATA has a copy.
LARGE = [n for n, table in catalogue().items() if table.rows > 3000 and n != "eeg_eye_state"]
AMOUNTS = {
    "wine_quality_white": "quality",
    "magic_gamma": "fAlpha",
    "credit_default": "LIMIT_BAL",
    "adult": "age",
}
CLASSES = ("splice", "page_blocks", "firm_teacher_clave", "wine_quality_white")


def table_for(task: str, name: str) -> tuple[pd.DataFrame, pd.Series]:
    table = catalogue()[name]
    frame, published = table.load(), pd.read_csv(table.locate())
    label = frame.pop(table.label)
    if task == "regression":
        return frame.drop(columns=AMOUNTS[name], errors="ignore"), published[AMOUNTS[name]]
    if task == "multiclass":  # the clave patterns have a column for each class
        marks = published[[table.label, *table.ignore]]
        return frame, marks.idxmax(axis=1) if len(table.ignore) > 1 else published[table.label]
    return frame, label


def measure(name: str, seed: int, options: argparse.Namespace) -> list[float]:
    """Of scikit-learn on the lead's columns and on all, of local-trees, and of linked-trees.

    Between two parties, last comes that of linked-trees with a third organisation.
    """
    task, noise = options.task, options.noise
    frame, label = table_for(task, name)
    if options.distinct:
        frame, label = (each[~frame.duplicated()].reset_index(drop=True) for each in (frame, label))
    rng = np.random.default_rng(seed)
    order = list(rng.permutation(frame.columns))
    own, theirs = order[: len(order) // 2], order[len(order) // 2 :]
    if options.useless:
        frame[theirs] = frame[theirs].take(rng.permutation(len(frame))).reset_index(drop=True)
    for columns in own, theirs:
        fakes = {f"{c} noise {k}": rng.permutation(frame[c]) for c in columns for k in range(noise)}
        frame = pd.concat([frame, pd.DataFrame(fakes)], axis=1)
        columns += fakes
    old = rng.random(len(frame)) < 0.75
    coded = frame.apply(
        lambda column: column if column.dtype.kind in "if" else column.astype("category")
    )
    rows = frame.assign(person=[f"P{row}" for row in frame.index], y=label)[old]
    study = Study(
        label="y",
        task=task,
        holdout=0,
        seed=seed,
        linkage={"method": "exact", "identifiers": ["person"]},
        parties={
            "lead": {"data": rows[["person", "y", *own]], "labels": True},
            "partner": {"data": rows[["person", *theirs]]},
        },
    )
    model, truth = train(study, "linked-trees", engine="clear"), label[~old]
    models = [model]
    if options.two_parties:
        alone = study.replace(coordinator="lead", linkage={"method": "keys"})
        engine = "oblivious" if seed < options.real else "clear"
        models.insert(0, train(alone, "linked-trees", engine=engine))
    kind = HistGradientBoostingRegressor if task == "regression" else HistGradientBoostingClassifier
    scored = []
    for columns in own, own + theirs:
        peer = kind(random_state=seed).fit(coded[columns][old], label[old])
        scores = getattr(peer, "decision_function", peer.predict)(coded[columns][~old])
        scored.append((peer, scores))
    scored.append((model, model.unlinked_scores(frame[~old])))
    scored += [(each, each.decision_function(frame[~old])) for each in models]
    if task == "multiclass":
        return [accuracy_score(truth, m.classes_[s.argmax(axis=1)]) for m, s in scored]
    return [(r2_score if task == "regression" else roc_auc_score)(truth, s) for _, s in scored]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=["binary", "regression", "multiclass"], default="binary")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--noise", type=int, default=0, help="noise columns for each real one")
    parser.add_argument("--useless", action="store_true", help="shuffle the partner's rows")
    parser.add_argument("--distinct", action="store_true", help="drop rows that repeat another")
    parser.add_argument("--tables", nargs="+", help="in place of the task's own")
    parser.add_argument("--two-parties", action="store_true", help="with no third organisation")
    parser.add_argument("--real", type=int, default=1, help="of its splits, those by the protocol")
    options = parser.parse_args()
    names = {"binary": LARGE, "regression": AMOUNTS, "multiclass": CLASSES}[options.task]
    found = []
    for seed in range(options.splits):
        for name in options.tables or names:
            found.append([name, *measure(name, seed, options)])
            print(f"{name:20}", *(f"{figure:.4f}" for figure in found[-1][1:]), file=sys.stderr)
    columns = ["table", "lead", "joined", "local-trees", "linked-trees"]
    figures = pd.DataFrame(found, columns=columns + ["with a third"] * options.two_parties)
    print(figures.groupby("table").mean().round(4))
    total = figures.sum(numeric_only=True)
    for rival in ("lead", "local-trees") * (not options.useless):
        kept = (total["linked-trees"] - total[rival]) / (total["joined"] - total[rival])
        print(f"Share of the gain over {rival} that is kept: {kept:.1%}")
    worst = (figures["linked-trees"] - figures["local-trees"]).min()
    print(f"linked-trees less local-trees, in the worst split: {worst:+.4f}")


if __name__ == "__main__":
    main()
