"""The verdict on shares beside the plain one: python -m benchmarks.verdict.on_shares

Each case is trained once, and its held-out scores are kept in --cache. The figures on shares come
from the circuit's plain twin, which rounds and adds noise as the roles do, and sends no message.
"""

import argparse
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.evaluation import Joint, by_the_twin, gaps
from benchmarks.verdict.__main__ import train_each_lead_once
from benchmarks.verdict.cases import KINDS, METHODS, TABLES, make_case
from fedvrl.arrays import Floats
from fedvrl.evaluation.assessor import Assessor, OwnModels
from fedvrl.evaluation.decision import decide
from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.results import MethodResult
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.tasks import BINARY
from fedvrl.messages.evaluation import HeldOutFigures
from fedvrl.methods import method_named
from fedvrl.results import Results
from fedvrl.study import Study
from simulations import compare


def keep_case(study: Study, folder: Path) -> None:
    """Compare the methods, and keep the results with the scores that they were measured on."""
    measure, arrays, seen = Assessor.joint, dict[str, Any](), list[tuple[Floats, Floats]]()

    def noted(
        self: Assessor, joint: Floats, deployed: Floats, shares: Mapping[str, Floats], *rest: Any
    ) -> Quality:
        rows, added = self.held_out, np.zeros(len(deployed))
        start = self.own.scores["local-trees"][self.scored]
        added[self.scored] = shares.get("partner", joint - start)
        arrays.update(self.own.scores, labels=rows.labels, people=rows.people, found=self.linked)
        seen.append((deployed, added))
        return measure(self, joint, deployed, shares, *rest)

    with patch.object(Assessor, "joint", noted):
        results = compare(study, METHODS, engine="clear")
    joint = [name for name in results.methods if method_named(name).federated]
    results.save(folder)
    np.savez(folder / "scores.npz", **arrays, **dict(zip(joint, seen, strict=True)))


def judged(data: Path, cache: Path, table: str, kind: str, seed: int) -> dict[str, Any]:
    study, folder = make_case(data, table, kind, seed).study(seed), cache / f"{table}-{kind}-{seed}"
    if not (folder / "scores.npz").exists():
        keep_case(study, folder)
    plain, kept = Results.load(folder), np.load(folder / "scores.npz")
    found = {"case": folder.name, "plain": plain.verdict.answer, "on shares": "cannot tell"}
    if not (names := [name for name in plain.methods if method_named(name).federated]):
        return found
    own = {name: kept[name] for name in plain.methods if name not in names}
    rows = LabelledRows(BINARY, kept["labels"], np.ones(len(kept["labels"])), kept["people"])
    joint = Joint(kept["found"], *({name: kept[name][k] for name in names} for k in (0, 1)))
    if (figures := by_the_twin(study, rows, OwnModels(own), joint, seed)) is None:
        return found
    methods = {
        name: MethodResult(**dict(plain.methods[name]) | dict(quality))
        for name, quality in figures.qualities.items()
    }
    assert figures.evaluation
    exact = HeldOutFigures.model_construct(qualities=plain.methods)
    found["on shares"] = decide(methods, figures.evaluation, study).answer
    return found | {"kind": kind, **gaps(figures, exact)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDVRL_DATA"))
    parser.add_argument("--cache", type=Path, default=Path(".verdict-cases"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    options = parser.parse_args()
    if options.data is None:
        parser.error("name the folder that has uci/ with --data, or in FEDVRL_DATA")
    train_each_lead_once()
    cases = pd.DataFrame(
        judged(options.data, options.cache, table, kind, seed)
        for seed, table, kind in itertools.product(options.seeds, TABLES, KINDS)
    )
    same = cases["plain"] == cases["on shares"]
    print(pd.crosstab(cases["plain"], cases["on shares"]))
    print(f"\nThe same verdict: {same.sum()} of {len(cases)}. Target: 95%.")
    print("\nA case's largest gap from the plain figures: the median and the worst case.")
    print(cases.groupby("kind")[["headline", "gain", "error"]].agg(["median", "max"]).round(4))
    print(cases[~same].round(4).to_string(index=False))


if __name__ == "__main__":
    main()
