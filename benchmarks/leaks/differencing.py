"""The lead compares two evaluations, between which one person may have become linked.

It is granted more than it has: exactly how that person would move every number that is opened, and
how noisy each is. The numbers come from the circuit's plain twin, which opens what the roles do.
"""

from itertools import product

import numpy as np
import pandas as pd

from benchmarks.evaluation import Joint, made_up, made_up_scores, opened_by_the_twin
from benchmarks.leaks import Finding
from fedvrl.arrays import Floats
from fedvrl.learning.tasks import BINARY

_COLUMNS = 20


def measure(quick: bool = False) -> list[Finding]:
    if quick:
        return [difference(1000, trials=12, unusual=False)]
    cases = product(("", "groups", "columns"), (500, 2500, 10_000), (False, True))
    return [difference(people, 200, unusual, details) for details, people, unusual in cases]


def difference(people: int, trials: int, unusual: bool, details: str = "") -> Finding:
    """The most ``unusual`` person is the positive whom the lead's own model scores lowest.

    The ``details`` that it also gets are two columns of "groups", or twenty "columns"' values.
    """
    (rows, own, joint), study = made_up_scores(BINARY, people), made_up("binary", 10)
    rng, scores, unlinked = np.random.default_rng(1), own.scores["local"], ~joint.linked
    groups = pd.DataFrame({"sex": np.arange(people) % 2.0, "region": np.arange(people) % 5.0})
    sizes = (
        np.c_[0.8 ** np.arange(_COLUMNS * (details == "columns"))] * 0.6
    )  # their squares add up to 1
    rest, other = np.random.default_rng(2).normal(size=(2, len(sizes), people))

    def opened(
        seed: int, person: int | None = None, share: float = 0, noise: bool = True
    ) -> Floats:
        linked, added = joint.linked.copy(), joint.partners["linked"].copy()
        if person is not None:
            linked[person], added[person] = True, share
        world = Joint(linked, {"linked": scores + added}, {"linked": added})
        parts = sizes * (sizes * added + np.sqrt(1 - sizes**2) * rest)
        more = groups if details == "groups" else None, list(added - parts + sizes * other)
        figures = opened_by_the_twin(study, rows, own, world, seed, noise, *more).opened
        return np.concatenate([values.ravel() for values in figures.values()])

    before = np.array([opened(seed) for seed in range(trials)])
    exact, variance = opened(0, noise=False), before.var(axis=0) + 1e-12
    lowest = int(np.where(unlinked & (rows.labels > 0), scores, np.inf).argmin())
    shown, right = [], []
    for trial, earlier in enumerate(before):
        person = lowest if unusual else int(rng.choice(np.flatnonzero(unlinked)))
        share = rng.normal()
        move = opened(0, person, share, noise=False) - exact
        shown.append(move.any())
        later = opened(trials + trial, person, share), before[trial - 1]
        with_them, without = ((each - earlier - move / 2) @ (move / variance) for each in later)
        right += [with_them > 0, without < 0]
    who = "the most unusual" if unusual else "one"
    attack = f"Two evaluations: whether {who} of {people:,} people became linked"
    attack += details and f", with {details}"
    return Finding(attack, "right", float(np.mean(shown)), float(np.mean(right)), 0.5)
