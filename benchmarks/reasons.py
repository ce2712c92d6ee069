"""The first reasons of the riskiest under ``linked-trees``, with and without a partner's consent.

python -m benchmarks.reasons [--rows N] [--data DIR]

They are compared with Shapley values of the whole model against real rows, sampled in the clear.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.learning.model import Model
from fedvrl.learning.trees.model import TreePart
from fedvrl.linkage.loading import load_party
from fedvrl.study import Study
from simulations import split, train
from simulations.data.datasets import public_table
from simulations.evaluation.truth import true_join
from simulations.prediction import scoring_federation
from strategies.scoring import ScoringStrategy

TABLES = "credit_default", "adult", "magic_gamma"
SAMPLE, ORDERS = 350, 200
LEAD, PARTNER = "a", "b"


def first_reasons(study: Study, folder: Path, *, consents: bool) -> pd.DataFrame:
    tables, delivered = (
        {name: load_party(study, name) for name in study.names},
        list[pd.DataFrame](),
    )
    federation = scoring_federation(study, folder, tables, delivered.append, reasons=1)
    partner = federation.parties[PARTNER]
    partner.consent = replace(partner.consent, reveal_reasons=consents)
    federation.run(ScoringStrategy(study, "linked-trees"))
    return delivered[0]


def shapley_values(model: Model, rows: pd.DataFrame, others: pd.DataFrame) -> Floats:
    """(rows, columns): change another row into each, column by column in random orders."""
    parts = [part.joint for part in model.parts.values() if isinstance(part.joint, TreePart)]
    rng, values = np.random.default_rng(0), np.zeros(rows.shape)
    for _ in range(ORDERS):
        order = rng.permutation(rows.shape[1])
        steps = [others.sample(len(rows), random_state=rng).set_axis(rows.index)]
        for column in rows.columns[order]:
            steps.append(steps[-1].assign(**{column: rows[column]}))
        scores = TreePart.joined_scores(parts, [pd.concat(steps, ignore_index=True)] * len(parts))
        values[:, order] += np.diff(scores.reshape(len(steps), -1), axis=0).T / ORDERS
    return values


def measure(name: str, rows: int, data: Path | None) -> None:
    source = public_table(name)
    table = source.load(data).sample(rows, random_state=0)
    theirs = [column for column in table if column.startswith("PAY")]  # a credit bureau's
    ours = table.columns.difference([*theirs, source.label, "ID"])
    parties: Any = {LEAD: ours, PARTNER: theirs} if theirs else 2
    study = split(table, source.label, parties=parties, overlap=1.0, typos=0.0)
    study = study.replace(linkage={"method": "exact"})
    with TemporaryDirectory() as folder:
        model = train(study, "linked-trees", engine="clear", out=folder)
        before, after = (first_reasons(study, Path(folder), consents=c) for c in (False, True))
    tables = {party: load_party(study, party) for party in study.names}
    join = true_join(tables)
    frames = [own.features.iloc[join[p]].set_axis(join[LEAD]) for p, own in tables.items()]
    joined, order = pd.concat(frames, axis=1), after.score[after.linked].sort_values().index[::-1]
    spread = order[np.linspace(0, len(order) // 3, SAMPLE, dtype=int)]
    for called, people in ("the riskiest", order[:SAMPLE]), ("the riskiest third", spread):
        values = shapley_values(model, joined.loc[people], joined)
        ranked = joined.columns.to_numpy()[np.argsort(-values, axis=1)]
        bare = [int((each.reason_1[people] == PARTNER).sum()) for each in (before, after)]
        given = after.reason_1[people].str.removeprefix(f"{PARTNER}.").to_numpy()[:, None]
        commonest = pd.Series(ranked[:, 0]).value_counts(normalize=True).iloc[0]
        print(
            f"{name}, {SAMPLE} of {called}: the first reason is the partner's bare name for "
            f"{bare[0]} without its consent, and {bare[1]} with it. It is then the largest Shapley "
            f"value for {(given == ranked[:, :1]).mean():.0%}, and one of the two largest for "
            f"{(given == ranked[:, :2]).any(axis=1).mean():.0%}. Always giving one column would "
            f"reach {commonest:.0%}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    for name in TABLES:
        measure(name, arguments.rows, arguments.data)


if __name__ == "__main__":
    main()
