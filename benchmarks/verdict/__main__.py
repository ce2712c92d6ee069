"""The verdict beside scikit-learn's trees on the true join: python -m benchmarks.verdict

Eight kinds of partnership are made from each public table. The judge is the deployed gain of
scikit-learn's trees on the true join, on every row that did not train. A verdict is wrong if that
is on the other side of min_gain by however little. The rule's margins were chosen on seeds 0 to 7,
so it is measured on later ones.

Each case's figures are kept in --cache, and the verdict is drawn from them anew at each run. So a
run can be resumed, and a change in the rule needs no training. By default the folder is a new
one whenever the source has changed.
"""

import argparse
import itertools
import os
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

import pandas as pd

from benchmarks.verdict.cases import KINDS, METHODS, TABLES, make_case
from fedvrl.arrays import Floats
from fedvrl.evaluation.decision import decide
from fedvrl.evaluation.results import Evaluation, MethodResult
from fedvrl.lazy import source_hash
from fedvrl.learning.trees.local import LocalTrees
from fedvrl.stored import Stored
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from simulations import compare


class JudgedCase(Stored):
    what: ClassVar[str] = "benchmark case"

    true_gain: float
    evaluation: Evaluation
    methods: dict[str, MethodResult]


def train_each_lead_once() -> None:
    """Cases share their lead, whose trees take most of the time and depend on nothing else."""
    train, known = LocalTrees.train, dict[tuple[int, bytes], tuple[LocalTrees, Floats]]()

    def remembered(table: PartyTable, study: Study) -> tuple[LocalTrees, Floats]:
        rows = table.features.assign(label=table.labels, person=table.people)
        key = study.seed, pd.util.hash_pandas_object(rows).to_numpy().tobytes()
        if key not in known:
            known[key] = train(table, study)
        return known[key]

    patch.object(LocalTrees, "train", remembered).start()


def judged(data: Path, cache: Path, table: str, kind: str, seed: int) -> dict[str, Any]:
    case, path = make_case(data, table, kind, seed), cache / f"{table}-{kind}-{seed}.json"
    study = case.study(seed)
    if not path.exists():
        results = compare(study, METHODS, engine="clear")
        assert results.evaluation is not None
        lean = {n: ran.model_copy(update={"transcript": ()}) for n, ran in results.methods.items()}
        JudgedCase(true_gain=case.true_gain(), evaluation=results.evaluation, methods=lean).write(
            path
        )
    found = JudgedCase.read(path)
    verdict, worthwhile = decide(found.methods, found.evaluation, study), study.min_gain
    return {
        "case": path.stem,
        "kind": kind,
        "answer": verdict.answer,
        "method": verdict.method,
        "baseline": verdict.baseline,
        "gain": verdict.gain and verdict.gain.value,
        "true_gain": found.true_gain,
        "wrong": verdict.answer
        == ("not worth it" if found.true_gain >= worthwhile else "worth it"),
        "large": found.true_gain > 3 * worthwhile,
        "rows": found.evaluation.rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDVRL_DATA"))
    parser.add_argument("--cache", type=Path, default=Path(".verdict-cases", source_hash()))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that has uci/ with --data, or in FEDVRL_DATA")
    train_each_lead_once()
    cases = pd.DataFrame(
        judged(options.data, options.cache, table, kind, seed)
        for seed, table, kind in itertools.product(options.seeds, options.tables, KINDS)
    )
    counts = pd.crosstab(cases["kind"], cases["answer"])
    print(counts.assign(wrong=cases.groupby("kind")["wrong"].sum()).loc[list(KINDS)])
    print(f"\nWrong: {cases['wrong'].sum()} of {len(cases)}. Target: at most 2%.")
    unsure, large = cases["answer"] == "cannot tell", cases["large"]
    for where, among in {
        "the true gain is over three times min_gain": large,
        "that holds and 2,000 rows are scored (at most 10%)": large & (cases["rows"] >= 2000),
        "the partner knows nothing new": cases["kind"].isin(["noise", "copies", "functions"]),
    }.items():
        print(f"Cannot tell, where {where}: {(unsure & among).sum()} of {among.sum()}.")
    if len(missed := cases[cases["wrong"] | (unsure & large)]):
        print(missed.drop(columns=["kind", "wrong", "large"]).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
