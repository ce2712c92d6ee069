"""Loading and encoding a party's file, beside pandas reading the same file.

python -m benchmarks.tables [--rows N]
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from fedvrl.features.encoding import Features
from fedvrl.linkage.loading import load_party
from fedvrl.study import Study
from simulations.data.people import invent

TARGET_SECONDS_A_MILLION = 10


def customers(rows: int) -> pd.DataFrame:
    """17 columns: an id, four identifiers, nine numbers, two categories and a label."""
    rng = np.random.default_rng(0)
    frame = invent(rows, 0)
    frame.insert(0, "customer", rng.permutation(rows) + 10**7)
    for index in range(9):
        values = rng.lognormal(6, 1.5, rows).round(2 * (index % 2))
        frame[f"amount_{index}"] = np.where(rng.random(rows) < 0.02 * (index > 6), np.nan, values)
    frame["sex"] = rng.choice(["F", "M"], rows)
    frame["region"] = rng.choice([f"Region {letter}" for letter in "ABCDEFGHIJKL"], rows)
    frame["default"] = rng.choice(["no", "yes"], rows, p=[0.8, 0.2])
    return frame


def load_and_encode(path: Path, id_column: str | None) -> None:
    bank = {"data": path, "labels": True, "id": id_column, "ignore": ["customer"]}
    study = Study(
        label="default",
        shared=["sex"],
        linkage={"identifiers": ["given_name", "surname", "date_of_birth", "postcode"]},
        parties={"bank": bank, "insurer": {"data": path}},
    )
    table = load_party(study, "bank")
    Features.of(table, study).encode(table.features)


def cpu_seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        clean, european = Path(folder, "clean.csv"), Path(folder, "european.csv")
        frame = customers(rows)
        frame.to_csv(clean, index=False)
        frame.to_csv(european, index=False, sep=";", decimal=",", encoding="utf-16")
        del frame
        reference = cpu_seconds(pd.read_csv, clean)
        print(f"{rows:,} rows of 17 columns, in CPU seconds")
        print(f"{'pandas.read_csv of the clean file':50}{reference:6.1f}")
        for title, path, id_column in (
            ("load and encode the clean file", clean, "customer"),
            ("the same, holding out by values and not by id", clean, None),
            ("the same as UTF-16 with decimal commas", european, "customer"),
        ):
            seconds = cpu_seconds(load_and_encode, path, id_column)
            print(f"{title:50}{seconds:6.1f}   {seconds / reference:.1f} times pandas")
    print(f"Target for the clean file: about {TARGET_SECONDS_A_MILLION * rows / 1e6:.1f}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main()
