"""What a party's own coefficients tell it about which of its rows were linked.

No protocol can hide this: it is in the model. The lead compares its coefficients with those that
all its rows give, and scores each row by how it would pull them that way: a tracing attack.
The partner's columns are useless here, which is the lead's best case.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from fedvrl.two_party.moments import PRIOR_WEIGHT

CASES = ((200, 0.5), (2000, 0.5), (20_000, 0.5), (2000, 0.95), (2000, 0.995))
TERMS, TRIALS = 13, 40


def traced(rows: int, share: float, rng: np.random.Generator) -> float:
    own, theirs = (rng.normal(size=(rows, TERMS)) for _ in range(2))
    labels = own.sum(axis=1) / TERMS**0.5 + rng.normal(size=rows)
    linked = rng.permutation(rows) < share * rows

    def fitted(table: np.ndarray, kept: np.ndarray) -> np.ndarray:
        ridge = PRIOR_WEIGHT * 2 * TERMS * kept.sum() / linked.sum() * np.eye(table.shape[1])
        return np.linalg.solve(table[kept].T @ table[kept] + ridge, labels[kept] @ table[kept])

    given = fitted(np.hstack([own, theirs]), linked)[:TERMS]
    expected = fitted(own, np.ones(rows, bool))
    pulls = own * (labels - own @ expected)[:, None]
    return float(roc_auc_score(linked, pulls @ (given - expected)))


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"The lead's AUC for who is linked, with {TERMS} terms a side. Chance is 0.5.")
    for rows, share in CASES:
        found = np.median([traced(rows, share, rng) for _ in range(TRIALS)])
        print(f"{rows:>7,} rows, {share:.1%} linked: {found:.3f}")


if __name__ == "__main__":
    main()
