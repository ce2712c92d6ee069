"""What an as-of join costs: training and scoring with 24 months of statements, against one.

python -m benchmarks.as_of [--people N]
"""

import argparse
import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from fedvrl import Study
from simulations import predict
from simulations.data.people import IDENTIFIERS, invent
from simulations.training import train_into

MONTHS = 24
RUNS = (
    ("linked", "shares", None),
    ("linked", "paillier", None),
    ("linked-trees", "shares", None),
    ("linked", "paillier", "bank"),
)


def study_of(people: int, months: int, coordinator: str | None) -> Study:
    """Linked on names. The partner has a row of four people in five in every month."""
    rng, who = np.random.default_rng(0), invent(people * 5 // 4, 0)
    starts = pd.date_range("2022-01-01", periods=months + 1, freq="MS")
    statements = who.tail(people).merge(pd.DataFrame({"month": starts[:-1]}), how="cross")
    statements[["spend", "calls", "arrears", "data"]] = rng.random((len(statements), 4))
    loans = who.head(people).assign(
        opened=rng.choice(starts[1:], people), income=rng.random(people)
    )
    loans["bad"] = rng.random(people) < loans["income"]
    return Study(
        label="bad",
        as_of="opened",
        coordinator=coordinator,
        linkage={"identifiers": list(IDENTIFIERS)},
        parties={
            "bank": {"data": loans, "labels": True},
            "telco": {"data": statements, "time": "month"},
        },
    )


def measure(study: Study, method: str, engine: str) -> np.ndarray:
    """CPU seconds of training, its bytes, and CPU seconds of scoring, from the tables on."""
    with TemporaryDirectory() as folder:
        began = time.process_time()
        outcome = train_into(study, method, engine, Path(folder))
        trained = time.process_time()
        predict(study, folder)
        traffic = sum(entry.bytes for entry in outcome.transcript)
        return np.array([trained - began, traffic, time.process_time() - trained])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    people = parser.parse_args().people
    logging.disable(logging.WARNING)
    print(f"{people:,} people; {MONTHS} months over one (target: at most {MONTHS})")
    for method, engine, coordinator in RUNS:
        measure(study_of(300, 1, coordinator), method, engine)  # compiles, and fills the caches
        one, many = (measure(study_of(people, m, coordinator), method, engine) for m in (1, MONTHS))
        train, traffic, score = many / one
        print(
            f"{method}, {'between two' if coordinator else engine}: training {train:.1f} "
            f"({many[0]:.1f} s), traffic {traffic:.1f}, scoring {score:.1f} ({many[2]:.1f} s)",
            flush=True,
        )


if __name__ == "__main__":
    main()
