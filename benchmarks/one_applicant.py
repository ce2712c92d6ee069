"""The lead's own work on a request: reading its rows, their match keys, and the table of scores.

python -m benchmarks.one_applicant
"""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import customers
from fedvrl import Study, train
from fedvrl.learning.joint import Received, Scoring
from fedvrl.learning.tasks import BINARY
from fedvrl.linkage import sending
from fedvrl.linkage.rows_to_score import open_for_scoring
from simulations.data.people import IDENTIFIERS

TARGET_MS = 12
REPEATS = 100


def stages() -> Callable[[int], dict[str, Callable[[], object]]]:
    """For so many rows of 12 features and 4 identifiers, as JSON gives them."""
    rows, rng = customers(5000), np.random.default_rng(0)
    rows["opened"] = (np.datetime64("2020-01-01") + rng.integers(0, 900, len(rows))).astype(str)
    partner = rows[list(IDENTIFIERS)].assign(calls=rng.normal(size=len(rows)))[:4000]
    study = Study(
        label="default",
        linkage={"identifiers": IDENTIFIERS},
        parties={
            "bank": {"data": rows, "labels": True, "id": "customer"},
            "telco": {"data": partner},
        },
    )
    with tempfile.TemporaryDirectory() as folder:
        part = train(study, engine="shares", out=Path(folder)).parts["bank"]
    settings, asked = part.linkage, Scoring(BINARY, ("telco",), part.step, 0)
    assert settings

    def of(count: int) -> dict[str, Callable[[], object]]:
        records = json.loads(rows.drop(columns="default")[:count].to_json(orient="records"))

        def read():
            frame = pd.DataFrame(records, dtype=object)
            return open_for_scoring(study, "bank", frame, count > 1, unrelated=True)(part.profile)

        table, linked = read(), np.arange(count) % 2 == 0
        sums = np.zeros((count, part.joint.width(asked)), np.int64)
        received = Received(asked, np.flatnonzero(linked), linked, sums, {}, lambda _: {})
        return {
            "read": read,
            "keys": lambda: sending.encode(table, settings, bytes(32), within_classes=False),
            "scores": lambda: part.score_table(table, received),
        }

    return of


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def main() -> None:
    of = stages()
    print(f"CPU milliseconds, the median of {REPEATS}. Target for one row: {TARGET_MS}")
    for count in 1, 32:
        times = {name: milliseconds(work) for name, work in of(count).items()}
        parts = ", ".join(f"{name} {each:.1f}" for name, each in times.items())
        print(f"{count:3} rows: {sum(times.values()):5.1f} ({parts})")


if __name__ == "__main__":
    main()
