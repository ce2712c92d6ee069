"""What a party's own coefficients tell it about which of its rows were linked.

No protocol can hide this: it is in the model. The lead has two attacks, and the better counts. It
scores each row by how it would pull the coefficients of its whole table towards those given. Or it
solves its normal equations for the unlinked rows, by non-negative least squares. The partner has
the fewest columns allowed, and they are useless.
"""

import numpy as np
from scipy.optimize import nnls
from sklearn.metrics import roc_auc_score

from fedvrl.join.blind import PRIOR_WEIGHT
from fedvrl.plan import LEAST_PARTNER_TERMS

CASES = (
    (20_000, 10_000, 13),
    (2000, 1000, 13),
    (200, 100, 13),
    (2000, 10, 13),
    (2000, 10, 100),
    (300, 15, 60),
    (2000, 1, 40),
)
TRIALS = 21


def attacks(rows: int, unlinked: int, terms: int, rng: np.random.Generator) -> np.ndarray:
    """For each attack: its AUC, and the share of its first ``unlinked`` guesses that are right."""
    own, theirs = (rng.normal(size=(rows, width)) for width in (terms, LEAST_PARTNER_TERMS))
    labels = own.sum(axis=1) / terms**0.5 + rng.normal(size=rows)
    alone = rng.permutation(rows) < unlinked
    ridge = PRIOR_WEIGHT * (terms + LEAST_PARTNER_TERMS)

    def fitted(table: np.ndarray, target: np.ndarray, ridge: float) -> np.ndarray:
        return np.linalg.solve(table.T @ table + ridge * np.eye(table.shape[1]), target @ table)

    given = fitted(np.hstack([own, theirs])[~alone], labels[~alone], ridge)[:terms]
    expected = fitted(own, labels, ridge * rows / (rows - unlinked))
    pulled = (own * (labels - own @ expected)[:, None]) @ (expected - given)
    pulls = own * (labels - own @ given)[:, None]
    white, count = np.linalg.cholesky(np.linalg.inv(np.cov(pulls.T))), np.full(rows, 30.0)
    known = np.append((pulls.sum(axis=0) - ridge * given) @ white, 30 * unlinked)
    solved = nnls(np.vstack([(pulls @ white).T, count]), known, maxiter=100 * rows)[0]
    solved += 1e-3 * pulled / pulled.std()
    return np.array(
        [
            (roc_auc_score(alone, score), alone[np.argsort(-score)[:unlinked]].mean())
            for score in (pulled, solved)
        ]
    )


def main() -> None:
    rng = np.random.default_rng(0)
    print("    rows  unlinked  terms   AUC  named rightly  by chance")
    for rows, unlinked, terms in CASES:
        trials = [attacks(rows, unlinked, terms, rng) for _ in range(TRIALS)]
        auc, named = np.mean(trials, axis=0).max(axis=0)
        print(f"{rows:8,}{unlinked:10,}{terms:7}{auc:6.2f}{named:15.0%}{unlinked / rows:11.2%}")


if __name__ == "__main__":
    main()
