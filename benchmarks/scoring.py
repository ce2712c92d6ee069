"""How far the scoring protocol's grid moves a score and the AUC, on public tables.

python -m benchmarks.scoring [--rows N] [--data DIR]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedvrl.learning.joint import GRID
from fedvrl.learning.metrics import auc
from fedvrl.linkage.loading import load_party
from simulations import predict, split, train
from simulations.data.datasets import public_table
from simulations.evaluation.truth import true_join

TABLES = "credit_default", "adult", "phishing"
TARGET = 0.001


def measure(name: str, parties: int, rows: int, data: Path | None) -> tuple[float, float]:
    """The largest change in a score, and the change in AUC on the held-out rows."""
    source = public_table(name)
    table = source.load(data)
    table = table.sample(min(rows, len(table)), random_state=0)
    study = split(table, source.label, parties=parties, overlap=1.0, typos=0.0)
    study = study.replace(linkage={"method": "exact"})
    with TemporaryDirectory() as folder:
        model = train(study, engine="clear", out=folder)
        scores = predict(study, folder)
    tables = {party: load_party(study, party) for party in study.names}
    join = true_join(tables)
    frames = {party: own.features.iloc[join[party]] for party, own in tables.items()}
    exact = np.sum(list(model.part_scores(frames).values()), axis=0)
    lead, scores = tables[study.lead].take(join[study.lead]), scores.iloc[join[study.lead]]
    assert lead.labels is not None
    kept = lead.held_out & scores["linked"].to_numpy()
    labels, exact, rounded = lead.labels[kept], exact[kept], scores["score"].to_numpy()[kept]
    return float(np.abs(rounded - exact).max()), abs(auc(labels, rounded) - auc(labels, exact))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    for name in TABLES:
        for parties in 2, 4:
            score, area = measure(name, parties, arguments.rows, arguments.data)
            print(
                f"{name}, {parties} parties: a score moves by at most {score:.4f} "
                f"(bound {(parties - 1) * GRID / 2:g}), the AUC by {area:.6f} (target {TARGET})"
            )


if __name__ == "__main__":
    main()
