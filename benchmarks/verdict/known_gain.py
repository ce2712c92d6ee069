"""How often the verdict is "worth it", for a partner of pure noise and for one that gains 0.03."""

import argparse
from collections import Counter
from statistics import NormalDist

import numpy as np
import pandas as pd

from benchmarks.verdict.cases import METHODS
from simulations import compare, split

LOCAL_AUC = 0.70
COLUMNS = 6


def table(rows: int, gain: float, seed: int) -> pd.DataFrame:
    """Two normal classes, whose best AUC is Phi(distance / sqrt 2): so the true gain is exact."""
    rng = np.random.default_rng(seed)
    own, joint = (2 * NormalDist().inv_cdf(area) ** 2 for area in (LOCAL_AUC, LOCAL_AUC + gain))
    label = rng.random(rows) < 0.25
    columns = {
        f"{party}{index}": rng.normal(size=rows) + label * np.sqrt(squared / COLUMNS)
        for party, squared in (("a", own), ("b", joint - own))
        for index in range(COLUMNS)
    }
    return pd.DataFrame({**columns, "region": rng.choice(list("nesw"), rows), "y": label * 1})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=40)
    options = parser.parse_args()
    parties = {party: [f"{party}{index}" for index in range(COLUMNS)] for party in "ab"}
    for gain, target in (0.0, "at most 2 of 40"), (0.03, "at least 36 of 40"):
        answers: Counter[str] = Counter()
        for seed in range(options.seeds):
            rows = table(options.rows, gain, seed)
            study = split(
                rows, "y", shared=["region"], parties=parties, overlap=1, typos=0, seed=seed
            )
            study = study.replace(linkage={"method": "exact"})
            answers[compare(study, METHODS, engine="clear").verdict.answer] += 1
        print(f"True gain {gain}: {dict(answers)}. Target for 'worth it': {target}.")


if __name__ == "__main__":
    main()
