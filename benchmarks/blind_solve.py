"""Blind ``drl`` with labels at the lead alone, beside its plain twin."""

import argparse
import time

import numpy as np
import pandas as pd

from simulations import split, train

TARGET_SECONDS = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=60, help="at the two parties together")
    parser.add_argument("--rows", type=int, default=20_000)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, options.rows)
    table = pd.DataFrame(rng.normal(size=(options.rows, options.columns)) + 0.3 * label[:, None])
    table = table.add_prefix("x").assign(y=label)
    study = split(table, "y", shared=["x0", "x1", "x2"], identifiers=False).replace(ridge=1.0)

    scores = []
    for blind in False, True:
        began = time.perf_counter()
        model = train(study.replace(privacy={"blind_solve": blind}), "drl")
        print(f"blind_solve = {str(blind).lower()}: {time.perf_counter() - began:.1f} s")
        scores.append(model.decision_function(table))
    print(f"Target for 60 columns: under {TARGET_SECONDS} s")
    print(f"Largest difference in log-odds: {np.abs(scores[0] - scores[1]).max():.1e}")


if __name__ == "__main__":
    main()
